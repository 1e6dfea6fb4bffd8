"""Joins a body's maps and reductions into as few sweeps as its dependences allow.

A value that is used only within its sweep then lives in a register, and one that is cheap is
computed again in each sweep that needs it. Only the rest take memory.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from tileops.ascend.table import FUNCTIONS
from tileops.lower.terms.algebra import labelled, rewriter, substitute
from tileops.lower.terms.nodes import INDEX, ZERO, Cast, Const, Load, Term, Var, find, walk
from tileops.lower.tiles.memory import lives_of, numbered
from tileops.lower.tiles.nodes import (
    ANONYMOUS,
    Assign,
    Body,
    Branch,
    Element,
    Instruction,
    Let,
    Loop,
    Map,
    Ramp,
    Reduction,
    Scan,
    Shape,
    Tile,
    Whole,
    flattened,
    tiles,
)

from .loops import in_registers
from .sweeps import Total, at_lanes, lanes_of, scanned, swept
from .weaving import woven

Step = Map | Total
_MOST_REPEATED_OPERATIONS = 3
_DEAR = ("exp", "log", "sqrt", "div", *FUNCTIONS)


def fused(body: Body) -> Body:
    """With `Lanes` in place of every map, reduction and scan."""
    body = woven(body, _writers(body))
    writers = _writers(body)
    body = _recomputed(_by_element(body, writers), writers)
    readers: dict[Tile, list[Instruction]] = defaultdict(list)
    for instruction in flattened(body):
        for tile in _read(instruction):
            readers[tile].append(instruction)

    def block(instructions: Body) -> Iterator[Instruction]:
        sweeps: list[_Sweep] = []
        for each in [*instructions, None]:
            if isinstance(each, Step):
                _place(each, sweeps)
                continue
            if each and _overtakes(each, sweeps):
                yield each
                continue
            pending = [step for sweep in sweeps for step in sweep.steps]
            sunk = isinstance(each, Loop) and in_registers(each, pending, readers, writers)
            for sweep in sweeps:
                steps = [step for step in sweep.steps if not sunk or step.tile not in sunk.started]
                yield from swept(sweep.shape, steps, sweep.kept(readers, writers))
            sweeps = []
            if isinstance(each, Scan):
                yield from scanned(each)
            elif sunk:
                yield from sunk.body
            elif isinstance(each, Loop | Branch):
                yield from [replace(each, body=inner)] if (inner := [*block(each.body)]) else []
            elif each:
                yield each

    return [*block(body)]


def _overtakes(instruction: Instruction, sweeps: list[_Sweep]) -> bool:
    """Whether it is a load that can go before these, and so does not cut their region in two."""
    if not isinstance(instruction, Let | Assign) and not getattr(instruction, "inward", False):
        return False
    return all(
        sweep.written.isdisjoint(tiles(instruction))
        and sweep.read.isdisjoint(_written(instruction))
        for sweep in sweeps
    )


def _writers(body: Body) -> Counter[Tile]:
    return Counter(tile for each in flattened(body) for tile in _written(each))


def _written(instruction: Instruction) -> list[Tile]:
    is_output = hasattr(instruction, "tile") and getattr(instruction, "inward", True)
    return [vars(instruction)["tile"]] if is_output else []


def _read(instruction: Instruction) -> list[Tile]:
    named = tiles(instruction)
    return named[: len(named) - len(_written(instruction))]


def _shape(step: Step) -> Shape:
    return step.shape if isinstance(step, Total) else step.tile.shape


def _by_element(body: Body, writers: dict[Tile, int]) -> Body:
    """Each map's value as that of one element, at the lanes of its shape."""

    def rewritten(instruction: Instruction) -> Any:
        """A `Total` stands among instructions only until it is swept."""
        match instruction:
            case Map(tile, value):
                return Map(tile, _at_element(value, tile))
            case Reduction(tile, source, by, axis):
                return Total(tile, at_lanes(source, source.shape), source.shape, by, axis)
            case Loop() if gathered := _as_map(instruction, writers):
                return gathered
            case Loop() | Branch():
                return replace(instruction, body=_by_element(instruction.body, writers))
        return instruction

    return [*map(rewritten, body)]


def _at_element(value: Term, tile: Tile) -> Term:
    def visit(term: Term) -> Term:
        if isinstance(term, Whole):
            return at_lanes(term.tile, tile.shape)
        if isinstance(term, Ramp):
            along = (lane for lane in lanes_of(tile.shape) if lane is not ZERO)
            return Cast(next(along, ZERO), term.dtype)
        return term.having([*map(visit, term.args)]) if find(Whole, term) else term

    return visit(value)


def _as_map(loop: Loop, writers: dict[Tile, int]) -> Map | None:
    """Loops that fill a tile. Their addresses are kept in range, so dead lanes may run too."""
    loops, inner = [loop], loop.body
    while len(inner) == 1 and isinstance(inner[0], Loop):
        loops, inner = [*loops, inner[0]], inner[0].body
    match inner:
        case [Assign(tile, at, value)] if tile not in _read(inner[0]):
            lanes = {
                v: lane
                for v, lane in zip(at, lanes_of(tile.shape), strict=True)
                if lane is not ZERO
            }
            spans = [getattr(lane, "extent", None) for lane in lanes.values()]
            if [*lanes] == [each.var for each in loops if each.var.extent > 1] and spans == [
                each.var.extent for each in loops if each.var.extent > 1
            ]:
                is_whole = all(each.count is Const(each.var.extent) for each in loops)
                if is_whole or writers[tile] == 1:
                    at_lane = {each.var: lanes.get(each.var, ZERO) for each in loops}
                    return Map(tile, substitute(value, at_lane))
    return None


