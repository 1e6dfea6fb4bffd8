"""Less work where results are rounded to half precision: shorter functions, and fewer roundings."""

from __future__ import annotations

from tileops.lower.terms.algebra import HALVES, cast, rewriter, select
from tileops.lower.terms.nodes import Apply, Cast, Const, Select, Term
from tileops.lower.terms.program import Nest, Program

from .functions import Number, polynomial

# atanh(erf(x)) / x in powers of x^2, fitted to the relative errors of both erf and 1 - erf.
_ERF = (1.12834, 0.1032581, -0.0009454663, -0.0002594073, 1.719825e-05)
# Below this, tanh(x) is x to 13 bits. Above it, the formula's cancellation leaves more than that.
_LINEAR = 2**-6


def shorten_for_halves(program: Program) -> Program:
    return program.having(map(_shortened, program.nests)).mapped(rewriter(_rounded_once))


def _shortened(nest: Nest) -> Nest:
    only_halves = all(store.tensor.dtype in HALVES for store in nest.stores)
    return nest.mapped(rewriter(_gate)).mapped(rewriter(_shorter)) if only_halves else nest


def _gate(term: Term) -> Term | None:
    """GELU's x (1 + tanh(u)) is 2x / (1 + exp(-2u)), which has no cancellation to mend."""
    match term:
        case Apply("mul", (x, Apply("add", (Const(1.0), Apply("tanh" | "erf" as op, (u,)))))):
            return (_scaled(x, 2) / (_argument(op, u, -2).call("exp") + 1)).term
    return None


def _factored(term: Term) -> tuple[float, Term]:
    match term:
        case Apply("mul", (Const(factor), rest) | (rest, Const(factor))) if 2**-8 < factor < 2**8:
            return factor, rest
    return 1, term


def _scaled(term: Term, scale: float) -> Number:
    factor, rest = _factored(term)
    return Number(rest) if factor * scale == 1 else Number(rest) * (factor * scale)


def _argument(op: str, value: Term, scale: float) -> Number:
    """`scale` times the number whose tanh is the function's value."""
    if op == "tanh":
        return _scaled(value, scale)
    factor, x = _factored(value)
    coefficients = [each * scale * factor ** (2 * power + 1) for power, each in enumerate(_ERF)]
    return Number(x) * polynomial(Number(x) * Number(x), coefficients)


def _shorter(term: Term) -> Term | None:
    match term:
        case Apply("tanh", (Apply("log", (value,)),)) if _is_at_least_one(value):
            return _tanh_of_log(Number(value) * Number(value)).term
        case Apply("tanh", (value,)):
            return _tanh(Number(value), abs(Number(value)) < _LINEAR).term
        case Apply("erf", (value,)):
            factor, x = _factored(value)
            is_small = Number(x) * Number(x) < (_LINEAR / factor) ** 2
            return _tanh(_argument("erf", value, 1), is_small).term
        case Cast(Apply("div", (value, Const(divisor))), dtype) if dtype in HALVES:
            is_plain = 2**-24 < abs(divisor) < 2**24
            return cast((Number(value) * (1 / divisor)).term, dtype) if is_plain else None
        case Apply("mul", (scale, Apply("sigmoid", (value,)))):
            return (Number(scale) / ((-Number(value)).call("exp") + 1)).term
    return None


def _tanh(x: Number, is_small: Term) -> Number:
    return _tanh_of_log((x * 2).call("exp")).unless(is_small, x)


def _tanh_of_log(square: Number) -> Number:
    """Of the number that has this square. It is right where the square overflows."""
    return -2 / (square + 1) + 1


def _is_at_least_one(term: Term) -> bool:
    """Or NaN."""
    if term.op != "add":
        return False
    number, power = sorted(term.args, key=lambda each: not isinstance(each, Const))
    while isinstance(power, Cast):
        power = power.value
    return isinstance(number, Const) and number.value >= 1 and power.op == "exp"


def _rounded_once(term: Term) -> Term | None:
    """The arms of a choice need no rounding of their own, if it is rounded likewise."""
    if isinstance(term, Cast) and term.dtype in HALVES and isinstance(term.value, Select):
        return cast(_unrounded(term.value, term.dtype), term.dtype)
    return None


def _unrounded(term: Term, half: str) -> Term:
    match term:
        case Select(condition, chosen, otherwise):
            return select(condition, _unrounded(chosen, half), _unrounded(otherwise, half))
        case Cast(Cast(value, dtype)) if dtype == half and value.dtype == term.dtype:
            return value
    return term
