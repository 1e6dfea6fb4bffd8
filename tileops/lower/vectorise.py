"""Pass 6: turn a group of nests into tile instructions, for one choice of tile sizes.

A tile's leading axes are lanes of the task axes. Its last ones are kept for whatever is reduced or
walked within a task: reductions, scans and the columns of the output take turns on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from tileops.diagnostics import Diagnostic

from . import algebra, indices
from .algebra import identity, select, substitute, substitute_all
from .axes import sequential
from .builder import Unsuitable
from .codes import SCALAR_LOOP
from .instructions import Assign, Branch, Instruction, Loop, Tile, Transfer, Window
from .program import Nest
from .terms import BINDERS, TRUE, ZERO, Term, find, fold_parts, literal, variable, walk
from .values import BINARY, Values
from .views import Views

_REDUCE_MODES = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Group:
    """Nests that share their task axes, and so the reductions of each task."""

    axes: tuple[Term, ...]
    nests: tuple[Nest, ...]

    @property
    def terms(self) -> list[Term]:
        return [term for nest in self.nests for term in nest.terms]


@dataclass(frozen=True)
class Tiling:
    """`lanes` are task axes with their sizes in a tile, and `inner` the sizes of the other axes.

    A row that is longer than a tile goes by in chunks. If it is `resident`, each chunk has a tile
    of its own and is read once, however many passes use it.
    """

    lanes: tuple[tuple[Term, int], ...]
    inner: tuple[int, ...]
    resident: bool = False


@dataclass(frozen=True)
class Vectorised:
    body: list[Instruction]
    cores: int
    views: Views
    scalar_loops: tuple[Diagnostic, ...]


def vectorise(group: Group, tiling: Tiling, cores: int, views: Views) -> Vectorised:
    vectoriser = _Vectoriser(tiling, views.copy())
    sizes = dict(tiling.lanes)
    counts = [-(-axis.extent // sizes.get(axis, 1)) for axis in group.axes]
    cores = min(cores, prod(counts))
    with vectoriser.tasks(prod(counts), cores) as task:
        vectoriser.roots = group.terms
        with vectoriser.bound(vectoriser.decode(task, group.axes, counts)):
            for nest in group.nests:
                vectoriser.nest(nest, [axis for axis in nest.axes if axis not in group.axes])
    place = group.nests[0].location
    loops = tuple(
        SCALAR_LOOP.at(f"{what} one element at a time", place.file, place.line)
        for what in vectoriser.scalar_loops
    )
    return Vectorised(vectoriser.scopes[0].body, cores, vectoriser.views, loops)


def core_index(cores: int) -> Term:
    return variable("cid", "#core", cores)


class _Vectoriser(Values):
    def __init__(self, tiling: Tiling, views: Views) -> None:
        # A lone row is still a matrix, as the reduce instruction keeps the rank.
        first = max(len(tiling.lanes), len(tiling.inner) == 1)
        super().__init__(max(1, first + len(tiling.inner)), views)
        self.tiling = tiling
        self.capacity = dict(enumerate(tiling.inner, first))
        # The terms that are being computed together. Their loops may share one pass over memory.
        self.roots: Sequence[Term] = ()

    @contextmanager
    def tasks(self, count: int, cores: int) -> Iterator[Term]:
        """Each core takes every `cores`-th task."""
        core = core_index(cores)
        self.windows[core] = Window(core)
        if count == cores:
            yield indices.plus(core, 0)
            return
        with self.loop("step", literal(-(-count // cores))) as step:
            number = indices.plus(core, step, cores)
            exists = indices.less(number, count)
            with self.scope(lambda body: body if exists is TRUE else [Branch(exists, body)]):
                yield self.let("task", number, count)

    def decode(self, task: Term, axes: Sequence[Term], counts: list[int]) -> dict[Term, Window]:
        windows = {}
        slots = {axis: (slot, size) for slot, (axis, size) in enumerate(self.tiling.lanes)}
        for axis, count, stride in zip(axes, counts, indices.strides(counts), strict=True):
            name, (slot, size) = axis.label or axis.name, slots.get(axis, (None, 1))
            digit = indices.remainder(indices.quotient(task, stride), count)
            start = indices.times(self.let(name if slot is None else f"{name}_tile", digit, count), size)
            live = literal(size)
            if axis.extent % size:
                rest = indices.plus(literal(axis.extent), start, -1)
                live = self.let(f"{name}_live", indices.extreme("min", live, rest), size + 1)
            windows[axis] = Window(start, slot, size, live, self.depth if count > 1 else 0)
        return windows

    def lane(self, var: Term, slot: int) -> Term:
        """One variable for all that run along a slot, so that their loads are the same term."""
        return variable("column", f"#slot{slot}", var.extent)

    def sweep(self, var: Term, slot: int | None) -> Iterator[Window]:
        """Bind `var` to windows that cover it, one after another."""
        size = 1 if slot is None else min(var.extent, self.capacity[slot])
        whole, rest = divmod(var.extent, size)
        if size == var.extent:
            with self.bound({var: (window := Window(ZERO, slot, size, literal(size)))}):
                yield window
            return
        resident = self.tiling.resident and slot is not None
        looped = whole > 1 and not resident
        if looped:
            with self.loop(var.name if slot is None else "chunk", literal(whole)) as step:
                window = Window(indices.times(step, size), slot, size, literal(size), self.depth)
                with self.bound({var: window}):
                    yield window
        for start in range(whole * size * looped, var.extent, size):
            length = size if start < whole * size else rest
            with self.scope():
                window = Window(literal(start), slot, length, literal(length), self.depth, resident)
                with self.bound({var: window}):
                    yield window

    @contextmanager
    def together(self, roots: Sequence[Term]) -> Iterator[None]:
        outer, self.roots = self.roots, roots
        # Loading first lets the copies overlap the arithmetic.
        for load in find("load", *roots):
            if self.knows(load):
                self.value(load)
        yield
        self.roots = outer

    def knows(self, term: Term) -> bool:
        return all(var in self.windows for var in term.free)

    # Nests

    def nest(self, nest: Nest, axes: Sequence[Term]) -> None:
        if not axes:
            return self.store(nest)
        axis, *others = axes
        slot = self.rank - len(axes)
        if axis in sequential(nest) and not (len(axes) == 1 and self.scans(nest, axis)):
            running = [term for term in walk(*nest.terms) if self.follows(term, axis)]
            self.iterate(axis, running, lambda: self.nest(nest, others))
        elif slot in self.capacity and sequential(nest).isdisjoint(others):
            lane = self.lane(axis, slot)
            nest = nest.changed((lane if each is axis else each for each in nest.axes), {axis: lane})
            for _ in self.sweep(lane, slot):
                self.nest(nest, others)
        else:
            for _ in self.sweep(axis, None):
                self.nest(nest, others)

    def store(self, nest: Nest) -> None:
        if self.lanes(nest.guard.free):
            raise Unsuitable
        transfers: list[Instruction] = []
        # Every value comes before any store, since a tensor may be updated in place.
        with self.together([store.value for store in nest.stores]):
            for store in nest.stores:
                tile = self.filled(store.value, self.shape(store.target.free))
                # Scalar stores to global memory fault, so a scatter is one copy for each element.
                if not (access := self.access(store.target)):
                    raise Unsuitable
                transfers.append(Transfer(access, tile, inward=False))
        guard = self.scalar(nest.guard)
        for instruction in transfers if guard is TRUE else [Branch(guard, transfers)]:
            self.emit(instruction)

    # Reductions and recurrences

    def compute(self, term: Term) -> Tile:
        if term.op == "result":
            return self.value(term.args[0])[term.data]  # type: ignore[index]
        if term.op == "lookup":
            return self.lookup(term)
        if term.op not in BINDERS:
            return super().compute(term)
        count = term.args[1]
        if count.op != "const":
            lanes = self.lanes(count.free)
            scanned = term.op == "reduce" and [indices.plus(var, 1) for var in lanes.values()] == [count]
            if scanned and count.free.isdisjoint(term.args[2].free) and self.rank - 1 in lanes.keys() & self.capacity:
                return self.scan(term, lanes[self.rank - 1])
            return self.value(_masked(term))
        slot = self.slot_for(term)
        siblings = self.siblings(term, slot)
        if any(each.op == "fold" for each in siblings):
            self.iterate(term.args[0], siblings, lambda: None)
        else:
            self.reduce(siblings, slot)
        return self.recall(term)

    def slot_for(self, term: Term) -> int | None:
        """The tile axis for the variable of a reduction, or None if it is to be a loop."""
        var, _, body = term.args[:3]
        taken = self.lanes(body.free - {var}) if term.op != "fold" else self.capacity
        free = [slot for slot in self.capacity if slot not in taken]
        nested = [t for t in walk(body) if t.op in ("reduce", "lookup") and var in t.args[2].free]
        steps = {indices.stride(indices.address(load), var) for load in find("load", body)}
        if free and (not nested or (1 in steps and term.op == "reduce")):
            return free[-1]
        return free[0] if len(free) > 1 and var.extent <= self.capacity[free[0]] else None

    def siblings(self, term: Term, slot: int | None) -> list[Term]:
        """The term, and the others that can run in its loop."""
        group = [term]
        for other in walk(*self.roots):
            if other.op not in ("reduce", "fold") or other.args[1] is not term.args[1]:
                continue
            if not self.knows(other) or self.home(other) != self.home(term) or self.recall(other):
                continue
            apart = other not in walk(*group) and not set(group) & set(walk(other))
            if apart and self.slot_for(other) == slot:
                group.append(other)
        return group

    def reduce(self, terms: Sequence[Term], slot: int | None) -> None:
        var = terms[0].args[0] if slot is None else self.lane(terms[0].args[0], slot)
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
                        self.call(BINARY[term.data], [total, part], total)
        for term, total in zip(terms, totals, strict=True):
            self.remember(term, total)

    def follows(self, term: Term, axis: Term) -> bool:
        """Whether a term is a running result that one more step along the axis extends."""
        if term.op not in ("reduce", "fold") or term.args[1] not in (axis, indices.plus(axis, 1)):
            return False
        inside = algebra.make(term.op, term.dtype, (term.args[0], ZERO, *term.args[2:]), term.data)
        return axis not in inside.free and self.knows(inside)

    def iterate(self, var: Term, terms: Sequence[Term], inside: Callable[[], None]) -> None:
        """One loop over `var` that advances the folds, and runs `inside` at each step."""
        cells: dict[tuple[Term, ...], tuple[Term, Tile]] = {}
        updates: dict[Term, Term] = {}
        owned = []
        for term in terms:
            triples = list(zip(*_as_fold(term), strict=True))
            shape = self.shape(term.free - {var})
            for triple in (triple for triple in triples if triple not in cells):
                state, initial, _ = triple
                tile = Tile(state.name, shape, state.dtype)
                self.assign(initial, tile)
                cells[triple] = variable(state.name, f"#state{len(cells)}{term.rank}", 0, state.dtype), tile
            names = {triple[0]: cells[triple][0] for triple in triples}
            renamed = substitute_all((t[2] for t in triples), {**names, term.args[0]: var})
            updates.update(zip(names.values(), renamed, strict=True))
            owned.append(list(names.values()))
        held = dict(cells.values())
        for _ in self.sweep(var, None):
            self.step(var, held, updates, list(zip(terms, owned, strict=True)), inside)
        for term, names_of_term in zip(terms, owned, strict=True):
            if var not in term.free:
                self.remember(term, _outcome(term, [held[name] for name in names_of_term]))

    def step(
        self,
        var: Term,
        held: dict[Term, Tile],
        updates: dict[Term, Term],
        terms: Sequence[tuple[Term, list[Term]]],
        inside: Callable[[], None],
    ) -> None:
        # A state stands for a term over the lanes of its tile, so that shapes follow from it.
        lanes = {name: self.lanes(term.free - {var}).values() for term, names in terms for name in names}
        standing = {name: algebra.make("state", name.dtype, (name, *lanes[name])) for name in held}
        with self.bound({name: Window(name, depth=self.depth) for name in held}):
            for name, tile in held.items():
                self.remember(standing[name], tile)
            roots = substitute_all(updates.values(), standing)
            with self.together(roots):
                new = {
                    name: self.filled(root, held[name].shape)
                    for name, root in zip(updates, roots, strict=True)
                }
        for term, names in terms:
            if var in term.free:
                source = held if term.args[1] is var else new
                self.remember(term, _outcome(term, [source[name] for name in names]))
        inside()
        for name, tile in new.items():
            if tile in held.values() and tile is not held[name]:
                new[name] = self.call("copy", [tile], Tile(tile.name, tile.shape, tile.dtype))
        # Only a copy carries a value out of a loop's body on every path through the back end.
        for name, tile in new.items():
            if tile is not held[name]:
                self.call("copy", [tile], held[name])

    def assign(self, term: Term, tile: Tile) -> None:
        source = term if term.op == "const" else self.value(term)
        same = isinstance(source, Tile) and source.shape == tile.shape
        self.call("copy" if same else "vbrc", [source], tile)

    def scans(self, nest: Nest, axis: Term) -> bool:
        """Whether every running result along the axis is a scan that fits one tile."""
        running = [term for term in walk(*nest.terms) if self.follows(term, axis)]
        inclusive = all(term.op == "reduce" and term.args[1] is not axis for term in running)
        return inclusive and axis.extent <= self.capacity.get(self.rank - 1, 0)

    def scan(self, term: Term, lane: Term) -> Tile:
        output = self.tile_for(term)
        source = self.filled(substitute(term.args[2], {term.args[0]: lane}), output.shape)
        # The back end makes a scalar loop of a cumsum along the last axis too.
        self.scalar_loops.append(f"a running {_REDUCE_MODES[term.data]} is computed")
        if term.data == "add":
            return self.call("cumsum", [source], output, dim=self.rank - 1)
        self.call("copy", [source], output)
        rows = {slot: self.fresh("row", size) for slot, size in enumerate(output.shape) if size > 1}
        rows[self.rank - 1] = column = self.fresh("column", lane.extent - 1)
        following = self.element(output, {**rows, self.rank - 1: indices.plus(column, 1)})
        value = algebra.apply(term.data, self.element(output, rows), following)
        instruction: Instruction = Assign(output, following.args, value)
        for var in reversed(rows.values()):
            instruction = Loop(var, literal(var.extent), [instruction])
        self.emit(instruction)
        return output

    def lookup(self, term: Term) -> Tile:
        var, index, body = term.args
        slot = self.slot_for(term)
        if slot is None or var.extent > self.capacity[slot]:
            raise Unsuitable
        lane = self.lane(var, slot)
        for _ in self.sweep(lane, slot):
            table = self.value(substitute(body, {var: lane}))

        def element(position: dict[int, Term]) -> Term:
            return self.element(table, {**position, slot: self.scalar(index, position)})

        why = "values are exchanged between threads"
        return self.each_element(self.tile_for(term), self.lanes(term.free), element, why)


def _as_fold(term: Term) -> tuple[Sequence[Term], Sequence[Term], Sequence[Term]]:
    if term.op == "fold":
        return fold_parts(term)
    state = variable(term.label or "running", "#running", 0, term.dtype)
    return [state], [identity(term.data, term.dtype)], [algebra.apply(term.data, state, term.args[2])]


def _outcome(term: Term, tiles: list[Tile]) -> Tile | list[Tile]:
    return tiles if term.op == "fold" else tiles[0]


def _masked(term: Term) -> Term:
    """A reduction or a fold of variable length, as one of the greatest length."""
    var, count = term.args[:2]
    runs = indices.less(var, count)
    if term.op == "reduce":
        body = select(runs, term.args[2], identity(term.data, term.dtype))
        return algebra.reduce(term.data, var, body)
    held, initial, updates = fold_parts(term)
    kept = [select(runs, *pair) for pair in zip(updates, held, strict=True)]
    return algebra.fold(var, literal(var.extent), held, initial, kept)
