"""The Python objects that stand for run-time values while a kernel is traced."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import torch

from tileops import ir

from .builder import UNNAMED, emit, is_tracing, refuse
from .codes import UNSUPPORTED_NAME


class Unavailable:
    """A TileLang or TVM name that we do not provide.

    Modules may import it, annotate with it and derive from it. A kernel that uses it is refused.
    """

    # Whether a call from host code is refused too. In a script, it might have been a check.
    is_strict = False

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute.endswith("__"):
            raise AttributeError(attribute)
        return Unavailable(f"{self._name}.{attribute}")

    def __call__(self, *_arguments: object, **_keywords: object) -> Unavailable:
        if is_tracing() or Unavailable.is_strict:
            unsupported(self._name)
        return self

    def __getitem__(self, _key: object) -> Unavailable:
        return self() if is_tracing() else self

    __or__ = __ror__ = __getitem__
    __iter__ = None

    def __mro_entries__(self, _bases: object) -> tuple[()]:
        return ()

    def __instancecheck__(self, _instance: object) -> bool:
        return False


def unsupported(construct: str) -> NoReturn:
    refuse(UNSUPPORTED_NAME, f"{construct} is not supported")


class DType(str):
    """`T.float32`: a dtype's name that also converts."""

    def __call__(self, value: object = None) -> Value:
        if value is None:
            return Value(ir.Var(UNNAMED, str(self)))
        return Value(ir.cast(operand(float(value) if isinstance(value, str) else value), str(self)))

    @property
    def bits(self) -> int:
        return ir.dtypes.BITS[self]

    @property
    def bytes(self) -> int:
        return ir.dtypes.item_bytes(self)

    itemsize = bytes

    def as_torch(self) -> torch.dtype:
        return getattr(torch, self)


def to_dtype(dtype: object) -> str:
    if not (is_tracing() or Unavailable.is_strict):
        return ir.dtypes.canonical(dtype)
    with suppress(ValueError):
        return ir.dtypes.canonical(dtype)
    unsupported(f"dtype {dtype}")


def apply(op: str, *operands: object) -> Value:
    return Value(ir.call(op, *map(operand, operands)))


def _operator(op: str) -> Callable[..., Any]:
    return lambda *operands: apply(op, *operands)


def _with_reflection(op: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(op), lambda right, left: apply(op, left, right)


class Value:
    """A scalar expression with Python's operators."""

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr

    __add__, __radd__ = _with_reflection("add")
    __sub__, __rsub__ = _with_reflection("sub")
    __mul__, __rmul__ = _with_reflection("mul")
    __truediv__, __rtruediv__ = _with_reflection("div")
    __floordiv__, __rfloordiv__ = _with_reflection("floordiv")
    __mod__, __rmod__ = _with_reflection("floormod")
    __and__, __rand__ = _with_reflection("bitwise_and")
    __or__, __ror__ = _with_reflection("bitwise_or")
    __xor__, __rxor__ = _with_reflection("bitwise_xor")
    __lshift__, __rlshift__ = _with_reflection("shift_left")
    __rshift__, __rrshift__ = _with_reflection("shift_right")
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __invert__ = _operator("neg"), _operator("bitwise_not")
    # NumPy scalars must defer to the reflected operators above.
    __array_ufunc__ = None

    def __pos__(self) -> Value:
        return self

    def __hash__(self) -> int:
        return hash(self.expr)

    def __repr__(self) -> str:
        return ir.show(self.expr)

    @property
    def dtype(self) -> DType:
        return DType(self.expr.dtype)

    def astype(self, dtype: object) -> Value:
        return Value(ir.cast(self.expr, to_dtype(dtype)))

    @property
    def value(self) -> bool | int | float:
        if not isinstance(self.expr, ir.Const):
            raise TypeError(f"`{self}` is known only at run time, and Python needs it now")
        return self.expr.value

    def __bool__(self) -> bool:
        # `a == b` on traced values also answers Python's own tests, such as `a in shapes`.
        if isinstance(self.expr, ir.Call) and self.expr.op in ("eq", "ne"):
            return (self.expr.args[0] == self.expr.args[1]) == (self.expr.op == "eq")
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)


