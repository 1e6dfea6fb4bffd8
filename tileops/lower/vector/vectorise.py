"""Turn a group of nests into tile instructions, for one choice of tile sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from tileops.ir import Location
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import combined, conjuncts, every, given
from tileops.lower.terms.axes import sequential
from tileops.lower.terms.nodes import (
    ONE,
    TRUE,
    ZERO,
    Binder,
    Const,
    Load,
    Negative,
    Size,
    Term,
    Var,
    find,
)
from tileops.lower.terms.program import Nest
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Buffering,
    Copy,
    Instruction,
    Loop,
    Window,
    core_index,
    flattened,
)
from tileops.lower.tiles.turning import turn
from tileops.lower.tiles.views import Views

from . import loads, reductions, turned, values
from .builder import Builder, Tiling, Unsuitable
from .folds import follows, iterate
from .groups import Group
from .sweeps import counter, sweep

RULES = {**values.RULES, **loads.RULES, **reductions.RULES}


@dataclass(frozen=True)
class Vectorised:
    body: Body
    cores: int
    views: Views
    location: Location
    scalar_loops: tuple[str, ...]
    # Whether it fills a tile from computed places.
    gathers: bool
    buffering: Buffering


def vectorise(group: Group, tiling: Tiling, cores: int, views: Views, gathers: bool) -> Vectorised:
    builder = Builder(tiling, views.copy(), {**RULES, **turned.RULES} if tiling.turned else RULES)
    sizes = dict(tiling.lanes)
    limits = _limits(group)
    builder.lasts = {axis: indices.plus(limit, -1) for axis, limit in limits.items()}
    # With its varying axis first, no task's number is divided by a run-time size.
    ends = limits | {axis: Const(axis.extent) for axis in group.axes if axis not in limits}
    counts = [_tiles_along(end, sizes.get(axis, 1)) for axis, end in ends.items()]
    count = combined("mul", [ONE, *counts])
    most = indices.bounds(count)[1]
    cores = min(cores, most) if tiling.persistent else most
    with (
        tasks(builder, count, cores) as task,
        builder.bound(_decoded(builder, task, ends, [indices.bounds(n)[1] for n in counts])),
        _if_stored(builder, group, limits) as known,
    ):
        builder.roots = group.terms
        for nest in group.nests:
            nest = replace(nest, guard=given(known, nest.guard))
            _walk(builder, nest, [axis for axis in nest.axes if axis not in group.axes])
    body = builder.scopes[0].body
    slow, gathered = [] if gathers else [*builder.scalar_loops], bool(builder.scalar_loops)
    slow += ["memory is copied" for _ in filter(_trickles, flattened(body))]
    body, location = turn(body) if tiling.turned else body, group.nests[0].location
    return Vectorised(body, cores, builder.views, location, tuple(slow), gathered, tiling.buffering)


def _limits(group: Group) -> dict[Var, Term]:
    """The first task axis that every nest ends at a run-time size, if there is one."""
    for condition, axis in product(_shared_conditions(group), group.axes):
        if isinstance(condition, Negative) and find(Size, condition):
            limit = indices.plus(axis, condition.index, -1)
            if not limit.free and indices.bounds(limit)[1] <= axis.extent:
                return {axis: limit}
    return {}


def _shared_conditions(group: Group) -> list[Term]:
    guards = [conjuncts(nest.guard) for nest in group.nests]
    return [each for each in guards[0] if all(each in guard for guard in guards)]


def _tiles_along(extent: Term, size: int) -> Term:
    return indices.quotient(indices.plus(extent, size - 1), size)


def _trickles(loop: Instruction) -> bool:
    body = flattened(loop.body) if isinstance(loop, Loop) else ()
    return {prod(each.tile.shape) for each in body if isinstance(each, Copy)} == {1}


@contextmanager
def tasks(builder: Builder, count: Term, cores: int) -> Iterator[Term]:
    """Each core takes every `cores`-th task."""
    core = core_index(cores)
    builder.windows[core] = Window(core)
    if count is Const(cores):
        yield indices.plus(core, 0)
        return
    with builder.loop("step", _tiles_along(count, cores)) as step:
        number = indices.plus(core, step, cores)
        exists = indices.less(number, count)
        with builder.scope(lambda body: body if exists is TRUE else [Branch(exists, body)]):
            yield builder.let("task", number, indices.bounds(count)[1])


@contextmanager
def _if_stored(builder: Builder, group: Group, limits: Mapping[Var, Term]) -> Iterator[Term]:
    """Skip a task if data says that it will store nothing. Yields what then holds."""
    held = [indices.less(*each) for each in limits.items()]
    shared = (each for each in _shared_conditions(group) if each not in held)
    known = (each for each in shared if isinstance(each, Negative) and builder.knows(each))
    tests = [each for each in known if indices.from_data(each) and not builder.lanes(each.free)]
    if not tests:
        yield every(*held)
        return
    condition = values.scalar(builder, every(*tests))
    with builder.scope(lambda body: [Branch(condition, body)]):
        windows = {axis: replace(builder.windows[axis], depth=builder.depth) for axis in group.axes}
        with builder.bound(windows):
            yield every(*held, *tests)


def _decoded(
    builder: Builder, task: Term, ends: Mapping[Var, Term], counts: list[int]
) -> dict[Var, Window]:
    """Where a task lies on each axis."""
    windows = {}
    slots = {axis: (slot, size) for slot, (axis, size) in enumerate(builder.tiling.lanes)}
    for axis, count, digit in zip(ends, counts, indices.unflatten(task, counts), strict=True):
        name, (slot, size) = axis.label or axis.name, slots.get(axis, (None, 1))
        number = builder.let(name if slot is None else f"{name}_tile", digit, count)
        start = indices.times(number, size)
        live: Term = Const(size)
        if indices.remainder(ends[axis], size) is not ZERO:
            rest = indices.plus(ends[axis], start, -1)
            live = indices.extreme("min", live, rest)
            # An axis of one tile is known outside the tasks' loop, and so must its length be.
            live = builder.let("live", live, size + 1) if count > 1 else live
        windows[axis] = Window(start, slot, size, live, builder.depth if count > 1 else 0)
    return windows


def _walk(builder: Builder, nest: Nest, axes: Sequence[Var]) -> None:
    """Walk the axes that lie within a task."""
    if not axes:
        return _store(builder, nest)
    axis, *others = axes
    running = [term for term in find(Binder, *nest.terms) if follows(builder, term, axis)]
    if running and (others or not all(reductions.scans(builder, t, axis) for t in running)):
        return iterate(builder, axis, running, lambda: _walk(builder, nest, others))
    slot: int | None = builder.rank - len(axes)
    if slot in builder.capacity and sequential(nest).isdisjoint(others):
        lane = counter(builder, axis, slot)
        nest, axis = nest.over([lane if each is axis else each for each in nest.axes]), lane
    else:
        slot = None
    for _ in sweep(builder, axis, slot, nest.guard):
        _walk(builder, nest, others)


def _store(builder: Builder, nest: Nest) -> None:
    # A condition on the lanes can be met only by clipping the copies, to the end of an axis.
    edges = {each for each in conjuncts(nest.guard) if builder.lanes(each.free)}
    if any(find(Load, each) for each in edges):
        raise Unsuitable
    for store in nest.stores:
        if not edges <= set(map(indices.less, store.target.at, store.target.shape)):
            raise Unsuitable
    copies: Body = []
    # Every value comes before any store, since a tensor may be updated in place.
    with builder.together([store.value for store in nest.stores]):
        for store in nest.stores:
            tile = builder.filled(store.value, builder.shape(store.target.free))
            # Scalar stores to global memory fault, so a scatter is one copy for each element.
            if not (access := loads.access_to(builder, store.target, clipped=bool(edges))):
                raise Unsuitable
            copies.append(Copy(access, tile, inward=False))
    guard = values.scalar(builder, nest.guard, dict.fromkeys(range(builder.rank), ZERO))
    for instruction in copies if guard is TRUE else [Branch(guard, copies)]:
        builder.emit(instruction)
