"""The GPU's operations on whole regions and across threads, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tileops import ir
from tileops.ir import dtypes
from tileops.lower.codes import CONSTRUCT, DTYPE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, every, in_range, select, substitute
from tileops.lower.terms.nodes import (
    MASKED,
    ONE,
    TRUE,
    ZERO,
    Const,
    Reduce,
    Select,
    Term,
    TooManyTerms,
    Var,
    find,
    variable,
    walk,
)
from tileops.lower.terms.operators import as_index, operate
from tileops.lower.terms.program import Nest

from .execution import Execution
from .launches import flush, settle

_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
# Each shuffle that is not seen as a step of a reduction doubles the value's expression.
_MOST_SHUFFLED = 500
_MULTIPLIED = ("float16", "bfloat16", "float32", "int8", "float8_e4m3fn")


def _regions(operation: ir.TileOp) -> list[ir.Region]:
    return [operand for operand in operation.operands if isinstance(operand, ir.Region)]


def _long_axes(state: Execution, region: ir.Region, skip: int | None) -> dict[int, Term]:
    extents = enumerate(map(state.index, region.extents))
    return {axis: extent for axis, extent in extents if axis != skip and extent is not ONE}


def box(state: Execution, region: ir.Region, skip: int | None = None) -> tuple[list[Var], Term]:
    """A variable for each axis of the region that is longer than one, and their guard."""
    extents = _long_axes(state, region, skip).values()
    counters = [state.counted(chr(ord("i") + n), extent) for n, extent in enumerate(extents)]
    return [var for var, _ in counters], every(*(runs for _, runs in counters))


def point(
    state: Execution, region: ir.Region, axes: Sequence[Var], along: dict[int, Term] | None = None
) -> list[Term]:
    """The region's element at the box's variables, and at `along` on the axis that it skips."""
    skipped = along or {}
    offsets = dict(zip(_long_axes(state, region, next(iter(skipped), None)), axes, strict=False))
    starts = enumerate(map(state.index, region.starts))
    return [indices.plus(start, (offsets | skipped).get(axis, ZERO)) for axis, start in starts]


def _copy(state: Execution, operation: ir.TileOp) -> None:
    source, target = _regions(operation)
    axes, guard = box(state, target)
    with state.where(guard):
        value = state.read(source.buffer, point(state, source, axes))
        state.write(target.buffer, point(state, target, axes), value, axes)


def _fill(state: Execution, operation: ir.TileOp) -> None:
    target, value = operation.operands
    assert isinstance(target, ir.Region) and isinstance(value, ir.Expr)
    axes, guard = box(state, target)
    with state.where(guard):
        state.write(target.buffer, point(state, target, axes), state.term(value), axes)


def _in_order(operation: ir.TileOp, step: Var) -> Term:
    """The place that a scan has reached."""
    is_reversed = operation.attributes.get("reverse")
    return indices.plus(indices.plus(ZERO, step.extent - 1), step, -1) if is_reversed else step


def _combined(
    state: Execution, operation: ir.TileOp, axes: Sequence[Var], count: Term | None
) -> Term:
    """The source combined along the operation's axis, at a point of its other axes."""
    source, target = _regions(operation)
    kind, axis = operation.attributes["kind"], operation.attributes["dim"]
    op = _REDUCTIONS.get(kind.removeprefix("abs"))
    if op is None:
        refuse(CONSTRUCT, f"`{operation.op}` by {kind} has no vector form", state.location)
    var = state.fresh("k", state.size(source.extents[axis]))
    at = point(state, source, axes, {axis: _in_order(operation, var)})
    value = cast(state.read(source.buffer, at), target.buffer.dtype)
    value = algebra.apply("abs", value) if kind.startswith("abs") else value
    value = algebra.reduce(op, var, value, count)
    if operation.attributes.get("clear", True):
        return value
    return algebra.combine(op, state.read(target.buffer, point(state, target, axes)), value)


def _reduce(state: Execution, operation: ir.TileOp) -> None:
    source, target = _regions(operation)
    axes, guard = box(state, source, operation.attributes["dim"])
    with state.where(guard):
        value = _combined(state, operation, axes, None)
        state.write(target.buffer, point(state, target, axes), value, axes)


def _scan(state: Execution, operation: ir.TileOp) -> None:
    source, target = _regions(operation)
    axis = operation.attributes["dim"]
    axes, guard = box(state, source, axis)
    position = state.fresh("j", state.size(source.extents[axis]))
    with state.where(guard):
        value = _combined(state, operation, axes, indices.plus(position, 1))
        at = point(state, target, axes, {axis: _in_order(operation, position)})
        state.write(target.buffer, at, value, [*axes, position])


