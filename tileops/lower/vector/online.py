"""A maximum and the sum of exponentials below it, in one pass over a row that is not resident.

The sum needs the maximum, so the two would read the row twice. Instead the sum is kept relative to
the maximum so far, and scaled whenever that grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from tileops.lower.passes.masks import cut
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, constant, replacer, rewriter, select, substitute
from tileops.lower.terms.nodes import Apply, Const, Reduce, Term, Var, derived, find, variable, walk

_LOWEST, _HIGHEST = (constant(sign * 3.4028234663852886e38, "float32") for sign in (-1, 1))


def in_one_pass(roots: Sequence[Term], chunk: int) -> Callable[[Term], Term]:
    """A rewrite of the roots in which such pairs go by in chunks."""
    long = [term for term in find(Reduce, *roots) if term.is_whole and term.var.extent > chunk]
    replaced: dict[Term, Term] = {}
    for top, total, shift in exponential_sums(long):
        replaced[top], relative = _running(top.var, top.body, chunk)
        replaced[total] = rescaled(relative, replaced[top], replacer(replaced)(shift))
    return replacer(replaced)


def exponential_sums(terms: Sequence[Reduce]) -> Iterator[tuple[Reduce, Reduce, Term]]:
    """Each maximum, with a sum of exp(its value - shift), and that shift, which comes of it."""
    for total, top in product(terms, terms):
        match total, top:
            case Reduce(var, count, Apply("exp", (Apply("sub", (value, shift)),)), "add"), Reduce(
                by="max"
            ):
                same = top.count is count and var not in shift.free and top in walk(shift)
                if same and substitute(top.body, {top.var: var}) is value:
                    yield top, total, shift


def exp_below(value: Term, top: Term) -> Term:
    return apply("exp", apply("sub", value, _finite(top)))


def rescaled(total: Term, top: Term, shift: Term) -> Term:
    """A sum of `exp_below` the maximum, as one of exp(value - shift)."""
    return apply("mul", total, apply("exp", apply("sub", _finite(top), shift)))


def _finite(top: Term) -> Term:
    # An infinite maximum would be subtracted from itself, and add NaN in place of 0 or infinity.
    return apply("min", apply("max", top, _LOWEST), _HIGHEST)


def _running(var: Var, value: Term, chunk: int) -> tuple[Term, Term]:
    """The maximum, and the sum of exp(value - maximum)."""
    step, lane = derived(var, -(-var.extent // chunk), "chunk"), derived(var, chunk, "lane")
    top, total = (variable(name, var.identity, 0, "float32") for name in ("top", "total"))
    position, nothing = indices.plus(lane, step, chunk), constant(-math.inf, "float32")
    value = select(indices.less(position, var.extent), substitute(value, {var: position}), nothing)
    higher = apply("max", top, algebra.reduce("max", lane, value))
    added = algebra.reduce("add", lane, exp_below(value, higher))
    updates = higher, apply("add", rescaled(total, top, _finite(higher)), added)
    initial = nothing, constant(0, "float32")
    both = algebra.fold(step, Const(step.extent), (top, total), initial, updates)
    both = rewriter(cut)(both)
    return algebra.result(both, 0), algebra.result(both, 1)
