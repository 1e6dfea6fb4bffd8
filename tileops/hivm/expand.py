"""What the fork does to a kernel before it writes MLIR, where that changes the use of memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tileops import ir
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Support
from tileops.npuir.shapes import effective_operands
from tileops.npuir.table import OPERATIONS
from tileops.npuir.vectoriser import lower_parallels

# The scope of a temporary that the code generator makes, which stays where it is made.
SCRATCH = "scratch"

# A step is (operation, inputs..., output). "x" and "y" are the call's own operands, other names are
# temporaries, and "c" is a coefficient, whose value cannot change the compiler's verdict.
_POWERS = ("vmul x x x2", "vmul x2 x x3", "vmul x3 x2 x5", "vmul x5 x2 x7")
_ODD_SERIES = (
    *_POWERS,
    *("vmul x3 c x3", "vmul x5 c x5", "vmul x7 c x7", "vadd x x3 sum", "vadd x5 sum sum"),
)
_DEVELOPER = {
    "vsin": (*_ODD_SERIES, "vadd x7 sum y"),
    "verf": (*_ODD_SERIES, "vadd x7 sum sum", "vmul sum c y"),
    "vcos": (
        *("vmul x x x2", "vmul x2 x2 x4", "vmul x2 x4 x6"),
        *("vmul x2 c x2", "vmul x4 c x4", "vmul x6 c x6"),
        *("vadd x2 c sum", "vadd x4 sum sum", "vadd x6 sum y"),
    ),
    "vtanh": ("vmul x c u", "vexp u e", "vsub e c top", "vadd e c bottom", "vdiv top bottom y"),
    "vsigmoid": ("vsub c x y", "vexp y y", "vadd y c y", "vdiv c y y"),
}
_EXPERT = {
    **_DEVELOPER,
    "vtanh": _DEVELOPER["vsin"],
    "vsigmoid": ("vsub c x u", "vexp u u", "vadd u c u", "vdiv c u y"),
}


def expand(kernel: ir.Kernel, mode: Mode) -> ir.Kernel:
    """Leave only serial loops, and only operations that have a spelling in MLIR."""
    recipes = _EXPERT if mode is Mode.EXPERT else _DEVELOPER

    def effective(node: ir.Node) -> ir.Stmt | None:
        if isinstance(node, ir.TileOp):
            return replace(node, operands=effective_operands(node, mode))
        return None

    def composite(node: ir.Node) -> list[ir.Stmt] | None:
        if isinstance(node, ir.TileOp) and node.op in recipes:
            return list(_cooked(node, recipes[node.op]))
        return None

    kernel = replace(kernel, body=lower_parallels(kernel.body))
    for rule in (effective, _widened, composite):
        kernel = ir.rewrite(kernel, rule)
    return kernel


def _scratch(like: ir.Region, dtype: str) -> ir.Region:
    static = ir.static_shape(like.extents) is not None
    return ir.whole(
        ir.Buffer("scratch", like.extents if static else like.buffer.shape, dtype, SCRATCH)
    )


def _cooked(operation: ir.TileOp, recipe: tuple[str, ...]) -> Iterator[ir.Stmt]:
    source, destination = operation.operands
    assert isinstance(source, ir.Region)
    names = {"x": source, "y": destination, "c": ir.const(0.5, source.buffer.dtype)}
    for step in recipe:
        name, *operands = step.split()
        if operands[-1] not in names:
            names[operands[-1]] = scratch = _scratch(source, source.buffer.dtype)
            yield ir.Allocate(scratch.buffer, location=operation.location)
        written = (len(operands) - 1,)
        yield replace(
            operation, op=name, operands=tuple(names[n] for n in operands), written=written
        )


def _widened(node: ir.Node) -> list[ir.Stmt] | None:
    """The fork computes on bfloat16 in float32, between casts of its own."""
    if not (isinstance(node, ir.TileOp) and node.operands):
        return None
    first = node.operands[0]
    if not isinstance(first, ir.Region):
        return None
    if OPERATIONS[node.op].support(first.buffer.dtype) is not Support.WIDENED:
        return None
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    operands: list[ir.Region | ir.Expr] = []
    for position, operand in enumerate(node.operands):
        if not isinstance(operand, ir.Region):
            operands.append(ir.cast(operand, "float32"))
        elif operand.buffer.dtype != first.buffer.dtype:
            operands.append(operand)
        else:
            operands.append(wide := _scratch(operand, "float32"))
            before.append(ir.Allocate(wide.buffer, location=node.location))
            written = position in node.written
            ends = (wide, operand) if written else (operand, wide)
            cast = ir.TileOp("vcast", ends, {"round_mode": "rint"}, (1,), location=node.location)
            (after if written else before).append(cast)
    return [*before, replace(node, operands=tuple(operands)), *after]
