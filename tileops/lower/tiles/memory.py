"""The memory planner: how long each value lives, and which values share a tile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from .nodes import (
    ANONYMOUS,
    Body,
    Branch,
    Buffering,
    Copy,
    Instruction,
    Loop,
    Map,
    Shape,
    Tile,
    flattened,
    tiles,
)

# A tile this small keeps its name, which is worth more to a reader than its memory.
_SMALLEST_SHARED_BYTES = 256

# The positions of a loop's first and last instruction.
Span = tuple[int, int]


@dataclass
class Life:
    """`loops` are those around every use.

    A `staged` tile is copied to or from global memory, and a `streamed` one within a loop.
    """

    first: int
    last: int
    loops: tuple[Span, ...]
    maker: Instruction
    staged: bool = False
    streamed: bool = False


@dataclass(frozen=True)
class Allocation:
    """`homes` gives each value the tile that holds it."""

    lives: dict[Tile, Life]
    homes: dict[Tile, Tile]

    @property
    def staged(self) -> set[Tile]:
        return {self.homes[tile] for tile, life in self.lives.items() if life.staged}


def numbered(
    body: Body, position: int = 0, loops: tuple[Span, ...] = ()
) -> Iterator[tuple[int, Instruction, tuple[Span, ...]]]:
    for instruction in body:
        yield position, instruction, loops
        position += 1
        if isinstance(instruction, Loop | Branch):
            end = position + sum(1 for _ in flattened(instruction.body))
            inner = (*loops, (position, end)) if isinstance(instruction, Loop) else loops
            yield from numbered(instruction.body, position, inner)
            # The end of a block has a position too: what a loop inherits lives until there.
            position = end


def lives_of(body: Body) -> dict[Tile, Life]:
    lives: dict[Tile, Life] = {}
    for position, instruction, loops in numbered(body):
        for tile in tiles(instruction):
            life = lives.setdefault(tile, Life(position, position, loops, instruction))
            life.loops = tuple(loop for loop in life.loops if loop in loops)
            inherited = (end for start, end in loops if start > life.first)
            life.last = max(life.last, position, *inherited)
        if isinstance(instruction, Copy):
            lives[instruction.tile].staged = True
            lives[instruction.tile].streamed |= bool(loops)
    return lives


def allocate(body: Body, buffering: Buffering) -> Allocation:
    """If frugal, a value shares only with its operand. The back end plans the rest."""
    lives, overlapped = lives_of(body), buffering != "frugal"
    loaded = {each.tile for each in flattened(body) if isinstance(each, Copy) and each.inward}
    homes: dict[Tile, Tile] = {}
    spans: dict[Tile, list[int]] = {}
    alike: dict[tuple[Shape, str], list[Tile]] = defaultdict(list)
    for tile, life in lives.items():
        home = None
        if tile not in loaded:
            # An operand that dies here is the first choice, so that the instruction is in place.
            operands = [homes[each] for each in tiles(life.maker) if each in homes]
            others = (*operands, *(alike[tile.shape, tile.dtype] if overlapped else ()))
            home = next((h for h in others if _fits(h, tile, lives, spans[h][1], overlapped)), None)
        homes[tile] = home or tile
        alike[tile.shape, tile.dtype] += [] if home else [tile]
        spans.setdefault(homes[tile], [life.first, life.last])[1] = life.last
    return Allocation(lives, homes)


def _fits(
    home: Tile, tile: Tile, lives: dict[Tile, Life], busy_until: int, overlapped: bool
) -> bool:
    life = lives[tile]
    if busy_until > life.first:
        return False
    if (home.shape, home.dtype) != (tile.shape, tile.dtype) or home.pinned or tile.pinned:
        return False
    if tile.bytes < _SMALLEST_SHARED_BYTES and not home.name == tile.name in ANONYMOUS:
        return False
    # In a loop, a copy and the arithmetic would wait for each other on a tile that they shared.
    if overlapped and (lives[home].streamed or life.streamed):
        return False
    # Any other writes its output while later elements of its input are still to be read.
    in_place = isinstance(life.maker, Map) and bool(life.maker.value.args)
    # A tile that two loops share would be carried through both.
    return lives[home].loops == life.loops and busy_until < life.first + in_place
