"""Forms that compile and simulate well, and have gone wrong on a device."""

from __future__ import annotations

from math import prod

from .instructions import Assign, Call, Instruction, Loop, Tile, Transfer, flattened, tiles

_NARROW_ROW = 256
_RACING_BYTES = 64 * 1024


def fails_on_device(body: list[Instruction]) -> bool:
    return _searches_narrow_rows(body) or _streams_a_large_tile(body)


def _searches_narrow_rows(body: list[Instruction]) -> bool:
    """Argmax's chain of compare, select and reduce has lost rows of such a tile."""
    data: set[Tile] = set()
    selected: set[Tile] = set()
    for instruction in flattened(body):
        if isinstance(instruction, Transfer | Assign):
            data.add(instruction.tile)
        if not isinstance(instruction, Call):
            continue
        *inputs, output = tiles(instruction)
        if instruction.keywords.get("reduce_mode") in ("min", "max") and inputs[0] in selected:
            return True
        if not data.isdisjoint(inputs):
            data.add(output)
        narrow = prod(output.shape[:-1]) > 1 and 1 < output.shape[-1] < _NARROW_ROW
        chooses = instruction.name == "vselect" and inputs[0] in data
        if narrow and (chooses or not selected.isdisjoint(inputs)):
            selected.add(output)
    return False


def _streams_a_large_tile(body: list[Instruction]) -> bool:
    """The two buffers of such a tile have raced."""
    looped = (
        each for loop in flattened(body) if isinstance(loop, Loop) for each in flattened(loop.body)
    )
    return any(isinstance(each, Transfer) and each.tile.bytes >= _RACING_BYTES for each in looped)