def _recomputed(body: Body, writers: dict[Tile, int]) -> Body:
    """Without the cheap maps, whose values stand wherever they were read."""
    steps = [(at, each) for at, each, _ in numbered(body)]
    spans = lives_of(body)
    stores, uses = defaultdict(list), defaultdict(list)
    for at, instruction in steps:
        for tile in _written(instruction):
            stores[tile].append((at, instruction))
        for tile in _read(instruction):
            uses[tile].append(instruction)
    values: dict[Tile, Term] = {}

    def rule(term: Term) -> Term | None:
        if isinstance(term, Element) and term.tile in values:
            return _moved(values[term.tile], term)
        return None

    def is_cheap(at: int, tile: Tile, value: Term) -> bool:
        read = {each.tile for each in find(Element, value)}
        parts = [each for each in walk(value) if each.args and each.dtype != INDEX]
        large = [each for each in read if prod(each.shape) >= prod(tile.shape)]
        return (
            writers[tile] == 1
            and len(parts) - len(read) <= _MOST_REPEATED_OPERATIONS
            and not any(each.op in _DEAR or isinstance(each, Load) for each in parts)
            # Otherwise this would keep in memory more than it saves.
            and len(large) <= 1
            and not any(
                isinstance(by, Map) and writers[t] == 1 for t in large for _, by in stores[t]
            )
            and all(
                isinstance(use, Step) and (not read or _shape(use) == tile.shape)
                for use in uses[tile]
            )
            and not any(at < later <= spans[tile].last for t in read for later, _ in stores[t])
        )

    positions, inline = {id(each): at for at, each in steps}, rewriter(rule)

    def block(instructions: Body, inner: set[int]) -> Iterator[Instruction]:
        for each in instructions:
            if isinstance(each, Loop | Branch):
                yield replace(each, body=[*block(each.body, {*map(id, flattened(each.body))})])
            elif not isinstance(each, Step):
                yield each
            else:
                value, tile = inline(each.value), each.tile
                # Its scalars are known only within this block.
                is_local = all(id(use) in inner for use in uses[tile])
                if (
                    isinstance(each, Map)
                    and is_local
                    and is_cheap(positions[id(each)], tile, value)
                ):
                    values[tile] = labelled(value, None if tile.name in ANONYMOUS else tile.name)
                else:
                    yield replace(each, value=value)

    return [*block(body, {*positions})]


def _moved(value: Term, element: Element) -> Term:
    """A map's value at the element that is read."""
    lanes = zip(lanes_of(element.tile.shape), element.at, strict=True)
    return substitute(value, {lane: at for lane, at in lanes if isinstance(lane, Var)})


@dataclass
class _Sweep:
    shape: Shape
    steps: list[Step] = field(default_factory=list)
    # The tiles that it names. A tile is `scattered` unless each lane keeps to its own element.
    read: set[Tile] = field(default_factory=set)
    written: set[Tile] = field(default_factory=set)
    scattered: set[Tile] = field(default_factory=set)
    axis: int | None = None

    @classmethod
    def of(cls, step: Step) -> _Sweep:
        shape, elements = _shape(step), find(Element, step.value)
        scattered = {
            e.tile for e in elements if e.tile.shape != shape or e is not at_lanes(e.tile, shape)
        }
        scattered |= {step.tile} if isinstance(step, Total) else set()
        read = {each.tile for each in elements}
        return cls(shape, [step], read, {step.tile}, scattered, getattr(step, "axis", None))

    def shared_with(self, later: _Sweep) -> set[Tile]:
        return (self.written & (later.read | later.written)) | (self.read & later.written)

    def takes(self, later: _Sweep) -> bool:
        agree = self.shape == later.shape and (
            self.axis == later.axis or None in (self.axis, later.axis)
        )
        return agree and self.shared_with(later).isdisjoint(self.scattered | later.scattered)

    def add(self, later: _Sweep) -> None:
        self.steps += later.steps
        self.read |= later.read
        self.written |= later.written
        self.scattered |= later.scattered
        self.axis = later.axis if self.axis is None else self.axis

    def kept(self, readers: dict[Tile, list[Instruction]], writers: dict[Tile, int]) -> set[Tile]:
        """The tiles whose values must reach memory."""
        own = {*map(id, self.steps)}
        return {
            tile
            for tile in self.written
            if writers[tile] > 1 or any(id(each) not in own for each in readers[tile])
        }


def _place(step: Step, sweeps: list[_Sweep]) -> None:
    """In the last sweep that can take it. A new one goes as early as it may, to split none."""
    new = _Sweep.of(step)
    for at in reversed(range(len(sweeps))):
        if sweeps[at].takes(new):
            return sweeps[at].add(new)
        if sweeps[at].shared_with(new):
            return sweeps.insert(at + 1, new)
    return sweeps.insert(0, new)
