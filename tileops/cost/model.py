"""From a launch's work to its time. Nothing here has been checked against a kernel of ours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from tileops.cost.speeds import Speeds
from tileops.cost.work import CUBE_SIDE, CUBE_SPEEDS, Core, Work

Limit = Literal["launch", "memory", "copies", "vector", "scalar", "cube"]
Choice = TypeVar("Choice")

_DOUBT = 1.02


@dataclass(frozen=True, order=True)
class Estimate:
    microseconds: float
    limit: Limit


def estimate(work: Work, speeds: Speeds) -> Estimate:
    memory = Estimate(_memory_time(work.read_bytes, work.written_bytes, speeds), "memory")
    vector = _core_time(work.vector, work.blocks, "vector", speeds.core_bytes, speeds)
    # A cube core has the paths of its two vector cores.
    cube = _core_time(work.cube, work.blocks, "cube", 2 * speeds.core_bytes, speeds)
    longest = max(memory, vector, cube)
    limit = longest.limit if longest.microseconds > speeds.launch else "launch"
    return Estimate(speeds.launch + longest.microseconds, limit)


def ranked(candidates: Sequence[tuple[Estimate, Choice]]) -> list[Choice]:
    """The model errs, so each must be a little faster than the plainer ones that come before it."""
    doubted = [time.microseconds * _DOUBT**at for at, (time, _) in enumerate(candidates)]
    return [candidates[at][1] for at in sorted(range(len(doubted)), key=doubted.__getitem__)]


def bound(
    read: float, written: float, operations: float, dtype: str, cube_cores: int, speeds: Speeds
) -> float:
    """The least time that memory and the cube unit allow, and one launch."""
    peak = 2 * CUBE_SIDE**3 * CUBE_SPEEDS.get(dtype, 1) * speeds.cycles * cube_cores
    return speeds.launch + max(_memory_time(read, written, speeds), operations / peak)


def _memory_time(read: float, written: float, speeds: Speeds) -> float:
    return (read + max(0, written - speeds.cached_bytes)) / speeds.memory_bytes


def _core_time(core: Core, blocks: float, unit: Limit, rate: float, speeds: Speeds) -> Estimate:
    """Loads, arithmetic and stores are the stages of a pipeline, which each block fills anew."""
    tiles = (core.cycles + core.instructions * speeds.issue_cycles) / speeds.cycles
    elements = core.scalars * speeds.scalar_cycles / speeds.cycles
    arithmetic = tiles + elements + core.stalls * speeds.wait
    stages = [
        Estimate(core.load_waits * speeds.wait + core.loaded_bytes / rate, "copies"),
        Estimate(arithmetic, unit if tiles >= elements else "scalar"),
        Estimate(core.store_waits * speeds.wait + core.stored_bytes / rate, "copies"),
    ]
    *others, slowest = sorted(stages)
    filling = sum(stage.microseconds for stage in others) / core.steps
    return Estimate(slowest.microseconds + filling + (blocks - 1) * speeds.block, slowest.limit)
