"""An estimate of the unified buffer that Huawei's compiler plans for a body."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod

from tileops.lower.tiles.memory import Allocation, allocate, numbered
from tileops.lower.tiles.nodes import (
    Body,
    Branch,
    Buffering,
    Instruction,
    Loop,
    Map,
    Reduction,
    Shape,
    Tile,
    Transpose,
    flattened,
    tiles,
)

from .instructions import is_reshape

_ROW_ALIGNMENT_BITS = 256
_BUFFERS = {"double": 2, "single": 1, "frugal": 0}


def padded_bytes(tile: Tile, narrowest_bits: int | None = None) -> int:
    """Its size if its rows are aligned as those of a tile of narrower elements must be."""
    unit = _ROW_ALIGNMENT_BITS // (narrowest_bits or tile.bits)
    return prod(tile.shape[:-1]) * -(-tile.shape[-1] // unit) * unit * tile.bits // 8


def needed_bytes(body: Body, buffering: Buffering) -> int:
    allocation, buffers = allocate(body, buffering), _BUFFERS[buffering]
    lives = {tile: life for tile, life in allocation.lives.items() if tile.space == "vector"}
    # The back end pads the rows of all the tiles of one shape as it pads the narrowest one's.
    narrowest: dict[Shape, int] = {}
    for tile in (tile for tile in lives if tile.shape[-1] > 1):
        narrowest[tile.shape] = min(tile.bits, narrowest.get(tile.shape, tile.bits))
    sizes = {tile: padded_bytes(tile, narrowest.get(tile.shape)) for tile in lives}
    # It gives a streamed tile its buffers for good, and reuses the others.
    single = {tile: life for tile, life in lives.items() if not (life.streamed and buffers)}
    peak = 0
    living: list[Tile] = []
    for position, instruction, _ in numbered(body):
        born = (tile for tile in tiles(instruction) if tile in single)
        living = [tile for tile in dict.fromkeys((*living, *born)) if position <= lives[tile].last]
        live = {allocation.homes[tile] for tile in living}
        temporary = max(map(sizes.__getitem__, tiles(instruction))) if _spills(instruction) else 0
        peak = max(peak, temporary + sum(sizes[tile] for tile in live))
    peak += buffers * sum(sizes[tile] for tile in lives.keys() - single.keys())
    turns = any(isinstance(each, Transpose) for each in flattened(body))
    return max(peak, *_placed_bytes(body, allocation, sizes)) if turns else peak


def _placed_bytes(body: Body, allocation: Allocation, sizes: Mapping[Tile, int]) -> Iterator[int]:
    """Where a kernel places its own tiles, the back end reuses none within an outermost loop."""
    views = {each.tile for each in flattened(body) if isinstance(each, Map) and is_reshape(each)}
    blocks: list[Body] = [[each] for each in body if isinstance(each, Loop | Branch)]
    blocks.append([each for each in body if not isinstance(each, Loop | Branch)])
    for block in blocks:
        used = {allocation.homes[tile] for each in flattened(block) for tile in tiles(each)} - views
        spilled = (tile for each in flattened(block) if _spills(each) for tile in tiles(each))
        temporary = max((sizes[tile] for tile in spilled), default=0)
        yield temporary + sum(sizes[tile] * (1 + allocation.lives[tile].streamed) for tile in used)


def _spills(instruction: Instruction) -> bool:
    """A reduction, a broadcast, a transpose or an exclusive or needs a temporary."""
    if isinstance(instruction, Map) and instruction.value.op == "bitwise_xor":
        return True
    shapes = {tile.shape for tile in tiles(instruction)}
    return isinstance(instruction, Map | Reduction | Transpose) and len(shapes) > 1
