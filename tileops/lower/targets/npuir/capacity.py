"""An estimate of the unified buffer that Huawei's compiler plans for a body."""

from __future__ import annotations

from math import prod

from tileops.lower.tiles.memory import allocate, numbered
from tileops.lower.tiles.nodes import Body, Instruction, Map, Reduction, Tile, tiles

_ROW_ALIGNMENT_BITS = 256


def padded_bytes(tile: Tile, narrowest_bits: int | None = None) -> int:
    """Its size if its rows are aligned as those of a tile of narrower elements must be."""
    unit = _ROW_ALIGNMENT_BITS // (narrowest_bits or tile.bits)
    return prod(tile.shape[:-1]) * -(-tile.shape[-1] // unit) * unit * tile.bits // 8


def needed_bytes(body: Body, overlapped: bool = True) -> int:
    allocation = allocate(body, overlapped)
    lives = {tile: life for tile, life in allocation.lives.items() if tile.space == "vector"}
    # The back end pads the rows of all the tiles that meet as it pads the narrowest one's.
    narrowest: dict[int, int] = {}
    for tile in lives:
        narrowest[tile.shape[-1]] = min(tile.bits, narrowest.get(tile.shape[-1], tile.bits))
    narrowest.pop(1, None)
    sizes = {tile: padded_bytes(tile, narrowest.get(tile.shape[-1])) for tile in lives}
    # It gives a streamed tile two buffers for good, and reuses the others.
    single = {tile: life for tile, life in lives.items() if not (life.streamed and overlapped)}
    peak = 0
    living: list[Tile] = []
    for position, instruction, _ in numbered(body):
        born = (tile for tile in tiles(instruction) if tile in single)
        living = [tile for tile in dict.fromkeys((*living, *born)) if position <= lives[tile].last]
        live = {allocation.homes[tile] for tile in living}
        temporary = max(map(sizes.__getitem__, tiles(instruction))) if _spills(instruction) else 0
        peak = max(peak, temporary + sum(sizes[tile] for tile in live))
    return peak + 2 * sum(sizes[tile] for tile in lives.keys() - single.keys())


def _spills(instruction: Instruction) -> bool:
    """A reduction, a broadcast or an exclusive or needs a temporary."""
    if isinstance(instruction, Map) and instruction.value.op == "bitwise_xor":
        return True
    shapes = {tile.shape for tile in tiles(instruction)}
    return isinstance(instruction, Map | Reduction) and len(shapes) > 1
