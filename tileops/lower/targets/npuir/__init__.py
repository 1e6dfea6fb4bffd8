"""TileLang for the npuir fork, on the Ascend 910B and its kin."""

from __future__ import annotations

from dataclasses import replace

from tileops.cost.model import Estimate, estimate
from tileops.cost.work import Demand
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Lowered
from tileops.lower.targets.metering import measure
from tileops.lower.targets.search import Search
from tileops.lower.terms.algebra import FLOAT8
from tileops.lower.tiles.nodes import (
    Body,
    Buffering,
    Instruction,
    Launch,
    Move,
    TileProgram,
    flattened,
    tiles,
)
from tileops.lower.tiles.target import Assessment
from tileops.npuir.metering import vector_demand
from tileops.npuir.targets import TargetSoc

from .capacity import needed_bytes
from .instructions import (
    Computation,
    call_for,
    is_serial_scan,
    legalised,
    runs_by_element,
    variant_of,
)
from .kernel import NpuirModule
from .traps import fails_on_device

# The back end's plan has gaps that the estimate cannot see.
_USABLE_SHARE = 0.8125


class Npuir(Search):
    dtypes = frozenset(STORAGE).difference(FLOAT8)
    functions: frozenset[str] = frozenset()
    gathers, reuses_memory = False, True

    def __init__(self, chip: TargetSoc, turns: bool = False, rank: int = 0) -> None:
        super().__init__(chip, rank)
        self.turns, self.vector_bytes = turns, int(chip.ub_bytes * _USABLE_SHARE)

    def assess(self, body: Body, buffering: Buffering) -> Assessment:
        legal = legalised(body, buffering)
        self.assessed += sum(1 for _ in flattened(legal))
        slow = [*filter(None, map(runs_by_element, flattened(legal)))]
        slow += ["a running result is computed" for _ in filter(is_serial_scan, flattened(body))]
        return Assessment(needed_bytes(legal, buffering), not fails_on_device(legal), tuple(slow))

    def estimate(self, launch: Launch) -> Estimate:
        legal = replace(launch, body=legalised(launch.body, launch.buffering))
        return estimate(measure(legal, self.cores(launch), _demand), self.speeds)

    def emit(self, program: TileProgram) -> Lowered:
        return NpuirModule(program).lowered()


def _demand(instruction: Instruction) -> Demand:
    if isinstance(instruction, Move):
        tile = instruction.tile
        return vector_demand("copy", [(instruction.count, tile.shape[-1])], [tile.dtype])
    if not isinstance(instruction, Computation):
        return {}
    operands, call = tiles(instruction), call_for(instruction)
    shapes, dtypes = [t.shape for t in operands], [t.dtype for t in operands]
    return vector_demand(call.name, shapes, dtypes, variant_of(call))
