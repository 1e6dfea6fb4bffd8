"""Tile operations. The dialect table names each one in MLIR; this module gives its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tileops import ir
from tileops.hivm import codes, cube
from tileops.hivm.builder import Value, listed, typed
from tileops.hivm.copies import copy
from tileops.hivm.tiles import Tiles
from tileops.npuir.schema import Form, Role
from tileops.npuir.table import BINARY, DROPPED, OPERATIONS
from tileops.npuir.units import Unit

Renderer = Callable[[Tiles, ir.TileOp], None]

_RENDERERS: dict[str, Renderer] = {}

# What follows `outs(...)`, filled in from the operation's attributes.
_SUFFIXES = {
    "vcmp": "compare_mode = <{cmp_mod}>",
    "vshr": "round : {round}",
    "vcast": "round_mode = <{round_mode}>",
    "reduce": "reduce_dims = {dims}",
    "cumsum": "cum_dims = [{dim}] reverse = false",
    "transpose": "permutation = {permutation}",
    "flip": "flip_axis = {axis}",
    "deinterleave": "channel_num = {channel_nums} index_mode = <{index_mode}>",
}
# What comes between the name and `ins(...)`.
_PREFIXES = {"reduce": "<{reduce_mode}>", "concat": "dim({axis})"}
# How each operation between cores sets its flag, if it does, and whether it then waits.
_SIGNALS = {
    "sync_block_set": ("INTRA_BLOCK", False),
    "sync_block_wait": ("", True),
    "block_barrier": ("INTER_BLOCK", True),
    "subblock_barrier": ("INTER_SUBBLOCK", True),
}
# The copies that Expert mode turns into the cube core's own moves, by their scopes.
_CUBE_COPIES = {
    ("global", "shared.dyn"): "load_nd2nz",
    ("wmma.accumulator", "global"): "store_fixpipe",
}


def render_operation(tiles: Tiles, operation: ir.TileOp, pipe: str) -> None:
    """`pipe` is that of the enclosing `T.rs`."""
    if operation.op in ("set_flag", "wait_flag"):
        _flag(tiles, operation, pipe)
    elif operation.op in _SIGNALS:
        _signal(tiles, operation, pipe)
    elif operation.op in _RENDERERS:
        _RENDERERS[operation.op](tiles, operation)
    else:
        row = OPERATIONS[operation.op]
        if not row.mlir.startswith("hivm.hir.v"):
            tiles.builder.refuse(f"it uses `T.{row.name}`.", codes.NOT_RENDERED)
        _general(tiles, operation)


def _renders(*names: str) -> Callable[[Renderer], Renderer]:
    def register(renderer: Renderer) -> Renderer:
        _RENDERERS.update(dict.fromkeys(names, renderer))
        return renderer

    return register


def _regions(operation: ir.TileOp) -> list[ir.Region]:
    return [operand for operand in operation.operands if isinstance(operand, ir.Region)]


def _filled(templates: dict[str, str], operation: ir.TileOp) -> str:
    def spelt(value: object) -> object:
        if isinstance(value, bool):
            return str(value).lower()
        return list(value) if isinstance(value, tuple) else value

    attributes = {name: spelt(value) for name, value in operation.attributes.items()}
    return templates.get(operation.op, "").format(**attributes)


def _spell(operation: ir.TileOp, inputs: Sequence[Value], *outputs: Value, tail: str = "") -> str:
    name, suffix = OPERATIONS[operation.op].mlir, _filled(_SUFFIXES, operation)
    operands = f"ins({typed(*inputs)}) outs({typed(*outputs)})"
    return " ".join(filter(None, (name, _filled(_PREFIXES, operation), operands, suffix, tail)))


def _input(
    tiles: Tiles, operand: ir.Region | ir.Expr, may_be_scalar: bool, rank: int | None = None
) -> Value:
    if not isinstance(operand, ir.Region):
        return tiles.scalars.value(operand)
    if may_be_scalar and all(ir.as_int(extent) == 1 for extent in operand.extents):
        return tiles.load(ir.Load(operand.buffer, operand.starts))
    return tiles.read(operand, rank)


def _stretched(keyword: str, inputs: Sequence[Value], output: Value) -> str:
    """The attribute that lists the axes along which some input is repeated."""
    shapes = [value.shaped.shape for value in inputs if not isinstance(value.type, str)]
    axes = [
        axis
        for axis, size in enumerate(output.shaped.shape)
        if size != 1 and any(shape[axis : axis + 1] == (1,) for shape in shapes)
    ]
    return f"{keyword} = {axes}" if axes else ""


def _general(tiles: Tiles, operation: ir.TileOp) -> None:
    row = OPERATIONS[operation.op]
    scalars = [i for i, operand in enumerate(row.operands) if operand.role is Role.INPUT_OR_SCALAR]
    # Expert mode drops unit axes down to the least rank among a binary operation's tiles.
    ranks = [len(r.extents) for r in _regions(operation) if set(map(ir.as_int, r.extents)) != {1}]
    rank = min(ranks, default=None) if tiles.expert and operation.op in BINARY else None
    inputs = [
        _input(tiles, operand, position in scalars, rank)
        for position, operand in enumerate(operation.operands[:-1])
    ]

    def spell(output: Value) -> str:
        stretches = row.form is Form.ELEMENTWISE
        tail = _stretched("broadcast", inputs, output) if stretches else ""
        return _spell(operation, inputs, output, tail=tail)

    tiles.write(_regions(operation)[-1], spell, rank)


@_renders("copy")
def _copy(tiles: Tiles, operation: ir.TileOp) -> None:
    source, destination = _regions(operation)
    name = _CUBE_COPIES.get((source.buffer.scope, destination.buffer.scope))
    if name and tiles.expert and tiles.core is Unit.CUBE:
        cube.move(tiles, name, operation, source, destination)
    else:
        copy(tiles, source, destination)


@_renders("gemm")
def _gemm(tiles: Tiles, operation: ir.TileOp) -> None:
    cube.gemm(tiles, operation, *_regions(operation))


@_renders("load_nd2nz", "store_nz2nd", "store_fixpipe")
def _cube_move(tiles: Tiles, operation: ir.TileOp) -> None:
    if not tiles.expert:
        tiles.builder.refuse(f"it uses `T.{operation.op}` in Developer mode.", codes.NOT_RENDERED)
    cube.move(tiles, operation.op, operation, *_regions(operation))


@_renders("vbrc")
def _broadcast(tiles: Tiles, operation: ir.TileOp) -> None:
    source = operation.operands[0]
    inputs = [_input(tiles, source, getattr(source, "form", "") == "point")]

    def spell(output: Value) -> str:
        return _spell(operation, inputs, output, tail=_stretched("broadcast_dims", inputs, output))

    tiles.write(_regions(operation)[-1], spell)


@_renders("arange")
def _arange(tiles: Tiles, operation: ir.TileOp) -> None:
    offset = tiles.scalars.index(operation.attributes["offset"])
    strides = listed(map(tiles.scalars.index, operation.attributes["strides"]))
    head = f"{OPERATIONS[operation.op].mlir} offset[{offset}] strides[{strides}]"
    tiles.write(_regions(operation)[0], lambda output: f"{head} outs({typed(output)})")


@_renders("atomic_add")
def _atomic_add(tiles: Tiles, operation: ir.TileOp) -> None:
    destination, source = _regions(operation)
    rank = min(len(source.extents), len(destination.extents))
    part, view = (tiles.read(region, rank) for region in (source, destination))
    tiles.builder.emit(_spell(operation, [part], view, tail="atomic = <add>"))


@_renders("reshape")
def _reshape(tiles: Tiles, operation: ir.TileOp) -> None:
    source, destination = (region.buffer for region in _regions(operation))
    tiles.values[destination] = tiles.reshape(tiles.values[source], tiles.values[destination])


@_renders("vbitcast", DROPPED)
def _discarded(tiles: Tiles, operation: ir.TileOp) -> None:
    """Nothing is left of these in the fork's own MLIR."""


