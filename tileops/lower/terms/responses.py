"""How a term answers when some amount is added to one of its parts."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace

from .algebra import constant, rewriter
from .nodes import Apply, Cast, Const, Product, Reduce, Rounded, Select, Term, walk

# Kernels stand a number as low as this in for minus infinity.
_MASKING = -1e30
_BASES = {"exp": 1.0, "exp2": math.log(2), "log": 1.0, "log2": math.log(2)}


@dataclass(frozen=True, eq=False)
class Response:
    """To an amount d, it gains `rate * factors * d`, or if it `scales`, the exponential of that."""

    rate: float
    factors: frozenset[Term] = frozenset()
    scales: bool = False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Response) or not math.isclose(self.rate, other.rate, rel_tol=1e-6):
            return False
        return not self.rate or (self.factors, self.scales) == (other.factors, other.scales)

    def times(self, number: float) -> Response:
        return replace(self, rate=self.rate * number)


INVARIANT = Response(0)


def response(root: Term, part: Term) -> Response | None:
    """None if it answers in any other way."""
    found: dict[Term, Response | None] = {part: Response(1)}
    holders = {part}
    for term in walk(root):
        if term not in found and holders.isdisjoint(term.args):
            found[term] = INVARIANT
        elif term not in found:
            holders.add(term)
            answers = [found[arg] for arg in term.args]
            steady = all(each == INVARIANT for each in answers)
            found[term] = INVARIANT if steady else _answer(term, answers, holders)
    return found[root]


def unguarded(term: Term) -> Term:
    """The term wherever no sum is empty and nothing is masked."""
    return rewriter(_usual_arm)(term)


def _usual_arm(term: Term) -> Term | None:
    if isinstance(term, Select) and any(_is_extreme(each) for each in term.condition.args):
        arms = [arm for arm in (term.chosen, term.otherwise) if not isinstance(arm, Const)]
        return arms[0] if len(arms) == 1 else None
    return None


def _is_extreme(term: Term) -> bool:
    return isinstance(term, Const) and term.dtype == "float32" and not _MASKING < term.value != 0


def _answer(
    term: Term, answers: list[Response | None], holders: Container[Term]
) -> Response | None:
    """`holders` are the terms that contain the part."""
    known = [each for each in answers if each is not None]
    if len(known) < len(answers):
        return None
    match term, known:
        case Cast() | Rounded(), [only] if "float" in term.dtype:
            return only
        case Apply("neg"), [only]:
            return only if only.scales else only.times(-1)
        case Apply("exp" | "exp2" as op), [only] if not only.scales:
            return replace(only.times(_BASES[op]), scales=True)
        case Apply("log" | "log2" as op), [only] if only.scales:
            return replace(only.times(1 / _BASES[op]), scales=False)
        case Apply("add" | "sub" as op), [left, right]:
            if left.scales or right.scales:
                return left if left == right else None
            return _sum(left, right.times(-1 if op == "sub" else 1))
        case Apply("mul" | "div") | Product(), [left, right]:
            return _product(term, left, right)
        case Apply("lt" | "le" | "eq", compared), [left, right]:
            limit, moved = (compared[0], right) if left == INVARIANT else (compared[1], left)
            at_zero = limit is constant(0, limit.dtype)
            return INVARIANT if _is_extreme(limit) and at_zero == moved.scales else None
        case Select(), [condition, *arms] if condition == INVARIANT:
            moving = [answer for answer in arms if answer != INVARIANT]
            fixed = constant(0, term.dtype) if moving[0].scales else constant(-math.inf, term.dtype)
            guards = term.condition in holders and _usual_arm(term)
            alike = moving == [moving[0]] * 2 or fixed in term.args or guards
            return moving[0] if alike else None
        case Reduce(by="add"), [_, _, body] if body.scales:
            return body
    return None


def _sum(left: Response, right: Response) -> Response | None:
    if INVARIANT in (left, right):
        return right if left == INVARIANT else left
    if left == right.times(-1):
        return INVARIANT
    alike = (left.factors, left.scales) == (right.factors, right.scales)
    return replace(left, rate=left.rate + right.rate) if alike else None


def _product(term: Term, left: Response, right: Response) -> Response | None:
    if all(each.scales or each == INVARIANT for each in (left, right)):
        return _sum(left, right.times(-1 if term.op == "div" else 1))
    if term.op != "mul" or INVARIANT not in (left, right):
        return None
    factor, moved = (term.args[0], right) if left == INVARIANT else (term.args[1], left)
    if isinstance(factor, Const):
        return moved.times(factor.value)
    return None if factor in moved.factors else replace(moved, factors=moved.factors | {factor})
