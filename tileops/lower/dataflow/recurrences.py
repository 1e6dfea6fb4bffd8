"""Closing a loop: from the stores of one symbolic iteration to the effect of all of them.

A buffer is *spread* if each iteration has elements of its own: the loop variable becomes one more
axis of its stores. Otherwise every iteration must use the same elements, and each is a fold.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import contribution, given, replacer, rewriter, substitute
from tileops.lower.terms.collisions import recoverable
from tileops.lower.terms.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Const,
    Fold,
    Product,
    Select,
    Term,
    Var,
    derived,
    find,
    variable,
)
from tileops.lower.terms.program import Nest
from tileops.lower.terms.rescaling import unscaled

from .memory import Carried, Iteration, Memory, iteration_of, linearised, writer

_MOST_STATES = 16


class Entangled(Exception):
    """The iterations depend on each other in a way that only running them in turn can keep."""


class Loop:
    """Made before the body is executed, and closed after it."""

    def __init__(self, var: Var, memories: Sequence[Memory], known: Term, parallel: bool) -> None:
        self.var, self.known, self.parallel = var, known, parallel
        self.before = {memory: len(memory.log) for memory in memories}
        self.mark = Iteration(var)
        self.updates: dict[Carried, Term] = {}
        self.stepped: set[Memory] = set()
        # Whether the state of each iteration is stored, and not only the last.
        self.scanned = False
        for memory in memories:
            memory.log.append(self.mark)

    def abandon(self) -> None:
        for memory, before in self.before.items():
            del memory.log[before:]

    def close(self, temporaries: Collection[Memory]) -> None:
        """Nothing outside the loop uses the `temporaries`."""
        settle = rewriter(self._settled)
        written = {
            memory: [nest.mapped(settle) for nest in self._stores(memory)] for memory in self.before
        }
        for memory, nests in written.items():
            memory.log[self.before[memory] + 1 :] = nests
        carried = self._carried(*(t for log in written.values() for n in log for t in n.terms))
        for memory in set(temporaries) - {term.memory for term in carried}:
            del written[memory], memory.log[self.before[memory] :]
        carried = self._carried(*(t for log in written.values() for n in log for t in n.terms))
        self.stepped = {
            memory
            for memory, nests in written.items()
            if memory.scope != "global" and nests and not any(map(self._moves, nests))
        }
        # An address that one iteration leaves for the next follows no pattern.
        targets = [nest.stores[0].target for nests in written.values() for nest in nests]
        places = [*(arg for each in targets for arg in each.at), *(t.address for t in carried)]
        if any(map(self._changes, self._carried(*places))):
            raise Entangled
        updating = self._carried(*(t for m in self.stepped for n in written[m] for t in n.terms))
        for memory, nests in written.items():
            reads = [term for term in carried if term.memory is memory]
            if memory in self.stepped:
                self._check_stepped(memory, reads, updating)
            # In a `Parallel`, to read what another iteration stores in global memory is a race.
            elif memory.scope != "global" or (reads and not self.parallel):
                self._check_spread(nests, reads)
            elif not self.parallel and any(map(self._scatters, nests)):
                raise Entangled

        spread = (
            n for memory, nests in written.items() if memory not in self.stepped for n in nests
        )
        running = [*filter(self._changes, self._carried(*(t for n in spread for t in n.terms)))]
        self.scanned = bool(running)
        values: dict[Term, Term] = {}
        for term in running:
            own = term.memory.carried(self.mark, term.address)
            values[term] = _as_seen(term, self._after(own, self.var))
            if self.var in self._update(own).free:
                after = self._after(own, indices.plus(self.var, 1))
                values[_as_seen(term, self._update(own))] = _as_seen(term, after)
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
        if not isinstance(term, Select) or not isinstance(cell := term.otherwise, Carried):
            return None
        live, stored, memory, address = term.condition, term.chosen, cell.memory, cell.address
        if cell.loop != self.mark or memory.scope == "global" or cell.owner is not memory.owner:
            return None
        if self.var in live.free | address.free or self._carried(live, address, stored):
            return None
        writers = (writer(nest, address) for nest in self._stores(memory))
        if all(found and _ensures(found[0], live) for found in writers):
            return algebra.select(live, stored, self._initial(cell))
        return None

    def _carried(self, *roots: Term) -> list[Carried]:
        return [term for term in find(Carried, *roots) if term.loop == self.mark]

    def _moves(self, nest: Nest) -> bool:
        return self.var in nest.stores[0].target.free

    def _scatters(self, nest: Nest) -> bool:
        """Whether the store goes where data says, so that a later iteration may overwrite it."""
        target, inner = nest.stores[0].target, {self.var, *nest.axes}
        chosen = any(inner & each.free for each in indices.from_data(target))
        return chosen and self.var not in recoverable(target)

    def _check_spread(self, nests: Sequence[Nest], reads: Sequence[Carried]) -> None:
        addresses = [indices.address(nest.stores[0].target) for nest in nests]
        if any(term.owner is not term.memory.owner for term in reads):
            raise Entangled
        for nest in nests:
            marks = iteration_of(nest, self.var)
            for address in (*addresses, *(term.address for term in reads)):
                found = writer(marks, address)
                if found is None:
                    raise Entangled
                condition, iteration = found
                own = algebra.in_range(indices.plus(iteration, self.var, -1), 1)
                if not _ensures(condition, own):
                    raise Entangled

    def _check_stepped(
        self, memory: Memory, reads: Sequence[Carried], updating: Container[Carried]
    ) -> None:
        # Which iterations share a thread is unspecified. Only a flag is indifferent to it.
        if reads and self.parallel and memory.private and memory.tensor.dtype != "bool":
            raise Entangled
        for cell in reads:
            foreign = cell.owner is not memory.owner
            if self.var in cell.free or (
                foreign and (cell in updating or cell.address.free & memory.owner.free)
            ):
                raise Entangled

    def _spread(self, memory: Memory, nest: Nest) -> Nest:
        nest = replace(nest, axes=(self.var, *nest.axes))
        return nest if memory.scope == "global" else linearised(nest)

    def _final(self, memory: Memory, nest: Nest) -> Nest:
        (store,) = nest.stores
        cell = memory.carried(self.mark, indices.address(store.target))
        value = self._after(cell, Const(self.var.extent))
        return Nest(nest.axes, self.known, (replace(store, value=value),))

    def _initial(self, cell: Carried) -> Term:
        memory = cell.memory
        element = memory.element(cell.address)
        return _as_seen(cell, memory.read(element, self.known, self.before[memory]))

    def _resolver(self, values: Mapping[Any, Term]) -> Callable[[Term], Term]:
        """Whatever `values` leaves carried has not been written by an earlier iteration."""

        def rule(term: Term) -> Term | None:
            if isinstance(term, Carried) and term.loop == self.mark and not self._changes(term):
                return self._initial(term)
            return None

        return rewriter(rule, values)

    def _update(self, cell: Carried) -> Term:
        if cell not in self.updates:
            memory = cell.memory
            self.updates[cell] = memory.read(memory.element(cell.address), self.known)
        return self.updates[cell]

    def _changes(self, cell: Carried) -> bool:
        own = cell.memory.carried(self.mark, cell.address)
        return cell.memory in self.stepped and self._update(own) is not own

    def _needs(self, cell: Carried) -> list[Carried]:
        return [term for term in self._carried(self._update(cell)) if self._changes(term)]

    def _after(self, cell: Carried, count: Term) -> Term:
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
            variable(each.memory.tensor.name, f"{step.identity}{each.rank}", 0, each.dtype)
            for each in cells
        ]
        resolve = self._resolver(dict(zip(cells, held, strict=True)))
        updates = [substitute(resolve(self._update(each)), {self.var: step}) for each in cells]
        initial = [self._initial(each) for each in cells]
        if len(cells) == 1 and count is not self.var:
            initial[0], updates[0] = _restarted(step, held[0], initial[0], updates[0])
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
        parts = ([part[position] for position in order] for part in (initial, updates))
        states = [held[position] for position in order]
        recurrence = algebra.fold(step, count, states, *parts)
        if _multiplies_state(recurrence) and _multiplies_state(unscaled(recurrence)):
            raise Entangled
        return algebra.result(recurrence, order.index(0))

    def _reduction(
        self, step: Var, count: Term, state: Term, initial: Term, update: Term
    ) -> Term | None:
        op, part = contribution(update, state) or (None, state)
        if op == "mul" and self.scanned and state.dtype == "float32":
            # A run of factors alone may overflow where the running product does not.
            if count is self.var:
                return None
            seeded = algebra.select(indices.less(step, 1), algebra.apply(op, initial, part), part)
            return algebra.reduce("chain", step, seeded, count)
        return algebra.combine(op, initial, algebra.reduce(op, step, part, count)) if op else None

    def _stands_alone(self, cells: Sequence[Carried]) -> bool:
        """Whether no other recurrence follows this one, and would have to compute it again."""
        if len(cells) > 1 or cells[0].dtype not in algebra.REDUCIBLE:
            return False
        for memory in self.stepped - {cells[0].memory}:
            last = memory.log[-1]
            assert isinstance(last, Nest)
            cell = memory.carried(self.mark, indices.address(last.stores[0].target))
            needs = {term.memory for term in self._needs(cell)}
            if {memory, cells[0].memory} <= needs:
                return False
        return True


def _as_seen(cell: Carried, value: Term) -> Term:
    """A value of this thread's, as the thread that owns the cell has it."""
    steps = indices.linear(cell.memory.owner)[0] if cell.owner is not cell.memory.owner else {}
    threads = [each for each in steps if isinstance(each, Var)]
    digits = indices.unflatten(cell.owner, [each.extent for each in threads])
    return substitute(value, dict(zip(threads, digits, strict=True)))


def _restarted(step: Var, state: Var, initial: Term, update: Term) -> tuple[Term, Term]:
    """A state that the first step clears, as one that begins so."""
    for each in find(Select, update):
        if (each.condition, each.otherwise) == (indices.less(step, 1), state):
            cleared = initial is each.chosen or state not in substitute(update, {step: ZERO}).free
            if isinstance(each.chosen, Const) and cleared:
                return each.chosen, replacer({each: state})(update)
    return initial, update


def _multiplies_state(term: Term) -> bool:
    """Whether a recurrence would need the cube unit at each of its steps."""
    return any(
        not product.free.isdisjoint(fold.states)
        for fold in find(Fold, term)
        for product in find(Product, *fold.updates)
    )


def _ensures(known: Term, condition: Term) -> bool:
    return known is FALSE or given(known, condition) is TRUE


def _footprints(nests: Sequence[Nest]) -> list[Nest]:
    """One store for each set of elements that is written."""
    return list({nest.stores[0].target: nest for nest in nests}.values())
