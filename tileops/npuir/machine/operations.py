"""What each tile operation does to its operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir import codes, numerics, scalars
from tileops.npuir.findings import finding
from tileops.npuir.machine.frame import Frame
from tileops.npuir.machine.memory import Overrun, TensorWindow, TileWindow, Window
from tileops.npuir.mode import Mode
from tileops.npuir.scalars import Data, either
from tileops.npuir.shapes import Shape, aligned_shape, squeezed
from tileops.npuir.table import DROPPED
from tileops.sim.functions import FUNCTIONS
from tileops.sim.numeric import Array, convert, matmul, widen

# Where the series of `T.verf` is off by 0.03, and worsening fast.
ERF_LIMIT = 1.25


@dataclass
class Step:
    """One tile operation on a group of blocks that agree on its extents."""

    frame: Frame
    op: ir.TileOp
    boxes: dict[int, tuple[list[Any], Shape]]

    def region(self, position: int) -> ir.Region:
        region = self.op.operands[position]
        assert isinstance(region, ir.Region)
        return region

    def shape(self, position: int) -> Shape:
        return self.boxes[position % len(self.op.operands)][1]

    def window(self, position: int) -> Window:
        starts, extents = self.boxes[position % len(self.op.operands)]
        return self.frame.box(self.region(position).buffer, starts, extents)

    def scalar(self, expr: ir.Expr, rank: int) -> Data:
        def lifted(part: Array) -> Array:
            return part.reshape((-1, *(1,) * rank))

        values, stale = self.frame.evaluate(expr)
        return _mapped(lifted, Data(values.view(numerics.storage(expr.dtype)), stale))

    def read(self, position: int, against: Shape | None = None) -> Data:
        """An operand, with unit axes added or dropped so that it broadcasts `against` a shape."""
        operand = self.op.operands[position]
        if isinstance(operand, ir.Expr):
            return self.scalar(operand, len(against or ()))
        data = self.window(position).read()
        shape = self.shape(position)
        if against is None or shape == against:
            return data
        fitted = aligned_shape(shape, against)
        if fitted is None:
            message = f"T.{self.op.op}: shape {list(shape)} does not fit {list(against)}."
            self.frame.device.fail(codes.ILLEGAL_SHAPE, message)
        return _mapped(lambda part: part.reshape(-1, *fitted), data)

    def inputs(self) -> list[Data]:
        shape = self.shape(-1)
        self.frame.device.operations += len(self.frame.group) * math.prod(shape)
        return [self.read(position, shape) for position in range(len(self.op.operands) - 1)]

    def write(self, data: Data, position: int = -1) -> None:
        dtype = self.region(position).buffer.dtype
        if data.values.dtype != numerics.storage(dtype):
            data = Data(numerics.cast(data.values, dtype), data.stale)
        self.window(position).write(data)

    def apply(self, function: Callable[..., Array], *inputs: Data) -> None:
        values, masks = zip(*inputs, strict=True)
        self.write(Data(function(*values), either(*masks)))


HANDLERS: dict[str, Callable[[Step], None]] = {}


def _handles(*names: str) -> Callable[[Callable[[Step], None]], Callable[[Step], None]]:
    def register(handler: Callable[[Step], None]) -> Callable[[Step], None]:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _mapped(function: Callable[..., Array], *inputs: Data) -> Data:
    """Rearrange values and their stale masks alike."""
    if len(inputs) == 1 and inputs[0].stale is None:
        return Data(function(inputs[0].values))
    values = function(*(data.values for data in inputs))
    if all(data.stale is None for data in inputs):
        return Data(values)
    masks = (
        np.broadcast_to(False if stale is None else stale, held.shape) for held, stale in inputs
    )
    return Data(values, function(*masks))


def _live(data: Data, condition: Array) -> bool:
    """Whether `condition` holds for an element that is not stale."""
    return bool((condition if data.stale is None else condition & ~data.stale).any())


@_handles(*numerics.ELEMENTWISE)
def _elementwise(step: Step) -> None:
    inputs, target = step.inputs(), step.window(-1)
    ufunc, dtype = numerics.UFUNCS.get(step.op.op), inputs[0].values.dtype
    if ufunc and isinstance(target, TileWindow) and (dtype.kind == "i" or dtype == np.float32):
        ufunc(*(data.values for data in inputs), out=target.tile.data[target.key])
        target.mark(either(*(data.stale for data in inputs)))
    else:
        step.apply(numerics.ELEMENTWISE[step.op.op], *inputs)


@_handles("vshr")
def _shift_right(step: Step) -> None:
    by_scalar = isinstance(step.op.operands[1], ir.Expr) or math.prod(step.shape(1)) == 1
    rounds = by_scalar and step.op.attributes["round"]
    step.apply(numerics.rounding_shift if rounds else np.right_shift, *step.inputs())


def _approximate(
    step: Step, source: Data, result: Array, wrong: Array, code: Code, message: str
) -> None:
    """Write a result that is `wrong` in places, which is a fault only if they are used."""
    device = step.frame.device
    if _live(source, wrong):
        doubt = finding(code, message, device.location)
        device.doubts.setdefault(doubt)
        if device.trial and device.trial.mended == doubt:
            exact = numerics.rounded(FUNCTIONS[step.op.op.removeprefix("v")])(source.values)
            result = np.where(wrong, exact, result)
    step.write(Data(result, source.stale))


@_handles("verf")
def _erf(step: Step) -> None:
    (source,) = step.inputs()
    result, wrong = (
        numerics.ELEMENTWISE["verf"](source.values),
        abs(widen(source.values)) > ERF_LIMIT,
    )
    message = f"T.verf is given an argument beyond {ERF_LIMIT}."
    _approximate(step, source, result, wrong, codes.INEXACT_ERF, message)


@_handles("vtanh")
def _tanh(step: Step) -> None:
    (source,) = step.inputs()
    expert = step.frame.device.mode is Mode.EXPERT
    result = (numerics.expert_tanh if expert else numerics.ELEMENTWISE["vtanh"])(source.values)
    wrong = np.isnan(result) & ~np.isnan(source.values)
    message = "T.vtanh overflows, and gives NaN for a number."
    _approximate(step, source, result, wrong, codes.INEXACT_TANH, message)


@_handles("vcmp")
def _compare(step: Step) -> None:
    step.apply(
        numerics.rounded(numerics.COMPARISONS[step.op.attributes["cmp_mod"]]), *step.inputs()
    )


@_handles("vselect")
def _select(step: Step) -> None:
    condition, *arms = step.inputs()
    step.write(scalars.select(condition, *arms))


@_handles("vcast")
def _cast(step: Step) -> None:
    dtype, mode = step.region(-1).buffer.dtype, step.op.attributes["round_mode"]
    step.apply(lambda values: numerics.cast(values, dtype, mode), *step.inputs())


def _refill(step: Step, data: Data) -> None:
    """Write a tile from the chip, after which none of it is left over from a load."""
    step.write(data)
    if tile := step.frame.core.tiles.get(step.region(-1).buffer):
        tile.forget_loads(step.frame.group)


@_handles("vbrc")
def _broadcast(step: Step) -> None:
    _refill(step, step.read(0, step.shape(-1)))


@_handles("arange")
def _arange(step: Step) -> None:
    shape, attributes = step.shape(0), step.op.attributes
    total, stale = step.scalar(attributes["offset"], len(shape))
    for index, stride in zip(np.indices(shape, sparse=True), attributes["strides"], strict=False):
        total = total + index * step.scalar(stride, len(shape)).values
    _refill(step, Data(convert(total, step.region(0).buffer.dtype), stale))


@_handles("reduce")
def _reduce(step: Step) -> None:
    values, stale = step.read(0)
    step.frame.device.operations += values.size
    axes = tuple(axis + 1 for axis in step.op.attributes["dims"])
    ufunc = numerics.REDUCTIONS[step.op.attributes["reduce_mode"]]
    result = numerics.rounded(lambda x: ufunc.reduce(x, axes, x.dtype, keepdims=True))(values)
    step.write(Data(result, None if stale is None else stale.any(axes, keepdims=True)))


@_handles("cumsum")
def _cumsum(step: Step) -> None:
    ((values, stale),) = step.inputs()
    axis = step.op.attributes["dim"] + 1
    stale = None if stale is None else np.logical_or.accumulate(stale, axis)
    step.write(Data(np.cumsum(values, axis, values.dtype), stale))


def _moved(step: Step, source: int, destination: int) -> Data:
    """The source of a copy in the destination's shape. Only unit axes may differ."""
    given, wanted = step.shape(source), step.shape(destination)
    if squeezed(given) != squeezed(wanted):
        message = f"T.{step.op.op} moves {list(given)} elements into {list(wanted)}."
        step.frame.device.fail(codes.UNEQUAL_COPY, message)
    return _mapped(lambda part: part.reshape(-1, *wanted), step.read(source))


