"""A maximum and the sum of exponentials below it, in one pass over a row that is not resident.

The sum needs the maximum, so the two would read the row twice. Instead the sum is kept relative to
the maximum so far, and scaled whenever that grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from . import algebra, indices
from .algebra import apply, constant, rewriter, select, substitute
from .masks import cut
from .terms import Term, derived, find, literal, variable, walk

_LOWEST, _HIGHEST = (constant(sign * 3.4028234663852886e38, "float32") for sign in (-1, 1))


def in_one_pass(roots: Sequence[Term], chunk: int) -> Callable[[Term], Term]:
    """A rewrite of the roots in which such pairs go by in chunks."""
    reductions = [
        term
        for term in find("reduce", *roots)
        if term.args[1].op == "const" and term.args[1].data > chunk
    ]
    replaced = {}
    for total in reductions:
        var, count, body = total.args
        if total.data != "add" or body.op != "exp" or body.args[0].op != "sub":
            continue
        value, shift = body.args[0].args
        for top in reductions:
            same = top.data == "max" and top.args[1] is count and var not in shift.free
            same = same and top in walk(shift)
            if same and substitute(top.args[2], {top.args[0]: var}) is value:
                replaced[top], relative = _running(var, value, chunk)
                rescale = _exp_below(replaced[top], rewriter(lambda _: None, replaced)(shift))
                replaced[total] = apply("mul", relative, rescale)
    return rewriter(lambda _: None, replaced)


def _finite(top: Term) -> Term:
    # An infinite maximum would be subtracted from itself, and add NaN in place of 0 or infinity.
    return apply("min", apply("max", top, _LOWEST), _HIGHEST)


def _exp_below(top: Term, shift: Term) -> Term:
    return apply("exp", apply("sub", _finite(top), shift))


def _running(var: Term, value: Term, chunk: int) -> tuple[Term, Term]:
    """The maximum, and the sum of exp(value - maximum)."""
    step, lane = derived(var, -(-var.extent // chunk), "chunk"), derived(var, chunk, "lane")
    top, total = (variable(name, var.identity, 0, "float32") for name in ("top", "total"))
    position, nothing = indices.plus(lane, step, chunk), constant(-math.inf, "float32")
    value = select(indices.less(position, var.extent), substitute(value, {var: position}), nothing)
    higher = apply("max", top, algebra.reduce("max", lane, value))
    added = algebra.reduce("add", lane, apply("exp", apply("sub", value, _finite(higher))))
    updates = higher, apply("add", apply("mul", total, _exp_below(top, _finite(higher))), added)
    initial = nothing, constant(0, "float32")
    both = algebra.fold(step, literal(step.extent), (top, total), initial, updates)
    both = rewriter(cut)(both)
    return algebra.result(both, 0), algebra.result(both, 1)
