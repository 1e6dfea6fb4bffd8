"""How tiles lie in the unified buffer, and what a DMA can move between there and a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from math import prod

from tileops import ir
from tileops.ascend.table import ALIGNMENT_BYTES
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import Const
from tileops.lower.tiles.memory import Allocation, allocate
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Buffering,
    Copy,
    Lanes,
    Let,
    Loop,
    Shape,
    Tile,
    flattened,
    tiles,
)

from .sweeps import WARP, nest_of


def has_copies(body: Body) -> bool:
    return any(isinstance(each, Copy) for each in flattened(body))


def is_pipelined(loop: Loop) -> bool:
    """Only the innermost loop of copies is, or a tile would have two versions for each."""
    inner = (each for each in flattened(loop.body) if isinstance(each, Loop))
    if loop.var.extent < 2 or not has_copies(loop.body) or any(map(is_pipelined, inner)):
        return False
    return loop.var.extent > 2 or not _splits_a_warp(loop.body)


def _splits_a_warp(body: Body) -> bool:
    """Whether only part of a warp reads a copied tile in one statement, and writes in another.

    In a loop of two steps, TileLang loses the range of a tile's version. It then wants a barrier
    between the two, and has none for part of a warp.
    """
    copied = {each.tile for each in flattened(body) if isinstance(each, Copy)}
    nests = (nest_of(each) for each in _outermost(body))
    return any(
        prod(lane.extent for lane in lanes) % WARP
        and any(not copied.isdisjoint(tiles(each)) for each in flattened(inner))
        and any(isinstance(each, Loop | Let) for each in inner)
        for lanes, inner in nests
    )


def _outermost(body: Body) -> Iterator[Lanes]:
    for each in body:
        if isinstance(each, Loop | Branch):
            yield from [each] if isinstance(each, Lanes) else _outermost(each.body)


def steps_of(copy: Copy, held: Shape) -> int:
    """Along how many axes the copy must step, with its tile laid out in the shape `held`."""
    address, pitches = indices.address(copy.access.element), ir.strides(held)
    axes = [
        (indices.stride(address, var) or 1, pitches[window.slot or 0], window.live)
        for var, window in copy.access.lanes
        if window.size > 1
    ]
    is_clipped = copy.access.clipped or not all(
        map(indices.within, copy.access.element.at, copy.access.element.shape)
    )
    return sum(
        not (
            isinstance(length, Const) and (far, pitch) == (near * length.value, step * length.value)
        )
        or (is_clipped and at < len(axes) - 1)
        for at, ((far, pitch, _), (near, step, length)) in enumerate(
            pairwise([*axes, (1, 1, Const(1))])
        )
    )


def held_shapes(body: Body, allocation: Allocation) -> dict[Tile, Shape]:
    """For each home. Each row that a DMA moves by itself starts on an aligned address."""
    shapes = {home: home.shape for home in allocation.homes.values() if home.space == "vector"}
    for copy in (each for each in flattened(body) if isinstance(each, Copy)):
        if (home := allocation.homes[copy.tile]) in shapes and steps_of(copy, home.shape):
            unit = ALIGNMENT_BYTES // ir.dtypes.item_bytes(home.dtype)
            shapes[home] = (*home.shape[:-1], -(-home.shape[-1] // unit) * unit)
    return shapes


def needed_bytes(body: Body, buffering: Buffering) -> int:
    """All of the tiles at once: TileLang reorders what it can, and need not let two share."""
    allocation = allocate(body, "double")
    doubled = {allocation.homes[tile] for tile in _streamed(body) if buffering == "double"}
    sizes = (
        (prod(shape) * ir.dtypes.item_bytes(tile.dtype), 1 + (tile in doubled))
        for tile, shape in held_shapes(body, allocation).items()
    )
    return sum(-(-size // ALIGNMENT_BYTES) * ALIGNMENT_BYTES * times for size, times in sizes)


def _streamed(body: Body) -> Iterator[Tile]:
    for loop in (each for each in flattened(body) if isinstance(each, Loop) and is_pipelined(each)):
        yield from (each.tile for each in flattened(loop.body) if isinstance(each, Copy))