@_handles("copy", "load_nd2nz", "store_nz2nd", "store_fixpipe")
def _copy(step: Step) -> None:
    data, frame = _moved(step, 0, 1), step.frame
    source, tile = step.region(0).buffer, frame.core.tiles.get(step.region(1).buffer)
    if step.op.attributes.get("pre_relu_mode"):
        data = Data(numerics.ELEMENTWISE["vrelu"](data.values), data.stale)
    if source.scope != "global":
        _refill(step, data)
        return
    assert tile is not None
    starts, extents = step.boxes[1]
    if not any(starts):
        tile.expire_tail(frame.group, frame.device.tensors[source], extents)
    # A load that casts replaces the whole tile, so nothing is left of what it does not cover.
    if source.dtype != tile.buffer.dtype and frame.device.mode is Mode.DEVELOPER:
        tile.reset(frame.group)
    step.write(data)


@_handles("atomic_add")
def _atomic_add(step: Step) -> None:
    target = step.window(0)
    assert isinstance(target, TensorWindow | Overrun)
    target.accumulate(_moved(step, 1, 0), numerics.add)


@_handles("gemm")
def _gemm(step: Step) -> None:
    def matrix(position: int, transposed: bool) -> Data:
        rows, columns = (1, *step.shape(position))[-2:]
        data = _mapped(lambda part: part.reshape(-1, rows, columns), step.read(position))
        return _mapped(lambda part: part.swapaxes(1, 2), data) if transposed else data

    attributes = step.op.attributes
    left, right = matrix(0, attributes["a_transpose"]), matrix(1, attributes["b_transpose"])
    total = matrix(2, False)
    (_, m, k), (_, depth, n) = left.values.shape, right.values.shape
    if depth != k or total.values.shape[1:] != (m, n):
        message = f"T.gemm multiplies [{m}, {k}] by [{depth}, {n}] into {list(step.shape(2))}."
        step.frame.device.fail(codes.ILLEGAL_SHAPE, message)
    step.frame.device.operations += 2 * len(step.frame.group) * m * k * n
    starts, earlier = step.scalar(attributes["initC"], 2), total
    if starts.stale is not None or starts.values.any():
        zero = Data(np.zeros((1, 1, 1), total.values.dtype))
        is_sure = starts.stale is None and starts.values.all()
        earlier = zero if is_sure else scalars.select(starts, zero, total)
    result = matmul(left.values, right.values)
    result += widen(earlier.values)
    stale = either(
        earlier.stale,
        None if left.stale is None else left.stale.any(2, keepdims=True),
        None if right.stale is None else right.stale.any(1, keepdims=True),
    )
    result = convert(result, step.region(2).buffer.dtype)
    step.write(_mapped(lambda part: part.reshape(-1, *step.shape(2)), Data(result, stale)))


