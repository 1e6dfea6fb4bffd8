"""Loads as copies, or failing that as gathers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import constant, substitute
from tileops.lower.terms.nodes import TRUE, ZERO, Const, Load, Term, Var, find, variable
from tileops.lower.tiles.nodes import Access, Copy, Element, Tile, Window

from .builder import Builder, Rules
from .values import element, scalar

_MOST_STAGED_PER_LANE = 256


def access_to(builder: Builder, load: Load, clipped: bool = False) -> Access | None:
    """The element at every lane as a slice of its tensor, if it can be one."""
    if any(builder.lanes(part.free) for part in indices.from_data(*load.at)):
        return None
    local = indices.moved(load, (scalar(builder, each) for each in load.at))
    lanes = tuple((var, builder.windows[var]) for var in builder.lanes(load.free).values())
    access = Access(local, lanes, builder.rank, clipped, _is_inside(builder, load))
    return access if builder.views.admit(access) else None


def _is_inside(builder: Builder, load: Load) -> bool:
    """Whether the task axes end no later than the tensor's varying ones."""
    for axis, size in load.tensor.varying:
        unit = prod(load.tensor.shape[axis + 1 :])
        offset = indices.remainder(indices.address(load), unit * size.capacity)
        if any(
            (indices.stride(offset, var) or 0) <= 0 for var in builder.lasts.keys() & offset.free
        ):
            return False
        excess = indices.plus(substitute(offset, builder.lasts), size.index, -unit)
        if indices.negative(excess) is not TRUE:
            return False
    return True


def loaded(builder: Builder, load: Load) -> Tile:
    tile = Tile(f"{load.tensor.name}_ub", builder.shape(load.free), load.dtype)
    lanes = builder.lanes(load.free)
    if access := access_to(builder, load):
        axes = zip(load.at, load.shape, strict=True)
        leaves = any(builder.lanes(at.free) and not indices.within(at, size) for at, size in axes)
        if leaves or not access.inside:
            builder.map(tile, constant(0, load.dtype))
        builder.emit(Copy(access, tile, inward=True))
        return tile

    def gathered(position: Mapping[int, Var]) -> Term:
        direct = indices.moved(load, (scalar(builder, each, position) for each in load.at))
        return _staged(builder, direct, [*position.values()]) or direct

    why = f"`{load.tensor.name}` is gathered"
    return builder.each_element(tile, lanes, gathered, why)


def around(
    builder: Builder, index: Term, depth: int, lanes: Sequence[Var]
) -> tuple[Term, int, int]:
    """The part of an index that is known in a scope, and the bounds of the rest."""
    inner = {var for var in index.free if builder.windows[var].depth > depth} | {*lanes}
    factors = indices.linear(index)[0].items()
    base = indices.total(item for item in factors if inner.isdisjoint(item[0].free))
    return base, *indices.bounds(indices.plus(index, base, -1))


def _staged(builder: Builder, load: Load, position: Sequence[Var]) -> Term | None:
    """A gathered element, read from one copy of the run of memory that holds its neighbours.

    The copy is made as far out as that saves traffic, so that overlapping windows share it.
    """
    tensor, address = load.tensor, indices.address(load)
    if find(Element, address) or tensor.varying:
        return None
    for depth, scope in enumerate(builder.scopes):
        base, low, high = around(builder, address, depth, position)
        length = min(high - low + 1, tensor.size)
        uses = prod(each.trips for each in builder.scopes[depth + 1 :])
        if length > min(uses, _MOST_STAGED_PER_LANE) * prod(var.extent for var in position):
            continue
        start = indices.clamp(indices.plus(base, low), tensor.size - length + 1)
        if (key := (tensor, start, length)) not in scope.made:
            lane = variable("lane", "#staged", length)
            run = indices.load(tensor, load.dtype, [indices.plus(start, lane)], [tensor.size])
            access = Access(run, ((lane, Window(ZERO, 0, length, Const(length))),), 1)
            if length == 1 or not builder.views.admit(access):
                return None
            scope.made[key] = Tile(f"{tensor.name}_run", (length,), load.dtype)
            scope.body.append(Copy(access, scope.made[key], inward=True))
        offset = indices.clamp(indices.plus(address, start, -1), length)
        return element(scope.made[key], {0: offset})
    return None


RULES: Rules = {Load: loaded}
