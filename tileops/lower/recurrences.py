"""Closing a loop: from the stores of one symbolic iteration to the effect of all of them.

A buffer is *spread* if each iteration has elements of its own: the loop variable becomes one more
axis of its stores. Otherwise every iteration must use the same elements, and each is a fold.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from . import algebra, indices
from .algebra import given, rewriter, substitute
from .collisions import recoverable
from .memory import Memory, iteration_of, linearised, writer
from .program import Nest
from .terms import FALSE, INDEX, TRUE, Term, derived, find, literal, variable

_MOST_STATES = 16


class Entangled(Exception):
    """The iterations depend on each other in a way that only unrolling can express."""


class Loop:
    """Made before the body is executed, and closed after it."""

    def __init__(self, var: Term, memories: Sequence[Memory], known: Term, parallel: bool) -> None:
        self.var, self.known, self.parallel = var, known, parallel
        self.before = {memory: len(memory.log) for memory in memories}
        self.updates: dict[Term, Term] = {}
        self.stepped: set[Memory] = set()
        # Whether the state of each iteration is stored, and not only the last.
        self.scanned = False
        for memory in memories:
            memory.log.append(var)

    def abandon(self) -> None:
        for memory, before in self.before.items():
            del memory.log[before:]

    def close(self) -> None:
        settle = rewriter(self._settled)
        written = {
            memory: [nest.mapped(settle) for nest in self._stores(memory)] for memory in self.before
        }
        for memory, nests in written.items():
            memory.log[self.before[memory] + 1 :] = nests
        carried = self._carried(*(t for log in written.values() for n in log for t in n.terms))
        self.stepped = {
            memory
            for memory, nests in written.items()
            if memory.scope != "global" and nests and not any(map(self._moves, nests))
        }
        # An address that one iteration leaves for the next follows no pattern.
        targets = [nest.stores[0].target for nests in written.values() for nest in nests]
        places = [*(arg for each in targets for arg in each.args), *(t.args[0] for t in carried)]
        if any(map(self._changes, self._carried(*places))):
            raise Entangled
        for memory, nests in written.items():
            reads = [term for term in carried if term.data[0] is memory]
            if memory in self.stepped:
                self._check_stepped(memory, reads)
            elif reads or memory.scope != "global":
                self._check_spread(nests, reads)
            elif not self.parallel and any(map(self._scatters, nests)):
                raise Entangled

        spread = (nest for memory in written.keys() - self.stepped for nest in written[memory])
        self.scanned = any(map(self._changes, self._carried(*(t for n in spread for t in n.terms))))
        values = {}
        for term in carried:
            if self._changes(term):
                values[term] = self._after(term, self.var)
                if self.var in self._update(term).free:
                    values[self._update(term)] = self._after(term, indices.plus(self.var, 1))
        resolve = self._resolver(values)
        logs = {
            memory: [self._final(memory, nest) for nest in _footprints(nests)]
            if memory in self.stepped
            else [self._spread(memory, nest.mapped(resolve)) for nest in nests]
            for memory, nests in written.items()
        }
        for memory, nests in logs.items():
            memory.log[self.before[memory] :] = nests

    def _stores(self, memory: Memory) -> list[Nest]:
        return [nest for nest in memory.log[self.before[memory] :] if isinstance(nest, Nest)]

    def _settled(self, term: Term) -> Term | None:
        """A dead row is read, but no iteration writes it. It holds what it held before the loop."""
        if term.op != "select" or term.args[2].op != "carried":
            return None
        live, stored, cell = term.args
        (address, owner), (memory, loop) = cell.args, cell.data
        if loop is not self.var or memory.scope == "global" or owner is not memory.owner:
            return None
        if self.var in live.free | address.free or self._carried(live, address, stored):
            return None
        writers = (writer(nest, address) for nest in self._stores(memory))
        if all(found and _ensures(found[0], live) for found in writers):
            return algebra.select(live, stored, self._initial(cell))
        return None

    def _carried(self, *roots: Term) -> list[Term]:
        return [term for term in find("carried", *roots) if term.data[1] is self.var]

    def _moves(self, nest: Nest) -> bool:
        return self.var in nest.stores[0].target.free

    def _scatters(self, nest: Nest) -> bool:
        """Whether the store goes where data says, so that a later iteration may overwrite it."""
        target, inner = nest.stores[0].target, {self.var, *nest.axes}
        chosen = any(inner & each.free for each in indices.from_data(target))
        return chosen and self.var not in recoverable(target)

    def _check_spread(self, nests: Sequence[Nest], reads: Sequence[Term]) -> None:
        addresses = [indices.address(nest.stores[0].target) for nest in nests]
        if any(term.args[1] is not term.data[0].owner for term in reads):
            raise Entangled
        for nest in nests:
            marks = iteration_of(nest, self.var)
            for address in (*addresses, *(term.args[0] for term in reads)):
                found = writer(marks, address)
                if found is None:
                    raise Entangled
                condition, iteration = found
                own = algebra.in_range(indices.plus(iteration, self.var, -1), 1)
                if not _ensures(condition, own):
                    raise Entangled

    def _check_stepped(self, memory: Memory, reads: Sequence[Term]) -> None:
        # Which iterations share a thread is unspecified. Only a flag is indifferent to it.
        if reads and self.parallel and memory.private and memory.tensor.dtype != "bool":
            raise Entangled
        if any(self.var in term.free or term.args[1] is not memory.owner for term in reads):
            raise Entangled

    def _spread(self, memory: Memory, nest: Nest) -> Nest:
        nest = replace(nest, axes=(self.var, *nest.axes))
        return nest if memory.scope == "global" else linearised(nest)

    def _final(self, memory: Memory, nest: Nest) -> Nest:
        (store,) = nest.stores
        cell = memory.carried(self.var, indices.address(store.target))
        value = self._after(cell, literal(self.var.extent))
        return Nest(nest.axes, self.known, (replace(store, value=value),))

    def _initial(self, cell: Term) -> Term:
        memory = cell.data[0]
        return memory.read(memory.element(cell.args[0]), self.known, self.before[memory])

    def _resolver(self, values: dict[Term, Term]) -> Callable[[Term], Term]:
        """Whatever `values` leaves carried has not been written by an earlier iteration."""

        def rule(term: Term) -> Term | None:
            mine = term.op == "carried" and term.data[1] is self.var
            return self._initial(term) if mine and not self._changes(term) else None

        return rewriter(rule, values)

    def _update(self, cell: Term) -> Term:
        if cell not in self.updates:
            memory = cell.data[0]
            self.updates[cell] = memory.read(memory.element(cell.args[0]), self.known)
        return self.updates[cell]

    def _changes(self, cell: Term) -> bool:
        return cell.data[0] in self.stepped and self._update(cell) is not cell

    def _needs(self, cell: Term) -> list[Term]:
        return [term for term in self._carried(self._update(cell)) if self._changes(term)]

    def _after(self, cell: Term, count: Term) -> Term:
        """The value of a cell after `count` iterations."""
        if not self._changes(cell):
            return self._initial(cell)
        cells = [cell]
        for each in cells:
            cells.extend(term for term in self._needs(each) if term not in cells)
            # An element that a reduction picks is not one state but many.
            picked = any(not term.free <= self._update(each).free for term in self._needs(each))
            if len(cells) > _MOST_STATES or picked:
                raise Entangled
        step = derived(self.var, self.var.extent, "s")
        held = [
            variable(each.data[0].tensor.name, f"{step.identity}{each.rank}", 0, each.dtype)
            for each in cells
        ]
        resolve = self._resolver(dict(zip(cells, held, strict=True)))
        updates = [substitute(resolve(self._update(each)), {self.var: step}) for each in cells]
        initial = [self._initial(each) for each in cells]
        if self._stands_alone(cells) and (
            total := self._reduction(step, count, held[0], initial[0], updates[0])
        ):
            return total
        if sorted(each.dtype for each in cells) == ["float32", "int32"]:
            position = int(cell.dtype == "int32")
            state, start, update = (
                algebra.pair(part[position], part[1 - position])
                for part in (held, initial, updates)
            )
            if total := self._reduction(step, count, state, start, update):
                return algebra.best(total, position)
        # One order, whichever cell was asked for, so that equal folds are the same term.
        order = sorted(range(len(cells)), key=lambda position: cells[position].rank)
        parts = ([part[position] for position in order] for part in (held, initial, updates))
        return algebra.result(algebra.fold(step, count, *parts), order.index(0))

    def _reduction(
        self, step: Term, count: Term, state: Term, initial: Term, update: Term
    ) -> Term | None:
        op, part = contribution(update, state) or (None, state)
        if op == "mul" and self.scanned and state.dtype == "float32":
            # A run of factors alone may overflow where the running product does not.
            if count is self.var:
                return None
            seeded = algebra.select(indices.less(step, 1), algebra.apply(op, initial, part), part)
            return algebra.reduce("chain", step, seeded, count)
        return algebra.combine(op, initial, algebra.reduce(op, step, part, count)) if op else None

    def _stands_alone(self, cells: Sequence[Term]) -> bool:
        """Whether no other recurrence follows this one, and would have to compute it again."""
        if len(cells) > 1 or cells[0].dtype not in algebra.REDUCIBLE:
            return False
        for memory in self.stepped - {cells[0].data[0]}:
            last = memory.log[-1]
            assert isinstance(last, Nest)
            cell = memory.carried(self.var, indices.address(last.stores[0].target))
            needs = {term.data[0] for term in self._needs(cell)}
            if {memory, cells[0].data[0]} <= needs:
                return False
        return True


def _ensures(known: Term, condition: Term) -> bool:
    return known is FALSE or given(known, condition) is TRUE


def _footprints(nests: Sequence[Nest]) -> list[Nest]:
    """One store for each set of elements that is written."""
    return list({nest.stores[0].target: nest for nest in nests}.values())


def contribution(update: Term, state: Term) -> tuple[str | None, Term] | None:
    """(op, x) if the update is `state op x`. The op is None if the state is left as it is."""
    if update is state:
        return None, state
    if update.op == "select" and state.free.isdisjoint(update.args[0].free):
        arms = [arm for arg in update.args[1:] if (arm := contribution(arg, state))]
        ops = {op for op, _ in arms if op}
        if len(arms) == 2 and len(ops) == 1:
            op = ops.pop()
            values = (part if used else algebra.identity(op, state.dtype) for used, part in arms)
            return op, algebra.select(update.args[0], *values)
    inside = [arg for arg in update.args if state.free & arg.free]
    if update.op in algebra.ASSOCIATIVE and update.dtype != INDEX and len(inside) == 1:
        found = contribution(inside[0], state)
        parts = [arg for arg in update.args if arg is not inside[0]]
        if found and found[0] in (None, update.op) and len(parts) == len(update.args) - 1:
            parts += [found[1]] if found[0] else []
            return update.op, parts[0] if len(parts) == 1 else algebra.apply(update.op, *parts)
    return None
