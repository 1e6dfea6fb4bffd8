"""The search for a group's tiles.

Each series of a layout is vectorised at shrinking sizes until it fits, and the cost model ranks
what fits. The search ends with the first layout that has wide tiles and no scalar loop, or sooner
if memory or the launch is the limit. If no layout has them, turned ones are tried too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from math import prod

from tileops.cost.model import Estimate
from tileops.ir import Location
from tileops.lower.codes import SIZE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import TooManyTerms, effortless, renew_allowance, walk
from tileops.lower.terms.program import Program
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Buffering,
    Copy,
    Launch,
    Loop,
    core_index,
    flattened,
)
from tileops.lower.tiles.target import Assessment, Target
from tileops.lower.tiles.views import Views

from .builder import Tiling, Unsuitable
from .groups import SMALLEST_TILE, Group, groups
from .online import in_one_pass
from .tilings import (
    Layout,
    Series,
    layouts,
    points,
    series,
    stacked_layouts,
    turned_layouts,
    worthwhile_cores,
)
from .vectorise import Vectorised, vectorise

# Every tiling that is tried visits them all. The library's kernels have under 400.
_MOST_OPERATIONS = 4000
# Resident chunks are written out one by one. The back end takes minutes to plan many instructions.
_MOST_UNROLLED = 500


@dataclass(frozen=True)
class _Candidate:
    time: Estimate
    part: Vectorised

    @property
    def is_wide(self) -> bool:
        """Whether it moves and computes many neighbours at a time."""
        body = self.part.body
        tiles = [each.tile for each in flattened(body) if isinstance(each, Copy)]
        looped = any(isinstance(each, Loop) for each in body)
        large = max(prod(tile.shape) for tile in tiles) >= SMALLEST_TILE or not looped
        return large and not (self.part.scalar_loops or self.part.gathers)

    @property
    def is_strided(self) -> bool:
        """Whether its time goes on copies that take one element from each run of memory."""
        copies = (each for each in flattened(self.part.body) if isinstance(each, Copy))
        columns = (each.tile.shape[-1] == 1 for each in copies if each.inward)
        return all(columns) and self.time.limit not in ("memory", "launch")


def schedule_together(program: Program, target: Target) -> list[Launch]:
    """One launch, in which every core does its share of each group in turn.

    Where its loops do not share memory, and do not fit side by side, each is a launch.
    """
    parts = groups(program)
    launch = _scheduled(program, parts, target)
    if target.reuses_memory or len(parts) < 2:
        return [launch]
    fits = target.assess(launch.body, launch.buffering).vector_bytes <= target.vector_bytes
    return [launch] if fits else schedule_apart(program, target)


def schedule_apart(program: Program, target: Target) -> list[Launch]:
    """A launch for each group, which then has the tiles and the tensors' shapes to itself."""
    return [
        _scheduled(replace(program, name=group.nests[0].stores[0].tensor.name), [group], target)
        for group in groups(program)
    ]


def _scheduled(program: Program, parts: Sequence[Group], target: Target) -> Launch:
    if len(walk(*(term for group in parts for term in group.terms))) > _MOST_OPERATIONS:
        raise TooManyTerms
    done: list[Vectorised] = []
    for group in parts:
        renew_allowance()
        with effortless():
            done.append(_best(group, target, done[-1].views if done else Views()))
    return _launch(program.name, program.location, done)


def _launch(name: str, location: Location, parts: Sequence[Vectorised]) -> Launch:
    core = core_index(max((part.cores for part in parts), default=1))
    body: Body = []
    for part in parts:
        takes_part = indices.less(core, part.cores)
        body += part.body if part.cores == core.extent else [Branch(takes_part, part.body)]
    slow = tuple((what, part.location) for part in parts for what in part.scalar_loops)
    shapes = parts[-1].views.shapes if parts else {}
    buffering: Buffering = "single" if any(p.buffering == "single" for p in parts) else "double"
    return Launch(name, "vector", core, body, shapes, location, slow, buffering)


def _best(group: Group, target: Target, views: Views) -> Vectorised:
    tried = _searched(group, layouts(group), target, views)
    best = target.choose([(each.time, each) for each in tried]) if tried else None
    if best and best.time.limit in ("copies", "scalar") and not target.is_settled(best.time):
        for regrouped, layout in stacked_layouts(group):
            tried += _searched(regrouped, [layout], target, views)
        best = target.choose([(each.time, each) for each in tried])
    if (
        best
        and target.turns
        and not target.is_hurried
        and (best.part.scalar_loops or best.is_strided)
    ):
        tried += _searched(group, turned_layouts(group), target, views)
        # The price of a scalar loop is only a floor, so any form without one is better.
        vectors = [(each.time, each) for each in tried if not each.part.scalar_loops]
        best = target.choose(vectors) if vectors else best
    # With no lanes at all, any access is a copy of one element.
    best = best or next(_fitted(group, Layout((), ()), target, views), None)
    if best is None:
        refuse(SIZE, "no tiling fits the unified buffer", group.nests[0].location)
    return best.part


def _searched(
    group: Group, choices: Iterable[Layout], target: Target, views: Views
) -> list[_Candidate]:
    tried: list[_Candidate] = []
    for layout in choices:
        for found in _fitted(group, layout, target, views):
            tried.append(found)
            if found.is_wide and target.is_settled(found.time):
                return tried
        if any(each.is_wide or target.is_hurried for each in tried):
            break
    return tried


def _fitted(group: Group, layout: Layout, target: Target, views: Views) -> Iterator[_Candidate]:
    """The largest tiling that fits, of each series."""
    cores = worthwhile_cores(group, target.vector_cores)

    @cache
    def attempt(tiling: Tiling) -> tuple[Vectorised, Assessment]:
        part = vectorise(_streamed(group, tiling), tiling, cores, views, target.gathers)
        assessed = target.assess(part.body, part.buffering)
        return replace(part, scalar_loops=(*part.scalar_loops, *assessed.scalar_loops)), assessed

    def largest(each: Series) -> Tiling | None:
        size = each.largest
        while size >= each.smallest:
            part, assessed = attempt(tiling := each.at(size))
            if tiling.resident and len([*flattened(part.body)]) > _MOST_UNROLLED:
                return None
            if assessed.safe and assessed.vector_bytes <= target.vector_bytes:
                return tiling
            # Not all that it needs shrinks with the tile, so this never goes too far.
            share = target.vector_bytes / assessed.vector_bytes
            most = 0.5 if share >= 1 or target.is_hurried else 0.9
            size = int(min(size, points(tiling)) * min(share, most))
            # The smallest is tried before the series is given up.
            size = max(size, each.smallest) if tiling != each.at(each.smallest) else 0
        return None

    fitted: list[Tiling] = []
    with suppress(Unsuitable):
        for each in series(group, layout, cores, target.largest_grid):
            if target.is_hurried and (fitted or layout.turned):
                return
            tiling = None if fitted and each.last_resort else largest(each)
            if tiling and tiling not in fitted:
                fitted.append(tiling)
                part = attempt(tiling)[0]
                yield _Candidate(target.estimate(_launch("", part.location, [part])), part)


def _streamed(group: Group, tiling: Tiling) -> Group:
    if tiling.resident or len(tiling.inner) != 1:
        return group
    rewrite = in_one_pass(group.terms, tiling.inner[0])
    return replace(group, nests=tuple(nest.mapped(rewrite) for nest in group.nests))
