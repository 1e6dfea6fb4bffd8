"""On-chip memory use.

The compiler reuses dead tiles and computes in place, so the figure is the most that is live at
once. That is a lower bound: padding and the temporaries of reductions and broadcasts come on top.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.lint.subject import Subject, at, is_global, regions
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE

_EXPERT_MEMORIES = {
    "shared": "UB",
    "shared.dyn": "L1",
    "wmma.matrix_a": "L0A",
    "wmma.matrix_b": "L0B",
    "wmma.accumulator": "L0C",
}


def _bytes(tiles: Iterable[ir.Buffer]) -> int:
    bits = (
        math.prod(ir.static_shape(tile.shape) or ())
        * (1 if tile.dtype == "bool" else ir.dtypes.BITS[tile.dtype])
        for tile in tiles
    )
    return sum(bits) // 8


def _memories(subject: Subject) -> dict[ir.Buffer, str]:
    tiles = [s.statement.buffer for s in subject.sites if isinstance(s.statement, ir.Allocate)]
    if not subject.is_developer:
        return {tile: _EXPERT_MEMORIES.get(tile.scope, "") for tile in tiles}
    return (
        dict.fromkeys(tiles, "UB")
        | dict.fromkeys(subject.gemm_operands(0, 1), "L1")
        | dict.fromkeys(subject.gemm_operands(2), "L0C")
    )


def _peak(subject: Subject, tiles: set[ir.Buffer]) -> tuple[int, ir.Stmt, set[ir.Buffer]]:
    """The most bytes of `tiles` that hold a value at once, where, and in which tiles."""
    peak: tuple[int, ir.Stmt, set[ir.Buffer]] = (0, subject.kernel, set())
    written: set[ir.Buffer] = set()
    for site in subject.sites:
        statement = site.statement
        if isinstance(statement, ir.TileOp | ir.Store):
            written |= ir.written_buffers(statement)
            live = tiles & written & subject.live_after[statement]
            if _bytes(live) > peak[0]:
                peak = _bytes(live), statement, live
    return peak


def _overflow(subject: Subject) -> Iterator[Diagnostic]:
    memories = _memories(subject)
    for memory in _EXPERT_MEMORIES.values():
        needed, statement, live = _peak(subject, {t for t, m in memories.items() if m == memory})
        available = getattr(subject.target, f"{memory.lower()}_bytes")
        # In Developer mode the compiler may share a mixed kernel's tiles among the vector cores.
        if memory == "UB" and subject.is_developer and subject.gemm_operands(2):
            needed //= VECTOR_CORES_PER_CUBE
        if needed > available:
            names = ", ".join(sorted(tile.name for tile in live))
            message = f"{names} need {needed} bytes of {memory}, which has {available}."
            yield at(codes.MEMORY_OVERFLOW, statement, message)
        elif memory == "UB":
            streamed = {
                region.buffer
                for op, site in subject.operations("copy")
                if site.loops and any(map(is_global, regions(op)))
                for region in regions(op)
                if region.buffer in live and memories.get(region.buffer) == memory
            }
            if (doubled := needed + _bytes(streamed)) > available:
                message = f"double buffering needs {doubled} bytes of UB, which has {available}."
                yield at(codes.NO_ROOM_TO_BUFFER, statement, message)


CHECKS = (_overflow,)
