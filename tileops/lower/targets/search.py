"""How long the search for a kernel's schedules goes on, and which it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tileops import ir
from tileops.cost.model import Choice, Estimate, ranked
from tileops.lower.result import Lowered
from tileops.lower.tiles.nodes import Launch
from tileops.npuir.targets import TargetSoc

# Instructions, in all the schedules tried for one kernel: about a second of search.
_MOST_ASSESSED = 8000


class Search:
    """With a `rank` above 0, each launch takes a schedule that the model likes less."""

    def __init__(self, chip: TargetSoc, rank: int) -> None:
        self.rank, self.assessed = rank, 0
        self.vector_cores, self.cube_cores = chip.vector_cores, chip.cube_cores
        self.largest_grid, self.speeds = chip.max_blocks, chip.speeds
        # Each operand of a product has two buffers.
        self.operand_bytes = chip.l1_bytes // 2
        self.accumulator_bytes = chip.l0c_bytes

    def cores(self, launch: Launch) -> int:
        return self.vector_cores if launch.unit == "vector" else self.cube_cores

    def wrap(self, kernel: ir.Kernel, sizes: Mapping[str, int]) -> Lowered | None:
        return None

    def choose(self, candidates: Sequence[tuple[Estimate, Choice]]) -> Choice:
        return ranked(candidates)[: self.rank + 1][-1]

    def is_settled(self, time: Estimate) -> bool:
        return self.is_hurried or (time.limit in ("memory", "launch") and not self.rank)

    @property
    def is_hurried(self) -> bool:
        return self.assessed > _MOST_ASSESSED
