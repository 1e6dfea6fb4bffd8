"""The sign of a zero that `max` or `min` chooses.

A GPU puts -0.0 below 0.0. The chip may return either, so the sign is set where it can be seen.
"""

from __future__ import annotations

import math
from functools import cache

from .algebra import apply, build, labelled, select
from .program import Program
from .terms import Term

# The sign of a zero operand shows in the result of these.
_REVEALING = ("select", "cast", "neg", "mul", "div", "min", "max", "copysign")


def order_zeros(program: Program) -> Program:
    @cache
    def seen(term: Term) -> Term:
        if term.op not in _REVEALING or "float" not in term.dtype:
            return term
        new = build(term.op, term.dtype, [*map(seen, term.args)], term.data)
        return labelled(_ordered(new) if new.op in ("min", "max") else new, term.label)

    return program.mapped(seen)


def _ordered(extreme: Term) -> Term:
    left, right = extreme.args
    if not any(_may_be(-0.0, a) and _may_be(0.0, b) for a, b in ((left, right), (right, left))):
        return extreme
    zero = next((arg for arg in extreme.args if arg.op == "const"), None)
    if extreme.op == "max" and zero and _may_be(0.0, zero):
        return apply("add", extreme, zero)
    # Equal numbers have equal bits, but for the sign of a zero.
    merged = apply("bitwise_and" if extreme.op == "max" else "bitwise_or", left, right)
    return select(apply("eq", left, right), merged, extreme)


def _may_be(zero: float, term: Term) -> bool:
    """A reduction does not count: which of its zeros it returns is left open."""
    if term.op == "const":
        return repr(term.data) == repr(zero)
    if term.op in ("reduce", "result"):
        return False
    if math.copysign(1, zero) > 0:
        return True
    match term.op:
        case "abs" | "exp":
            return False
        case "add":
            return all(_may_be(zero, arg) for arg in term.args)
        case "sub":
            return _may_be(zero, term.args[0]) and _may_be(0.0, term.args[1])
        case "cast":
            return "float" in term.args[0].dtype
    return True
