"""Whether two points of a nest may store to one element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from . import indices
from .algebra import conjuncts
from .operators import is_of_indices
from .program import Nest, Store
from .terms import Term, find, walk

_MOST_ENUMERATED = 2**22
# Each takes the values of a term's operands, and its data.
_FUNCTIONS: dict[str, Callable[[list[Any], Any], Any]] = {
    "sum": lambda args, form: sum(map(np.multiply, args, form[0]), form[1]),
    "quotient": lambda args, divisor: args[0] // divisor,
    "remainder": lambda args, divisor: args[0] % divisor,
    "mul": lambda args, _: args[0] * args[1],
    "min": lambda args, _: np.minimum(*args),
    "max": lambda args, _: np.maximum(*args),
    "select": lambda args, _: np.where(*args),
    "negative": lambda args, _: args[0] < 0,
    "not": lambda args, _: np.logical_not(args[0]),
    "and": lambda args, _: reduce(np.logical_and, args),
    "or": lambda args, _: reduce(np.logical_or, args),
}


def recoverable(element: Term) -> set[Term]:
    """Indices whose values follow from the element's place in its tensor."""
    known: set[Term] = set()
    pending = [*element.args]
    while pending:
        known.update(pending)
        pending = [part for part in _implied(known) if part not in known]
    return known


def _implied(known: set[Term]) -> Iterable[Term]:
    for term in known:
        if term.op == "sum":
            unknown = {a: f for a, f in indices.linear(term)[0].items() if a not in known}
            spans = ((factor, indices.bounds(atom)) for atom, factor in unknown.items())
            if indices.are_digits((factor, high - low + 1) for factor, (low, high) in spans):
                yield from unknown
        elif term.op == "remainder":
            upper = indices.quotient(term.args[0], term.data)
            if _follows(upper, known):
                yield term.args[0]


def _follows(term: Term, known: set[Term]) -> bool:
    """Whether the term is the same at all points that agree on the known indices."""
    unknown = {var for each in known for var in each.free} - known
    settled: set[Term] = set()
    for part in walk(term):
        derived = part.args and settled.issuperset(part.args)
        if derived or part in known or part.free.isdisjoint(unknown):
            settled.add(part)
    return term in settled


def collides(nest: Nest, store: Store) -> bool:
    """Where data chooses the place, the kernel's blocks and threads vouch that it is their own."""
    known = recoverable(store.target)
    chosen = frozenset().union(*(each.free for each in indices.from_data(store.target)))
    doubtful = set(nest.axes) - known - chosen
    if not doubtful:
        return False
    if not store.target.free >= doubtful or chosen:
        return True
    in_place = any(
        load.data[0] == store.tensor
        for load in find("load", nest.guard, *(each.value for each in nest.stores))
    )
    # Threads past the end often repeat the last one's work, and store the same value again.
    if not in_place and _follows(store.value, known):
        return False
    return prod(nest.shape) > _MOST_ENUMERATED or _meet(nest, store)


def _meet(nest: Nest, store: Store) -> bool:
    """The answer by trying every point."""
    grid = dict(zip(nest.axes, np.indices(nest.shape, sparse=True), strict=True))
    conditions = [
        each
        for each in conjuncts(nest.guard)
        if is_of_indices(each) and not indices.from_data(each)
    ]
    live = np.ones(nest.shape, bool)
    for condition in conditions:
        live &= _evaluated(condition, grid)
    places = np.broadcast_to(_evaluated(indices.address(store.target), grid), nest.shape)[live]
    return len(np.unique(places)) < len(places)


def _evaluated(term: Term, grid: Mapping[Term, Any]) -> Any:
    if not term.args:
        return grid.get(term, term.data)
    args = [_evaluated(arg, grid) for arg in term.args]
    return _FUNCTIONS[term.op](args, term.data)
