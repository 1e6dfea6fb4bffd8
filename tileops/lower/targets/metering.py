"""What a legal body asks of the chip, as its dialect's meter would find in the printed kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

from tileops.cost import work
from tileops.cost.work import Core, Demand, Work
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import Const, Tensor, Var, walk
from tileops.lower.tiles.nodes import (
    Assign,
    Body,
    Branch,
    Copy,
    Gemm,
    Instruction,
    Lanes,
    Launch,
    Loop,
)


def measure(launch: Launch, cores: int, computing: Callable[[Instruction], Demand]) -> Work:
    """With `cores` of its unit. Every loop runs its longest, and every branch is taken.

    `computing` knows the target's own instructions.
    """
    blocks, steps = -(-launch.core.extent // cores), 1
    sums: Counter[str] = Counter()
    moved: dict[bool, Counter[Tensor]] = {True: Counter(), False: Counter()}
    for before, instruction, times in _executions(launch.body, 1):
        demand = _demand(instruction, before) or computing(instruction)
        sums.update({name: float(amount) * times * blocks for name, amount in demand.items()})
        if isinstance(instruction, Copy):
            size = demand["loaded_bytes" if instruction.inward else "stored_bytes"]
            tensor = instruction.access.element.tensor
            moved[instruction.inward][tensor] += size * times * launch.core.extent
            steps = max(steps, times)
            if instruction.inward and times > 1 and launch.buffering != "double":
                sums["stalls"] += times * blocks
    read, written = (
        float(sum(min(size, tensor.bytes) for tensor, size in moved[inward].items()))
        for inward in (True, False)
    )
    busiest = Core(**sums, steps=steps)
    vector, cube = (busiest if launch.unit == unit else Core() for unit in ("vector", "cube"))
    return Work(vector, cube, blocks, read, written)


def _executions(body: Body, times: int) -> Iterator[tuple[Instruction | None, Instruction, int]]:
    """Each instruction after the one before it, with how often a block runs it."""
    for before, instruction in pairwise([None, *body]):
        if isinstance(instruction, Loop | Branch) and not isinstance(instruction, Lanes):
            trips = instruction.var.extent if isinstance(instruction, Loop) else 1
            yield from _executions(instruction.body, times * trips)
        elif instruction:
            yield before, instruction, times


def _demand(instruction: Instruction, before: Instruction | None) -> Demand:
    match instruction:
        case Copy(inward=inward):
            follows = isinstance(before, Copy) and before.inward == inward
            return work.copy(*_runs(instruction), inward, waits=not follows)
        case Gemm(total, left, _, (transposed, _)):
            return work.product((*total.shape, left.shape[not transposed]), left.dtype)
        case Assign():
            parts = walk(instruction.value)
            return work.scalar_operations(1 + sum(not isinstance(p, Var | Const) for p in parts))
    return {}


def _runs(copy: Copy) -> tuple[float, float]:
    """The copy as a box of a tensor whose axes end where its lanes' strides say."""
    element, lanes = copy.access.element, copy.access.lanes
    strides = [indices.stride(indices.address(element), var) or 1 for var, _ in lanes]
    extents = [*(window.size for _, window in lanes), 1]
    lengths = [outer // inner for outer, inner in pairwise([element.tensor.size, *strides, 1])]
    if lanes and strides[-1] == 1:
        del extents[-1], lengths[-1]
    return work.runs_of(extents, lengths, element.tensor.dtype)
