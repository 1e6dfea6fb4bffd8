"""Exchange the two axes of every tile in a body, for a chip that can step only from row to row.

A scan along rows then adds whole rows, and a gather of columns moves whole rows. Global memory is
copied as before, and transposed on the chip.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import prod

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import substitute
from tileops.lower.terms.nodes import ZERO, Const, Term, find

from .nodes import (
    Body,
    Copy,
    Element,
    Gather,
    Instruction,
    Loop,
    Map,
    Move,
    Ramp,
    Read,
    Reduction,
    Scan,
    Tile,
    Transpose,
    flattened,
    whole,
)


def turn(body: Body) -> Body:
    turner = _Turner([each for each in flattened(body) if isinstance(each, Gather)])
    steps = turner.body(body)
    return [*turner.prologue, *steps]


def _step(gather: Gather) -> int:
    """How far apart its columns are, or 0 if that is not one positive number."""
    return max(indices.stride(gather.index, gather.lane) or 0, 0)


class _Turner:
    def __init__(self, gathers: list[Gather]) -> None:
        self.gathers = gathers
        self.prologue: Body = []
        # For each source and step of the gathers: the tile that they read, and its upper margin.
        self.views: dict[tuple[Tile, int], tuple[Tile, int]] = {}
        self.tile = cache(lambda tile: replace(tile, shape=tile.shape[::-1]))

    def term(self, term: Term) -> Term:
        if not find(Read, term):
            return term
        if isinstance(term, Element):
            return Element(self.tile(term.tile), tuple(map(self.term, term.at[::-1])), term.dtype)
        if isinstance(term, Read):
            return whole(self.tile(term.tile))
        return term.having([*map(self.term, term.args)])

    def field(self, value: object) -> object:
        match value:
            case Tile():
                return self.tile(value)
            case Term():
                return self.term(value)
            case tuple():
                return tuple(map(self.term, value[::-1]))
        return self.body(value) if isinstance(value, list) else value

    def body(self, body: Body) -> Body:
        turned: Body = []
        for instruction in body:
            turned += self.instruction(instruction)
            turned += self.viewed(instruction.tile) if isinstance(instruction, Copy) else ()
        return turned

    def instruction(self, instruction: Instruction) -> Iterator[Instruction]:
        match instruction:
            case Copy():
                yield from self.copy(instruction)
            case Gather():
                yield self.gather(instruction)
            case Map(tile, Ramp()) if tile.shape[-1] > 1:
                yield from (instruction, Transpose(self.tile(tile), tile))
            case Reduction(tile, source, by, axis) | Scan(tile, source, by, axis):
                yield type(instruction)(self.tile(tile), self.tile(source), by, 1 - axis)
            case _:
                yield type(instruction)(*map(self.field, vars(instruction).values()))  # type: ignore[arg-type]

    def copy(self, copy: Copy) -> Iterator[Instruction]:
        access, inner = copy.access, self.tile(copy.tile)
        element = self.term(access.element)
        access = replace(access, element=element)  # type: ignore[arg-type]
        if len(inner.shape) == 1 or prod(inner.shape) == 1:
            yield Copy(access, inner, copy.inward)
            return
        outer = Tile(copy.tile.name, copy.tile.shape, inner.dtype)
        if copy.inward:
            yield from (Copy(access, outer, True), Transpose(inner, outer))
        else:
            yield from (Transpose(outer, inner), Copy(access, outer, False))

    def viewed(self, source: Tile) -> Iterator[Instruction]:
        """What the gathers of a tile read: it with margins, and with an axis for each step."""
        gathers = [each for each in self.gathers if each.source is source]
        for step in dict.fromkeys(map(_step, gathers)):
            before, after = map(max, zip(*(each.margins for each in gathers), strict=True))
            before, after = (before, after) if step else (0, 0)
            tile = self.tile(source)
            (length, planes), tile.pinned = tile.shape, True
            rows = -(-(before + length + after) // (step or 1)) * (step or 1)
            if rows > length:
                inside, tile = tile, replace(tile, shape=(rows, planes))
                self.prologue.append(Map(tile, gathers[0].fill))
                yield Move(tile, inside, length, Const(before), ZERO)
            if step > 1:
                flat, tile = tile, replace(tile, shape=(rows // step, step, planes))
                yield Map(tile, whole(flat))
            self.views[source, step] = tile, before

    def gather(self, gather: Gather) -> Instruction:
        tile, step, lane = self.tile(gather.tile), _step(gather), gather.lane
        source, before = self.views[gather.source, step]
        index = self.term(gather.index)
        if step:
            start = indices.plus(substitute(index, {lane: ZERO}), before)
            place = indices.quotient(start, step), indices.remainder(start, step)
            return Move(tile, source, lane.extent, ZERO, *place)
        move = Move(tile, source, 1, indices.plus(lane, 0), indices.clamp(index, source.shape[0]))
        return Loop(lane, Const(lane.extent), [move]) if lane.extent > 1 else move
