"""Expand functions into the few that the vector unit computes accurately.

Its own erf, sin, cos and tanh are short series and its rsqrt has three digits, so only exp, log,
sqrt and rounding are used. It has no fused multiply-add; where more
digits are needed, numbers are split into halves whose products are exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from tileops.ir import build as ir
from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import (
    apply,
    cast,
    constant,
    either,
    every,
    negate,
    rewriter,
    select,
)
from tileops.lower.terms.nodes import Apply, Cast, Const, Select, Term, variable
from tileops.lower.terms.program import Program

# 1 / (2 pi) to 192 binary places.
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
_PLACES = 192
# So few bits that its product with an exponent is exact.
_SHORT_LOG_2 = 45426 / 2**16
# Significant bits and the largest exponent.
_FORMATS = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128)}
# Abramowitz and Stegun, 7.1.26: erfc to 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_TANH = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)


@dataclass(frozen=True)
class Number:
    """A term that Python's operators work on."""

    term: Term

    def of(self, other: Number | float) -> Term:
        return other.term if isinstance(other, Number) else constant(other, self.term.dtype)

    def call(self, op: str, *others: Number | float) -> Number:
        return Number(apply(op, self.term, *map(self.of, others)))

    def __add__(self, other: Number | float) -> Number:
        return self.call("add", other)

    def __sub__(self, other: Number | float) -> Number:
        return self.call("sub", other)

    def __rsub__(self, other: float) -> Number:
        return -self + other

    def __mul__(self, other: Number | float) -> Number:
        return self.call("mul", other)

    def __truediv__(self, other: Number | float) -> Number:
        return self.call("div", other)

    def __rtruediv__(self, other: float) -> Number:
        return Number(self.of(other)) / self

    def __neg__(self) -> Number:
        return self * -1

    def __abs__(self) -> Number:
        return self.call("abs")

    def __lt__(self, other: Number | float) -> Term:
        return apply("lt", self.term, self.of(other))

    def __gt__(self, other: Number | float) -> Term:
        return apply("lt", self.of(other), self.term)

    def __and__(self, other: Number | float) -> Number:
        return self.call("bitwise_and", other)

    def __or__(self, other: Number | float) -> Number:
        return self.call("bitwise_or", other)

    def __lshift__(self, count: int) -> Number:
        return self.call("shift_left", count)

    def __rshift__(self, count: int) -> Number:
        return self.call("shift_right", count)

    def to(self, dtype: str) -> Number:
        return Number(cast(self.term, dtype))

    def equals(self, other: Number | float) -> Term:
        return apply("eq", self.term, self.of(other))

    def unless(self, condition: Term, other: Number | float) -> Number:
        return Number(select(condition, self.of(other), self.term))


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Lowest power first."""
    value = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * x + coefficient
    return value


def _halves(x: Number) -> tuple[Number, Number]:
    """Veltkamp's split into two parts of 12 bits."""
    if isinstance(x.term, Cast) and x.term.value.dtype in ("float16", "bfloat16"):
        return x, Number(x.of(0))
    spread = x * 4097
    upper = spread - (spread - x)
    return upper, x - upper


def _product_error(a: Number, b: Number) -> Number:
    """What rounding takes from a * b (Dekker), or zero where that overflows."""
    error = -(a * b)
    for left in _halves(a):
        for right in _halves(b):
            if a.of(0) not in (left.term, right.term):
                error = left * right + error
    return Number(a.of(0)).unless(abs(error) < math.inf, error)


def _fma(a: Number, b: Number, c: Number) -> Number:
    return a * b + c + _product_error(a, b)


def _sign_bit(x: Number) -> Term:
    return x + 1 / x < 0


def _copysign(magnitude: Number, sign: Number) -> Number:
    return abs(magnitude).unless(_sign_bit(sign), -abs(magnitude))


def _exp2(x: Number) -> Number:
    # Kernels write exp(y) as exp2(y * log2(e)), which is faster on a GPU.
    if x.term.op == "mul" and x.term.args[1] is x.of(math.log2(math.e)):
        return Number(x.term.args[0]).call("exp")
    return (x * math.log(2)).call("exp")


def _expm1(x: Number) -> Number:
    series = x * polynomial(x, [1 / math.factorial(power + 1) for power in range(8)])
    return (x.call("exp") - 1).unless(abs(x) < 0.5, series)


def _log1p(x: Number) -> Number:
    # log(1 + x) = 2 atanh(s), and the series of atanh needs no 1 + x.
    s = x / (x + 2)
    series = s * polynomial(s * s, [2 / (2 * power + 1) for power in range(5)])
    return (x + 1).call("log").unless(abs(x) < 0.25, series)


def _tanh(x: Number) -> Number:
    return (-2 / ((x + x).call("exp") + 1) + 1).unless(abs(x) < 0.4, x * polynomial(x * x, _TANH))


