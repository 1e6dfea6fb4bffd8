"""Reductions, scans and recurrences as tiles.

A tile's leading axes are lanes of the task axes. Its last ones, the inner slots, are kept for what
is walked within a task: reductions, scans and the columns of the output take turns on them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from . import algebra, indices
from .algebra import identity, select, substitute, substitute_all
from .instructions import Assign, Instruction, Loop, Tile, Window
from .terms import BINDERS, ZERO, Term, derived, find, fold_parts, literal, make, variable, walk
from .values import BINARY, Values, doubled
from .views import Views

_REDUCE_MODES = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "bitwise_or": "ori"}

# A state variable, its initial value and its update.
Cell = tuple[Term, Term, Term]


class Reductions(Values):
    def __init__(
        self, rank: int, views: Views, capacity: Mapping[int, int], resident: bool
    ) -> None:
        super().__init__(rank, views)
        # How many elements each inner slot holds.
        self.capacity, self.resident = capacity, resident
        # The terms that are being computed together. Their loops may share one pass over memory.
        self.roots: Sequence[Term] = ()
        self.serials = itertools.count()

    def counter(self, var: Term, slot: int | None) -> Term:
        """The variable that stands for `var` while it runs.

        All that run along one slot share theirs, so that their loads are the same term. A loop has
        its own, since a copy of the same binder may be running around it.
        """
        if slot is None:
            return derived(var, var.extent, f"#{next(self.serials)}")
        return variable("column", f"#slot{slot}", var.extent)

    def sweep(self, var: Term, slot: int | None) -> Iterator[Window]:
        """Bind `var` to windows that cover it, one after another."""
        size = 1 if slot is None else min(var.extent, self.capacity[slot])
        if size == var.extent:
            with self.bound({var: (window := Window(ZERO, slot, size, literal(size)))}):
                yield window
            return
        resident = self.resident and slot is not None
        whole = var.extent // size
        looped = whole > 1 and not resident
        if looped:
            with self.loop(var.name if slot is None else "chunk", literal(whole)) as step:
                window = Window(indices.times(step, size), slot, size, literal(size), self.depth)
                with self.bound({var: window}):
                    yield window
        # A tail has a tile of its own length, so that no reduction sees a stale lane.
        for start in range(whole * size * looped, var.extent, size):
            length = min(size, var.extent - start)
            with self.scope():
                window = Window(literal(start), slot, length, literal(length), self.depth, resident)
                with self.bound({var: window}):
                    yield window

    @contextmanager
    def together(self, roots: Sequence[Term]) -> Iterator[None]:
        outer, self.roots = self.roots, roots
        # Loading first lets the copies overlap the arithmetic.
        for load in filter(self.knows, find("load", *roots)):
            self.value(load)
        yield
        self.roots = outer

    def knows(self, term: Term) -> bool:
        return all(var in self.windows for var in term.free)

    def compute(self, term: Term) -> Tile:
        if term.op == "result":
            self.value(term.args[0])
            return self.recall(term.args[0])[term.data]
        if term.op not in BINDERS:
            return super().compute(term)
        if term.args[1].op != "const":
            lane = self.lanes(term.args[1].free).get(self.rank - 1)
            if lane and self.scans(term, lane):
                return self.scan(term, lane)
            return self.value(_masked(term))
        if term.data == "chain" and (last := self.end_of_scan(term)):
            return last
        siblings = self.siblings(term)
        if any(each.op == "fold" or each.data == "chain" for each in siblings):
            self.iterate(self.counter(term.args[0], None), siblings, lambda: None)
        else:
            slot = self.slot_for(term)
            self.reduce([each for each in siblings if self.slot_for(each) == slot], slot)
        return self.recall(term)

    def slot_for(self, term: Term) -> int | None:
        """The tile axis for the variable of a reduction, or None if it is to be a loop."""
        var, _, body = term.args
        free = [slot for slot in self.capacity if slot not in self.lanes(term.free)]
        # Of two nested reductions, the last axis goes to the one that walks memory in order.
        nested = any(var in inner.free for inner in find("reduce", body))
        steps = {indices.stride(indices.address(load), var) for load in find("load", body)}
        if free and (not nested or 1 in steps):
            return free[-1]
        return free[0] if len(free) > 1 and var.extent <= self.capacity[free[0]] else None

    def siblings(self, term: Term) -> list[Term]:
        """The term, and the others that can run in its loop."""
        group = [term]
        for other in walk(*self.roots):
            if other.op not in BINDERS or other.args[1] is not term.args[1]:
                continue
            if not self.knows(other) or self.home(other) != self.home(term) or self.recall(other):
                continue
            if other not in walk(*group) and set(group).isdisjoint(walk(other)):
                group.append(other)
        return group

    def reduce(self, terms: Sequence[Term], slot: int | None) -> None:
        var = self.counter(terms[0].args[0], slot)
        bodies = [substitute(term.args[2], {term.args[0]: var}) for term in terms]
        totals = [self.tile_for(term) for term in terms]
        at_once = slot is not None and var.extent <= self.capacity[slot]
        if not at_once:
            for term, total in zip(terms, totals, strict=True):
                self.call("vbrc", [identity(term.data, term.dtype)], total)
        for window in self.sweep(var, slot):
            with self.together(bodies):
                for term, body, total in zip(terms, bodies, totals, strict=True):
                    part = self.filled(body, self.shape(term.free | {var}))
                    if window.size > 1:
                        output = total if at_once else Tile("partial", total.shape, total.dtype)
                        mode = _REDUCE_MODES[term.data]
                        part = self.call("reduce", [part], output, dims=[slot], reduce_mode=mode)
                    if not at_once:
                        self.accumulate(BINARY[term.data], total, part)
        for term, total in zip(terms, totals, strict=True):
            self.remember(term, total)

    def accumulate(self, name: str, total: Tile, part: Tile) -> None:
        if pair := doubled(name, total):
            self.call(name, [self.broadcast(each, pair.shape) for each in (total, part)], pair)
            self.call("copy", [pair], total)
        else:
            self.call(name, [total, part], total)

    def follows(self, term: Term, axis: Term) -> bool:
        """Whether a term is a running result, which each step along the axis extends by one."""
        if term.op not in BINDERS or term.args[1] not in (axis, indices.plus(axis, 1)):
            return False
        inside = make(term.op, term.dtype, (term.args[0], ZERO, *term.args[2:]), term.data)
        return axis not in inside.free and self.knows(inside)

    def iterate(self, var: Term, terms: Sequence[Term], inside: Callable[[], None]) -> None:
        """One loop over `var` that advances the terms, and runs `inside` at each step."""
        states, held, updates = self.started(var, terms)

        def publish(term: Term, tiles: Mapping[Term, Tile]) -> None:
            outcome = [tiles[state] for state in states[term]]
            self.remember(term, outcome if term.op == "fold" else outcome[0])

        for _ in self.sweep(var, None):
            for state, tile in held.items():
                self.remember(state, tile)
            with self.together([*updates.values()]):
                new = {state: self.filled(updates[state], held[state].shape) for state in held}
            for term in (term for term in terms if var in term.free):
                publish(term, held if term.args[1] is var else new)
            inside()
            changed = {state: tile for state, tile in new.items() if tile is not held[state]}
            for state, tile in changed.items():
                if tile in held.values():
                    changed[state] = self.call("copy", [tile], replace(tile))
            # The back end drops what a select, a cast or a fill wrote when an iteration ends.
            for state, tile in changed.items():
                self.call("copy", [tile], held[state])
        for term in (term for term in terms if var not in term.free):
            publish(term, held)

    def started(
        self, var: Term, terms: Sequence[Term]
    ) -> tuple[dict[Term, list[Term]], dict[Term, Tile], dict[Term, Term]]:
        """The states of each term, their tiles with the initial values, and their updates."""
        states, held = {}, {}
        updates: dict[Term, Term] = {}
        begun: list[dict[Cell, Term]] = []
        for term in sorted(terms, key=lambda term: -len(term.args)):
            cells = _cells(term)
            # A recurrence that is part of a larger one is not run twice.
            named = next((each for each in begun if each.keys() >= set(cells)), None)
            if named is None:
                lanes = self.lanes(term.free - {var}).values()
                named = {
                    cell: make("state", cell[0].dtype, (var, *lanes), next(self.serials))
                    for cell in cells
                }
                begun.append(named)
                values = {term.args[0]: var} | {cell[0]: named[cell] for cell in cells}
                advanced = substitute_all((update for _, _, update in cells), values)
                updates.update(zip(named.values(), advanced, strict=True))
                for (name, initial, _), state in named.items():
                    held[state] = self.initialised(
                        initial, Tile(name.name, self.shape(lanes), name.dtype)
                    )
            states[term] = [named[cell] for cell in cells]
        return states, held, updates

    def initialised(self, term: Term, tile: Tile) -> Tile:
        source = term if term.op == "const" else self.value(term)
        same = isinstance(source, Tile) and source.shape == tile.shape
        return self.call("copy" if same else "vbrc", [source], tile)

    def scans(self, term: Term, axis: Term) -> bool:
        """Whether a running result can be computed along one tile."""
        inclusive = term.op == "reduce" and term.args[1] is not axis and self.follows(term, axis)
        return inclusive and axis.extent <= self.capacity.get(self.rank - 1, 0)

    def end_of_scan(self, term: Term) -> Tile | None:
        """A reduction in order, as the last element of its scan, if that fits a tile."""
        var, _, body = term.args
        last = self.rank - 1
        if self.slot_for(term) != last or var.extent > self.capacity[last]:
            return None
        lane = self.counter(var, last)
        for _window in self.sweep(lane, last):
            scan = self.value(algebra.reduce(term.data, var, body, indices.plus(lane, 1)))

        def element(position: dict[int, Term]) -> Term:
            return self.element(scan, {**position, last: literal(var.extent - 1)})

        lanes = self.lanes(term.free)
        return self.each_element(self.tile_for(term), lanes, element, "a carry is taken")

    def scan(self, term: Term, lane: Term) -> Tile:
        output, last = self.tile_for(term), self.rank - 1
        source = self.filled(substitute(term.args[2], {term.args[0]: lane}), output.shape)
        if term.data == "add":
            return self.call("cumsum", [source], output, dim=last)
        self.call("copy", [source], output)
        rows = {slot: size for slot, size in enumerate(output.shape[:last]) if size > 1}
        # The rows go inside, so that no step has to wait for the one just before it.
        position = {last: self.fresh("column", lane.extent - 1)}
        position |= {slot: self.fresh("row", size) for slot, size in rows.items()}
        following = self.element(output, {**position, last: indices.plus(position[last], 1)})
        value = algebra.apply(term.data, self.element(output, position), following)
        instruction: Instruction = Assign(output, following.args, value)
        for var in reversed(position.values()):
            instruction = Loop(var, literal(var.extent), [instruction])
        self.emit(instruction)
        self.scalar_loops.append("a running result is computed")
        return output


def _cells(term: Term) -> list[Cell]:
    if term.op == "fold":
        return list(zip(*fold_parts(term), strict=True))
    state = variable(term.label or "running", "#running", 0, term.dtype)
    return [(state, identity(term.data, term.dtype), algebra.apply(term.data, state, term.args[2]))]


def _masked(term: Term) -> Term:
    """A reduction or a fold of variable length, as one of the greatest length."""
    var, count = term.args[:2]
    runs = indices.less(var, count)
    if term.op == "reduce":
        body = select(runs, term.args[2], identity(term.data, term.dtype))
        return algebra.reduce(term.data, var, body)
    held, initial, updates = fold_parts(term)
    kept = [select(runs, *each) for each in zip(updates, held, strict=True)]
    return algebra.fold(var, literal(var.extent), held, initial, kept)
