"""Let values share tiles, and estimate the unified buffer that the result needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .instructions import (
    ANONYMOUS,
    Branch,
    Call,
    Instruction,
    Loop,
    Tile,
    Transfer,
    flattened,
    tiles,
)

# These write their output while later elements of their input are still to be read.
_NOT_IN_PLACE = ("reduce", "cumsum", "vbrc", "copy")
# A tile this small keeps its name, which is worth more to a reader than its memory.
_SMALLEST_SHARED_BYTES = 256

# The positions of a loop's first and last instruction.
Span = tuple[int, int]


@dataclass
class _Life:
    """`loops` are those around every use. A `staged` tile is copied to or from global memory."""

    first: int
    last: int
    loops: tuple[Span, ...]
    maker: Instruction
    staged: bool = False


@dataclass(frozen=True)
class Allocation:
    """`homes` gives each value the tile that holds it."""

    homes: dict[Tile, Tile]
    staged: frozenset[Tile]
    ub_bytes: int


def _numbered(
    body: list[Instruction], position: int = 0, loops: tuple[Span, ...] = ()
) -> Iterator[tuple[int, Instruction, tuple[Span, ...]]]:
    for instruction in body:
        yield position, instruction, loops
        position += 1
        if isinstance(instruction, Loop | Branch):
            end = position + sum(1 for _ in flattened(instruction.body))
            inner = (*loops, (position, end)) if isinstance(instruction, Loop) else loops
            yield from _numbered(instruction.body, position, inner)
            # The end of a block has a position too: what a loop inherits lives until there.
            position = end


def _lives(body: list[Instruction]) -> tuple[dict[Tile, _Life], set[Tile]]:
    """The life of each value, and the values that are copied within a loop."""
    lives: dict[Tile, _Life] = {}
    streamed = set()
    for position, instruction, loops in _numbered(body):
        for tile in tiles(instruction):
            life = lives.setdefault(tile, _Life(position, position, loops, instruction))
            life.loops = tuple(loop for loop in life.loops if loop in loops)
            inherited = (end for start, end in loops if start > life.first)
            life.last = max(life.last, position, *inherited)
        if isinstance(instruction, Transfer):
            lives[instruction.tile].staged = True
            streamed |= {instruction.tile} if loops else set()
    return lives, streamed


def allocate(body: list[Instruction], share: bool = True) -> Allocation:
    lives, streamed = _lives(body)
    loaded = {each.tile for each in flattened(body) if isinstance(each, Transfer) and each.inward}
    homes: dict[Tile, Tile] = {}
    spans: dict[Tile, list[int]] = {}
    for tile, life in lives.items():
        home = None
        if share and tile not in loaded:
            # An operand that dies here is the first choice, so that the instruction is in place.
            operands = [homes[each] for each in tiles(life.maker) if each in homes]
            home = next(
                (h for h in (*operands, *spans) if _fits(h, tile, lives, spans[h][1])), None
            )
        homes[tile] = home or tile
        spans.setdefault(homes[tile], [life.first, life.last])[1] = life.last

    staged = frozenset(homes[tile] for tile, life in lives.items() if life.staged)
    return Allocation(homes, staged, _needed_bytes(body, lives, streamed, homes))


def _fits(home: Tile, tile: Tile, lives: dict[Tile, _Life], busy_until: int) -> bool:
    life = lives[tile]
    if (home.shape, home.dtype) != (tile.shape, tile.dtype) or home.pinned or tile.pinned:
        return False
    if tile.bytes < _SMALLEST_SHARED_BYTES and not home.name == tile.name in ANONYMOUS:
        return False
    in_place = isinstance(life.maker, Call) and life.maker.name not in _NOT_IN_PLACE
    # A tile that two loops share would be carried through both.
    return lives[home].loops == life.loops and busy_until < life.first + in_place


def _needed_bytes(
    body: list[Instruction], lives: dict[Tile, _Life], streamed: set[Tile], homes: dict[Tile, Tile]
) -> int:
    # The back end pads the rows of all the tiles that meet as it pads the narrowest one's.
    narrowest: dict[int, int] = {}
    for tile in lives:
        narrowest[tile.shape[-1]] = min(tile.bits, narrowest.get(tile.shape[-1], tile.bits))
    sizes = {
        tile: tile.padded_bytes(narrowest[tile.shape[-1]] if tile.shape[-1] > 1 else tile.bits)
        for tile in lives
    }
    # It gives a streamed tile two buffers for good, and reuses the others.
    single = {tile: life for tile, life in lives.items() if tile not in streamed}
    peak = 0
    for position, instruction, _ in _numbered(body):
        live = {homes[tile] for tile, life in single.items() if life.first <= position <= life.last}
        operands = tiles(instruction) if isinstance(instruction, Call) else []
        # A reduction, a broadcast or an exclusive or needs a temporary.
        uneven = len({tile.shape for tile in operands}) > 1
        uneven |= isinstance(instruction, Call) and instruction.name == "vxor"
        temporary = max(sizes[tile] for tile in operands) if uneven else 0
        peak = max(peak, temporary + sum(sizes[tile] for tile in live))
    return peak + 2 * sum(sizes[tile] for tile in streamed)
