"""Choosing tiles: which axes are lanes, and how long, so that the unified buffer holds them.

A layout has a few ways to treat a row, and each is vectorised at shrinking sizes until it fits. The
cost model ranks what fits. The search ends with the first layout that has wide tiles and no scalar
loop, or sooner if memory or the launch is the limit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from math import prod

from tileops.cost.model import Estimate, fastest
from tileops.ir import Location
from tileops.lower.codes import SIZE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.axes import sequential
from tileops.lower.terms.nodes import (
    Binder,
    Const,
    Load,
    Reduce,
    Term,
    TooManyTerms,
    Var,
    derived,
    find,
    free_in,
    walk,
)
from tileops.lower.terms.program import Nest, Program
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Copy,
    Launch,
    Loop,
    core_index,
    flattened,
)
from tileops.lower.tiles.target import Target
from tileops.lower.tiles.views import Views

from .builder import Tiling, Unsuitable
from .online import in_one_pass
from .vectorise import Group, Vectorised, vectorise

# Every tiling that is tried visits them all. The library's kernels have under 400.
_MOST_OPERATIONS = 4000
_MOST_RANK = 3
_LARGEST_TILE = 8192
_LONGEST_ROW = 32768
# Below this, an instruction costs more to issue than to run, so more cores would not help.
_SMALLEST_TILE = 256
_MOST_RESIDENT_CHUNKS = 16
# Resident chunks are written out one by one. The back end takes minutes to plan many instructions.
_MOST_UNROLLED = 500
# How many times a broadcast operand should be used for each time that it is read.
_REUSE = 16
_ALIGNMENT = 32


@dataclass(frozen=True)
class _Layout:
    lanes: tuple[Var, ...]
    inner: tuple[int, ...]


def schedule(program: Program, target: Target) -> Launch:
    """One launch, in which every core does its share of each group in turn."""
    return _scheduled(program, groups(program), target)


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
    return Launch(name, "vector", core, body, shapes, location, slow)


def groups(program: Program) -> list[Group]:
    found: dict[tuple[int, ...], Group] = {}
    for nest in program.nests:
        axes = _task_axes(nest)
        group = found.get(key := tuple(axis.extent for axis in axes), Group(axes, ()))
        inner = [derived(axis, axis.extent, "inner") for axis in nest.axes if axis not in axes]
        old = (*axes, *(axis for axis in nest.axes if axis not in axes))
        new = (*group.axes, *inner)
        nest = nest.changed(new, dict(zip(old, new, strict=True)))
        found[key] = replace(group, nests=(*group.nests, _with_matching_reductions(nest, inner)))
    return list(found.values())


def _task_axes(nest: Nest) -> tuple[Var, ...]:
    """The axes to deal out among the cores: all but those that would repeat a reduction."""
    # A loop that walks no memory, such as the steps of a function, is cheap to repeat.
    loops = [
        term
        for term in find(Binder, *nest.terms)
        if any(term.var in load.free for load in find(Load, term))
    ]
    shared = free_in(*loops) if loops else frozenset(nest.axes)
    # Segments that each need a reduction of their whole row stay together.
    outermost = [term for term in loops if term.free <= set(nest.axes)]
    longest = max((term.var.extent for term in outermost), default=0)
    if longest >= _SMALLEST_TILE:
        shared = free_in(*(term for term in outermost if term.var.extent == longest))
    return tuple(axis for axis in nest.axes if axis in shared - sequential(nest))


def _with_matching_reductions(nest: Nest, inner: Sequence[Var]) -> Nest:
    """Reduce a row in the two axes in which it is written, so that one load serves both."""
    if len(inner) != 2 or sequential(nest):
        return nest

    length = Const(inner[0].extent * inner[1].extent)

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Reduce) or term.count is not length:
            return None
        var, body = term.var, term.body
        upper, lower = derived(var, inner[0].extent), derived(var, inner[1].extent, "lower")
        body = algebra.substitute(body, {var: indices.plus(lower, upper, lower.extent)})
        return algebra.reduce(term.by, upper, algebra.reduce(term.by, lower, body))

    return nest.mapped(algebra.rewriter(rule))


def _best(group: Group, target: Target, views: Views) -> Vectorised:
    tried: list[tuple[Estimate, Vectorised]] = []
    for layout in _layouts(group):
        is_last = False
        for found in _fitted(group, layout, target, views):
            time = target.estimate(_launch("", found.location, [found]))
            tried.append((time, found))
            is_last |= not found.scalar_loops and _is_wide(found.body)
            if is_last and time.limit in ("memory", "launch"):
                break
        if is_last:
            break
    if tried:
        return fastest(tried)
    # With no lanes at all, any access is a copy of one element.
    return next(_fitted(group, _Layout((), ()), target, views), None) or refuse(
        SIZE, "no tiling fits the unified buffer", group.nests[0].location
    )


def _is_wide(body: Body) -> bool:
    copied = (prod(each.tile.shape) for each in flattened(body) if isinstance(each, Copy))
    return max(copied) >= _SMALLEST_TILE or not any(isinstance(each, Loop) for each in body)


def _layouts(group: Group) -> Iterator[_Layout]:
    across = find(Reduce, *group.terms)
    inner_axes = [[a for a in nest.axes if a not in group.axes] for nest in group.nests]
    rows = [axes[-1] for axes in inner_axes if axes] + [term.var for term in across]
    width = max((axis.extent for axis in rows), default=1)
    choices: list[tuple[int, ...]] = [(width,), ()] if rows else [(), (1,)]
    for axes in inner_axes:
        if len(axes) == 2:
            choices.insert(0, (axes[0].extent, axes[1].extent))
    for inner in dict.fromkeys(choices):
        # The compiler's library lacks some reductions of tiles with three axes.
        rank = _MOST_RANK - bool(inner and across)
        most = min(len(group.axes), rank - len(inner))
        for count in range(most, 0 if inner in ((), (1,)) else -1, -1):
            yield _Layout(group.axes[len(group.axes) - count :], inner)


def _fitted(group: Group, layout: _Layout, target: Target, views: Views) -> Iterator[Vectorised]:
    """The largest tiling that fits, of each series."""
    cores = _worthwhile_cores(group, target.vector_cores)

    @cache
    def attempt(tiling: Tiling) -> Vectorised | None:
        found = vectorise(_streamed(group, tiling), tiling, cores, views)
        if tiling.resident and len([*flattened(found.body)]) > _MOST_UNROLLED:
            return None
        assessed = target.assess(found.body)
        if assessed.safe and assessed.vector_bytes <= target.vector_bytes:
            return replace(found, scalar_loops=(*found.scalar_loops, *assessed.scalar_loops))
        return None

    def reads_again(tiling: Tiling) -> bool:
        return tiling.inner != layout.inner and not tiling.resident and _passes(group) > 1

    has_fitted = False
    with suppress(Unsuitable):
        for series in _tilings(group, layout, cores, target.largest_grid):
            # The model trusts L2 to hold a row between passes, which no timing has tested.
            allowed = (each for each in series if not (has_fitted and reads_again(each)))
            if found := next(filter(None, map(attempt, allowed)), None):
                has_fitted = True
                yield found


def _streamed(group: Group, tiling: Tiling) -> Group:
    if tiling.resident or len(tiling.inner) != 1:
        return group
    rewrite = in_one_pass(group.terms, tiling.inner[0])
    return replace(group, nests=tuple(nest.mapped(rewrite) for nest in group.nests))


def _worthwhile_cores(group: Group, cores: int) -> int:
    """Every core reads a broadcast operand again. A small elementwise kernel takes fewer."""
    if not group.axes or find(Reduce, *group.terms):
        return cores
    loads = find(Load, *group.terms)
    repeated = {load.tensor for load in loads if group.axes[0] not in load.free}
    row = sum(tensor.bytes for tensor in repeated)
    whole = sum(tensor.bytes for tensor in {load.tensor for load in loads})
    return min(cores, max(1, whole // (row * _REUSE))) if 0 < row <= _LARGEST_TILE * 4 else cores


def _halving(largest: int, smallest: int = 1) -> list[int]:
    return [
        largest >> shift for shift in range(largest.bit_length()) if largest >> shift >= smallest
    ]


def _tilings(
    group: Group, layout: _Layout, cores: int, largest_grid: int
) -> Iterator[list[Tiling]]:
    """Series that each run from the largest tile to the smallest."""
    row = prod(layout.inner[:-1]) * -(-layout.inner[-1] // 8) * 8 if layout.inner else 1
    points = prod(axis.extent for axis in group.axes)

    def whole_rows(largest: int) -> list[Tiling]:
        most = max(points // cores, _SMALLEST_TILE // row)
        sizes = (min(size, most) for size in _halving(max(1, largest // row)))
        return [Tiling(_lane_sizes(group, layout.lanes, size), layout.inner) for size in sizes]

    if row <= _LONGEST_ROW:
        yield whole_rows(_LARGEST_TILE)
        # The sizes in between.
        yield whole_rows(_LARGEST_TILE * 3 // 2)
    if len(layout.inner) == 1:
        lengths = (_length(layout.inner[0], n) for n in _halving(_LARGEST_TILE, _SMALLEST_TILE))
        chunks = [chunk for chunk in lengths if chunk < layout.inner[0]]
        few = [chunk for chunk in chunks if chunk * _MOST_RESIDENT_CHUNKS >= layout.inner[0]]
        if _passes(group) > 1:
            for persistent in (True, False) if cores < points <= largest_grid else (True,):
                yield [Tiling((), (chunk,), True, persistent) for chunk in few]
        yield [Tiling((), (chunk,)) for chunk in chunks]


def _passes(group: Group) -> int:
    walked = sum(len(nest.axes) > len(group.axes) for nest in group.nests)
    return walked + len(find(Reduce, *group.terms))


def _lane_sizes(group: Group, axes: Sequence[Var], points: int) -> tuple[tuple[Var, int], ...]:
    """About `points` points in all, given to the inner axes first."""
    lanes = []
    loads = find(Load, *group.terms)
    for outer, axis in reversed(list(zip((None, *axes), axes, strict=False))):
        # An operand that is broadcast down the rows is read with every tile, unless it is whole.
        shared = outer and any(axis in load.free and outer not in load.free for load in loads)
        rows = min(_REUSE, outer.extent) if outer and shared and axis.extent > points else 1
        size = _length(axis.extent, max(points // rows, 1))
        points //= size
        lanes.append((axis, size))
    return tuple(lane for lane in reversed(lanes) if lane[1] > 1)


def _length(extent: int, most: int) -> int:
    """A tile's length along an axis: aligned if it is long, and with no tail if that is near."""
    if extent <= most:
        return extent
    unit = _ALIGNMENT if most >= 2 * _ALIGNMENT else 1
    most -= most % unit
    even = next((size for size in range(most, most // 2, -unit) if extent % size == 0), None)
    return even or -(-extent // (-(-extent // most) * unit)) * unit
