"""TileLang for the npuir fork, on the Ascend 910B and its kin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tileops.cost.model import Choice, Estimate, estimate, ranked
from tileops.lower.tiles.nodes import Body, Buffering, Launch, flattened
from tileops.lower.tiles.target import Assessment
from tileops.npuir.targets import TargetSoc

from .capacity import needed_bytes
from .instructions import is_serial_scan, legalised, runs_by_element
from .metering import measure
from .traps import fails_on_device

# The back end's plan has gaps that the estimate cannot see.
_USABLE_SHARE = 0.8125
# Instructions, in all the schedules tried for one kernel: about a second of search.
_MOST_ASSESSED = 8000


class Npuir:
    """With a `rank` above 0, each launch takes a schedule that the model likes less."""

    def __init__(self, chip: TargetSoc, turns: bool = False, rank: int = 0) -> None:
        self.turns, self.rank = turns, rank
        self.assessed = 0
        self.vector_cores, self.cube_cores = chip.vector_cores, chip.cube_cores
        self.largest_grid, self.speeds = chip.max_blocks, chip.speeds
        self.vector_bytes = int(chip.ub_bytes * _USABLE_SHARE)
        # The back end gives each operand of a product two buffers.
        self.operand_bytes = chip.l1_bytes // 2
        self.accumulator_bytes = chip.l0c_bytes

    def assess(self, body: Body, buffering: Buffering) -> Assessment:
        legal = legalised(body, buffering)
        self.assessed += sum(1 for _ in flattened(legal))
        slow = [*filter(None, map(runs_by_element, flattened(legal)))]
        slow += ["a running result is computed" for _ in filter(is_serial_scan, flattened(body))]
        return Assessment(needed_bytes(legal, buffering), not fails_on_device(legal), tuple(slow))

    def estimate(self, launch: Launch) -> Estimate:
        legal = replace(launch, body=legalised(launch.body, launch.buffering))
        cores = self.vector_cores if launch.unit == "vector" else self.cube_cores
        return estimate(measure(legal, cores), self.speeds)

    def choose(self, candidates: Sequence[tuple[Estimate, Choice]]) -> Choice:
        return ranked(candidates)[: self.rank + 1][-1]

    def is_settled(self, time: Estimate) -> bool:
        return self.is_hurried or (time.limit in ("memory", "launch") and not self.rank)

    @property
    def is_hurried(self) -> bool:
        return self.assessed > _MOST_ASSESSED