def _rearrange(
    step: Step, function: Callable[..., Array], *inputs: Data, position: int = -1
) -> None:
    shape = step.shape(position)
    try:
        data = _mapped(function, *inputs)
        fits = squeezed(data.values.shape[1:]) == squeezed(shape)
    except ValueError:
        fits = False
    if not fits:
        message = f"T.{step.op.op} does not give its destination's shape, {list(shape)}."
        step.frame.device.fail(codes.ILLEGAL_SHAPE, message)
    step.write(_mapped(lambda part: part.reshape(-1, *shape), data), position)


def _interleaved(*parts: Array) -> Array:
    return np.stack(parts, -1).reshape(*parts[0].shape[:-1], -1)


_LAYOUTS: dict[str, Callable[..., Callable[..., Array]]] = {
    "reshape": lambda shape: lambda x: x.reshape(len(x), *shape),
    "transpose": lambda _, permutation: lambda x: x.transpose(0, *(p + 1 for p in permutation)),
    "flip": lambda shape, axis: lambda x: np.flip(x, axis % len(shape) + 1),
    "concat": lambda shape, axis: lambda *parts: np.concatenate(parts, axis % len(shape) + 1),
    "interleave": lambda _: _interleaved,
}


@_handles(*_LAYOUTS)
def _layout(step: Step) -> None:
    function = _LAYOUTS[step.op.op](step.shape(-1), **step.op.attributes)
    _rearrange(step, function, *map(step.read, range(len(step.op.operands) - 1)))


