"""Pointers, and the C functions and PTX that amount to plain loads, stores and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tileops import ir

from .. import common
from ..builder import emit, location
from ..values import BufferRef, Value, apply, operand, to_index, to_region, unsupported
from . import tiles
from .threads import shuffle


@dataclass(frozen=True)
class Pointer:
    buffer: ir.Buffer
    indices: tuple[ir.Expr, ...]

    def flattened(self, dtype: str) -> Pointer:
        """The same address in a one-dimensional view."""
        sizes: list[Any] = [Value(size) for size in self.buffer.shape]
        offset: Any = 0
        for index, size in zip(self.indices, sizes, strict=True):
            offset = offset * size + Value(index)
        old, new = (ir.dtypes.item_bytes(each) for each in (self.buffer.dtype, dtype))

        def rescaled(count: Any) -> ir.Expr:
            return to_index(count * (old // new) if old >= new else count // (new // old))

        base = self.buffer
        view = ir.Buffer(base.name, (rescaled(math.prod(sizes)),), dtype, base.scope, base)
        return Pointer(view, (rescaled(offset),))

    def element(self, dtype: str, count: int, offset: ir.Expr) -> ir.Load:
        """One of `count` elements from here. An aligned run stays inside rows that it divides."""
        row = ir.as_int(self.buffer.shape[-1])
        in_row = len(self.indices) == 1 or (row is not None and row % count == 0)
        start = self if in_row and dtype == self.buffer.dtype else self.flattened(dtype)
        last = ir.call("add", start.indices[-1], offset)
        return ir.Load(start.buffer, (*start.indices[:-1], last))


def address_of(element: object, *_access: object, **_extent: object) -> Pointer:
    region = to_region(element)
    return Pointer(region.buffer, region.starts)


def tvm_access_ptr(_type: object, data: BufferRef, offset: object, *_access: object) -> Pointer:
    flat = address_of(data).flattened(data.buffer.dtype)
    return Pointer(flat.buffer, (to_index(offset),))


def copy_run(target: Pointer, source: Pointer, count: int, predicate: object = True) -> None:
    """`count` elements of the source's type. Where `predicate` is false they are zeros."""
    dtype, lane = source.buffer.dtype, ir.Var("lane")
    destination = target.element(dtype, count, lane)
    value = ir.select(operand(predicate), source.element(dtype, count, lane), ir.const(0, dtype))
    store = ir.Store(destination.buffer, destination.indices, value, location=location())
    emit(ir.For(lane, ir.const(0), ir.const(count), (store,), "vectorized"))


def ptx_cp_async(target: Pointer, source: Pointer, count: Any, predicate: object = None) -> None:
    copy_run(target, source, int(count), True if predicate is None else predicate)


def _copy_16_bytes(target: Pointer, source: Pointer) -> None:
    copy_run(target, source, 16 // ir.dtypes.item_bytes(source.buffer.dtype))


def _dereference(source: Pointer) -> Value:
    return Value(ir.Load(source.buffer, source.indices))


def _atomic_add_at(base: Pointer, offset: object, value: object) -> Value | None:
    dtype = base.buffer.dtype
    element = base.flattened(dtype).element(dtype, 1, to_index(offset))
    return tiles.atomic("add", Value(element), value, return_prev=True)


def _high_word(left: Any, right: Any) -> Value:
    wide = [common.cast(common.cast(each, "uint32"), "uint64") for each in (left, right)]
    return wide[0] * wide[1] >> 32


def _by_half_words(op: str, *, as_mask: bool = False) -> Callable[[Any, Any], Value]:
    def packed(left: Any, right: Any) -> Value:
        words: list[Any] = [common.cast(each, "uint32") for each in (left, right)]
        halves = [apply(op, *(word >> shift & 0xFFFF for word in words)) for shift in (0, 16)]
        low, high = (half.astype("uint32") * (0xFFFF if as_mask else 1) for half in halves)
        return low | high << 16

    return packed


# CUDA's own functions, and those of TileOPs' helpers that wrap one access or one function.
EXTERNS: dict[str, Callable[..., Any]] = {
    "__fdividef": lambda left, right: apply("div", left, right),
    "__umulhi": _high_word,
    **{f"__v{op}u2": _by_half_words(op) for op in ("min", "max")},
    **{f"__vcmp{op}u2": _by_half_words(op, as_mask=True) for op in ("lt", "le", "gt", "ge")},
    **{f"__vcmp{op}2": _by_half_words(op, as_mask=True) for op in ("eq", "ne")},
    "tileops::warp_uniform_int": lambda value: shuffle("index", value, 0),
    "tileops::approx_exp2": common.function("exp2"),
    "tileops::approx_tanh": common.function("tanh"),
    "tileops::load16": _copy_16_bytes,
    "tileops::load16_evict_first": _copy_16_bytes,
    "tileops::load16_evict_last": _copy_16_bytes,
    "tileops::cp_async16_evict_last": _copy_16_bytes,
    "tileops::store16": _copy_16_bytes,
    "tileops::load_evict_first": _dereference,
    "tileops::load_evict_last": _dereference,
    "tileops::load_f32_evict_last": _dereference,
    "tileops::prefetch_l2": common.ignore,
    "tileops::bulk_prefetch_l2": common.ignore,
    "tl_atomic_add_offset": _atomic_add_at,
    "tl_trace_marker": common.ignore,
}


def call_extern(*given: Any, dtype: Any = None) -> Value | None:
    dtype, name, *arguments = given if dtype is None else (dtype, *given)
    function = EXTERNS.get(name.partition("<")[0])
    if function is None:
        unsupported(f"the C function {name}")
    result = function(*arguments)
    return None if result is None else common.cast(result, dtype)


def dp4a(left: object, right: object, total: object) -> None:
    """Adds the products of four pairs of bytes to an int32."""
    a, b, target = (address_of(each) for each in (left, right, total))
    pairs = (
        [Value(p.element("int8", 4, ir.const(k))).astype("int32") for p in (a, b)] for k in range(4)
    )
    result = _dereference(target) + sum(x * y for x, y in pairs)
    common.buffer_store(BufferRef(target.buffer), result, target.indices)


NAMES: dict[str, Any] = {
    "dp4a": dp4a,
    "address_of": address_of,
    "access_ptr": address_of,
    "tvm_access_ptr": tvm_access_ptr,
    "type_annotation": common.ignore,
    "ptx_cp_async": ptx_cp_async,
    "call_extern": call_extern,
    "call_pure_extern": call_extern,
}
