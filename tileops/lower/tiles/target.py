"""What the routes may ask of a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tileops import ir
from tileops.cost.model import Choice, Estimate
from tileops.lower.result import Lowered

from .nodes import Body, Buffering, Launch, TileProgram


@dataclass(frozen=True)
class Assessment:
    """A body as the target would run it. It is not `safe` in a form that has failed on a device."""

    vector_bytes: int
    safe: bool
    scalar_loops: tuple[str, ...]


class Target(Protocol):
    vector_cores: int
    cube_cores: int
    # The most blocks that one launch may have.
    largest_grid: int
    # What the tiles of each space may take on one core.
    vector_bytes: int
    operand_bytes: int
    accumulator_bytes: int
    # Whether tiles may be transposed.
    turns: bool
    # Whether a tile is filled from computed places as fast as by any map.
    gathers: bool
    # Whether a launch's later loops take the memory that its earlier ones are done with.
    reuses_memory: bool
    dtypes: frozenset[str]
    # Those that need not be expanded, though the vector unit lacks them.
    functions: frozenset[str]

    def emit(self, program: TileProgram) -> Lowered: ...

    def wrap(self, kernel: ir.Kernel, sizes: Mapping[str, int]) -> Lowered | None:
        """The kernel on threads of the target's own, if it has ones that can run it."""

    def assess(self, body: Body, buffering: Buffering) -> Assessment: ...

    def estimate(self, launch: Launch) -> Estimate: ...

    def choose(self, candidates: Sequence[tuple[Estimate, Choice]]) -> Choice:
        """One of a launch's schedules, of which the plainest comes first."""

    @property
    def is_hurried(self) -> bool:
        """Whether the search has taken so long that the rest must take what first fits."""

    def is_settled(self, time: Estimate) -> bool:
        """Whether a schedule that takes this time ends the search."""