class BufferRef:
    """A buffer that can be indexed and sliced."""

    def __init__(self, buffer: ir.Buffer, steps: Sequence[Any] = ()) -> None:
        # The strides that a `T.StridedTensor` declares.
        self.buffer, self.steps = buffer, steps

    def __repr__(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> list[Any]:
        return [plain(Value(size)) for size in self.buffer.shape]

    @property
    def strides(self) -> list[Any]:
        return list(self.steps or ir.strides(self.shape))

    @property
    def dtype(self) -> DType:
        return DType(self.buffer.dtype)

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def data(self) -> BufferRef:
        return self

    def scope(self) -> str:
        return self.buffer.scope

    __iter__ = None

    def __getitem__(self, key: object) -> Value | ir.Region:
        buffer = self.buffer
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(keys) != len(buffer.shape):
            raise IndexError(f"{buffer.name} has {len(buffer.shape)} axes, not {len(keys)}")
        points = tuple(axis for axis, key in enumerate(keys) if not isinstance(key, slice))
        if len(points) == len(keys):
            return Value(ir.Load(buffer, tuple(map(to_index, keys))))
        starts, extents = zip(*map(_span, keys, buffer.shape), strict=True)
        return ir.Region(buffer, starts, extents, "slice", points)

    def store(self, element: ir.Load, value: ir.Expr) -> None:
        emit(ir.Store(element.buffer, element.indices, value))


class Element(BufferRef):
    """A macro's `T.Ref` parameter, whose bare name reads and writes one element."""

    def __init__(self, buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> None:
        super().__init__(buffer)
        self.indices = indices

    def __getitem__(self, _key: object) -> Value:
        return Value(ir.Load(self.buffer, self.indices))


def _span(key: object, size: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    if not isinstance(key, slice):
        return to_index(key), ir.const(1)
    if key.step is not None and ir.as_int(operand(key.step)) != 1:
        unsupported("a slice with a step")
    start = to_index(0 if key.start is None else key.start)
    return start, ir.build.difference(size if key.stop is None else to_index(key.stop), start)


def wrap(expr: ir.Expr) -> Value:
    return Value(expr)


def plain(value: Any) -> Any:
    """An int32 constant as a Python integer; anything else as it is."""
    if isinstance(value, Value) and isinstance(value.expr, ir.Const) and value.dtype == "int32":
        return value.expr.value
    return value


def operand(value: object) -> ir.build.Operand:
    """Like `to_expr`, but a Python number stays one, since it has no type of its own yet."""
    match value:
        case Value():
            return value.expr
        case ir.Expr() | bool():
            return value
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(value)
        case BufferRef(buffer=ir.Buffer(scope="var")):
            return ir.Load(value.buffer, (ir.const(0),))
        case Unavailable():
            unsupported(repr(value))
    shown = ir.show(value) if isinstance(value, ir.Node) else repr(value)
    raise TypeError(f"`{shown}` is not a scalar")


def to_expr(value: object) -> ir.Expr:
    return ir.build.expr(operand(value))


def to_index(value: object) -> ir.Expr:
    index = to_expr(value)
    if ir.dtypes.is_float(index.dtype):
        raise TypeError(f"`{ir.show(index)}` is a {index.dtype}, where an integer is needed")
    return index


def to_shape(shape: object) -> tuple[ir.Expr, ...]:
    return tuple(map(to_index, shape if isinstance(shape, tuple | list) else (shape,)))


def to_region(value: object) -> ir.Region:
    match value:
        case ir.Region():
            return value
        case BufferRef():
            return ir.whole(value.buffer)
        case Value(expr=ir.Load(buffer, indices)):
            ones = (ir.const(1),) * len(indices)
            return ir.Region(buffer, indices, ones, "point", tuple(range(len(indices))))
    raise TypeError(f"`{value!r}` is not a buffer or a part of one")


def allocate(shape: object, dtype: object, scope: str) -> BufferRef:
    buffer = ir.Buffer(UNNAMED, to_shape(shape), to_dtype(dtype), scope)
    emit(ir.Allocate(buffer))
    return BufferRef(buffer)
