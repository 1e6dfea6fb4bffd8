"""`reinterpret` as arithmetic, since no vector instruction has its effect.

Kernels take the largest magnitude by comparing bits as integers, since a GPU's `max` drops a NaN
and the bits of a NaN rank highest. The chip's `max` keeps a NaN, so there the floats themselves do.
Any other float is taken apart, or put together, by `and` and `or`, which do work on its bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tileops.ir import dtypes
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, constant, rewriter
from tileops.lower.terms.nodes import Apply, Cast, Const, Reduce, Reinterpret, Select, Term, find
from tileops.lower.terms.program import Program

from .functions import Number

_FRACTION_BITS = 23
_FRACTION = 2**_FRACTION_BITS - 1
_BIAS = 127
# A float16 has so many fewer bits of fraction, and so much less bias.
_HALF_SHIFT, _HALF_BIAS = 13, 112
_HALF_NORMAL, _HALF_INFINITE, _HALF_SIGN = 0x400, 0x7C00, 0x8000
# An e4m3 is so many times the float16 that has its fields. Its one NaN has every bit but the sign.
_E4M3_SCALE, _E4M3_NAN = 256, 0x7F

_Conversion = Callable[[Number], Number]


def reinterpreted(value: Term, dtype: str) -> Term:
    if value.dtype == dtype or (dtypes.is_integer(value.dtype) and dtypes.is_integer(dtype)):
        return cast(value, dtype)
    if dtypes.is_float(value.dtype) == dtypes.is_float(dtype):
        return reinterpreted(reinterpreted(value, f"uint{dtypes.BITS[dtype]}"), dtype)
    if isinstance(value, Reinterpret):
        return reinterpreted(value.value, dtype)
    counted = (value.dtype, dtype) == ("int32", "float32") and _counted(value)
    return counted or Reinterpret(algebra.rounded(value), dtype)


def _float(bits: int) -> float:
    return float(np.int32(bits).view(np.float32))


def _counted(bits: Term) -> Term | None:
    """A small integer added to a float's bits counts units of its last place."""
    match bits:
        case Apply("add", (count, Const(base))):
            pass
        case _:
            return None
    exponents = {(base + each) >> _FRACTION_BITS for each in (0, *indices.bounds(count))}
    if len(exponents) > 1 or not _FRACTION_BITS < min(exponents) < 254:
        return None
    unit = constant(_float(base + 1) - _float(base), "float32")
    units = cast(count, "float32")
    units = units if unit.value == 1 else apply("mul", units, unit)
    return apply("add", units, constant(_float(base), "float32"))


def compare_magnitudes(program: Program) -> Program:
    return program.mapped(rewriter(_as_float)) if find(Reinterpret, *program.terms) else program


def _as_float(term: Term) -> Term | None:
    if isinstance(term, Reinterpret) and (term.value.dtype, term.dtype) == ("int32", "float32"):
        return _magnitude(term.value)
    return None


def _magnitude(bits: Term) -> Term | None:
    """The float that has these bits, if it is the largest of some magnitudes."""
    match bits:
        case Reinterpret(value) if (value.op, value.dtype) == ("abs", "float32"):
            return value
        # The least integer, with which a maximum begins, is -0.0.
        case Const(value) if value >= 0 or bits is algebra.identity("max", bits.dtype):
            return constant(_float(value), "float32")
        case Apply("max") | Select() | Reduce(by="max"):
            kept = 2 if isinstance(bits, Reduce) else isinstance(bits, Select)
            floats = [each for arg in bits.args[kept:] if (each := _magnitude(arg))]
            if kept + len(floats) == len(bits.args):
                return algebra.rebuilt(bits, [*bits.args[:kept], *floats])
    return None


def expand_bits(program: Program, has_reinterpret: bool) -> Program:
    if not find(Reinterpret, *program.terms):
        return program
    floats = _Floats() if has_reinterpret else _ByArithmetic()
    return program.mapped(rewriter(floats.widened)).mapped(rewriter(floats.expanded))


