"""Loads and choices in a tile that will be turned. Its first axis is planes, and its last columns.

A turned tile has short rows, and those of a mask are padded to 256 lanes. So a choice is made with
no mask where it can be: by a branch, by moving columns, or by what stands beside a loaded run.
"""

from __future__ import annotations

from math import prod

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    cast,
    conjuncts,
    constant,
    every,
    in_range,
    select,
    substitute,
)
from tileops.lower.terms.nodes import (
    ZERO,
    Cast,
    Const,
    Load,
    Negative,
    Select,
    Term,
    Var,
    free_in,
    node,
    variable,
)
from tileops.lower.tiles.nodes import Access, Branch, Copy, Gather, Map, Move, Tile, Window

from . import values
from .builder import Builder, Rules, Unsuitable
from .loads import access_to, around, loaded
from .values import scalar

# A run is transposed whole, so some of it must be used. It is of many planes, so it must be short.
_SPARSEST_RUN, _LONGEST_RUN = 16, 256


@node
class _Bordered(Term):
    """A load that gives `fill` where its last coordinate leaves the axis."""

    load: Load
    fill: Term
    dtype: str


def _load(builder: Builder, load: Load) -> Tile:
    # A single column is best taken from the run of memory that has its neighbours.
    is_box = 1 in builder.lanes(load.free) and access_to(builder, load)
    gathered = None if is_box else _gathered(builder, load, constant(0, load.dtype))
    return gathered or loaded(builder, load)


def _bordered(builder: Builder, term: _Bordered) -> Tile:
    if tile := _gathered(builder, term.load, term.fill):
        return tile
    raise Unsuitable


def _gathered(builder: Builder, element: Load, fill: Term) -> Tile | None:
    """Columns out of one copy of a run of each plane, made as far out as that is short."""
    lanes = builder.lanes(element.free)
    regular = 0 in lanes and not indices.from_data(*element.at)
    load = _by_planes(element, lanes[0]) if regular else None
    if not load or lanes.get(1) in free_in(*load.at[:-1]):
        return None
    tile = Tile(f"{load.tensor.name}_ub", builder.shape(load.free), load.dtype)
    plane, lane, width = lanes[0], builder.fresh("column", tile.shape[1]), load.shape[-1]
    rows = [
        at if plane in at.free else indices.clamp(at, size)
        for at, size in zip((scalar(builder, at) for at in load.at[:-1]), load.shape, strict=False)
    ]
    column, planes = scalar(builder, load.at[-1], {1: lane}), builder.windows[plane]
    least, most = indices.bounds(column)
    known = max(builder.windows[var].depth for var in free_in(plane, *rows))
    for depth, scope in enumerate(builder.scopes[known:], known):
        base, low, high = around(builder, column, depth, [lane])
        length = min(high - low + 1, width)
        uses = prod(each.trips for each in builder.scopes[depth + 1 :]) * lane.extent
        if not 1 < length <= min(uses * _SPARSEST_RUN, max(_LONGEST_RUN, lane.extent * 8)):
            continue
        start = indices.clamp(indices.plus(base, low), width - length + 1)
        if (key := (load.tensor, *rows, start, length, planes, fill)) not in scope.made:
            along = variable("lane", "#run", length)
            run = indices.moved(load, [*rows, indices.plus(start, along)])
            access = Access(
                run, ((plane, planes), (along, Window(ZERO, 1, length, Const(length)))), 2
            )
            if not builder.views.admit(access):
                return None
            scope.made[key] = Tile(f"{load.tensor.name}_run", (planes.size, length), load.dtype)
            scope.body.append(Copy(access, scope.made[key], inward=True))
        index, margins = indices.plus(column, start, -1), (max(0, -least), max(0, most + 1 - width))
        builder.emit(Gather(tile, scope.made[key], lane, index, margins, fill))
        return tile
    return None


def _by_planes(load: Load, plane: Var) -> Load | None:
    """The load in a shape whose last coordinate is the same in every plane."""
    *rows, last = load.at
    if plane not in last.free:
        return load
    step = indices.stride(last, plane) or 0
    if step <= 1 or load.shape[-1] % step:
        return None
    at = indices.quotient(last, step), indices.remainder(last, step)
    shape = *load.shape[:-1], load.shape[-1] // step, step
    return None if plane in at[1].free else Load(load.tensor, shape, (*rows, *at), load.dtype)


def _chosen(builder: Builder, term: Select) -> Tile:
    while isinstance(inner := term.chosen, Select) and inner.otherwise is term.otherwise:
        term = term.having([every(term.condition, inner.condition), *inner.args[1:]])
    uniform = values.uniform_parts(builder, term.condition)
    rest = every(*(each for each in conjuncts(term.condition) if each not in uniform))
    tile = builder.tile_for(term)
    if uniform:
        chosen = builder.operand(select(rest, term.chosen, term.otherwise))
        builder.map(tile, builder.operand(term.otherwise))
        builder.emit(Branch(scalar(builder, every(*uniform)), [Map(tile, chosen)]))
    elif bordered := _with_border(builder, term):
        return builder.value(bordered)
    elif count := _first_columns(builder, rest):
        chosen_tile = builder.filled(term.chosen, tile.shape)
        builder.map(tile, builder.operand(term.otherwise))
        builder.emit(Move(tile, chosen_tile, count, ZERO, ZERO))
    else:
        return values.RULES[Select](builder, term)
    return tile


def _with_border(builder: Builder, term: Select) -> Term | None:
    """The choice as a load with a border, if all that it asks is whether a column exists."""
    load = term.chosen.value if isinstance(term.chosen, Cast) else term.chosen
    lanes = builder.lanes(load.free)
    if not isinstance(load, Load) or not isinstance(term.otherwise, Const) or len(lanes) < 2:
        return None
    (*rows, column), (*outer, width), asked = load.at, load.shape, {*conjuncts(term.condition)}
    if (step := indices.stride(column, lanes[0])) and step > 1 and width % step == 0:
        # In a flat tensor the border is the next plane, so the choice must rule out all of it.
        rows, outer, width = [*rows, lanes[0]], [*outer, width // step], step
        column = indices.plus(column, lanes[0], -step)
        if not asked >= {*conjuncts(in_range(column, width))}:
            return None
    fill = cast(term.otherwise, load.dtype)
    is_exact = isinstance(fill, Const) and cast(fill, term.dtype) is term.otherwise
    steps = lanes[0] not in column.free and (indices.stride(column, lanes[1]) or 0) > 0
    if not (is_exact and steps and asked <= {*conjuncts(in_range(column, width))}):
        return None
    planar = Load(load.tensor, (*outer, width), (*rows, column), load.dtype)
    return cast(_Bordered(planar, fill, load.dtype), term.dtype)


def _first_columns(builder: Builder, condition: Term) -> int:
    """How many, if the condition is that a column is among the tile's first. Otherwise 0."""
    lane = builder.lanes(condition.free).get(1)
    if not lane or not isinstance(condition, Negative):
        return 0
    window = builder.windows[lane]
    first = substitute(condition.index, {lane: window.start})
    if indices.stride(condition.index, lane) != 1 or not isinstance(first, Const):
        return 0
    return min(max(-first.value, 0), window.size)


RULES: Rules = {Load: _load, _Bordered: _bordered, Select: _chosen}
