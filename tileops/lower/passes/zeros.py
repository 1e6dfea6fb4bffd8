"""The sign of a zero that `max` or `min` chooses.

A GPU puts -0.0 below 0.0. The chip may return either, so the sign is set where it can be seen.
"""

from __future__ import annotations

import math
from functools import cache

from tileops.lower.terms.algebra import apply, labelled, rebuilt, select
from tileops.lower.terms.nodes import Apply, Cast, Const, Reduce, Result, Select, Term
from tileops.lower.terms.program import Program

# The sign of a zero operand shows in the result of these.
_REVEALING = ("neg", "mul", "div", "min", "max", "copysign")


def order_zeros(program: Program) -> Program:
    @cache
    def seen(term: Term) -> Term:
        revealing = isinstance(term, Select | Cast) or term.op in _REVEALING
        if not revealing or "float" not in term.dtype:
            return term
        new = rebuilt(term, map(seen, term.args))
        return labelled(_ordered(new) if new.op in ("min", "max") else new, term.label)

    return program.mapped(seen)


def _ordered(extreme: Term) -> Term:
    left, right = extreme.args
    if not any(_may_be(-0.0, a) and _may_be(0.0, b) for a, b in ((left, right), (right, left))):
        return extreme
    zero = next((arg for arg in extreme.args if isinstance(arg, Const)), None)
    if extreme.op == "max" and zero and _may_be(0.0, zero):
        return apply("add", extreme, zero)
    # Equal numbers have equal bits, but for the sign of a zero.
    merged = apply("bitwise_and" if extreme.op == "max" else "bitwise_or", left, right)
    return select(apply("eq", left, right), merged, extreme)


def _may_be(zero: float, term: Term) -> bool:
    """A reduction does not count: which of its zeros it returns is left open."""
    if isinstance(term, Const):
        return repr(term.value) == repr(zero)
    if isinstance(term, Reduce | Result):
        return False
    if math.copysign(1, zero) > 0:
        return True
    match term:
        case Apply("abs" | "exp"):
            return False
        case Apply("add", operands):
            return all(_may_be(zero, each) for each in operands)
        case Apply("sub", (left, right)):
            return _may_be(zero, left) and _may_be(0.0, right)
        case Cast(value):
            return "float" in value.dtype
    return True
