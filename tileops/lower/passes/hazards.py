"""The check that a program's stores may run in any order."""

from __future__ import annotations

from itertools import combinations

from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.collisions import collides
from tileops.lower.terms.nodes import Load, Term, find
from tileops.lower.terms.program import Nest, Program, Store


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
        _check_reads(nest, stores)
    return program


def _check_reads(nest: Nest, stores: list[Store]) -> None:
    """An element that is updated in place may be read only by the point that updates it."""
    own = {(store.tensor, indices.address(store.target)) for store in nest.stores}
    for load in find(Load, nest.guard, *(store.value for store in nest.stores)):
        tensor = load.tensor
        if (tensor, indices.address(load)) not in own and any(s.tensor == tensor for s in stores):
            message = f"`{tensor.name}` is written, and read at other places than it is written"
            refuse(DEPENDENCE, message, nest.location)


def _apart(first: Store, second: Store) -> bool:
    """Whether the two addresses differ as a whole, or within every row of some length."""
    addresses = [indices.address(store.target) for store in (first, second)]
    rows = {abs(factor) for address in addresses for factor in indices.linear(address)[0].values()}
    return _disjoint(*addresses) or any(
        _disjoint(*(indices.remainder(address, row) for address in addresses)) for row in rows
    )


def _disjoint(first: Term, second: Term) -> bool:
    lower, upper = sorted((indices.bounds(first), indices.bounds(second)))
    return lower[1] < upper[0]
