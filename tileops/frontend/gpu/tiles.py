"""The GPU dialect's operations on whole tiles."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tileops import ir

from .. import common
from ..builder import UNNAMED, emit
from ..common import buffer_store, cast, grid, parallel, view
from ..interface import alloc_global
from ..values import BufferRef, Value, allocate, apply, operand, to_expr, to_region, unsupported

ZERO, ONE = ir.const(0), ir.const(1)


class GemmWarpPolicy(enum.IntEnum):
    Square = 0
    FullRow = 1
    FullCol = 2


def _allocator(scope: str) -> Callable[..., BufferRef]:
    return lambda shape, dtype, *_scope, **_hints: allocate(shape, dtype, scope)


def alloc_buffer(shape: object, dtype: object = "float32", scope: str = "global") -> BufferRef:
    """TVM's spelling, as in `scope="local.fragment"`."""
    kind = scope.removesuffix(".dyn").rpartition(".")[2]
    if kind not in ("global", "shared", "fragment", "local", "var"):
        unsupported(f"the memory scope {scope}")
    return alloc_global(shape, dtype) if kind == "global" else allocate(shape, dtype, kind)


def alloc_var(dtype: object, *rest: object, init: object = None, **_scope: object) -> BufferRef:
    variable = allocate(1, dtype, "var")
    initial = next((each for each in rest if not isinstance(each, str)), init)
    if initial is not None:
        buffer_store(variable, initial, 0)
    return variable


def spanned(region: ir.Region) -> list[ir.Expr]:
    """The extents that are not 1. Those of two operands pair up in order."""
    return [extent for extent in region.extents if ir.as_int(extent) != 1]


def paired(source: ir.Region, target: ir.Region) -> tuple[ir.Region, ir.Region]:
    """Give a start point the extents of the other side, and both sides the same ones."""
    if source.form == target.form == "whole":
        shapes = ir.static_shape(source.extents), ir.static_shape(target.extents)
        if None not in shapes and shapes[0] != shapes[1]:
            raise ValueError(f"cannot copy a buffer of shape {shapes[0]} to one of {shapes[1]}")
    source, target = _extended(source, target), _extended(target, source)
    if len(spanned(source)) != len(spanned(target)):
        source, target = _cut(source, target), _cut(target, source)
    if len(spanned(source)) != len(spanned(target)):
        raise ValueError(f"cannot pair {ir.show(source)} with {ir.show(target)}")
    common = [
        left if left == right else ir.call("min", left, right)
        for left, right in zip(spanned(source), spanned(target), strict=True)
    ]
    return _resized(source, common), _resized(target, common)


def _extended(region: ir.Region, other: ir.Region) -> ir.Region:
    if region.form != "point":
        return region
    rank = len(region.starts)
    extents = other.extents if len(other.extents) <= rank else tuple(spanned(other))
    if len(extents) > rank:
        raise ValueError(f"cannot pair {ir.show(other)} with a point of {region.buffer.name}")
    return replace(region, extents=(ONE,) * (rank - len(extents)) + extents)


def _cut(region: ir.Region, other: ir.Region) -> ir.Region:
    """Shrink to 1 the axes that face a unit axis, counting from the last."""
    facing = ((ONE,) * len(region.extents) + other.extents)[-len(region.extents) :]
    pairs = zip(region.extents, facing, strict=True)
    return replace(region, extents=tuple(ONE if ir.as_int(far) == 1 else own for own, far in pairs))


def _resized(region: ir.Region, spans: list[ir.Expr]) -> ir.Region:
    remaining = iter(spans)
    extents = tuple(each if ir.as_int(each) == 1 else next(remaining) for each in region.extents)
    if extents == region.extents:
        return region
    return replace(region, extents=extents, form="slice")


def copy(src: object, dst: object, *_hints: object, **_more: object) -> None:
    emit(ir.TileOp("copy", paired(to_region(src), to_region(dst)), written=(1,)))


