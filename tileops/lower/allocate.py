"""Pass 7: let values share tiles, and estimate the unified buffer that the result needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .instructions import Branch, Call, Instruction, Loop, Tile, Transfer, flattened, tiles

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
        if share and tile not in loaded and tile.bytes >= _SMALLEST_SHARED_BYTES:
            # An operand that dies here is the first choice, so that the instruction is in place.
            operands = [homes[each] for each in tiles(life.maker) if each in homes]
            home = next((h for h in (*operands, *spans) if _fits(h, tile, lives, spans[h][1])), None)
        homes[tile] = home or tile
        spans.setdefault(homes[tile], [life.first, life.last])[1] = life.last

    # The back end gives a streamed tile two buffers for good, and reuses the others.
    doubled = {homes[tile] for tile in streamed}
    single = [(life, tile) for tile, life in lives.items() if homes[tile] not in doubled]
    peak = max(
        (
            _scratch_bytes(instruction)
            + sum(home.bytes for home in {homes[t] for life, t in single if life.first <= at <= life.last})
            for at, instruction, _ in _numbered(body)
        ),
        default=0,
    )
    staged = frozenset(homes[tile] for tile, life in lives.items() if life.staged)
    return Allocation(homes, staged, peak + 2 * sum(tile.bytes for tile in doubled))


def _fits(home: Tile, tile: Tile, lives: dict[Tile, _Life], busy_until: int) -> bool:
    life = lives[tile]
    if (home.shape, home.dtype) != (tile.shape, tile.dtype) or home.pinned or tile.pinned:
        return False
    in_place = isinstance(life.maker, Call) and life.maker.name not in _NOT_IN_PLACE
    # A tile that two loops share would be carried through both.
    return lives[home].loops == life.loops and busy_until < life.first + in_place


def _scratch_bytes(instruction: Instruction) -> int:
    """What the back end adds for a reduction, or for an operand that it broadcasts."""
    if not isinstance(instruction, Call):
        return 0
    operands = tiles(instruction)
    uneven = len({tile.shape for tile in operands}) > 1 or instruction.name == "cumsum"
    return max(tile.bytes for tile in operands) if uneven else 0
