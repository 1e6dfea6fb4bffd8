"""Whether two points of a nest may store to one element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from . import indices
from .algebra import conjuncts, every
from .nodes import (
    Const,
    Load,
    Negative,
    Quotient,
    Remainder,
    Select,
    Sum,
    Term,
    Var,
    find,
    free_in,
    walk,
)
from .program import Nest, Store

_MOST_ENUMERATED = 2**22
_COUNTED = (Const, Var, Sum, Quotient, Remainder, Negative, Select)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "not": np.logical_not,
    "and": lambda *args: reduce(np.logical_and, args),
    "or": lambda *args: reduce(np.logical_or, args),
}


def recoverable(element: Load, given: Iterable[Term] = ()) -> set[Term]:
    """Indices whose values follow from the element's place in its tensor."""
    known: set[Term] = set()
    pending = [*element.at, *given]
    while pending:
        known.update(pending)
        pending = [part for part in _implied(known) if part not in known]
    return known


def _implied(known: set[Term]) -> Iterable[Term]:
    for term in known:
        if isinstance(term, Sum):
            # A part with no variable, such as a counter of the host, is the same at every point.
            factors = indices.linear(term)[0]
            unknown = {a: f for a, f in factors.items() if a.free and a not in known}
            spans = ((factor, indices.bounds(atom)) for atom, factor in unknown.items())
            if indices.are_digits((factor, high - low + 1) for factor, (low, high) in spans):
                yield from unknown
        elif isinstance(term, Remainder):
            upper = indices.quotient(term.dividend, term.divisor)
            if _follows(upper, known):
                yield term.dividend


def _follows(term: Term, known: set[Term]) -> bool:
    """Whether the term is the same at all points that agree on the known indices."""
    unknown = free_in(*known) - known
    settled: set[Term] = set()
    for part in walk(term):
        derived = part.args and settled.issuperset(part.args)
        if derived or part in known or part.free.isdisjoint(unknown):
            settled.add(part)
    return term in settled


def collides(nest: Nest, store: Store) -> bool:
    """Where data chooses the place, the kernel's blocks and threads vouch that it is their own."""
    data = indices.from_data(store.target)
    known, chosen = recoverable(store.target, data), free_in(*data)
    doubtful = set(nest.axes) - known - chosen
    if not doubtful:
        return False
    if not store.target.free >= doubtful or chosen:
        return True
    in_place = any(
        load.tensor == store.tensor
        for load in find(Load, nest.guard, *(each.value for each in nest.stores))
    )
    # Threads past the end often repeat the last one's work, and store the same value again.
    if not in_place and _follows(store.value, known):
        return False
    return prod(nest.shape) > _MOST_ENUMERATED or _meet(nest, store)


def _meet(nest: Nest, store: Store) -> bool:
    """The answer by trying every point."""
    address = indices.address(store.target)
    if not is_counted(address):
        return True
    found = places(address, every(*filter(is_counted, conjuncts(nest.guard))), nest.axes)
    return len(np.unique(found)) < len(found)


def is_counted(term: Term) -> bool:
    """Whether an index or a condition follows from its variables alone."""
    return all(isinstance(each, _COUNTED) or each.op in _FUNCTIONS for each in walk(term))


def places(address: Term, guard: Term, axes: Sequence[Var]) -> Any:
    """The address at each point of the axes where the guard holds."""
    shape = [axis.extent for axis in axes]
    grid = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
    found, live = (np.broadcast_to(_evaluated(each, grid), shape) for each in (address, guard))
    return found[live]


def _evaluated(term: Term, grid: Mapping[Var, Any]) -> Any:
    args = [_evaluated(arg, grid) for arg in term.args]
    match term:
        case Const(value):
            return value
        case Var():
            return grid[term]
        case Sum(_, factors, constant):
            return sum(map(np.multiply, args, factors), constant)
        case Quotient(_, divisor):
            return args[0] // divisor
        case Remainder(_, divisor):
            return args[0] % divisor
        case Negative():
            return args[0] < 0
        case Select():
            return np.where(*args)
    return _FUNCTIONS[term.op](*args)