def tma_copy(src: object, dst: object, cluster_mask: object = None, **_hints: object) -> None:
    if cluster_mask is not None:
        unsupported("T.tma_copy to other blocks of a cluster")
    copy(src, dst)


def fill(buffer: object, value: object, **_hints: object) -> None:
    region = to_region(buffer)
    emit(ir.TileOp("fill", (region, ir.cast(operand(value), region.buffer.dtype)), written=(0,)))


def _axis(region: ir.Region, dim: int) -> int:
    rank = len(region.extents)
    if not -rank <= dim < rank:
        raise ValueError(f"{region.buffer.name} has no axis {dim}")
    return dim % rank


def reduce(
    buffer: object,
    out: object,
    reduce_type: str,
    dim: int,
    clear: bool,
    nan_propagate: bool = False,
    **_hints: object,
) -> None:
    source, target = to_region(buffer), to_region(out)
    axis = _axis(source, dim)
    kept = replace(source, extents=source.extents[:axis] + source.extents[axis + 1 :])
    if ir.static_shape(spanned(kept)) != ir.static_shape(spanned(target)):
        raise ValueError(f"{target.buffer.name} is not {source.buffer.name} less its axis {axis}")
    attributes = {"kind": reduce_type, "dim": axis, "clear": bool(clear)}
    attributes |= {"keeps_nan": True} if nan_propagate else {}
    emit(ir.TileOp("reduce", (source, target), attributes, written=(1,)))


def _reduction(kind: str) -> Callable[..., None]:
    def named(
        buffer: object, out: object, dim: int = -1, clear: bool = True, **options: Any
    ) -> None:
        reduce(buffer, out, kind, dim, clear, **options)

    return named


def _scan(kind: str) -> Callable[..., None]:
    def scan(
        src: object, dst: object = None, dim: int = 0, reverse: bool = False, **_hints: object
    ) -> None:
        source = to_region(src)
        operands = source, source if dst is None else to_region(dst)
        attributes = {"kind": kind, "dim": _axis(source, dim), "reverse": bool(reverse)}
        emit(ir.TileOp("scan", operands, attributes, written=(1,)))

    return scan


def _matrix(value: object) -> ir.Region:
    region = to_region(value)
    if len(region.extents) < 2 or any(ir.as_int(each) != 1 for each in region.extents[:-2]):
        raise ValueError(f"{ir.show(region)} is not a matrix")
    return region


def gemm(
    A: object,
    B: object,
    C: object,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: object = None,
    clear_accum: object = False,
    **_hints: object,
) -> None:
    operands = _matrix(A), _matrix(B), _matrix(C)
    left, right, result = (ir.static_shape(region.extents[-2:]) for region in operands)
    if left is None or right is None or result is None:
        raise ValueError("T.gemm needs static extents")
    rows, inner = left[::-1] if transpose_A else left
    depth, columns = right[::-1] if transpose_B else right
    if inner != depth or result != (rows, columns):
        raise ValueError(f"T.gemm of {rows}x{inner} and {depth}x{columns} into {result}")
    attributes = {
        "transpose_a": bool(transpose_A),
        "transpose_b": bool(transpose_B),
        "clear": ir.cast(operand(clear_accum), "bool"),
    }
    emit(ir.TileOp("gemm", operands, attributes, written=(2,)))


def _element(region: ir.Region, steps: Any) -> Value:
    offsets = steps if isinstance(steps, list) else [steps]
    at = (
        ir.call("add", start, step.expr) for start, step in zip(region.starts, offsets, strict=True)
    )
    return Value(ir.Load(region.buffer, tuple(at)))


