"""The check that a program's stores may run in any order."""

from __future__ import annotations

from functools import cache
from itertools import combinations

from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import rebuilt
from tileops.lower.terms.axes import recover_axes
from tileops.lower.terms.collisions import collides
from tileops.lower.terms.nodes import INDEX, Load, Negative, Term, find, free_in, walk
from tileops.lower.terms.program import Nest, Program, Store, keeping


def check_order(program: Program) -> Program:
    """Refuse a program whose result depends on the order of its stores."""
    stores = [store for nest in program.nests for store in nest.stores]
    for first, second in combinations(stores, 2):
        if first.tensor == second.tensor and not _apart(first, second):
            message = f"this store to `{first.tensor.name}` may overlap the one on line"
            refuse(DEPENDENCE, f"{message} {first.location.line}", second.location)
    for nest in program.nests:
        for store in nest.stores:
            if collides(nest, store):
                message = f"several iterations may store to the same place in `{store.tensor.name}`"
                refuse(DEPENDENCE, message, store.location)
        for load in _stale(nest, program):
            message = (
                f"`{load.tensor.name}` is written, and read at other places than it is written"
            )
            refuse(DEPENDENCE, message, nest.location)
    return program


def _stale(nest: Nest, program: Program) -> list[Load]:
    """An element that is updated in place may be read only by the point that updates it."""
    own = {(store.tensor, indices.address(store.target)) for store in nest.stores}
    parts = (term for store in nest.stores for term in (*store.target.at, store.value))
    loads = (load for load in find(Load, nest.guard, *parts) if load.tensor in program.written)
    return [load for load in loads if (load.tensor, indices.address(load)) not in own]


def reads_first(program: Program) -> list[Program]:
    """The program as two, if it must read what it overwrites: the first keeps that in scratch."""
    program = recover_axes(program)
    early: list[Nest] = []

    def rescued(nest: Nest) -> Nest:
        stale = {*_stale(nest, program)}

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


def _apart(first: Store, second: Store) -> bool:
    """Whether the two addresses differ as a whole, or within every row of some length."""
    addresses = [indices.address(store.target) for store in (first, second)]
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
