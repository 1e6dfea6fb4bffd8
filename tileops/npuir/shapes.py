"""How the shapes of operands relate, for the linter and the simulator alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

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


def is_whole(region: ir.Region) -> bool:
    return region.extents == region.buffer.shape and not any(map(_is_offset, region.starts))


def _is_offset(start: ir.Expr) -> bool:
    return ir.as_int(start) != 0


def ignored_slices(op: ir.TileOp, mode: Mode) -> dict[int, ir.Region]:
    """The operands, by position, that are written as a part and taken as a whole."""
    positions = _SLICE_BLIND.get(op.op, ()) if mode is Mode.DEVELOPER else ()
    return {
        position: operand
        for position in positions
        if isinstance(operand := op.operands[position], ir.Region) and not is_whole(operand)
    }


def effective_operands(op: ir.TileOp, mode: Mode) -> tuple[ir.Region | ir.Expr, ...]:
    """The operands as the device takes them."""
    ignored = ignored_slices(op, mode)
    return tuple(
        ir.whole(ignored[position].buffer) if position in ignored else operand
        for position, operand in enumerate(op.operands)
    )
