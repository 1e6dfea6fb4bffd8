"""Buffers and their regions.

Expert mode keeps a tile in a memref that operations write in place. Developer mode keeps it in a
tensor: every write makes a new value, and the compiler decides what shares memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tileops import ir
from tileops.hivm.builder import (
    Builder,
    Dimension,
    Index,
    Memref,
    Shaped,
    Value,
    dimensions,
    listed,
    row_major,
)
from tileops.hivm.scalars import Scalars
from tileops.npuir.units import MEMORIES, Unit

_SPACES = {"UB": "ub", "L1": "cbuf", "L0A": "ca", "L0B": "cb", "L0C": "cc"}


@dataclass(frozen=True)
class Box:
    offsets: Sequence[Index]
    sizes: Sequence[Index]

    def __str__(self) -> str:
        return f"[{listed(self.offsets)}] [{listed(self.sizes)}] [{listed(1 for _ in self.sizes)}]"

    def covers(self, value: Value) -> bool:
        return tuple(self.sizes) == value.shaped.shape and not any(self.offsets)

    def axes(self, rank: int) -> list[int]:
        """What is left of the axes after unit ones are dropped, from the left, down to `rank`."""
        units = [axis for axis, size in enumerate(self.sizes) if size == 1]
        dropped = units[: max(0, len(self.sizes) - max(rank, 1))]
        return [axis for axis in range(len(self.sizes)) if axis not in dropped]


class Tiles:
    """The current value of every buffer."""

    def __init__(self, builder: Builder, expert: bool, core: Unit) -> None:
        self.builder = builder
        self.expert, self.core = expert, core
        self.scalars = Scalars(builder, self.load)
        self.values: dict[ir.Buffer, Value] = {}

    def bind_parameter(self, buffer: ir.Buffer, pointer: Value) -> None:
        shape = buffer.shape or (ir.const(1),)
        steps = ir.strides(shape, lambda step, size: ir.call("mul", size, step), ir.const(1))
        sizes, strides = self.scalars.indices(shape), self.scalars.indices(steps)
        kind = Memref(dimensions(sizes), pointer.shaped.element, "gm", dimensions(strides))
        self.values[buffer] = self._reinterpret(pointer, sizes, strides, kind)

    def allocate(self, buffer: ir.Buffer) -> None:
        shape = ir.static_shape(buffer.shape)
        if shape is None:
            self.builder.refuse(f"the shape of `{buffer.name}` is not constant.")
        self.values[buffer] = self.empty(
            shape, self.builder.element(buffer.dtype), self.space(buffer)
        )

    def space(self, tile: ir.Buffer) -> str:
        """Where Expert mode puts a tile."""
        return _SPACES[MEMORIES.get(tile.scope, "UB")] if self.core is Unit.CUBE else "ub"

    def empty(self, shape: tuple[Dimension, ...], element: str, space: str = "ub") -> Value:
        if self.expert:
            memref = Memref(shape, element, space, row_major(shape))
            return self.builder.define(f"memref.alloc() : {memref}", memref)
        tensor = Shaped(shape, element)
        return self.builder.define(f"tensor.empty() : {tensor}", tensor)

    def box(self, region: ir.Region) -> Box:
        return Box(self.scalars.indices(region.starts), self.scalars.indices(region.extents))

    def read(self, region: ir.Region, rank: int | None = None) -> Value:
        return self.cut(self.values[region.buffer], self.box(region), rank)

    def cut(self, whole: Value, box: Box, rank: int | None = None) -> Value:
        """A view of a memref or a slice of a tensor, with unit axes dropped down to `rank`."""
        axes = box.axes(len(box.sizes) if rank is None else rank)
        if box.covers(whole) and len(axes) == len(box.sizes):
            return whole
        source = whole.shaped
        shape = dimensions(box.sizes[axis] for axis in axes)
        if not isinstance(source, Memref):
            tensor = Shaped(shape, source.element)
            text = f"tensor.extract_slice {whole}{box} : {source} to {tensor}"
            return self.builder.define(text, tensor)
        strides = source.strides or row_major(source.shape)
        kept = tuple(strides[axis] for axis in axes)
        memref = Memref(shape, source.element, source.space, kept, _offset(box, strides))
        return self.builder.define(f"memref.subview {whole}{box} : {source} to {memref}", memref)

    def insert(self, part: Value, whole: Value, box: Box) -> Value:
        text = f"tensor.insert_slice {part} into {whole}{box} : {part.type} into {whole.type}"
        return self.builder.define(text, whole.type)

    def reshape(self, value: Value, like: Value) -> Value:
        """`value` in the shape of `like`. A tensor gets there by way of one axis."""
        source, result = value.shaped, like.shaped
        if not value.is_tensor:
            return self._reinterpret(value, result.shape, row_major(result.shape), result)
        flat = Shaped((math.prod(size or 0 for size in source.shape),), source.element)
        if len(source.shape) > 1:
            axes = list(range(len(source.shape)))
            text = f"tensor.collapse_shape {value} [{axes}] : {source} into {flat}"
            value = self.builder.define(text, flat)
        if len(result.shape) > 1:
            groups = f"[{list(range(len(result.shape)))}] output_shape {list(result.shape)}"
            text = f"tensor.expand_shape {value} {groups} : {flat} into {result}"
            value = self.builder.define(text, result)
        return value

    def _reinterpret(
        self, value: Value, sizes: Sequence[object], strides: Sequence[object], kind: Shaped
    ) -> Value:
        layout = f"offset: [0], sizes: [{listed(sizes)}], strides: [{listed(strides)}]"
        text = f"memref.reinterpret_cast {value} to {layout} : {value.type} to {kind}"
        return self.builder.define(text, kind)

    def apply(self, spell: Callable[[Value], str], output: Value) -> Value:
        """Emit the operation that `spell` writes for this output, and give what it leaves there."""
        if output.is_tensor:
            return self.builder.define(f"{spell(output)} -> {output.type}", output.type)
        self.builder.emit(spell(output))
        return output

    def write(
        self, region: ir.Region, spell: Callable[[Value], str], rank: int | None = None
    ) -> None:
        whole, box = self.values[region.buffer], self.box(region)
        if not whole.is_tensor:
            self.apply(spell, self.cut(whole, box, rank))
        elif box.covers(whole):
            self.values[region.buffer] = self.apply(spell, whole)
        else:
            part = self.apply(spell, self.empty(dimensions(box.sizes), whole.shaped.element))
            self.values[region.buffer] = self.insert(part, whole, box)

    def load(self, load: ir.Load) -> Value:
        whole = self.values[load.buffer]
        name = "tensor.extract" if whole.is_tensor else "memref.load"
        text = f"{name} {self._element(whole, load.indices)}"
        return self.builder.define(text, whole.shaped.element)

    def store(self, store: ir.Store) -> None:
        whole, value = self.values[store.buffer], self.scalars.value(store.value)
        element = self._element(whole, store.indices)
        if whole.is_tensor:
            text = f"tensor.insert {value} into {element}"
            self.values[store.buffer] = self.builder.define(text, whole.type)
        else:
            self.builder.emit(f"memref.store {value}, {element}")

    def _element(self, whole: Value, indices: Sequence[ir.Expr]) -> str:
        positions = map(self.scalars.index, indices or (ir.const(0),))
        return f"{whole}[{listed(positions)}] : {whole.type}"


def _offset(box: Box, strides: Sequence[Dimension]) -> Dimension:
    total = 0
    for offset, stride in zip(box.offsets, strides, strict=True):
        if offset != 0:
            if not isinstance(offset, int) or stride is None:
                return None
            total += offset * stride
    return total
