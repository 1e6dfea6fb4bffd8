"""Developer-mode TileLang for the npuir fork, on the Ascend 910B and its kin."""

from __future__ import annotations

from dataclasses import replace

from tileops.cost.model import Estimate, estimate
from tileops.lower.tiles.nodes import Body, Launch, Scan, flattened
from tileops.lower.tiles.target import Assessment
from tileops.npuir.targets import TargetSoc

from .capacity import needed_bytes
from .instructions import legalised, runs_by_element
from .metering import measure
from .traps import fails_on_device

# The back end's plan has gaps that the estimate cannot see.
_USABLE_SHARE = 0.8125


class Npuir:
    def __init__(self, chip: TargetSoc) -> None:
        self.vector_cores, self.cube_cores = chip.vector_cores, chip.cube_cores
        self.largest_grid, self.speeds = chip.max_blocks, chip.speeds
        self.vector_bytes = int(chip.ub_bytes * _USABLE_SHARE)
        # The back end gives each operand of a product two buffers.
        self.operand_bytes = chip.l1_bytes // 2
        self.accumulator_bytes = chip.l0c_bytes

    def assess(self, body: Body, overlapped: bool = True) -> Assessment:
        legal = legalised(body, overlapped)
        slow = [*filter(None, map(runs_by_element, flattened(legal)))]
        serial = (each for each in flattened(body) if isinstance(each, Scan) and each.by != "add")
        slow += ["a running result is computed" for _ in serial]
        return Assessment(needed_bytes(legal, overlapped), not fails_on_device(legal), tuple(slow))

    def estimate(self, launch: Launch) -> Estimate:
        legal = replace(launch, body=legalised(launch.body, launch.overlapped))
        cores = self.vector_cores if launch.unit == "vector" else self.cube_cores
        return estimate(measure(legal, cores), self.speeds)