def _cosh(x: Number) -> Number:
    root = (abs(x) * 0.5).call("exp")
    return root * 0.5 * root + 0.5 / root / root


def _erf(x: Number) -> Number:
    scale = 2 / math.sqrt(math.pi)
    series = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    t = 1 / (abs(x) * _ERFC_SCALE + 1)
    below = t * polynomial(t, _ERFC) * (-(x * x)).call("exp") - 1
    return (-below).unless(x < 0, below).unless(abs(x) < 0.5, x * polynomial(x * x, series))


def _turns(x: Number) -> Number:
    """x / (2 pi), less the nearest integer, for every finite x (Payne and Hanek).

    The constant is cut into pieces so short that each product is exact, and so is its fraction.
    """
    source = x.term.value.dtype if isinstance(x.term, Cast) else x.term.dtype
    bits, exponent = _FORMATS.get(source, _FORMATS["float32"])
    # Scaling x down keeps the last pieces from underflowing and the split from overflowing.
    shift = 48 if exponent > 64 else 0
    scaled = x * 2.0**-shift if shift else x
    parts = _halves(scaled) if bits > 12 else (scaled,)
    width = 24 - min(bits, 12)
    fractions = []
    for end in range(width, exponent + 28 + width, width):
        piece = math.ldexp((_TURNS_PER_RADIAN >> (_PLACES - end)) % 2**width, shift - end)
        fractions += [_fraction(part * piece) for part in parts]
    return _fraction(sum(fractions[1:], fractions[0]))


def _fraction(x: Number) -> Number:
    return x - x.call("nearbyint")


def _sine_of_turns(turns: Number) -> Number:
    """For at most a quarter of a turn."""
    series = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]
    return turns * polynomial(turns * turns, series)


def _sin(x: Number) -> Number:
    turns = _turns(x)
    mirrored = turns.call("min", 0.5 - turns).call("max", -0.5 - turns)
    return _sine_of_turns(mirrored).unless(abs(x) < 2**-12, x)


def _cos(x: Number) -> Number:
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _in_two_parts(value: float) -> tuple[float, float]:
    upper = constant(value, "float32").value
    return upper, value - upper


def _two_to_the(whole: Number) -> Number:
    """Exact for whole exponents up to 100: it keeps only the leading bits of an estimate."""
    estimate = _exp2(whole)
    spread = estimate * (2**22 + 1)
    return spread - (spread - estimate)


def _power_of(base: float, y: Number) -> Number:
    """Correctly rounded but for near ties, by working in pairs of floats.

    Such powers are the frequencies of position encodings, where a large angle magnifies the last
    bit. They seldom depend on data, so their cost is mostly outside the loop.
    """
    upper, lower = _in_two_parts(math.log2(base))
    y = y.call("min", 200 / abs(upper)).call("max", -200 / abs(upper))
    whole = (y * upper).call("nearbyint")
    fraction = y * upper - whole
    beyond = _product_error(y, Number(y.of(upper))) + y * lower
    series = [math.log(2) ** power / math.factorial(power) for power in range(11)]
    value, error = polynomial(fraction, series[4:]), Number(y.of(0))
    for leading, trailing in map(_in_two_parts, reversed(series[:4])):
        product = value * fraction
        error = error * fraction + _product_error(value, fraction) + trailing
        value = product + leading
        error = error + (leading - value + product)
    half = (whole * 0.5).call("floor")
    value = value + (error + value * beyond * math.log(2))
    return value * _two_to_the(half) * _two_to_the(whole - half)


def _log_error(x: Number, log: Number) -> Number:
    """What `log` lacks of log(x), which is twos * log(2) + 2 atanh(s)."""
    twos = (log * math.log2(math.e)).call("nearbyint")
    half = (twos * 0.5).call("floor")
    excess = x / _two_to_the(half) / _two_to_the(twos - half) - 1
    s = excess / (excess + 2)
    rest_of_s = (excess - s * 2 - s * excess) / (excess + 2)
    tail = s * s * s * polynomial(s * s, [2 / (2 * power + 3) for power in range(4)])
    leading = twos * _SHORT_LOG_2 - log + s * 2
    return leading + tail + twos * (math.log(2) - _SHORT_LOG_2) + rest_of_s * 2


def _pow(x: Number, y: Number) -> Number:
    if isinstance(x.term, Const) and 0 < x.term.value < math.inf and x.term.value != 1:
        return _power_of(x.term.value, y)
    log = abs(x).call("log")
    # exp magnifies the rounding of its argument, so both roundings in y * log(x) are made good.
    error = _product_error(y, log) + y * _log_error(abs(x), log)
    size = (y * log).call("exp") * (Number(x.of(0)).unless(abs(error) < 2**-10, error) + 1)
    size = size.unless(either(abs(x).equals(1), y.equals(0)), 1)
    whole = y.call("floor").equals(y)
    odd = every(whole, negate((y * 0.5).call("floor").equals(y * 0.5)))
    undefined = either(every(x < 0, x > -math.inf, negate(whole)), every(x.equals(-1), _isnan(y)))
    return size.unless(every(_sign_bit(x), odd), -size).unless(undefined, math.nan)


