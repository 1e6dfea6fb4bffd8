"""The part of TVM's own expression API that kernels reach for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tileops import ir

from .. import common
from ..builder import current, emit, location
from ..language import PrimFunc
from ..values import Value, apply, to_dtype, to_expr, unsupported


class _Constructor(type):
    """Lets `isinstance` tell one kind of expression from another, as TVM's classes do."""

    kind: type[ir.Expr]

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Value) and isinstance(instance.expr, cls.kind)


class Literal(metaclass=_Constructor):
    kind = ir.Const

    def __new__(cls, dtype: object, value: object) -> Any:
        return common.cast(value, dtype)


class Var(metaclass=_Constructor):
    kind = ir.Var

    def __new__(cls, name: str, dtype: object) -> Any:
        var, builder = ir.Var(name, to_dtype(dtype)), current()
        builder.notes.setdefault("declared", {})[var] = len(builder.bodies[-1])
        return Value(var)


def let(var: Value, value: object, body: Any) -> Any:
    """The body was built first, so the binding goes back to where its variable was made."""
    assert isinstance(var.expr, ir.Var)
    builder = current()
    position = builder.notes["declared"].pop(var.expr)
    builder.bodies[-1].insert(position, ir.Let(var.expr, to_expr(value), location=location()))
    return body


def _keeping_nan(op: str) -> Any:
    def extreme(left: Any, right: Any) -> Value:
        either = apply("or", apply("isnan", left), apply("isnan", right))
        return apply("select", either, common.cast(math.nan, left.dtype), apply(op, left, right))

    return extreme


_INTRINSICS = {"tl.max_nan": _keeping_nan("max"), "tl.min_nan": _keeping_nan("min")}


def call_intrin(dtype: object, name: str, *operands: object) -> Value:
    if name not in _INTRINSICS:
        unsupported(f"the intrinsic {name}")
    return common.cast(_INTRINSICS[name](*operands), dtype)


def device_assert(condition: object, msg: str = "", **_options: object) -> None:
    emit(ir.TileOp("assert", (ir.cast(to_expr(condition), "bool"),), {"message": msg}))


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    return [index // step % size for step, size in zip(ir.strides(shape), shape, strict=True)]


def ir_transform(body: ir.Body, preorder: object, postorder: Callable[[Any], Any]) -> ir.Body:
    """A pass sees our nodes. One that strips TVM's annotations finds none, and changes nothing."""
    if preorder is not None:
        raise TypeError("ir_transform supports only a post-order function")
    return ir.rewrite(body, postorder)


def prim_func(params: Any, body: ir.Body, attrs: Any, **_types: object) -> PrimFunc:
    return PrimFunc(replace(attrs["kernel"], params=tuple(params), body=body))


_SHARED = (
    *("Add", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Min", "Max", "And", "Or", "Not"),
    *("Select", "Cast", "if_then_else", "min", "max", "abs", "reinterpret"),
)

NAMES: dict[str, Any] = {
    **{name: common.NAMES[name] for name in _SHARED},
    "PrimExpr": Value,
    "Var": Var,
    "IntImm": Literal,
    "FloatImm": Literal,
    "Let": let,
    "PrimFunc": prim_func,
    "const": lambda value, dtype=None: common.cast(value, dtype or to_expr(value).dtype),
    "all": common.NAMES["And"],
    "any": common.NAMES["Or"],
    "call_intrin": call_intrin,
}
