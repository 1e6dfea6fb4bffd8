"""Mainline TileLang's Ascend dialect, on the Ascend 950.

Copies stay DMAs. All else is done by threads: `fusion` joins maps and reductions into sweeps, and
`sweeps` makes each a parallel loop over elements. A kernel with no tile program goes to `wrapping`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tileops import ir
from tileops.ascend.table import FUNCTIONS, THREADS_KEEP_BYTES
from tileops.cost import work
from tileops.cost.model import Estimate, estimate
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Lowered
from tileops.lower.targets.metering import measure
from tileops.lower.targets.search import Search
from tileops.lower.terms.nodes import INDEX, Const, Var, walk
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Buffering,
    Instruction,
    Lanes,
    Launch,
    Loop,
    TileProgram,
    flattened,
    terms,
)
from tileops.lower.tiles.target import Assessment
from tileops.npuir.targets import TargetSoc

from .fusion import fused
from .kernel import AscendModule
from .memory import needed_bytes
from .wrapping import wrapped


class Ascend(Search):
    dtypes = frozenset(STORAGE)
    functions = frozenset((*FUNCTIONS, "reinterpret"))
    turns, gathers, reuses_memory = False, True, False

    def __init__(self, chip: TargetSoc, rank: int = 0) -> None:
        super().__init__(chip, rank)
        self.vector_bytes = chip.ub_bytes - THREADS_KEEP_BYTES

    def assess(self, body: Body, buffering: Buffering) -> Assessment:
        self.assessed += sum(1 for _ in flattened(body))
        return Assessment(needed_bytes(fused(body), buffering), True, ())

    def estimate(self, launch: Launch) -> Estimate:
        legal = replace(launch, body=fused(launch.body))
        return estimate(measure(legal, self.cores(launch), _demand), self.speeds)

    def emit(self, program: TileProgram) -> Lowered:
        return AscendModule(program).lowered()

    def wrap(self, kernel: ir.Kernel, sizes: Mapping[str, int]) -> Lowered | None:
        return wrapped(kernel, sizes, self.vector_cores, self.vector_bytes)


def _demand(instruction: Instruction) -> work.Demand:
    if not isinstance(instruction, Lanes):
        return {}
    return {**work.parallel_loop(), **work.thread_operations(_operations(instruction))}


def _operations(instruction: Instruction) -> int:
    if isinstance(instruction, Loop | Branch):
        trips = instruction.var.extent if isinstance(instruction, Loop) else 1
        return trips * sum(map(_operations, instruction.body))
    parts = walk(*terms(instruction))
    values = (each for each in parts if not isinstance(each, Var | Const) and each.dtype != INDEX)
    return sum(FUNCTIONS.get(each.op, 1) for each in values) or 1