@_handles("deinterleave")
def _deinterleave(step: Step) -> None:
    source, attributes = step.read(0), step.op.attributes
    first = int(attributes["index_mode"] == "CHANNEL_1")
    for channel, position in enumerate(step.op.written, first):
        lanes = slice(channel, None, attributes["channel_nums"])
        _rearrange(step, lambda x, lanes=lanes: x[..., lanes], source, position=position)


@_handles("gather")
def _gather(step: Step) -> None:
    source, indices = step.read(0), step.read(2)
    width = step.shape(0)[-1]
    if _live(indices, (indices.values < 0) | (indices.values >= width)):
        step.frame.report(codes.OUT_OF_BOUNDS, f"T.gather has an index outside 0:{width}.")
    lanes = np.clip(indices.values, 0, width - 1)
    values, stale = _mapped(lambda x: np.take_along_axis(x, lanes, -1), source)
    _rearrange(step, lambda x: x, Data(values, either(stale, indices.stale)), position=1)


@_handles("pad")
def _pad(step: Step) -> None:
    attributes, rank = step.op.attributes, len(step.shape(0))
    value = step.scalar(ir.cast(attributes["pad_value"], step.region(1).buffer.dtype), rank)
    low, high = (
        [int(step.frame.control(n).flat[0]) for n in attributes[s]] for s in ("low", "high")
    )
    widths = [(0, 0), *zip(low, high, strict=True)]

    def padded(source: Array, filler: Array) -> Array:
        return np.where(np.pad(np.ones(source.shape, bool), widths), np.pad(source, widths), filler)

    _rearrange(step, padded, step.read(0), value)


@_handles("vbitcast", DROPPED)
def _dropped(step: Step) -> None:
    """The fork generates nothing that has an effect."""


@_handles("print")
def _print(step: Step) -> None:
    if step.frame.device.trial:
        return
    values = step.read(0).values
    for block in np.broadcast_to(values, (len(step.frame.group), *values.shape[1:])):
        shown = (
            np.vectorize(hex)(block.view(f"u{block.itemsize}"))
            if step.op.attributes["hex"]
            else block
        )
        print(f"{step.op.attributes['msg'] or ir.show(step.op.operands[0])}: {shown}")