def atomic(
    kind: str,
    dst: object,
    value: object,
    memory_order: object = None,
    return_prev: bool = False,
    **_: Any,
) -> Value | None:
    target = to_region(dst)
    source: ir.Region | ir.Expr
    if isinstance(value, BufferRef | ir.Region):
        source, target = paired(to_region(value), target)
    elif target.form != "point":
        # The threads share out a tile's elements, and do not each update them all.
        with parallel(*target.extents) as steps:
            return atomic(kind, _element(target, steps), value)
    else:
        source = ir.cast(to_expr(value), target.buffer.dtype)
    result = ir.Var(UNNAMED, target.buffer.dtype) if return_prev else None
    emit(ir.TileOp("atomic", (target, source), {"kind": kind}, (0,), result))
    return None if result is None else Value(result)


def _add_run(count: int, dst: object, value: object, return_prev: bool = False) -> None:
    """`T.atomic_addx4`: the elements from each operand's first, along its last axis."""
    if return_prev:
        unsupported("the vector that an atomic returns")
    with common.NAMES["vectorized"](count) as lane:
        target, source = (
            _element(run, [*[Value(ZERO)] * (len(run.starts) - 1), lane])
            for run in map(to_region, (dst, value))
        )
        atomic("add", target, source)


def transpose(src: BufferRef, dst: BufferRef) -> None:
    with parallel(*dst.shape) as (i, j):
        buffer_store(dst, src[j, i], (i, j))


def _over_all(op: str, empty: bool) -> Callable[[object], Value]:
    def fold(flags: object) -> Value:
        region, result = to_region(flags), alloc_var("bool", empty)
        with grid(*region.extents) as steps:
            buffer_store(result, apply(op, result, cast(_element(region, steps), "bool")), 0)
        return Value(to_expr(result))

    return fold


def im2col(
    img: BufferRef,
    col: BufferRef,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    **_hints: object,
) -> None:
    """One tile of the patch matrix of an NHWC image. Padding comes from out-of-range loads."""
    _, height, width, channels = img.shape
    rows, columns = col.shape
    reach = dilation * (kernel - 1) + 1
    out_height, out_width = ((size + 2 * pad - reach) // stride + 1 for size in (height, width))
    i, j = ir.Var("i"), ir.Var("j")
    pixel, tap = nhw_step * rows + Value(i), c_step * columns + Value(j)
    y = pixel // out_width % out_height * stride + tap // (kernel * channels) * dilation - pad
    x = pixel % out_width * stride + tap // channels % kernel * dilation - pad
    element = img[pixel // (out_height * out_width), y, x, tap % channels]
    store = ir.Store(col.buffer, (i, j), ir.cast(to_expr(element), col.buffer.dtype))
    emit(ir.Parallel((i, j), col.buffer.shape, (store,)))


_REDUCTIONS = ("sum", "max", "min", "abssum", "absmax", "bitand", "bitor", "bitxor")

NAMES: dict[str, Any] = {
    **{f"alloc_{scope}": _allocator(scope) for scope in ("shared", "fragment", "local")},
    **{f"reduce_{kind}": _reduction(kind) for kind in _REDUCTIONS},
    **{f"atomic_{kind}": partial(atomic, kind) for kind in ("add", "max", "min")},
    **{f"atomic_addx{count}": partial(_add_run, count) for count in (2, 4)},
    "any_of": _over_all("or", False),
    "all_of": _over_all("and", True),
    "transpose": transpose,
    "alloc_buffer": alloc_buffer,
    "alloc_var": alloc_var,
    "reshape": view,
    "view": view,
    "copy": copy,
    # Completing at once is one of the orders that an asynchronous operation allows.
    "async_copy": copy,
    "tma_copy": tma_copy,
    "wgmma_gemm": gemm,
    "fill": fill,
    "clear": lambda buffer: fill(buffer, 0),
    "reduce": reduce,
    "cumsum": _scan("sum"),
    "cummax": _scan("max"),
    "gemm": gemm,
    "gemm_v1": gemm,
    "GemmWarpPolicy": GemmWarpPolicy,
    "im2col": im2col,
    "c2d_im2col": im2col,
}
