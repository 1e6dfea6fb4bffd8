"""The names of `T` that both dialects have: types, loops and scalar functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tileops import ir

from .builder import UNNAMED, emit, location
from .frames import Frame
from .tracer import Inline
from .values import (
    BufferRef,
    DType,
    Unavailable,
    Value,
    apply,
    operand,
    plain,
    to_dtype,
    to_expr,
    to_index,
    to_shape,
)

FLOAT_MAX = {
    "float8_e4m3fn": 448.0,
    "float8_e5m2": 57344.0,
    "float16": 65504.0,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
    "float64": (2 - 2**-52) * 2.0**1023,
}


class TensorType:
    """`T.Tensor(shape, dtype)` and `T.Tensor[shape, dtype]`."""

    def __call__(
        self, shape: object, dtype: object = "float32", data: BufferRef | None = None
    ) -> BufferRef:
        if data is not None:
            return view(data, shape, dtype)
        return BufferRef(ir.Buffer(UNNAMED, to_shape(shape), to_dtype(dtype)))

    def __getitem__(self, key: Any) -> BufferRef:
        has_dtype = isinstance(key, tuple) and not isinstance(key[-1], int | Value)
        if has_dtype and len(key) > 2:
            return self(key[:-1], key[-1])
        return self(*key) if has_dtype else self(key)


def view(source: BufferRef, shape: object = None, dtype: object = None) -> BufferRef:
    base = source.buffer
    sizes = base.shape if shape is None else to_shape(shape)
    buffer = ir.Buffer(UNNAMED, sizes, to_dtype(dtype or base.dtype), base.scope, base)
    before, after = (ir.static_shape(each.shape) for each in (base, buffer))
    if before is not None and after is not None:
        bits = ir.dtypes.BITS
        if math.prod(before) * bits[base.dtype] != math.prod(after) * bits[buffer.dtype]:
            raise ValueError(f"a view of {base.name} must cover the same bytes")
    return BufferRef(buffer)


@functools.cache
def _size(name: str, dtype: str) -> Value:
    return Value(ir.Var(name, dtype))


def dynamic(name: str, dtype: object = "int32") -> Value | tuple[Value, ...]:
    """A size that the arguments decide. Equal names are one size."""
    sizes = tuple(_size(each, to_dtype(dtype)) for each in name.replace(",", " ").split())
    return sizes[0] if len(sizes) == 1 else sizes


def _loop(kind: Any, start: object, stop: object = None, step: object = None) -> Frame:
    first, last = map(to_index, (0, start) if stop is None else (start, stop))
    stride = to_index(1 if step is None else step)
    var = ir.Var(UNNAMED, ir.dtypes.promote(first.dtype, last.dtype))
    if ir.as_int(stride) == 1:
        return Frame((var,), lambda body: ir.For(var, first, last, body, kind))
    if ir.as_int(stride) == 0:
        raise ValueError("a loop's step cannot be zero")
    if (ir.as_int(stride) or 0) < 0:
        count = ir.build.ceildiv(ir.call("sub", first, last), ir.call("neg", stride))
    else:
        count = ir.build.ceildiv(ir.call("sub", last, first), stride)
    counter = ir.Var("step", var.dtype)
    position = ir.call("add", first, ir.call("mul", counter, stride))
    return Frame((position,), lambda body: ir.For(counter, ir.const(0), count, body, kind))


def _ranged(kind: str) -> Callable[..., Frame]:
    def loop(start: object, stop: object = None, step: object = None, **_hints: object) -> Frame:
        return _loop(kind, start, stop, step)

    return loop


def pipelined(start: object, stop: object = None, *_stages: object, **_hints: object) -> Frame:
    return _loop("pipelined", start, stop)


def _counters(extents: tuple[ir.Expr, ...]) -> tuple[ir.Var, ...]:
    return tuple(ir.Var(UNNAMED, ir.dtypes.promote("int32", extent.dtype)) for extent in extents)


def parallel(*extents: object, **_hints: object) -> Frame:
    sizes = to_shape(extents)
    variables = _counters(sizes)
    return Frame(variables, lambda body: ir.Parallel(variables, sizes, body))


def grid(*extents: object) -> Frame:
    sizes = to_shape(extents)
    variables = _counters(sizes)

    def close(body: ir.Body) -> ir.Body:
        for var, size in zip(reversed(variables), reversed(sizes), strict=True):
            body = (ir.For(var, ir.const(0), size, body, location=location()),)
        return body

    return Frame(variables, close)


def if_frame(condition: object) -> Frame:
    """`with T.If(c):` holds a `with T.Then():` and perhaps a `with T.Else():`."""
    test = ir.cast(operand(condition), "bool")

    def close(body: ir.Body) -> ir.Stmt | ir.Body:
        arms = {arm.kind: arm.body for arm in body if isinstance(arm, ir.Block)}
        if len(arms) != len(body) or "then" not in arms:
            raise ValueError("T.If holds one T.Then, at most one T.Else and nothing more")
        if isinstance(test, ir.Const):
            return arms.get("then" if test.value else "else", ())
        return ir.If(test, arms["then"], arms.get("else", ()))

    return Frame((), close)


def cast(value: object, dtype: object) -> Value:
    return Value(ir.cast(operand(value), to_dtype(dtype)))


def reinterpret(value: Any, dtype: Any) -> Value | Unavailable:
    # TileLang swapped the two parameters at some point, and takes either order.
    if isinstance(value, str):
        value, dtype = dtype, value
    if dtype == "handle":
        return Unavailable("a raw address")
    source, target = to_expr(value), to_dtype(dtype)
    if ir.dtypes.BITS[source.dtype] != ir.dtypes.BITS[target]:
        raise TypeError(f"cannot reinterpret {source.dtype} as {target}")
    return Value(source if source.dtype == target else ir.Call("reinterpret", (source,), target))


def _limit(which: int) -> Callable[[object], Value]:
    def limit(dtype: object) -> Value:
        name = to_dtype(dtype)
        if name in FLOAT_MAX:
            return cast(FLOAT_MAX[name] * (-1, 1)[which], name)
        return cast(ir.dtypes.integer_range(name)[which], name)

    return limit


def function(op: str) -> Callable[..., Any]:
    """`T.<op>`. On Python integers it gives one, so that factories can compute sizes with it."""

    def call(*operands: object) -> Any:
        result = apply(op, *operands)
        return plain(result) if all(type(each) is int for each in operands) else result

    return call


def _folding(op: str) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function(op), operands)


def ceildiv(dividend: object, divisor: object) -> Any:
    return plain(Value(ir.build.ceildiv(to_index(dividend), to_index(divisor))))


def power(base: object, exponent: object) -> Any:
    """A whole exponent multiplies, which is exact and allows a negative base."""
    count = plain(exponent)
    if type(count) is not int or not 0 <= count <= 8:
        return apply("pow", base, exponent)
    return _folding("mul")(*[base] * count) if count else cast(1, to_expr(base).dtype)


def nearest(value: object, rounding_mode: str = "ties-to-even") -> Value:
    modes = {"ties-to-even": "nearbyint", "ties-away-from-zero": "round"}
    return apply(modes[rounding_mode], value)


def buffer_store(target: BufferRef, value: object, indices: object) -> None:
    buffer = target.buffer
    emit(ir.Store(buffer, to_shape(indices), ir.cast(operand(value), buffer.dtype)))


def ignore(*_arguments: object, **_keywords: object) -> None:
    """A hint about layout or scheduling, which changes no result."""


class Layout:
    """Where a tile's elements lie changes no result, and so neither does anything made of that."""

    def __init__(self, *_arguments: object, **_keywords: object) -> None:
        pass

    def __getattr__(self, name: str) -> type[Layout]:
        if name.startswith("_"):
            raise AttributeError(name)
        return Layout