class _Floats:
    """Narrower floats go by way of float32, in which they are computed."""

    def bits(self, x: Number) -> Number:
        return Number(Reinterpret(x.term, "int32"))

    def of(self, bits: Number) -> Number:
        return Number(Reinterpret(bits.term, "float32"))

    def widened(self, term: Term) -> Term | None:
        """A cast to e5m2 saturates, so an infinity must not be made by one."""
        match term:
            case Cast(Reinterpret(bits, "float8_e5m2"), dtype):
                return cast(self.half_of(Number(cast(bits, "int32")) << 8).term, dtype)
        return None

    def expanded(self, term: Term) -> Term | None:
        if not isinstance(term, Reinterpret):
            return None
        if dtypes.is_integer(term.dtype):
            taken_apart, _ = self.format(term.value.dtype)
            return cast(taken_apart(Number(cast(term.value, "float32"))).term, term.dtype)
        if isinstance(term.value, Const):
            whole = np.array(term.value.value).astype(f"i{dtypes.item_bytes(term.dtype)}")
            number = float(whole.view(algebra.FLOATS[term.dtype]))
            if not math.isnan(number):
                return constant(number, term.dtype)
        _, put_together = self.format(term.dtype)
        return cast(put_together(Number(cast(term.value, "int32"))).term, term.dtype)

    def format(self, dtype: str) -> tuple[_Conversion, _Conversion]:
        """Its bits from its value, and its value from its bits."""
        formats: dict[str, tuple[_Conversion, _Conversion]] = {
            "float32": (self.bits, self.of),
            "bfloat16": (lambda x: self.bits(x) >> 16, lambda bits: self.of(bits << 16)),
            "float16": (self.half_bits, self.half_of),
            "float8_e5m2": (lambda x: self.half_bits(x) >> 8, lambda bits: self.half_of(bits << 8)),
            "float8_e4m3fn": (self.e4m3_bits, self.e4m3_of),
        }
        return formats[dtype]

    def half_bits(self, x: Number) -> Number:
        wide, size = self.bits(x) >> _HALF_SHIFT, abs(x)
        normal = (wide & (2 ** (31 - _HALF_SHIFT) - 1)) - _HALF_BIAS * _HALF_NORMAL
        bits = (wide & (_HALF_SIGN - 1)).unless(size < math.inf, normal)
        bits = bits.unless(size < 2.0**-14, (size.call("min", 1) * 2**24).to("int32"))
        return bits | ((wide >> 3) & _HALF_SIGN)

    def half_of(self, bits: Number) -> Number:
        size = bits & (_HALF_SIGN - 1)
        count = size.to("float32")
        wide = (size + _HALF_BIAS * _HALF_NORMAL).unless(
            count > _HALF_INFINITE - 1, size + 2 * _HALF_BIAS * _HALF_NORMAL
        )
        x = self.of(wide << _HALF_SHIFT).unless(count < _HALF_NORMAL, count * 2.0**-24)
        return x | ((bits << 16).to("float32") & -0.0)

    def e4m3_bits(self, x: Number) -> Number:
        half = self.half_bits(x * (1 / _E4M3_SCALE))
        size = (half >> 7) & _E4M3_NAN
        return (size | _E4M3_NAN).unless(abs(x) < math.inf, size) | ((half >> 8) & 0x80)

    def e4m3_of(self, bits: Number) -> Number:
        size = bits & _E4M3_NAN
        x = self.half_of((size << 7) | ((bits & 0x80) << 8)) * _E4M3_SCALE
        return x.unless(size.to("float32") > _E4M3_NAN - 1, math.nan)


class _ByArithmetic(_Floats):
    def bits(self, x: Number) -> Number:
        """The exponent is the logarithm of a power of two, which rounding makes exact."""
        twos = ((x & math.inf).call("log") * math.log2(math.e)).call("nearbyint")
        exponent = twos.call("max", -_BIAS).call("min", _BIAS + 1) + _BIAS
        fraction = (((x & _float(_FRACTION)) | 1) - 1) * 2**_FRACTION_BITS
        upper = exponent + (((x & -0.0) | 1) - 1) * (_BIAS + 1)
        return upper.to("int32") * 2**_FRACTION_BITS + fraction.to("int32")

    def of(self, bits: Number) -> Number:
        """An estimate half way between two powers of two has the exponent of the lower."""
        exponent = ((bits >> _FRACTION_BITS) & (2 * _BIAS + 1)).to("float32")
        power = (((exponent - _BIAS) * math.log(2)).call("exp") * 1.5) & math.inf
        fraction = ((bits & _FRACTION).to("float32") * 2.0**-_FRACTION_BITS + 1) & _float(_FRACTION)
        return power | fraction | (bits.to("float32") & -0.0)
