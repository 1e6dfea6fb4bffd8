"""Constructors that type expressions as TVM does and fold constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from . import dtypes
from .nodes import Buffer, Call, Cast, Const, Expr, Region

Operand = Expr | bool | int | float

ARITHMETIC = ("add", "sub", "mul", "div", "floordiv", "floormod", "truncdiv", "truncmod")
SELECTING = ("min", "max", "neg", "abs")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "popcount", "clz")
SHIFTS = ("shift_left", "shift_right")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = ("and", "or", "not")
PREDICATES = ("isnan", "isinf", "isfinite")
# `round` takes halves away from zero; `nearbyint` takes them to even.
ROUNDING = ("floor", "ceil", "trunc", "round", "nearbyint")
MATH = (
    *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("pow", "fmod", "atan2", "copysign", "fma"),
)
OPERATORS = frozenset(
    ARITHMETIC + SELECTING + BITWISE + SHIFTS + COMPARISONS + LOGICAL + PREDICATES + ROUNDING + MATH
) | {"select", "reinterpret"}

_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    "min": min,
    "max": max,
    "abs": abs,
}
_INTEGRAL: dict[str, Callable[..., Any]] = {
    **_EXACT,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "not": operator.not_,
}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def const(value: bool | int | float, dtype: str | None = None) -> Const:
    """A literal. With no dtype it is a bool, a float32, or the narrower of int32 and int64."""
    if dtype is None:
        if isinstance(value, int) and not isinstance(value, bool):
            dtype = "int32" if -(2**31) <= value < 2**31 else "int64"
        else:
            dtype = "bool" if isinstance(value, bool) else "float32"
    if dtype == "bool":
        return Const(bool(value), dtype)
    return Const(float(value) if dtypes.is_float(dtype) else dtypes.wrap(int(value), dtype), dtype)


def expr(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def as_int(value: Operand) -> int | None:
    """The value of an integer constant, or None."""
    number = value.value if isinstance(value, Const) else value
    return number if isinstance(number, int) else None


def static_shape(extents: Sequence[Expr]) -> tuple[int, ...] | None:
    """The extents as integers, or None if one of them is known only at run time."""
    sizes = tuple(size for size in map(as_int, extents) if size is not None)
    return sizes if len(sizes) == len(extents) else None


def cast(value: Operand, dtype: str) -> Expr:
    if not isinstance(value, Expr | float):
        return const(value, dtype)
    value = expr(value)
    if value.dtype == dtype:
        return value
    # As in TVM, a float constant keeps all its digits until it is used.
    if isinstance(value, Const) and (dtypes.is_float(dtype) or math.isfinite(value.value)):
        return const(value.value, dtype)
    return Cast(value, dtype)


def select(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    """`T.if_then_else`: a load in the arm that is not chosen does not happen."""
    condition = cast(condition, "bool")
    arms = _unified((chosen, otherwise))
    if isinstance(condition, Const):
        return arms[0] if condition.value else arms[1]
    return Call("select", (condition, *arms), arms[0].dtype)


def call(op: str, *operands: Operand) -> Expr:
    """Apply one of `OPERATORS`, casting the operands to their common type."""
    if op == "select":
        return select(*operands)
    if op in LOGICAL:
        args = tuple(cast(operand, "bool") for operand in operands)
    elif op in BITWISE + SHIFTS:
        # Here a Python integer takes the other operand's type, where elsewhere it is an int32.
        typed = [operand for operand in operands if isinstance(operand, Expr)] or operands
        own = expr(typed[0]).dtype
        args = _unified([cast(x, own) if isinstance(x, int) else x for x in operands])
    else:
        args = _unified(operands)
    integral = not dtypes.is_float(args[0].dtype)
    if integral and op in ROUNDING:
        return args[0]
    if integral and op in PREDICATES:
        return const(op == "isfinite")
    if integral and op in MATH:
        args = tuple(cast(arg, "float32") for arg in args)
    if integral and op == "div":
        op = "truncdiv"
    if not integral and op in BITWISE + SHIFTS:
        raise TypeError(f"{op} needs integers, not {args[0].dtype}")
    dtype = "bool" if op in COMPARISONS + PREDICATES else args[0].dtype
    return _folded(op, args, dtype) or Call(op, args, dtype)


def ceildiv(dividend: Operand, divisor: Operand) -> Expr:
    return call("floordiv", call("add", dividend, call("sub", divisor, 1)), divisor)


def whole(buffer: Buffer) -> Region:
    return Region(buffer, (const(0),) * len(buffer.shape), buffer.shape, "whole")


def difference(left: Expr, right: Expr) -> Expr:
    """`left - right` with like terms cancelled: the extent of `(b + 1) * 8 : (b + 2) * 8` is 8."""
    terms = linear_terms(call("sub", left, right))
    dtype = dtypes.promote(left.dtype, right.dtype)
    constant = terms.pop(None, 0)
    total: Expr = const(0, dtype)
    for term, factor in sorted(terms.items(), key=lambda item: item[1] < 0):
        assert term is not None
        total = call("add" if factor > 0 else "sub", total, call("mul", term, abs(factor)))
    return call("add" if constant > 0 else "sub", total, abs(constant))


def linear_terms(value: Expr) -> dict[Expr | None, int]:
    """An integer expression as {term: factor}. The key None holds the constant."""
    terms: dict[Expr | None, int] = {}

    def collect(part: Expr, factor: int) -> None:
        match part:
            case Const(int(number)):
                terms[None] = terms.get(None, 0) + factor * number
            case Call("add" | "sub" as op, (left, right)):
                collect(left, factor)
                collect(right, factor if op == "add" else -factor)
            case Call("mul", (term, Const(int(number))) | (Const(int(number)), term)):
                collect(term, factor * number)
            case _:
                terms[part] = terms.get(part, 0) + factor

    collect(value, 1)
    return {term: factor for term, factor in terms.items() if factor}


def _unified(operands: Sequence[Operand]) -> tuple[Expr, ...]:
    dtype = expr(operands[0]).dtype
    for operand in operands[1:]:
        dtype = dtypes.promote(dtype, expr(operand).dtype)
    return tuple(cast(operand, dtype) for operand in operands)


def _folded(op: str, args: tuple[Expr, ...], dtype: str) -> Expr | None:
    values = [arg.value if isinstance(arg, Const) else None for arg in args]
    if op in ("and", "or"):
        for value, other in zip(values, reversed(args), strict=True):
            if value is not None:
                return other if value == (op == "and") else const(value)
    if dtypes.is_float(args[0].dtype):
        # Float arithmetic is left to run in its own precision.
        exact = op in ("neg", "abs") and values[0] is not None
        return const(_EXACT[op](*values), dtype) if exact else None
    if None not in values and op in _INTEGRAL:
        return const(_INTEGRAL[op](*values), dtype)
    if op in _RIGHT_IDENTITY and values[1] == _RIGHT_IDENTITY[op]:
        return args[0]
    if op in ("add", "mul") and values[0] == _RIGHT_IDENTITY[op]:
        return args[1]
    if (op == "mul" and 0 in values) or (op == "floormod" and values[1] == 1):
        return const(0, dtype)
    return None


def identity(op: str, dtype: str) -> Const:
    """What "add", "max" or "min" leaves every value unchanged with."""
    least, most = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    return const({"add": 0, "max": least, "min": most}[op], dtype)
