"""On-chip tiles and global tensors, with the shadow state that the checks need.

Many blocks run in lockstep, so each tile has a leading axis with one entry for each. A window is
the part of a memory that one statement reads or writes, for a group of consecutive blocks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tileops import ir
from tileops.npuir.machine.trials import Trial
from tileops.npuir.numerics import storage
from tileops.npuir.races import Reporter, Watched
from tileops.npuir.scalars import Data
from tileops.npuir.shapes import Shape
from tileops.sim.numeric import Array


class Window(Protocol):
    def read(self) -> Data: ...

    def write(self, data: Data) -> None: ...


@dataclass(frozen=True)
class Group:
    """The blocks at positions `start` to `stop` of a batch whose first block is `origin`."""

    start: int
    stop: int
    origin: int

    def __len__(self) -> int:
        return self.stop - self.start

    @cached_property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    @cached_property
    def bits(self) -> int:
        return (1 << self.stop) - (1 << self.start)

    def positions(self, rank: int) -> Array:
        """Each block's position, shaped to broadcast against `rank` more axes."""
        return np.arange(self.start, self.stop).reshape(-1, *(1,) * rank)


class Tile:
    """One on-chip buffer in each block of a batch.

    Most tiles are wholly defined or wholly undefined, which two bit sets record, one bit a block.
    `mask` is kept up to date only for the blocks that are in neither.
    """

    def __init__(self, buffer: ir.Buffer, blocks: int, trial: Trial | None) -> None:
        self.buffer, self.trial = buffer, trial
        self.shape: Shape = ir.static_shape(buffer.shape) or ()
        self.size, self.strides = math.prod(self.shape), ir.strides(self.shape)
        self.data = np.zeros((blocks, *self.shape), storage(buffer.dtype))
        self.defined = self.undefined = 0
        # For each tensor, the largest extents that each block has loaded since the last fill.
        self.loaded: dict[Tensor, Array] = {}

    @cached_property
    def mask(self) -> Array:
        return np.zeros(self.data.shape, bool)

    def reset(self, group: Group) -> None:
        self.defined &= ~group.bits
        self.undefined |= group.bits
        self.forget_loads(group)
        if self.trial:
            self.trial.fill_unset(self.data[group.slice])

    def forget_loads(self, group: Group) -> None:
        for extents in self.loaded.values():
            extents[group.slice] = 0

    def define(self, group: Group) -> None:
        self.defined |= group.bits
        self.undefined &= ~group.bits

    def is_defined(self, group: Group) -> bool:
        return self.defined & group.bits == group.bits

    def current_mask(self, group: Group) -> Array:
        """`mask`, brought up to date for `group`, which may then change it."""
        for blocks, stale in ((self.defined, False), (self.undefined, True)):
            blocks &= group.bits
            if blocks == group.bits:
                self.mask[group.slice] = stale
            elif blocks:
                self.mask[[at for at in range(group.start, group.stop) if blocks >> at & 1]] = stale
        self.defined &= ~group.bits
        self.undefined &= ~group.bits
        return self.mask

    def expire_tail(self, group: Group, source: Tensor, extents: Shape) -> None:
        """Before a load to the origin: what a longer load of that tensor left behind is stale."""
        if source not in self.loaded:
            self.loaded[source] = np.zeros((len(self.data), len(self.shape)), int)
        earlier = self.loaded[source][group.slice]
        if extents != self.shape:
            for at in np.flatnonzero((earlier > extents).any(axis=1)):
                left_over: Any = (group.start + at, *map(slice, earlier[at]))
                self.current_mask(group)[left_over] = True
                if self.trial:
                    self.trial.fill_stale(self.data[left_over], source.magnitude)
        np.maximum(earlier, extents, out=earlier)

    def box(self, group: Group, starts: Sequence[Any], extents: Shape) -> TileWindow:
        if extents == self.shape:
            return TileWindow(self, group, (group.slice,), whole=True)
        spans = (slice(start, start + n) for start, n in zip(starts, extents, strict=True))
        return TileWindow(self, group, (group.slice, *spans))

    def elements(self, group: Group, positions: Array, offsets: Array) -> TileWindow:
        return TileWindow(self, group, (positions, offsets), flat=True)


