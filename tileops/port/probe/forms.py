"""The forms that NPU kernels use. One vocabulary serves a probe and an operator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tileops import ir
from tileops.lang.record import Call
from tileops.npuir.grids import launch_of
from tileops.npuir.metering import variant_of
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Form
from tileops.npuir.shapes import is_corner, is_whole
from tileops.npuir.table import OPERATIONS
from tileops.npuir.targets import ANY_TARGET

RUN_TIME_SIZES = "run-time sizes"

_STRIDED = ("", "one strided axis", "two strided axes", "three strided axes")
_FRACTAL = 16


def forms_of(calls: Sequence[Call]) -> set[str]:
    """Of the launches that one call of a kernel file makes."""
    found = {"several launches"} if len(calls) > 1 else set()
    for program, mode in {(call.program, call.mode) for call in calls}:
        kernel = program.kernel
        found.update(_of_950(kernel) if kernel.dialect == "ascend" else _of_kernel(kernel, mode))
        found.update([RUN_TIME_SIZES] if set(ir.unknowns(kernel)) - set(kernel.params) else [])
    return found


def operation_form(name: str, dtype: str, variant: str = "") -> str:
    return " ".join(filter(None, (name, variant, dtype)))


def cast_form(source: str, destination: str, round_mode: str) -> str:
    return operation_form("vcast", f"{source} to {destination}", round_mode)


def _of_kernel(kernel: ir.Kernel, mode: Mode) -> Iterator[str]:
    launch = launch_of(kernel)
    nodes = list(ir.walk(launch.body))
    products = _operations(launch.body, "gemm")
    on_cube = {region.buffer for op in products for region in _regions(op)}
    for node in nodes:
        match node:
            case ir.TileOp("copy"):
                yield from _of_copy(node, on_cube)
            case ir.TileOp("gemm"):
                yield from _of_product(node)
            case ir.TileOp(name) if name in OPERATIONS:
                yield from _of_operation(node)
            case ir.For():
                yield from _of_loop(node, launch)
            case ir.If():
                yield "a branch"
            case ir.Load(buffer) | ir.Store(buffer):
                yield f"an element of a {'tensor' if buffer.scope == 'global' else 'tile'}"
            case ir.Call(op):
                yield f"scalar {op}"
            case ir.Cast():
                yield "scalar cast"
    tiles = {node.buffer for node in nodes if isinstance(node, ir.Allocate)} - on_cube
    holds = {
        "Expert mode": mode is Mode.EXPERT,
        "a scalar parameter": any(isinstance(param, ir.Var) for param in kernel.params),
        "tiles that only fit by reuse": sum(map(ir.static_bytes, tiles))
        > 0.8 * ANY_TARGET.ub_bytes,
    }
    yield from filter(holds.get, holds)


def _of_950(kernel: ir.Kernel) -> Iterator[str]:
    for node in ir.walk(kernel.body):
        match node:
            case ir.TileOp("dma", (ir.Region(source), ir.Region(target))):
                yield f"dma {source.scope} to {target.scope} {target.dtype}"
                yield from ["a transposed dma"] * node.attributes["transpose"]
                tensors = (each for each in _regions(node) if each.buffer.scope == "global")
                yield from (form for tensor in tensors for form in _of_box(tensor))
            case ir.TileOp("gemm", (ir.Region(left), *_)):
                yield operation_form("gemm", left.dtype)
                yield from ["a product of ragged tiles"] * _is_ragged(node)
            case ir.TileOp("sync"):
                yield "a barrier"
            case ir.For(kind="pipelined"):
                yield "a loop with two buffers"
            case ir.Load(ir.Buffer(scope="global")) | ir.Store(ir.Buffer(scope="global")):
                yield "an element of a tensor"
            case ir.Call(op, (first, *_)):
                yield operation_form(op, first.dtype)
            case ir.Cast(value):
                yield f"cast {value.dtype} to {node.dtype}"


def _of_operation(op: ir.TileOp) -> Iterator[str]:
    *inputs, output = _regions(op)
    typed = output if op.op in ("vselect", "vbrc", "arange") else _regions(op)[0]
    if op.op == "vcast":
        yield cast_form(typed.buffer.dtype, output.buffer.dtype, op.attributes["round_mode"])
    else:
        yield operation_form(op.op, typed.buffer.dtype, variant_of(op, len(typed.extents)))
    numbers = [each for each in op.operands if isinstance(each, ir.Expr)]
    is_lanewise = OPERATIONS[op.op].form in (Form.ELEMENTWISE, Form.FILL)
    spread = [each for each in inputs if is_lanewise and each.extents != output.extents]
    in_place = any(each.buffer is output.buffer for each in inputs)
    holds = {
        "a number as an operand": any(isinstance(each, ir.Const) for each in numbers),
        "a run-time number as an operand": any(not isinstance(n, ir.Const) for n in numbers),
        "a row spread over a tile": any(_columns(each) != 1 for each in spread),
        "a column spread over a tile": any(_columns(each) == 1 for each in spread),
        "an operation in place": in_place and op.op != "vselect",
        "a select into its own input": in_place and op.op == "vselect",
        "a reduction down the rows": op.op == "reduce" and _columns(output) != 1,
        "vnot on unaligned rows": op.op == "vnot" and _is_unaligned(output),
        "arithmetic on row slices": is_lanewise and not is_whole(output),
    }
    yield from filter(holds.get, holds)


def _of_copy(op: ir.TileOp, on_cube: set[ir.Buffer]) -> Iterator[str]:
    source, target = _regions(op)
    dtype = target.buffer.dtype
    if source.buffer in on_cube:
        yield f"a product stored as {dtype}"
    elif target.buffer not in on_cube:
        yield operation_form("copy", dtype)
    tensor = next((each for each in (source, target) if each.buffer.scope == "global"), None)
    if tensor is None:
        if not (is_corner(source) and is_corner(target)):
            yield "a copy between tiles at an offset"
    else:
        yield from _of_box(tensor)


def _of_box(tensor: ir.Region) -> Iterator[str]:
    if strided := _STRIDED[min(_strided_axes(tensor), 3)]:
        yield f"a copy with {strided}"
    holds = {
        "a copy of run-time length": ir.static_shape(tensor.extents) is None,
        "a copy of a column": bool(strided) and _columns(tensor) == 1,
        "a copy of unaligned rows": _columns(tensor) != 1 and _is_unaligned(tensor),
    }
    yield from filter(holds.get, holds)


def _of_product(op: ir.TileOp) -> Iterator[str]:
    yield operation_form("gemm", _regions(op)[0].buffer.dtype)
    holds = {
        "a transposed left operand": op.attributes["a_transpose"],
        "a transposed right operand": op.attributes["b_transpose"],
        "a product added to its accumulator": op.attributes["initC"] != ir.const(True),
        "a product of ragged tiles": _is_ragged(op),
    }
    yield from filter(holds.get, holds)


def _is_ragged(product: ir.TileOp) -> bool:
    sides = (ir.as_int(side) or 1 for region in _regions(product) for side in region.extents)
    return any(side % _FRACTAL for side in sides)


def _of_loop(loop: ir.For, launch: ir.Launch) -> Iterator[str]:
    copied = [region for op in _operations(loop.body, "copy") for region in _regions(op)]
    if any(region.buffer.scope == "global" for region in copied):
        doubled = launch.attributes.get("multi_buffer", True)
        yield f"a loop with {'two buffers' if doubled else 'one buffer'}"
    if ir.as_int(loop.stop) is None:
        yield "a run-time trip count"
    totals = {_regions(op)[-1].buffer for op in _operations(loop.body, "gemm")}
    if any(region.buffer in totals for region in copied):
        yield "a persistent loop of products"


def _operations(body: ir.Body, name: str) -> list[ir.TileOp]:
    return [node for node in ir.walk(body) if isinstance(node, ir.TileOp) and node.op == name]


def _regions(op: ir.TileOp) -> list[ir.Region]:
    return [each for each in op.operands if isinstance(each, ir.Region)]


def _columns(region: ir.Region) -> int | None:
    return ir.as_int(region.extents[-1])


def _is_unaligned(region: ir.Region) -> bool:
    bits = 1 if region.buffer.dtype == "bool" else ir.dtypes.BITS[region.buffer.dtype]
    return bool((_columns(region) or math.nan) * bits % (8 * ANY_TARGET.row_alignment_bytes))


def _strided_axes(region: ir.Region) -> int:
    """Those that step over memory which the copy leaves out."""
    count, has_gap = 0, False
    for extent, length in zip(region.extents[::-1], region.buffer.shape[::-1], strict=True):
        if has_gap and ir.as_int(extent) != 1:
            count, has_gap = count + 1, False
        has_gap |= extent != length
    return count
