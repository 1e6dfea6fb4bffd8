"""The device's arithmetic on NumPy arrays, including where it is not NumPy's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tileops.ir import dtypes
from tileops.npuir.casts import SIGNED
from tileops.sim.functions import FUNCTIONS
from tileops.sim.numeric import NAMES, NARROW, NUMPY, Array, convert, widen

# Coefficients of x, x^3, x^5 and x^7, or of 1, x^2, x^4 and x^6.
_SINE = (1, -1 / 6, 1 / 120, -1 / 5040)
_COSINE = (1, -1 / 2, 1 / 24, -1 / 720)
_ERF = (1, -1 / 3, 1 / 10, -1 / 42)
_TANH = (1, -1 / 3, 2 / 15, -17 / 315)


def storage(dtype: str) -> np.dtype:
    """How the device holds a dtype: unsigned integers lose their sign in code generation."""
    return NUMPY[SIGNED.get(dtype, dtype)]


def rounded(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` computed in at least float32, with a float result rounded to its input's dtype."""

    def apply(first: Array, *rest: Array) -> Array:
        result = function(widen(first), *map(widen, rest))
        narrow = first.dtype in NARROW and result.dtype != bool
        return convert(result, NAMES[first.dtype]) if narrow else result

    return apply


def _on_bits(function: Callable[..., Array]) -> Callable[..., Array]:
    def apply(*arrays: Array) -> Array:
        dtype = arrays[0].dtype
        bits = dtype if dtype.kind == "b" else f"i{dtype.itemsize}"
        return function(*(array.view(bits) for array in arrays)).view(dtype)

    return apply


def _quotient(left: Array, right: Array) -> Array:
    return FUNCTIONS["truncdiv"](left, right) if left.dtype.kind == "i" else left / right


def _power(base: Array, exponent: Array) -> Array:
    magnitude = np.power(base, np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, magnitude)


def estimated_rsqrt(value: Array) -> Array:
    """A table look-up on 8 bits of the argument, which gives 10 bits of the result."""
    bits = np.asarray(value, np.float32).view(np.int32)
    middle = ((bits & ~0xFFFF) | 0x8000).view(np.float32)
    estimate = (((1 / np.sqrt(middle)).view(np.int32) + 0x1000) & ~0x3FFF).view(np.float32)
    return np.where(np.isfinite(value) & (value > 0), estimate, 1 / np.sqrt(value))


def rounding_shift(value: Array, count: Array) -> Array:
    """A right shift that adds the last bit shifted out."""
    return (value >> count) + ((count > 0) & (value >> (count - 1)) & 1).astype(value.dtype)


add, subtract, multiply = rounded(np.add), rounded(np.subtract), rounded(np.multiply)
divide, exp = rounded(_quotient), rounded(np.exp)


def _like(array: Array, number: float) -> Array:
    return np.asarray(number).astype(array.dtype)


def _series(coefficients: tuple[float, ...], x: Array, odd: bool = True) -> Array:
    square = multiply(x, x)
    total = power = x if odd else _like(x, 1)
    for coefficient in coefficients[1:]:
        power = multiply(power, square)
        total = add(total, multiply(power, _like(x, coefficient)))
    return total


def _tanh(x: Array) -> Array:
    grown, one = exp(multiply(x, _like(x, 2))), _like(x, 1)
    return divide(subtract(grown, one), add(grown, one))


def _sigmoid(x: Array) -> Array:
    one = _like(x, 1)
    return divide(one, add(exp(subtract(_like(x, 0), x)), one))


expert_tanh = functools.partial(_series, _TANH)

# Operations that are one NumPy call, which can write straight into a full-width tile.
UFUNCS: dict[str, np.ufunc] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vmul": np.multiply,
    "vmax": np.maximum,
    "vmin": np.minimum,
    "vexp": np.exp,
    "vln": np.log,
    "vsqrt": np.sqrt,
    "vrec": np.reciprocal,
    "vabs": np.abs,
    "vshl": np.left_shift,
    "vshr": np.right_shift,
}
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: rounded(function) for name, function in UFUNCS.items()},
    "vdiv": divide,
    "vpow": _power,
    "vand": _on_bits(np.bitwise_and),
    "vor": _on_bits(np.bitwise_or),
    "vxor": _on_bits(np.bitwise_xor),
    "vnot": _on_bits(np.invert),
    "vrelu": rounded(lambda x: np.maximum(x, 0)),
    "vrsqrt": rounded(estimated_rsqrt),
    "vsigmoid": _sigmoid,
    "vsin": functools.partial(_series, _SINE),
    "vcos": functools.partial(_series, _COSINE, odd=False),
    "verf": lambda x: multiply(_series(_ERF, x), _like(x, 2 / math.sqrt(math.pi))),
    "vtanh": _tanh,
}
COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": lambda left, right: (left < right) | (left > right),  # ordered: false for NaN
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
    "xori": np.bitwise_xor,
    "ori": np.bitwise_or,
}


_TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rint": np.rint,
    "round": FUNCTIONS["round"],
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
}


def cast(array: Array, dtype: str, round_mode: str = "rint") -> Array:
    """What `T.vcast` computes."""
    dtype = SIGNED.get(dtype, dtype)
    if dtype == "bool":
        return widen(array) != 0
    if dtypes.is_integer(dtype):
        return _saturated(array, dtype, round_mode)
    if dtype == "float32" == NAMES[array.dtype]:
        return _TO_WHOLE[round_mode](array)
    nearest = convert(array, dtype)
    return nearest if round_mode == "rint" else _redirected(array, nearest, round_mode)


def _saturated(array: Array, dtype: str, round_mode: str) -> Array:
    least, greatest = dtypes.integer_range(dtype)
    if array.dtype.kind in "bi":
        narrowing = array.dtype.itemsize > dtypes.item_bytes(dtype)
        return (np.clip(array, least, greatest) if narrowing else array).astype(dtype)
    whole = _TO_WHOLE[round_mode](widen(array))
    result = whole.astype(dtype)
    if not (np.abs(whole) < greatest).all():
        result = np.where(whole >= greatest, np.array(greatest, dtype), result)
        result = np.where(whole <= least, np.array(least, dtype), result)
        result = np.where(np.isnan(whole), np.array(0, dtype), result)
    return result


def _redirected(exact: Array, nearest: Array, round_mode: str) -> Array:
    """Step from the nearest float to its neighbour where the mode rounds the other way."""
    exact, value = widen(exact).astype(np.longdouble), widen(nearest).astype(np.longdouble)
    bits = nearest.view(f"u{nearest.dtype.itemsize}")
    inward = np.abs(value) > np.abs(exact)
    neighbour = np.where(inward, bits - 1, bits + 1).astype(bits.dtype).view(nearest.dtype)
    if round_mode == "round":
        step = ~inward & (exact - value == widen(neighbour) - exact)
    elif round_mode == "odd":
        step = bits % 2 == 0
    else:
        step = {"floor": value > exact, "ceil": value < exact, "trunc": inward}[round_mode]
    return np.where(step & COMPARISONS["ne"](value, exact), neighbour, nearest)