def _fmod(x: Number, y: Number) -> Number:
    # The remainder of a rounded quotient is exact, and each step gains at least 22 bits.
    step, state = variable("step", "fmod", 6), variable("rest", "fmod", 0, "float32")
    rest = Number(state)
    update = _fma(-(rest / abs(y)).call("trunc"), abs(y), rest)
    steps = algebra.fold(step, Const(step.extent), [state], [abs(x).term], [update.term])
    last = Number(algebra.result(steps, 0))
    return _copysign(last.unless(last < 0, last + abs(y)), x).unless(abs(x) < abs(y), x)


def _isnan(x: Number) -> Term:
    # Every comparison with NaN is false on the device, "ne" included.
    return negate(apply("le", x.term, x.of(math.inf)))


def _truncdiv(x: Number, y: Number) -> Number:
    if x.term.dtype == "float32":
        return (x / y).call("trunc")
    # Of the integers, only int64 has a division.
    return Number(cast(apply("div", cast(x.term, "int64"), cast(y.term, "int64")), x.term.dtype))


def _floordiv(x: Number, y: Number) -> Number:
    if x.term.dtype == "float32":
        return (x / y).call("floor")
    if isinstance(y.term, Const) and y.term.value > 0 and y.term.value.bit_count() == 1:
        return x >> y.term.value.bit_length() - 1
    towards_zero = _truncdiv(x, y)
    rest = x - towards_zero * y
    return towards_zero.unless(
        either(every(y < 0, rest > 0), every(y > 0, rest < 0)), towards_zero - 1
    )


_EXPANSIONS: dict[str, Callable[..., Number | Term]] = {
    "neg": lambda x: -x,
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "sigmoid": lambda x: 1 / ((-x).call("exp") + 1),
    "exp2": _exp2,
    "exp10": lambda x: _pow(Number(x.of(10)), x),
    "expm1": _expm1,
    "log2": lambda x: x.call("log") * math.log2(math.e),
    "log10": lambda x: x.call("log") * math.log10(math.e),
    "log1p": _log1p,
    "tanh": _tanh,
    "sinh": lambda x: _tanh(x) * _cosh(x),
    "cosh": _cosh,
    "erf": _erf,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "pow": _pow,
    "fma": _fma,
    "fmod": _fmod,
    "copysign": _copysign,
    "isnan": _isnan,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "truncdiv": _truncdiv,
    "floordiv": _floordiv,
    "truncmod": lambda x, y: x - _truncdiv(x, y) * y,
    "floormod": lambda x, y: x - _floordiv(x, y) * y,
}
LOWERED = frozenset(
    (
        *_EXPANSIONS,
        *ir.ARITHMETIC,
        *ir.SELECTING,
        *ir.SHIFTS,
        *ir.COMPARISONS,
        *ir.LOGICAL,
        *ir.ROUNDING,
        *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "popcount", "clz"),
        *("exp", "log", "sqrt"),
    )
)


def expand_functions(program: Program, kept: Container[str] = ()) -> Program:
    return program.mapped(rewriter(lambda term: None if term.op in kept else expand(term)))


def expand(term: Term) -> Term | None:
    if isinstance(term, Select) and term.dtype == "bool":
        condition, chosen, otherwise = term.args
        return either(every(condition, chosen), every(negate(condition), otherwise))
    if term.op == "eq" and term.args[0] is term.args[1] and "float" in term.args[0].dtype:
        # The device's compiler takes a value to equal itself, even a NaN.
        return negate(_isnan(Number(term.args[0])))
    if term.dtype == "float32" and (cheaper := _cheaper(term)):
        return cheaper
    if term.op not in _EXPANSIONS:
        return None
    value = _EXPANSIONS[term.op](*map(Number, term.args))
    return value.term if isinstance(value, Number) else value


def _cheaper(term: Term) -> Term | None:
    """The same number by less work. A division takes four times as long as a scaling."""
    match term:
        case Apply("mul" | "div", (value, Const(1.0))) | Apply("mul", (Const(1.0), value)):
            return value
        case Apply("div", (value, Const(divisor))) if _has_exact_inverse(divisor):
            return (Number(value) * (1 / divisor)).term
    return None


def _has_exact_inverse(number: float) -> bool:
    fraction, exponent = math.frexp(number)
    return abs(fraction) == 0.5 and abs(exponent) < 126
