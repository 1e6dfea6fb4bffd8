"""A loop of maps as a loop that each thread runs by itself, with its tiles in registers.

Otherwise every step of a pooling window would go through the unified buffer and a barrier.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tileops.lower.terms.algebra import cast, replacer
from tileops.lower.terms.nodes import Const, Term, find
from tileops.lower.tiles.nodes import (
    Assign,
    Body,
    Element,
    Instruction,
    Let,
    Loop,
    Map,
    Tile,
    flattened,
    terms,
)

from .sweeps import Total, at_lanes, in_parallel, lanes_of, named, new_register


class Sunk(NamedTuple):
    body: Body
    # The tiles whose first values it now sets itself.
    started: Collection[Tile]


def in_registers(
    loop: Loop,
    before: Sequence[Map | Total],
    readers: Mapping[Tile, Sequence[Instruction]],
    writers: Mapping[Tile, int],
) -> Sunk | None:
    """None if a lane needs what another computes. `before` are the steps that it follows."""
    steps = [*flattened([loop])]
    maps = [each for each in steps if isinstance(each, Map)]
    control = [each for each in steps if not isinstance(each, Map)]
    if not maps or not all(isinstance(each, Loop | Let) for each in control):
        return None
    written = Counter(each.tile for each in maps)
    axes = [*zip(*(tile.shape for tile in written), strict=True)]
    shape = tuple(map(max, axes))
    own = {tile: at_lanes(tile, shape) for tile in written}
    inside = {*map(id, steps)}
    set_before = [tile for tile in written if writers[tile] > written[tile]]
    kept = [t for t in written if t in set_before or not inside >= {*map(id, readers[t])}]
    if (
        any(len({*sizes} - {1}) > 1 for sizes in axes)
        or any(tile.shape != shape for tile in kept)
        or any(find(Element, *terms(each)) for each in control)
        or any(own.get(e.tile, e) is not e for e in find(Element, *(m.value for m in maps)))
    ):
        return None
    registers = {tile: new_register(tile.name, tile.dtype) for tile in written}
    held = {own[tile]: cast(registers[tile], tile.dtype) for tile in written}

    def stored(tile: Tile, value: Term) -> Assign:
        return Assign(registers[tile].tile, (), cast(value, registers[tile].dtype))

    def straight(run: Sequence[Map]) -> Body:
        """A value that only this run of maps needs takes no register."""
        values: dict[Tile, Term] = {}
        for each in run:
            values[each.tile] = replacer(held | {own[t]: v for t, v in values.items()})(each.value)
        local = {*map(id, run)}
        return named(
            [
                stored(tile, value)
                for tile, value in values.items()
                if tile in kept or writers[tile] > 1 or not local >= {*map(id, readers[tile])}
            ]
        )

    def block(body: Body) -> Iterator[Instruction]:
        for is_map, run in groupby(body, lambda each: isinstance(each, Map)):
            if is_map:
                yield from straight([each for each in run if isinstance(each, Map)])
                continue
            for each in run:
                yield replace(each, body=[*block(each.body)]) if isinstance(each, Loop) else each

    first = {
        each.tile: each.value
        for each in before
        if isinstance(each, Map)
        and isinstance(each.value, Const)
        and each.tile in kept
        and writers[each.tile] == written[each.tile] + 1
        and not any(e.tile is each.tile for e in find(Element, *(s.value for s in before)))
    }
    starts = [stored(tile, first.get(tile, own[tile])) for tile in kept]
    ends = [Assign(tile, lanes_of(shape), held[own[tile]]) for tile in kept]
    return Sunk(in_parallel(lanes_of(shape), [*starts, *block([loop]), *ends]), first)
