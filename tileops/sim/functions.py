"""The IR's operators on arrays, with CUDA's results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from .numeric import BITS_OF, NUMPY, Array, as_tensor, convert, select, widen


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Array]:
    return lambda *arrays: function(*(as_tensor(np.asarray(each)) for each in arrays)).numpy()


def _floormod(dividend: Array, divisor: Array) -> Array:
    if dividend.dtype.kind == "f":
        return dividend - np.floor(dividend / divisor) * divisor
    # NumPy vectorises division by a scalar, but not the remainder.
    return dividend - dividend // divisor * divisor


def _floordiv(dividend: Array, divisor: Array) -> Array:
    return np.floor(dividend / divisor) if dividend.dtype.kind == "f" else dividend // divisor


def _extreme(choose: np.ufunc, merge_bits: np.ufunc) -> Callable[[Array, Array], Array]:
    """CUDA's min and max return the operand that is a number, and put -0.0 below 0.0."""

    def extreme(left: Array, right: Array) -> Array:
        result = choose(left, right)
        if result.dtype.kind != "f" or not (tied := left == right).any():
            return result
        bits = BITS_OF[result.itemsize]
        merged = merge_bits(left.view(bits), right.view(bits))
        return select(tied, merged.view(result.dtype), result)

    return extreme


def _round(value: Array) -> Array:
    whole = np.trunc(value)
    return np.where(np.abs(value - whole) >= 0.5, whole + np.sign(value), whole)


def _popcount(value: Array) -> Array:
    octets = np.ascontiguousarray(value).reshape(*np.shape(value), 1).view(np.uint8)
    return np.unpackbits(octets, axis=-1).sum(axis=-1)


def _leading_zeros(value: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | (value >> value.dtype.type(shift))
    return _popcount(~value)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": lambda left, right: left ^ right if left.dtype == bool else np.subtract(left, right),
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": _floordiv,
    "floormod": _floormod,
    "truncdiv": lambda dividend, divisor: (dividend - np.fmod(dividend, divisor)) // divisor,
    "truncmod": np.fmod,
    "min": _extreme(np.fmin, np.bitwise_or),
    "max": _extreme(np.fmax, np.bitwise_and),
    "neg": np.negative,
    "abs": np.abs,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "popcount": _popcount,
    "clz": _leading_zeros,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "nearbyint": np.rint,
    "round": _round,
    "exp10": lambda value: np.power(value.dtype.type(10), value),
    "rsqrt": lambda value: np.reciprocal(np.sqrt(value)),
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    # An error of one ulp in an angle's frequency shows in its sine, so round as references do.
    "pow": _from_torch(torch.pow),
    "fma": lambda left, right, addend: left.astype(np.float64) * right + addend,
    **{
        name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "floor", "ceil", "trunc")
    },
    **{name: getattr(np, name) for name in ("exp", "log", "log2", "log10", "sqrt", "copysign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "fmod")},
    # NumPy lacks these, or vectorises them on few processors.
    **{name: _from_torch(getattr(torch, name)) for name in ("erf", "sigmoid", "exp2", "log1p")},
}


def apply(op: str, operands: Sequence[Array], dtype: str) -> Array:
    """Narrow floats are computed in float32 and rounded once, as the hardware does."""
    if op == "reinterpret":
        return operands[0].view(NUMPY[dtype])
    return convert(FUNCTIONS[op](*map(widen, operands)), dtype)