@dataclass
class TileWindow:
    tile: Tile
    group: Group
    key: tuple[Any, ...]
    whole: bool = False
    flat: bool = False

    def _shaped(self, array: Array) -> Array:
        return array.reshape(len(array), -1) if self.flat else array

    def read(self) -> Data:
        values = self._shaped(self.tile.data)[self.key]
        if self.tile.is_defined(self.group):
            return Data(values)
        stale = self._shaped(self.tile.current_mask(self.group))[self.key]
        if stale.any():
            return Data(values, stale)
        if self.whole:
            self.tile.define(self.group)
        return Data(values)

    def write(self, data: Data) -> None:
        self._shaped(self.tile.data)[self.key] = data.values
        self.mark(data.stale)

    def mark(self, stale: Array | None) -> None:
        if stale is None and (self.whole or self.tile.is_defined(self.group)):
            self.tile.define(self.group)
        else:
            mask = self._shaped(self.tile.current_mask(self.group))
            mask[self.key] = False if stale is None else stale


class Tensor(Watched):
    """A kernel's view of an argument."""

    def __init__(self, buffer: ir.Buffer, shape: Shape, flat: Array, device: Reporter) -> None:
        super().__init__(buffer.name, shape, flat, device)
        self.buffer, self.size, self.strides = buffer, flat.size, ir.strides(shape)
        self.bytes_read = self.bytes_written = 0
        # Whether the launch read it before it had written any of it.
        self.is_input = False
        # For each element, 0 or the number of the store that left undefined data in it.
        self.undefined: Array | None = None
        self.stores: dict[ir.Location, int] = {}

    @cached_property
    def magnitude(self) -> float:
        sizes = np.abs(self.data.astype(np.float64))
        return sizes.max(initial=0, where=np.isfinite(sizes))

    def undefined_stores(self) -> Iterator[tuple[ir.Location, Array]]:
        """Each store whose undefined data is still in the tensor, and the offsets of that data."""
        for location, number in self.stores.items():
            if (offsets := np.flatnonzero(self.undefined == number)).size:
                yield location, offsets

    def box(self, group: Group, starts: Sequence[Any], extents: Shape) -> TensorWindow:
        offsets = np.zeros(len(group), np.int64)
        for start, stride in zip(starts, self.strides, strict=True):
            offsets += start * np.int64(stride)
        return TensorWindow(self, group.positions(len(extents)) + group.origin, offsets, extents)

    def elements(self, group: Group, positions: Array, offsets: Array) -> TensorWindow:
        positions, offsets = np.broadcast_arrays(positions, offsets)
        return TensorWindow(self, positions + group.origin, offsets)