_RENAMED = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "FloorDiv": "floordiv",
    "FloorMod": "floormod",
    "Min": "min",
    "Max": "max",
    "Not": "not",
    "Select": "select",
    "if_then_else": "select",
}
_NOT_FUNCTIONS = {"add", "sub", "mul", "neg", "select", *ir.build.COMPARISONS, *ir.build.LOGICAL}

NAMES: dict[str, Any] = {
    **{name: DType(name) for name in ir.dtypes.BITS},
    **{alias: DType(name) for alias, name in ir.dtypes.ALIASES.items()},
    **{op: function(op) for op in sorted(ir.build.OPERATORS - _NOT_FUNCTIONS)},
    **{name: function(op) for name, op in _RENAMED.items()},
    "Tensor": TensorType(),
    "Buffer": TensorType(),
    "dynamic": dynamic,
    "symbolic": dynamic,
    "serial": _ranged("serial"),
    "unroll": _ranged("unrolled"),
    "vectorized": _ranged("vectorized"),
    "Pipelined": pipelined,
    "Parallel": parallel,
    "grid": grid,
    "If": if_frame,
    "Then": lambda: Frame((), lambda body: ir.Block("then", body)),
    "Else": lambda: Frame((), lambda body: ir.Block("else", body)),
    "And": _folding("and"),
    "Or": _folding("or"),
    "min": _folding("min"),
    "max": _folding("max"),
    "cast": cast,
    "Cast": lambda dtype, value: cast(value, dtype),
    "reinterpret": reinterpret,
    "ceildiv": ceildiv,
    "pow": power,
    "round": nearest,
    "clamp": lambda dst, min_val, max_val: apply("min", apply("max", dst, min_val), max_val),
    "infinity": lambda dtype: cast(math.inf, dtype),
    "min_value": _limit(0),
    "max_value": _limit(1),
    "meta_var": Inline,
    "buffer_store": buffer_store,
    "evaluate": ignore,
    "func_attr": ignore,
}