@_renders("assert")
def _assertion(tiles: Tiles, operation: ir.TileOp) -> None:
    tiles.builder.refuse("the fork's code generator aborts on a run-time `assert`.")


@_renders("gather")
def _gather(tiles: Tiles, operation: ir.TileOp) -> None:
    source, destination, indices = _regions(operation)
    operands = f"ins({typed(tiles.read(source))}) indices({typed(tiles.read(indices))})"
    head = f"{OPERATIONS[operation.op].mlir} {operands}"
    tiles.write(destination, lambda output: f"{head} outs({typed(output)})")


@_renders("pad")
def _pad(tiles: Tiles, operation: ir.TileOp) -> None:
    source, destination = _regions(operation)
    inputs, attributes = [tiles.read(source)], operation.attributes
    value = tiles.scalars.value(ir.cast(attributes["pad_value"], source.buffer.dtype))
    low, high = (listed(tiles.scalars.indices(attributes[side])) for side in ("low", "high"))
    tail = f"low[{low}] high[{high}] pad_value {typed(value)}"
    tiles.write(destination, lambda output: _spell(operation, inputs, output, tail=tail))


@_renders("interleave")
def _interleave(tiles: Tiles, operation: ir.TileOp) -> None:
    *sources, destination = _regions(operation)
    inputs, tail = [*map(tiles.read, sources)], f"interleave_channel_nums = {len(sources)}"
    tiles.write(destination, lambda output: _spell(operation, inputs, output, tail=tail))


@_renders("deinterleave")
def _deinterleave(tiles: Tiles, operation: ir.TileOp) -> None:
    source, *outputs = map(tiles.read, _regions(operation))
    tiles.builder.emit(_spell(operation, [source], *outputs))


@_renders("pipe_barrier")
def _barrier(tiles: Tiles, operation: ir.TileOp) -> None:
    tiles.builder.emit(f"{OPERATIONS[operation.op].mlir}[<{operation.attributes['pipe']}>]")


def _signal(tiles: Tiles, operation: ir.TileOp, pipe: str) -> None:
    flag = tiles.scalars.value(ir.cast(operation.attributes["id"], "int64"))
    core = "CUBE" if tiles.core is Unit.CUBE else "VECTOR"
    reach, waits = _SIGNALS[operation.op]
    if reach:
        head = f"{OPERATIONS['sync_block_set'].mlir}[<{core}>, <{pipe}>, <PIPE_S>]"
        tiles.builder.emit(f"{head} flag = {flag} sync_instr_mode = <{reach}_SYNCHRONIZATION>")
    if waits:
        head = f"{OPERATIONS['sync_block_wait'].mlir}[<{core}>, <PIPE_S>, <{pipe}>]"
        tiles.builder.emit(f"{head} flag = {flag}")


def _flag(tiles: Tiles, operation: ir.TileOp, pipe: str) -> None:
    other = operation.attributes["other"]
    sender, receiver = (pipe, other) if operation.op == "set_flag" else (other, pipe)
    event = tiles.scalars.value(ir.cast(operation.attributes["event_id"], "int64"))
    tiles.builder.emit(f"{OPERATIONS[operation.op].mlir}[<{sender}>, <{receiver}>, {event}]")
