"""Tracing of the dialect's operations: each row of the table becomes a `T.<name>` function.

A call is bound to the row's operands and converted by their roles. Most rows then become one
`TileOp`. The rest have a builder here, which infers extents or expands the call as the fork does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tileops import frontend, ir
from tileops.npuir import codes
from tileops.npuir.schema import Operand, Operation, Role
from tileops.npuir.table import BINARY, OPERATIONS

Extents = Sequence[ir.Expr]

_ONE = ir.const(1)
_MERGES = {"sum": "vadd", "max": "vmax", "min": "vmin"}
_BUILDERS: dict[str, Callable[..., None]] = {}


def traced(row: Operation) -> Callable[..., None]:
    """The function that a kernel calls as `T.<row.name>`."""

    def call(*args: Any, **kwargs: Any) -> None:
        try:
            given = row.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            _refuse(f"T.{row.name}{row.signature}: {error}.")
        values = {
            operand.name: _converted(row, operand, given.get(operand.name))
            for operand in row.operands
        }
        _BUILDERS.get(row.name, _plain)(row.name, **values)

    call.__name__, call.__doc__ = row.name, row.behaviour
    return call


def _refuse(message: str) -> NoReturn:
    frontend.refuse(codes.NOT_IN_DIALECT, message)


def _converted(row: Operation, operand: Operand, value: Any) -> Any:
    """An argument as IR. Python numbers stay so where the fork treats them differently."""
    if value is None:
        # A round mode that was left out is a trap, while the same one spelt out is a choice.
        return None if operand.name == "round_mode" else operand.default
    if operand.choices and value not in operand.choices:
        _refuse(f"T.{row.name}: {operand.name} is {value!r}, not one of {operand.choices}.")
    match operand.role:
        case Role.INPUT | Role.OUTPUT if not _is_tile(value):
            _refuse(f"T.{row.name}: {operand.name} must be a buffer, a slice or an element.")
        case Role.INPUT | Role.OUTPUT | Role.INPUT_OR_SCALAR if _is_tile(value):
            return _region(value)
        case Role.INPUT_OR_SCALAR | Role.SCALAR:
            return value if isinstance(value, int | float) else frontend.to_expr(value)
        case Role.TILES:
            # Only a concat has something other than tiles here: its axis, which comes last.
            count = len(value) - (row.name == "concat")
            if count < 2 or not all(map(_is_tile, value[:count])):
                _refuse(f"T.{row.name} takes two or more buffers or slices.")
            return [*map(_region, value[:count]), *value[count:]]
        case Role.SIZE | Role.SCALARS:
            return tuple(_index(item) for item in value)
        case Role.AXIS:
            return _constant(value)
        case Role.AXES:
            return tuple(map(_constant, value if isinstance(value, Sequence) else [value]))
    return value


def _is_tile(value: Any) -> bool:
    element = isinstance(value, frontend.Value) and isinstance(value.expr, ir.Load)
    return element or isinstance(value, frontend.BufferRef | ir.Region)


def _region(value: Any) -> ir.Region:
    region = frontend.to_region(value)
    if not region.extents:
        _refuse(f"{region.buffer.name} has no axes; give it the shape (1,).")
    return region


def _index(value: Any) -> ir.Expr:
    return ir.const(int(value)) if isinstance(value, float) else frontend.to_expr(value)


def _constant(value: Any) -> int:
    number = ir.as_int(frontend.to_expr(value))
    if number is None:
        _refuse("an axis must be a constant integer.")
    return number


def _emit(name: str, *operands: Any, written: Sequence[int] = (-1,), **attributes: Any) -> None:
    positions = tuple(position % len(operands) for position in written)
    frontend.emit(ir.TileOp(name, operands, attributes, positions))


def _sized(region: ir.Region, extents: Extents | None) -> ir.Region:
    """A whole buffer or a start point with these extents on its last axes. A slice keeps its."""
    if not extents or region.form == "slice":
        return region
    rank = len(region.extents)
    return replace(region, extents=((_ONE,) * rank + tuple(extents))[-rank:])


def _whole(name: str, *regions: ir.Region) -> None:
    if any(region.form != "whole" for region in regions):
        _refuse(f"T.{name} takes whole buffers here, not slices.")


def _builds(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(builder: Callable[..., None]) -> Callable[..., None]:
        _BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


def _plain(name: str, size: Extents | None = None, **values: Any) -> None:
    operands: list[Any] = []
    written: list[int] = []
    attributes: dict[str, Any] = {}
    for operand in OPERATIONS[name].operands:
        value: Any = values.get(operand.name)
        if operand.role is Role.OUTPUT:
            written.append(len(operands))
        if isinstance(value, ir.Region):
            operands.append(_sized(value, size))
        elif operand.role is Role.INPUT_OR_SCALAR:
            operands.append(ir.build.expr(value))
        elif operand.role is Role.SCALAR:
            attributes[operand.name] = ir.build.expr(value)
        elif operand.role is not Role.SIZE:
            attributes[operand.name] = value
    _emit(name, *operands, written=written, **attributes)


@_builds(*BINARY)
def _binary(name: str, A: ir.Region, B: Any, C: ir.Region, **attributes: Any) -> None:
    if isinstance(B, int | float):
        if name in ("vcmp", "vshr") or C.form == "slice":
            _refuse(f"T.{name} takes no Python number here; write T.cast({B}, dtype).")
        B = ir.const(B, C.buffer.dtype)
    elif not isinstance(B, ir.Region | ir.Const | ir.Var):
        _refuse(f"T.{name}: a scalar B must be a constant, a name or an element.")
    _emit(name, A, B if isinstance(B, ir.Region) else ir.cast(B, A.buffer.dtype), C, **attributes)


@_builds("vexp2")
def _exp2(name: str, A: ir.Region, B: ir.Region, Tmp: ir.Region) -> None:
    _emit("vmul", A, ir.const(math.log(2), A.buffer.dtype), Tmp)
    _emit("vexp", Tmp, B)


@_builds("vlog2")
def _log2(name: str, A: ir.Region, B: ir.Region, Tmp: ir.Region) -> None:
    _emit("vln", A, Tmp)
    _emit("vmul", Tmp, ir.const(1 / math.log(2), A.buffer.dtype), B)


@_builds("vclamp")
def _clamp(name: str, src: ir.Region, dst: ir.Region, min_val: Any, max_val: Any) -> None:
    _whole(name, src, dst)
    _binary("vmax", src, min_val, dst)
    _binary("vmin", dst, max_val, dst)


@_builds("vcast")
def _cast(name: str, src: ir.Region, dst: ir.Region, size: Any, round_mode: str | None) -> None:
    attributes: dict[str, Any] = {"round_mode": round_mode or "rint"}
    if round_mode is None:
        attributes["by_default"] = True
    _emit(name, _sized(src, size), _sized(dst, size), **attributes)


@_builds("vbrc")
def _broadcast(name: str, src: Any, dst: ir.Region) -> None:
    if isinstance(src, int | float):
        _refuse(f"T.{name} takes no Python number; write T.cast({src}, dtype).")
    _emit("vbrc", src if isinstance(src, ir.Region) else ir.cast(src, dst.buffer.dtype), dst)


@_builds("fill", "clear")
def _fill(name: str, buffer: ir.Region, value: Any = ir.const(0)) -> None:  # noqa: B008
    _broadcast(name, value, buffer)


@_builds("reduce")
def _reduce(
    name: str,
    src: ir.Region,
    dst: ir.Region,
    dims: tuple[int, ...],
    reduce_mode: str,
    size: Extents | None = None,
    clear: bool = True,
) -> None:
    rank = len(src.extents)
    if not dims or not all(0 <= axis < rank for axis in dims):
        _refuse(f"T.{name}: dims must be axes from 0 to {rank - 1}, not {list(dims)}.")
    if reduce_mode.startswith("abs"):
        _emit("vabs", src, src, implicit=True)
        reduce_mode = reduce_mode.removeprefix("abs")
    kept = size and [_ONE if axis in dims else extent for axis, extent in enumerate(size)]
    if clear:
        _emit("reduce", _sized(src, size), _sized(dst, kept), dims=dims, reduce_mode=reduce_mode)
        return
    if reduce_mode not in _MERGES:
        _refuse(f"T.{name}: clear=False needs one of the modes {', '.join(_MERGES)}.")
    scratch = replace(dst.buffer, name=f"{dst.buffer.name}_partial")
    frontend.emit(ir.Allocate(scratch))
    partial = replace(_sized(dst, kept), buffer=scratch)
    _emit("reduce", _sized(src, size), partial, dims=dims, reduce_mode=reduce_mode)
    _emit(_MERGES[reduce_mode], dst, replace(dst, buffer=scratch), dst, implicit=True)


@_builds(*(name for name in OPERATIONS if name.startswith("reduce_")))
def _reduce_along(name: str, buffer: ir.Region, out: ir.Region, dim: int, **options: Any) -> None:
    if dim < 0:
        _whole(f"{name} with a negative dim", buffer)
        dim += len(buffer.extents)
    _reduce(name, buffer, out, (dim,), name.removeprefix("reduce_"), **options)


@_builds("cumsum")
def _cumsum(name: str, src: ir.Region, dst: ir.Region | None, dim: int, reverse: bool) -> None:
    _whole(name, src, dst or src)
    rank = len(src.extents)
    if reverse or abs(dim) >= rank:
        _refuse(f"T.cumsum runs forwards, along an axis from {1 - rank} to {rank - 1}.")
    _emit(name, src, dst or src, dim=dim % rank)


@_builds("copy")
def _copy(name: str, src: ir.Region, dst: ir.Region, coalesced_width: Any, size: Any) -> None:
    forms = {src.form, dst.form}
    if size and "slice" in forms:
        _refuse("T.copy takes slices or size=, not both.")
    if not size and forms == {"point"}:
        _refuse("T.copy between two start points needs size=.")

    def facing(region: ir.Region, other: ir.Region) -> ir.Region:
        same_rank = other.form == "slice" and len(other.extents) == len(region.extents)
        return _sized(
            region, size or (other.extents if region.form == "point" or same_rank else ())
        )

    _emit(name, facing(src, dst), facing(dst, src))


@_builds("gemm")
def _gemm(name: str, A: Any, B: Any, C: Any, size: Any, initC: Any, **transposes: Any) -> None:
    if size:
        if len(size) != 3:
            _refuse("T.gemm: size must be [m, k, n].")
        m, k, n = size
        A = _sized(A, (k, m) if transposes["a_transpose"] else (m, k))
        B = _sized(B, (n, k) if transposes["b_transpose"] else (k, n))
        C = _sized(C, (m, n))
    _emit(name, A, B, C, initC=ir.cast(initC, "bool"), **transposes)


@_builds("concat")
def _concat(name: str, args: list[Any], size: Extents | None) -> None:
    *sources, dst, axis = args
    _emit(name, *(_sized(source, size) for source in sources), dst, axis=_constant(axis))


@_builds("interleave")
def _interleave(name: str, args: list[Any], channel_nums: int, size: Extents | None) -> None:
    *sources, dst = args
    doubled = size and (*size[:-1], ir.call("mul", size[-1], len(sources)))
    _emit(name, *(_sized(source, size) for source in sources), _sized(dst, doubled))


@_builds("deinterleave")
def _deinterleave(name: str, args: list[Any], size: Extents | None, **attributes: Any) -> None:
    src, *destinations = args
    _emit(name, _sized(src, size), *destinations, written=range(1, len(args)), **attributes)
