"""The checks that a program's stores may run in any order, and overwrite what it reads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from math import gcd

from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import rebuilt
from tileops.lower.terms.axes import recover_axes, sequential
from tileops.lower.terms.collisions import collides
from tileops.lower.terms.nodes import INDEX, Binder, Load, Negative, Term, find, free_in, walk
from tileops.lower.terms.program import Nest, Program, keeping


def check_stores(program: Program) -> Program:
    """Refuse a program whose result depends on the order of its stores."""
    stores = [store for nest in program.nests for store in nest.stores]
    for first, second in combinations(stores, 2):
        if first.tensor == second.tensor and not _apart(first.target, second.target):
            message = f"this store to `{first.tensor.name}` may overlap the one on line"
            refuse(DEPENDENCE, f"{message} {first.location.line}", second.location)
    for nest in program.nests:
        for store in nest.stores:
            if collides(nest, store):
                message = f"several iterations may store to the same place in `{store.tensor.name}`"
                refuse(DEPENDENCE, message, store.location)
    return program


def check_loads(program: Program) -> Program:
    for nest, load in late_loads(program):
        message = f"`{load.tensor.name}` is written, and read at other places than it is written"
        refuse(DEPENDENCE, message, nest.location)
    return program


def late_loads(program: Program) -> Iterator[tuple[Nest, Load]]:
    """Those that may read an element after it has been overwritten."""
    for nest in program.nests:
        for load in _read_elsewhere(nest, program):
            if not _precedes_its_stores(load, nest, program):
                yield nest, load


def _read_elsewhere(nest: Nest, program: Program) -> list[Load]:
    """Its loads of written tensors, but for those of an element by the point that updates it."""
    own = {(store.tensor, indices.address(store.target)) for store in nest.stores}
    parts = (term for store in nest.stores for term in (*store.target.at, store.value))
    loads = (load for load in find(Load, nest.guard, *parts) if load.tensor in program.written)
    return [load for load in loads if (load.tensor, indices.address(load)) not in own]


def _precedes_its_stores(load: Load, nest: Nest, program: Program) -> bool:
    """Whether it is part of a reduction of the one row that overwrites it, as in a norm in place.

    Where all of a nest's loops are for a row, one task has that row, and runs them first.
    """
    axes = {*nest.axes}
    rows = {loop.free for loop in find(Binder, *nest.terms) if loop.free <= axes}
    if len(rows) != 1 or load.free <= axes or sequential(nest) or indices.from_data(load):
        return False
    return all(
        not indices.from_data(store.target)
        and (_apart(load, store.target) or (other is nest and _one_row(load, store.target, *rows)))
        for other in program.nests
        for store in other.stores
        if store.tensor == load.tensor
    )


def _one_row(first: Load, second: Load, row: frozenset[Term]) -> bool:
    """Whether the two can meet only at equal values of the variables in `row`."""
    addresses = [indices.address(each) for each in (first, second)]
    steps = {var: indices.linear(addresses[0])[0].get(var, 0) for var in row}
    offsets = [indices.plus(each, indices.total(steps.items()), -1) for each in addresses]
    lows, highs = zip(*map(indices.bounds, offsets), strict=True)
    factors = (factor for each in offsets for factor in indices.linear(each)[0].values())
    unit = gcd(lows[0] - lows[1], *factors) or 1
    digits = [(step, indices.bounds(var)[1] + 1) for var, step in steps.items()]
    return indices.are_digits([(unit, (max(highs) - min(lows)) // unit + 1), *digits])


def reads_first(program: Program) -> list[Program]:
    """The program as two, if it must read what it overwrites: the first keeps that in scratch."""
    program = recover_axes(program)
    early: list[Nest] = []

    def rescued(nest: Nest) -> Nest:
        stale = {*_read_elsewhere(nest, program)}

        @cache
        def visit(term: Term) -> Term:
            if stale.isdisjoint(walk(term)):
                return term
            if term.dtype == INDEX or isinstance(term, Negative) or term in targets:
                return rebuilt(term, map(visit, term.args))
            axes = [axis for axis in nest.axes if axis in term.free]
            first, element = keeping(term, axes, term.label or "kept", nest.location)
            early.append(first)
            return element

        targets = [store.target for store in nest.stores]
        return nest.mapped(visit) if stale else nest

    late = program.having(map(rescued, program.nests))
    return [program.having(early), late] if early else [late]


def _apart(first: Load, second: Load) -> bool:
    """Whether the two addresses differ as a whole, or within every row of some length."""
    addresses = [indices.address(each) for each in (first, second)]
    # Where data chooses the same corner for both, different corners are taken not to meet.
    corners = [*map(_corner, addresses)]
    if corners[0] is corners[1]:
        addresses = [indices.plus(address, corners[0], -1) for address in addresses]
    rows = {abs(factor) for address in addresses for factor in indices.linear(address)[0].values()}
    return _disjoint(*addresses) or any(
        _disjoint(*(indices.remainder(address, row) for address in addresses)) for row in rows
    )


def _corner(address: Term) -> Term:
    chosen = free_in(*indices.from_data(address))
    parts = indices.linear(address)[0].items()
    return indices.total((a, f) for a, f in parts if indices.from_data(a) or a.free & chosen)


def _disjoint(first: Term, second: Term) -> bool:
    lower, upper = sorted((indices.bounds(first), indices.bounds(second)))
    return lower[1] < upper[0]
