"""What TileLang's scheduler is left to order.

It gives each loop's copies and regions to Z3, whose time grows so fast with their number that a
dozen take a minute. So in a crowded block, copies that need no order count as one task.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby

from tileops.lower.terms import indices
from tileops.lower.terms.nodes import ONE, TRUE, find
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Copy,
    Element,
    Instruction,
    Lanes,
    Launch,
    Let,
    Loop,
    Tile,
    terms,
    tiles,
)
from tileops.lower.tiles.views import slices_in

_FEW = 4


def is_threaded(instruction: Instruction) -> bool:
    """Whether it is parallel loops, in control flow that needs nothing from a tile."""
    if isinstance(instruction, Lanes) or not isinstance(instruction, Loop | Branch):
        return isinstance(instruction, Lanes)
    return not find(Element, *terms(instruction)) and all(map(is_threaded, instruction.body))


def is_crowded(body: Body) -> bool:
    return _count(body) > _FEW


def _count(body: Body) -> int:
    def own(each: Instruction) -> int:
        return _count(each.body) if isinstance(each, Branch) else not isinstance(each, Let)

    return sum(
        1 if threaded else sum(map(own, run)) for threaded, run in groupby(body, is_threaded)
    )


def batches(body: Body, launch: Launch, homes: Mapping[Tile, Tile]) -> Iterator[Body]:
    """Its instructions in order, with those together that one pipe may issue without a wait."""

    def independent(first: Instruction, later: Instruction) -> bool:
        if (
            not (isinstance(first, Copy) and isinstance(later, Copy))
            or first.inward != later.inward
        ):
            return False
        if first.inward:
            one, other = ([homes[tile] for tile in tiles(each)] for each in (first, later))
            return one[-1] not in other and other[-1] not in one
        return _apart(first, later, launch)

    batch: Body = []
    for each in body:
        if not all(independent(earlier, each) for earlier in batch):
            yield batch
            batch = []
        batch.append(each)
    yield batch


def _apart(first: Copy, later: Copy, launch: Launch) -> bool:
    if first.access.element.tensor is not later.access.element.tensor:
        return True
    boxes = (slices_in(launch, each) for each in (first, later))
    return any(
        indices.less(indices.plus(indices.plus(start, lane[1] if lane else ONE), -1), other) is TRUE
        for pair in zip(*boxes, strict=True)
        for (start, lane), (other, _) in (pair, pair[::-1])
    )
