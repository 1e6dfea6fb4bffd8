"""Forms that compile and simulate well, and have gone wrong on a device."""

from __future__ import annotations

from math import prod

from tileops.lower.terms.nodes import Select, find
from tileops.lower.tiles.nodes import (
    Assign,
    Body,
    Copy,
    Loop,
    Map,
    Move,
    Reduction,
    Scan,
    Tile,
    Transpose,
    Whole,
    flattened,
    tiles,
)

from .capacity import padded_bytes

_NARROW_ROW = 256
_RACING_BYTES = 64 * 1024


def fails_on_device(body: Body) -> bool:
    return _searches_narrow_rows(body) or _streams_a_large_tile(body)


def _searches_narrow_rows(body: Body) -> bool:
    """Argmax's chain of compare, select and reduce has lost rows of such a tile."""
    data: set[Tile] = set()
    selected: set[Tile] = set()
    for instruction in flattened(body):
        if isinstance(instruction, Copy | Assign | Transpose | Move):
            data.add(instruction.tile)
        if not isinstance(instruction, Map | Reduction | Scan):
            continue
        *inputs, output = tiles(instruction)
        extreme = isinstance(instruction, Reduction) and instruction.by in ("min", "max")
        if extreme and inputs[0] in selected:
            return True
        # A length that is spread over a tile makes a mask, and no search.
        spread = isinstance(instruction, Map) and not find(Whole, instruction.value)
        if not spread and not data.isdisjoint(inputs):
            data.add(output)
        narrow = prod(output.shape[:-1]) > 1 and 1 < output.shape[-1] < _NARROW_ROW
        chooses = isinstance(instruction, Map) and isinstance(instruction.value, Select)
        chooses = chooses and inputs[0] in data
        if narrow and (chooses or not selected.isdisjoint(inputs)):
            selected.add(output)
    return False


def _streams_a_large_tile(body: Body) -> bool:
    """The two buffers of such a tile have raced."""
    looped = (
        each for loop in flattened(body) if isinstance(loop, Loop) for each in flattened(loop.body)
    )
    return any(
        isinstance(each, Copy) and padded_bytes(each.tile) >= _RACING_BYTES for each in looped
    )
