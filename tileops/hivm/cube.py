"""The cube core's operations: loads into L1, products, and stores from L0C."""

from __future__ import annotations

from tileops import ir
from tileops.hivm.builder import Value, typed
from tileops.hivm.tiles import Tiles
from tileops.npuir.table import OPERATIONS

_MATRIX_RANK = 2
_NARROWING = {("f32", "f16"): "F322F16", ("f32", "bf16"): "F322BF16", ("i32", "i8"): "S322I8"}


def _braced(*attributes: str) -> str:
    return f"{{{', '.join(filter(None, attributes))}}} " if any(attributes) else ""


def gemm(tiles: Tiles, operation: ir.TileOp, *regions: ir.Region) -> None:
    """The product goes to the corner of the whole accumulator, whatever its slice says."""
    left, right, total = regions
    flags = [flag for flag in ("a_transpose", "b_transpose") if operation.attributes[flag]]

    def operand(region: ir.Region, sliced: bool) -> Value:
        whole = len(region.extents) <= _MATRIX_RANK and not sliced
        return tiles.values[region.buffer] if whole else tiles.read(region, _MATRIX_RANK)

    if any(len(region.extents) < _MATRIX_RANK for region in regions):
        tiles.builder.refuse("`T.gemm` takes matrices.")
    if left.buffer.dtype != right.buffer.dtype:
        # The routine is named for the first operand alone, so no later check would see this.
        tiles.builder.refuse(f"`T.gemm` mixes {left.buffer.dtype} and {right.buffer.dtype}.")
    (m, k), (depth, n) = left.extents[-2:], right.extents[-2:]
    # Developer mode passes the sizes untransposed, and the compiler works them out again.
    sizes = (m, depth, n)
    if tiles.expert:
        m, k = (k, m) if "a_transpose" in flags else (m, k)
        sizes = (m, k, depth if "b_transpose" in flags else n)
    inputs = [operand(region, sliced=not tiles.expert) for region in (left, right)]
    inputs += [tiles.scalars.value(operation.attributes["initC"]), *map(tiles.scalars.index, sizes)]
    head = f"{OPERATIONS['gemm'].mlir} {_braced(*flags)}ins({typed(*inputs)})"
    result = tiles.apply(lambda out: f"{head} outs({typed(out)})", operand(total, sliced=False))
    if result.is_tensor:
        tiles.values[total.buffer] = result


def move(tiles: Tiles, name: str, operation: ir.TileOp, *regions: ir.Region) -> None:
    """`load_nd2nz`, `store_nz2nd` or `store_fixpipe`, or an Expert copy that stands for one."""
    source, destination = (tiles.read(region, _MATRIX_RANK) for region in regions)
    elements = source.shaped.element, destination.shaped.element
    attributes, tail = [], ""
    if name == "load_nd2nz":
        attributes, tail = ["dst_continuous"], " init_out_buffer = false"
    elif name == "store_fixpipe":
        options = operation.attributes
        narrowing = _NARROWING.get(elements)
        attributes = [
            "enable_nz2nd" * options.get("enable_nz2nd", True),
            "channel_split = true" * options.get("channel_split", False),
            f"pre_quant = #hivm.fixpipe_pre_quant_mode<{narrowing}>" * bool(narrowing),
            "pre_relu = #hivm.fixpipe_pre_relu_mode<NORMAL_RELU>"
            * bool(options.get("pre_relu_mode")),
        ]
    if elements[0] != elements[1] and not (name == "store_fixpipe" and elements in _NARROWING):
        tiles.builder.refuse(f"`T.{operation.op}` cannot turn {elements[0]} into {elements[1]}.")
    operands = f"ins({typed(source)}) outs({typed(destination)})"
    tiles.builder.emit(f"{OPERATIONS[name].mlir} {_braced(*attributes)}{operands}{tail}")
