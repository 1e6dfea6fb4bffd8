"""What threads do together: shuffles, votes, atomic updates and barriers."""

from __future__ import annotations

from collections.abc import Callable

from tileops import ir
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import apply, cast, constant, every, in_range, select
from tileops.lower.terms.nodes import ZERO, Const, Term
from tileops.lower.terms.operators import as_index, convert, operate

from .block import PRIVATE, Block

_WARP = 32
# The scalar unit has no arithmetic on halves, and compares every integer as signed.
_UPDATED = {
    "add": ("int32", "uint32", "int64", "uint64", "float32"),
    **dict.fromkeys(("max", "min"), ("int32", "int64", "float32")),
}


def _operand(block: Block, operation: ir.TileOp, position: int) -> Term:
    expression = operation.operands[position]
    if not isinstance(expression, ir.Expr):
        refuse(CONSTRUCT, f"`{operation.op}` of a whole tile has no lowering", block.location)
    return cast(block.term(expression), expression.dtype)


def _from(block: Block, value: Term, kind: str, step: Term, width: int) -> Term:
    """A thread whose partner is outside its group of `width` keeps its own value."""
    lanes = block.lanes
    own = indices.remainder(lanes.thread, width)
    lane = {
        "xor": lambda: as_index(operate("bitwise_xor", (own, step), "int32")),
        "up": lambda: indices.plus(own, as_index(step), -1),
        "down": lambda: indices.plus(own, as_index(step)),
        "index": lambda: indices.remainder(as_index(step), width),
    }[kind]()
    other = indices.total([(lanes.thread, 1), (own, -1), (lane, 1)])
    exists = every(in_range(lane, width), indices.less(other, lanes.threads))
    return lanes.of_thread(select(exists, other, lanes.thread), value)


def _shuffle(block: Block, operation: ir.TileOp) -> Term:
    distance = operation.operands[1]
    assert isinstance(distance, ir.Expr)
    value = block.lanes.snapshot("offered", _operand(block, operation, 0))
    kind, width = operation.attributes["kind"], operation.attributes["width"]
    return _from(block, value, kind, block.term(distance), width)


def _ballot(block: Block, operation: ir.TileOp) -> Term:
    lanes, votes = block.lanes, every(block.active, _operand(block, operation, 0))
    place = cast(indices.remainder(lanes.thread, _WARP), "uint32")
    bits = select(votes, apply("shift_left", constant(1, "uint32"), place), constant(0, "uint32"))
    bits = lanes.snapshot("votes", bits)
    for level in range(_WARP.bit_length() - 1):
        other = _from(block, bits, "down", Const(2**level), _WARP)
        bits = lanes.snapshot("votes", apply("bitwise_or", bits, other))
    return cast(_from(block, bits, "index", ZERO, _WARP), "uint64")


def _atomic(block: Block, operation: ir.TileOp) -> Term:
    target, by = operation.operands[0], operation.attributes["kind"]
    assert isinstance(target, ir.Region)
    buffer, value = target.buffer, _operand(block, operation, 1)
    single = all(ir.as_int(extent) == 1 for extent in target.extents)
    shared = buffer.scope not in PRIVATE and buffer.dtype == ir.owner(buffer).dtype
    if not (single and shared and buffer.dtype in _UPDATED[by]):
        what = f"an atomic {by} on this part of the {buffer.dtype} `{buffer.name}`"
        refuse(CONSTRUCT, f"{what} has no lowering", block.location)
    address, inside = block.address(buffer, [*map(block.index, target.starts)])
    with block.where(inside):
        memory = block.places[ir.owner(buffer)]
        return memory.update(block.lanes, address, by, convert(value, buffer.dtype), block.active)


def _sync(block: Block, operation: ir.TileOp) -> None:
    """Lockstep keeps the order, unless the barrier waits for threads that are somewhere else."""
    for count in operation.operands[1:]:
        assert isinstance(count, ir.Expr)
        if block.size(count) != len(block.lanes.span(block.path)):
            refuse(
                CONSTRUCT,
                "this barrier joins threads that are in different branches",
                block.location,
            )


COLLECTIVES: dict[str, Callable[[Block, ir.TileOp], Term | None]] = {
    "shuffle": _shuffle,
    "ballot": _ballot,
    "atomic": _atomic,
    "sync": _sync,
}