def _gemm(state: Execution, operation: ir.TileOp) -> None:
    left, right, total = _regions(operation)
    flips = [operation.attributes[f"transpose_{side}"] for side in "ab"]
    i, j = (
        state.fresh(name, state.size(size))
        for name, size in zip("ij", total.extents[-2:], strict=True)
    )
    k = state.fresh("k", state.size(left.extents[-1 - flips[0]]))

    def at(region: ir.Region, offsets: Sequence[Var], flipped: bool = False) -> list[Term]:
        *outer, top, side = map(state.index, region.starts)
        return [*outer, *map(indices.plus, (top, side), offsets[::-1] if flipped else offsets)]

    for operand in (left, right):
        settle(state, operand.buffer)
    dtype = "float32" if dtypes.is_float(total.buffer.dtype) else "int32"
    first = state.read(left.buffer, at(left, (i, k), flips[0]))
    second = state.read(right.buffer, at(right, (k, j), flips[1]))
    if {first.dtype, second.dtype} in ({*algebra.FLOAT8}, {"float8_e5m2"}):
        # No cube unit takes these, and a half holds each exactly.
        first, second = cast(first, "float16"), cast(second, "float16")
    if first.dtype != second.dtype or first.dtype not in _MULTIPLIED:
        message = f"the cube unit has no product of {first.dtype} and {second.dtype}"
        refuse(DTYPE, message, state.location)
    if dtypes.is_float(first.dtype) != dtypes.is_float(dtype):
        message = f"the cube unit does not sum products of {first.dtype} in {total.buffer.dtype}"
        refuse(DTYPE, message, state.location)
    added = algebra.reduce("add", k, algebra.product(first, second, dtype))
    clear, zero = state.term(operation.attributes["clear"]), algebra.constant(0, dtype)
    old = zero if clear is TRUE else cast(state.read(total.buffer, at(total, (i, j))), dtype)
    state.write(total.buffer, at(total, (i, j)), _gained(select(clear, zero, old), added), (i, j))


def _gained(old: Term, added: Term) -> Term:
    """Attention starts its accumulator at its mask, where no product will show."""
    if isinstance(old, Select) and _is_mask(old) and MASKED in walk(old):
        return select(old.condition, _gained(old.chosen, added), _gained(old.otherwise, added))
    return old if old is MASKED else algebra.combine("add", old, added)


def _is_mask(term: Term) -> bool:
    return (
        all(map(_is_mask, term.args[1:])) if isinstance(term, Select) else isinstance(term, Const)
    )


def _sync(state: Execution, operation: ir.TileOp) -> None:
    """Threads run in lockstep, which keeps every order on the chip that a barrier asks for."""
    if state.patient and any(
        isinstance(entry, Nest) and any(map(entry.uses, state.threads))
        for buffer in state.inputs
        for entry in state.memories[buffer].log
    ):
        flush(state)


def _shuffle(state: Execution, operation: ir.TileOp) -> None:
    """Another thread's value is this thread's expression, at the other's index."""
    expression, distance = operation.operands
    assert operation.result and isinstance(expression, ir.Expr) and isinstance(distance, ir.Expr)
    width, kind = operation.attributes["width"], operation.attributes["kind"]
    value, step = cast(state.term(expression), expression.dtype), state.index(distance)
    if len(walk(value)) > _MOST_SHUFFLED:
        raise TooManyTerms
    own = indices.remainder(state.thread, width)

    def at(lane: Term) -> Term:
        lane = select(in_range(lane, width), lane, own)
        thread = indices.plus(lane, indices.quotient(state.thread, width), width)
        digits = indices.unflatten(thread, [axis.extent for axis in state.threads])
        return substitute(value, dict(zip(state.threads, digits, strict=True)))

    lane = indices.remainder(step, width)
    if kind == "xor":
        lane = as_index(operate("bitwise_xor", (own, step), "int32"))
    elif kind != "index":
        lane = indices.plus(own, step, 1 if kind == "down" else -1)
    state.values[operation.result] = other = at(lane)

    if isinstance(step, Const) and (
        kind == "down" or (kind == "xor" and step.value.bit_count() == 1)
    ):
        bit = indices.remainder(indices.quotient(own, step.value), 2) if kind == "xor" else ZERO
        # Values that travel together share the variable, but no reduction may capture another's.
        held = len(find(Reduce, value))
        which = variable("lane", f"{kind}{step.value}/{width}/{held}.", 2)
        lane = indices.total([(own, 1), (which, step.value), (bit, -step.value)])
        state.partners[value, other] = which, at(lane)


COLLECTIVES: dict[str, Callable[[Execution, ir.TileOp], None]] = {
    "copy": _copy,
    "fill": _fill,
    "reduce": _reduce,
    "scan": _scan,
    "shuffle": _shuffle,
    "gemm": _gemm,
    "sync": _sync,
}