class TensorWindow:
    """A box of `extents` at each of `offsets`; with no extents, single elements."""

    active = True

    def __init__(self, tensor: Tensor, blocks: Array, offsets: Array, extents: Shape = ()) -> None:
        self.tensor, self.blocks, self.offsets, self.extents = tensor, blocks, offsets, extents
        self.strides = tensor.strides if extents else ()
        self.span = 1 + sum((n - 1) * step for n, step in zip(extents, self.strides, strict=True))
        self.bytes = offsets.size * math.prod(extents) * tensor.data.itemsize
        self.key: Any = offsets
        self.disjoint = offsets.size == 1
        if extents:
            first, last = int(offsets[0]), int(offsets[-1])
            step = int(offsets[1]) - first if len(offsets) > 1 else self.span
            # Evenly spaced boxes are a view, which saves a copy.
            if step > 0 and (len(offsets) < 3 or (offsets[1:] - offsets[:-1] == step).all()):
                self.key, self.disjoint = slice(first, last + 1, step), step >= self.span

    def _boxes(self, flat: Array) -> Array:
        """`flat` as an array whose first index is the offset of a box."""
        if not self.extents:
            return flat
        shape = (flat.size - self.span + 1, *self.extents)
        strides = tuple(step * flat.itemsize for step in (1, *self.strides))
        return np.ndarray(shape, flat.dtype, flat.view(np.uint8), 0, strides)

    def addresses(self) -> Array:
        return box_offsets(self.offsets, self.extents, self.strides)

    def get(self, flat: Array) -> Array:
        return self._boxes(flat)[self.key]

    def put(self, flat: Array, values: Array) -> None:
        self._boxes(flat)[self.key] = values

    def read(self) -> Data:
        tensor = self.tensor
        tensor.bytes_read += self.bytes
        tensor.is_input |= not tensor.bytes_written
        tensor.reading(self)
        stale = None if tensor.undefined is None else self.get(tensor.undefined) != 0
        return Data(self.get(tensor.data), stale)

    def _mark_undefined(self, stale: Array | None) -> None:
        tensor, numbers = self.tensor, 0
        if stale is not None and stale.any():
            if tensor.undefined is None:
                tensor.undefined = np.zeros(tensor.size, np.uint16)
            numbers = stale * tensor.stores.setdefault(
                tensor.reporter.location, len(tensor.stores) + 1
            )
        if tensor.undefined is not None:
            self.put(tensor.undefined, numbers)

    def write(self, data: Data) -> None:
        tensor = self.tensor
        tensor.bytes_written += self.bytes
        self._mark_undefined(data.stale)
        with tensor.writing(self, data.values):
            self.put(tensor.data, data.values)

    def accumulate(self, data: Data, add: Callable[[Array, Array], Array]) -> None:
        """An atomic add, one block after another since their boxes may overlap."""
        self.tensor.bytes_written += self.bytes
        if data.stale is not None:
            addresses = self.addresses()
            spoilt = addresses[np.broadcast_to(data.stale, addresses.shape)]
            TensorWindow(self.tensor, self.blocks, spoilt)._mark_undefined(np.True_)
        boxes = self._boxes(self.tensor.data)
        values = np.broadcast_to(data.values, (*self.offsets.shape, *self.extents))
        for offset, value in zip(self.offsets, values, strict=True):
            boxes[offset] = add(boxes[offset], value)
        self.put(self.tensor.writers, self.tensor.settled)


def box_offsets(offsets: Array, extents: Shape, strides: Shape) -> Array:
    """The offset of each element of a box at each of `offsets`."""
    for extent, stride in zip(extents, strides, strict=True):
        offsets = offsets[..., None] + np.arange(extent) * stride
    return offsets


class Overrun:
    """An access that was reported as out of bounds, for a run that keeps going.

    As on the device, it spills into the next row. What lies outside the buffer reads as 0.
    """

    def __init__(
        self, memory: Tile | Tensor, group: Group, positions: Array, offsets: Array
    ) -> None:
        positions, offsets = np.broadcast_arrays(positions, offsets)
        self.inside = (offsets >= 0) & (offsets < memory.size)
        self.window = memory.elements(group, positions[self.inside], offsets[self.inside])

    def _spread(self, packed: Array) -> Array:
        full = np.zeros(self.inside.shape, packed.dtype)
        full[self.inside] = packed
        return full

    def _packed(self, data: Data) -> Data:
        shape = self.inside.shape
        return Data(*(None if a is None else np.broadcast_to(a, shape)[self.inside] for a in data))

    def read(self) -> Data:
        return Data(*(None if part is None else self._spread(part) for part in self.window.read()))

    def write(self, data: Data) -> None:
        self.window.write(self._packed(data))

    def accumulate(self, data: Data, add: Callable[[Array, Array], Array]) -> None:
        assert isinstance(self.window, TensorWindow)
        self.window.accumulate(self._packed(data), add)
