"""Join neighbouring stretches of a row that are treated alike, so that they share their loads.

A GPU kernel reduces its whole tiles and then a tail, or keeps one stretch in registers and one in
shared memory. Stretches stay apart if one would take on the other's masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import substitute
from tileops.lower.terms.axes import part
from tileops.lower.terms.nodes import Negative, Reduce, Term, derived, find
from tileops.lower.terms.program import Nest, Program


def join_stretches(program: Program) -> Program:
    return program.having(_joined(program.nests))


def one_reduction(term: Term) -> Term | None:
    """Of an associative operator whose operands are the reductions of two stretches."""
    if len(term.args) != 2:
        return None
    parts = [a for a in term.args if isinstance(a, Reduce) and a.by == term.op and a.is_whole]
    for first, rest in permutations(parts, 2):
        longer = derived(first.var, first.var.extent + rest.var.extent)
        if not term.free.isdisjoint((longer, rest.var)):
            continue
        body = substitute(first.body, {first.var: indices.plus(longer, 0)})
        tail = substitute(body, {longer: indices.plus(rest.var, first.var.extent)})
        if tail is rest.body and _masks(body) == _masks(tail):
            return algebra.reduce(term.op, longer, body)
    return None


def _joined(nests: Sequence[Nest]) -> Sequence[Nest]:
    for first, rest in permutations(nests, 2):
        if whole := _one_nest(first, rest):
            return _joined([whole if each is first else each for each in nests if each is not rest])
    return nests


def _one_nest(first: Nest, rest: Nest) -> Nest | None:
    one, other = (([s.tensor for s in nest.stores], nest.shape[:-1]) for nest in (first, rest))
    if one != other or not (first.axes and rest.axes):
        return None
    *rows, column = first.axes
    longer = derived(column, column.extent + rest.shape[-1])
    whole = first.over([*rows, longer])
    tail = part(whole, longer, column.extent, longer.extent)
    is_same = tail.terms == rest.over(tail.axes).terms
    return whole if is_same and _masks(*whole.terms) == _masks(*tail.terms) else None


def _masks(*terms: Term) -> int:
    return len(find(Negative, *terms))
