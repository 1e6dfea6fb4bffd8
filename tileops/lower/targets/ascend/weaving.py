"""Copies of a tensor's even and odd elements, as one copy of both.

A DMA of every second element moves a whole block for each. Threads pick them from a tile for free.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import select
from tileops.lower.terms.nodes import ZERO, Const, variable
from tileops.lower.tiles.nodes import (
    Access,
    Body,
    Branch,
    Copy,
    Element,
    Instruction,
    Loop,
    Map,
    Tile,
    Window,
    whole,
)

from .sweeps import lanes_of


def woven(body: Body, writers: Counter[Tile]) -> Body:
    return [*_loads([*_stores(body)], writers)]


def _pairs(copy: Copy) -> tuple[Access, int] | None:
    """If it takes one of each pair of neighbours: the access to both, and which."""
    access, element = copy.access, copy.access.element
    if not access.lanes or copy.tile.shape[-1] > 1 or element.shape[-1] % 2:
        return None
    (var, window), last = access.lanes[-1], element.at[-1]
    side = indices.remainder(last, 2)
    if not isinstance(side, Const) or indices.stride(last, var) != 2 or window.size == 1:
        return None
    lane = variable("side", "#side", 2)
    both = indices.moved(
        element, [*element.at[:-1], indices.plus(indices.plus(last, lane), side, -1)]
    )
    lanes = (*access.lanes, (lane, Window(ZERO, access.rank - 1, 2, Const(2))))
    return replace(access, element=both, lanes=lanes), side.value


def _twice(tile: Tile) -> Tile:
    return Tile(tile.name, (*tile.shape[:-1], 2), tile.dtype)


def _loads(body: Body, writers: Counter[Tile]) -> Iterator[Instruction]:
    loaded: dict[Access, Tile] = {}
    for each in body:
        # A tile that is cleared first has lanes which its copy may leave alone.
        is_load = isinstance(each, Copy) and each.inward and writers[each.tile] == 1
        if isinstance(each, Copy) and is_load and (found := _pairs(each)):
            access, side = found
            if access not in loaded:
                loaded[access] = _twice(each.tile)
                yield Copy(access, loaded[access], inward=True)
            at = (*lanes_of(each.tile.shape)[:-1], Const(side))
            yield Map(each.tile, Element(loaded[access], at, each.tile.dtype))
        elif isinstance(each, Loop | Branch):
            loaded.clear()
            yield replace(each, body=woven(each.body, writers))
        else:
            if isinstance(each, Copy) and not each.inward:
                loaded.clear()
            yield each


def _stores(body: Body) -> Iterator[Instruction]:
    def pair_stored(each: Instruction) -> tuple[Access, tuple[int, Tile]] | tuple[None, None]:
        if isinstance(each, Copy) and not each.inward and (found := _pairs(each)):
            return found[0], (found[1], each.tile)
        return None, None

    marked = ((each, *pair_stored(each)) for each in body)
    for access, run in groupby(marked, itemgetter(1)):
        instructions, _, halves = zip(*run, strict=True)
        if not access or len(sides := dict(halves)) < 2:
            yield from instructions
            continue
        both = _twice(sides[0])
        is_first = indices.less(lanes_of(both.shape)[-1], 1)
        yield Map(both, select(is_first, whole(sides[0]), whole(sides[1])))
        yield Copy(access, both, inward=False)
