"""How the shapes of operands relate, for the linter and the simulator alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tileops import ir
from tileops.npuir.mode import Mode

Shape = tuple[int, ...]

# Operands for which Developer mode's code generator takes the buffer and ignores the slice.
_SLICE_BLIND = {
    "vbrc": (1,),
    "arange": (0,),
    "vcast": (0, 1),
    "vselect": (0, 1, 2),
    "vsigmoid": (0, 1),
    "reshape": (0,),
    **dict.fromkeys(("vsin", "vcos", "verf", "vtanh"), (1,)),
}


def squeezed(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def aligned_shape(shape: Shape, against: Shape) -> Shape | None:
    """`shape` with unit axes added or dropped so that it broadcasts to `against`, if it can."""
    if squeezed(shape) == squeezed(against):
        return against
    padded = (1,) * len(against) + shape
    aligned = padded[len(padded) - len(against) :]
    fits = all(size in (1, wanted) for size, wanted in zip(aligned, against, strict=True))
    return aligned if fits and math.prod(aligned) == math.prod(shape) else None


def is_corner(region: ir.Region) -> bool:
    return all(ir.as_int(start) == 0 for start in region.starts)


def is_whole(region: ir.Region) -> bool:
    return region.extents == region.buffer.shape and is_corner(region)


def ignored_slices(op: ir.TileOp, mode: Mode) -> dict[int, ir.Region]:
    """The operands, by position, that are written as a part and taken as a whole."""
    positions = _SLICE_BLIND.get(op.op, ()) if mode is Mode.DEVELOPER else ()
    return {
        position: operand
        for position in positions
        if isinstance(operand := op.operands[position], ir.Region) and not is_whole(operand)
    }


def _upright(source: ir.Region) -> ir.Region:
    """A row that runs off an (N, 1) tensor reads down the column, as its rows are not padded."""
    tile, one = source.buffer, ir.const(1)
    if tile.scope == "global" or tile.shape[1:] != (one,) or source.extents[0] != one:
        return source
    return source if source.form == "slice" else replace(source, extents=source.extents[::-1])


def effective_operands(op: ir.TileOp, mode: Mode) -> tuple[ir.Region | ir.Expr, ...]:
    """The operands as the device takes them."""
    if op.op == "copy" and mode is Mode.DEVELOPER:
        return _upright(op.operands[0]), op.operands[1]  # type: ignore[arg-type]
    ignored = ignored_slices(op, mode)
    return tuple(
        ir.whole(ignored[position].buffer) if position in ignored else operand
        for position, operand in enumerate(op.operands)
    )


def gemm_depth(op: ir.TileOp) -> ir.Expr:
    left = op.operands[0]
    assert isinstance(left, ir.Region)
    return (ir.const(1), *left.extents)[-2 if op.attributes["a_transpose"] else -1]


def overrun_message(name: str, shape: Sequence[Any], axis: int, start: int, extent: int) -> str:
    span = f"{start}:{start + extent}" if extent != 1 else start
    return f"{span} is outside axis {axis} of {name}, whose shape is {list(shape)}."
