"""Bounded scratch. A GPU's blocks are independent, so the host deals them out a slab at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tileops import ir
from tileops.lower.terms.nodes import Tensor
from tileops.lower.terms.program import Repeat, Stage, each_step

MOST_SCRATCH_BYTES = 2**28

Stages = Sequence[Stage | Repeat[Stage]]


def in_slabs(
    grid: Sequence[int], order: Sequence[int], staged: Callable[[Sequence[int]], Stages]
) -> Stages:
    """The stages for the largest slab whose scratch fits. The grid's axes shrink in this order."""
    slab = [*grid]
    stages = staged(slab)
    for axis in order:
        while (excess := -(-_scratch_bytes(stages) // MOST_SCRATCH_BYTES)) > 1 and slab[axis] > 1:
            most = max(1, slab[axis] // excess)
            slab[axis] = next(size for size in range(most, 0, -1) if grid[axis] % size == 0)
            stages = staged(slab)
    return stages


def slab_order(launch: ir.Launch) -> list[int]:
    """The slowest axes first: those are batches and heads, whose slabs share no operand."""
    if any(isinstance(node, ir.TileOp) and node.op == "sync_grid" for node in ir.walk(launch)):
        return []
    return [*reversed(range(len(launch.grid)))]


def _scratch_bytes(stages: Stages) -> int:
    written: set[Tensor] = set()
    for stage, _ in each_step(stages):
        written |= stage.written
    return sum(tensor.bytes for tensor in written if tensor.serial)
