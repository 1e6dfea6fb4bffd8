"""On-chip memory use.

The compiler reuses dead tiles and computes in place, so what counts is the most that is live at
once. In Developer mode it also drops copies between tiles and sinks fills to their use. The figure
without those is a lower bound: padding and the temporaries of reductions and broadcasts come on
top. The figure with them is only a suspicion.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tileops import ir
from tileops.diagnostics import Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.checks import liveness
from tileops.npuir.checks.liveness import tiles_read
from tileops.npuir.checks.subject import Subject, at, is_global, passes, regions
from tileops.npuir.shapes import is_corner, is_whole
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE
from tileops.npuir.units import MEMORIES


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
        return {tile: MEMORIES.get(tile.scope, "") for tile in tiles}
    return (
        dict.fromkeys(tiles, "UB")
        | dict.fromkeys(subject.gemm_operands(0, 1), "L1")
        | dict.fromkeys(subject.gemm_operands(2), "L0C")
    )


class _Moment(NamedTuple):
    """A statement, and the tiles that hold a value after it."""

    statement: ir.Stmt
    tiles: set[ir.Buffer]


def _is_new_value(statement: ir.Stmt) -> bool:
    """Whether Developer mode must give what this statement writes a whole tile of its own."""
    match statement:
        case ir.Store(value=value):
            return bool(tiles_read(value)) and not isinstance(value, ir.Load)
        case ir.TileOp("copy", (ir.Region() as source, ir.Region() as target)):
            fills = is_whole(target) or ir.static_shape(target.extents) is None
            return is_global(source) and (fills or not is_corner(target))
        case ir.TileOp(name, operands, _, written):
            targets = (operands[position] for position in written)
            whole = all(isinstance(target, ir.Region) and is_whole(target) for target in targets)
            return whole and name not in ("vbrc", "reshape")
    return False


def _moments(subject: Subject, surely: bool) -> Iterator[_Moment]:
    live_after = liveness.live_after(subject.kernel, subject.mode, surely)
    held: set[ir.Buffer] = set()
    for site in subject.sites:
        if isinstance(statement := site.statement, ir.TileOp | ir.Store):
            written = ir.written_buffers(statement)
            counts = not (surely and subject.is_developer) or _is_new_value(statement)
            held = held | written if counts else held - written
            yield _Moment(statement, held & live_after[statement])


def _overflow(subject: Subject) -> Iterator[Diagnostic]:
    memories = _memories(subject)
    certain, possible = (list(_moments(subject, surely)) for surely in (True, False))
    streamed = {
        region.buffer
        for op, site in subject.operations("copy", "load_nd2nz")
        if any(passes(loop) != 1 for loop in site.loops) and any(map(is_global, regions(op)))
        for region in regions(op)
        if subject.launch.attributes.get("multi_buffer", True)
    }
    for memory in dict.fromkeys(filter(None, memories.values())):
        tiles = {tile for tile, place in memories.items() if place == memory}
        available = getattr(subject.target, f"{memory.lower()}_bytes")
        # In Developer mode the compiler may share a mixed kernel's tiles among the vector cores.
        shared = memory == "UB" and subject.is_developer and subject.gemm_operands(2)
        cores = VECTOR_CORES_PER_CUBE if shared else 1
        doubled = tiles & streamed if memory in ("UB", "L1") else set()
        verdicts: tuple[tuple[list[_Moment], set[ir.Buffer], Severity], ...] = (
            (certain, set(), "error"),
            (possible, set(), "warning"),
            (certain, doubled, "warning"),
        )
        for moments, twice, severity in verdicts:
            sizes = [(_bytes(m.tiles & tiles) + _bytes(m.tiles & twice)) // cores for m in moments]
            if (needed := max(sizes, default=0)) <= available:
                continue
            statement, live = moments[sizes.index(needed)]
            amount = f"{needed} bytes of {memory}, which has {available}."
            if twice:
                yield at(codes.NO_ROOM_TO_BUFFER, statement, f"double buffering needs {amount}")
            else:
                names = ", ".join(sorted(tile.name for tile in live & tiles))
                verb = "need" if severity == "error" else "may need"
                yield at(codes.MEMORY_OVERFLOW, statement, f"{names} {verb} {amount}", severity)
            break


CHECKS = (_overflow,)
