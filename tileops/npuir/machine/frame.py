"""The state of one group of blocks on one core, and its access to memory."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from tileops import ir
from tileops.diagnostics import Code, Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.findings import fail, finding, report
from tileops.npuir.machine.memory import Group, Overrun, Tensor, Tile, Window, box_offsets
from tileops.npuir.machine.ordering import Ordering
from tileops.npuir.machine.trials import Trial
from tileops.npuir.mode import Mode
from tileops.npuir.scalars import Data, Scalars, either
from tileops.npuir.shapes import Shape, overrun_message
from tileops.sim.numeric import NUMPY, Array


@dataclass
class Device:
    """What all the cores of a launch share."""

    mode: Mode
    location: ir.Location
    tensors: dict[ir.Buffer, Tensor] = field(default_factory=dict)
    signals: Counter[Any] = field(default_factory=Counter)
    ordering: Ordering = field(default_factory=Ordering)
    blocks: int = 0
    operations: int = 0
    # Wrong values that were computed, and that may never be used.
    doubts: dict[Diagnostic, None] = field(default_factory=dict)
    trial: Trial | None = None

    def report(self, code: Code, message: str, severity: Severity | None = None) -> None:
        if not self.trial:
            report(finding(code, message, self.location, severity))

    def fail(self, code: Code, message: str) -> NoReturn:
        fail(finding(code, message, self.location))


@dataclass
class Core:
    """A cube core, or vector core 0 or 1, of each block in a batch.

    `kind` is None where the kernel does not split itself with `T.Scope`.
    """

    kind: str | None
    index: int
    blocks: int
    tiles: dict[ir.Buffer, Tile] = field(default_factory=dict)


class Frame(Scalars):
    def __init__(self, device: Device, core: Core, group: Group, variables: dict[ir.Var, Data]):
        super().__init__(variables)
        self.device, self.core, self.group = device, core, group
        self.pipe: str | None = None
        # The block that each element of a value belongs to.
        self.positions = group.positions(0)

    def report(self, code: Code, message: str) -> None:
        self.device.report(code, message)

    def _indexed(self, key: Any) -> Frame:
        """A copy in which every value that differs between blocks is indexed by `key`."""
        frame = copy.copy(self)
        frame.positions = self.positions[key]
        frame.variables = {
            var: Data(*(part[key] if _varies(part) else part for part in data))
            for var, data in self.variables.items()
        }
        return frame

    def with_lanes(self, count: int) -> Frame:
        """A copy whose values have `count` more axes, for the iterations of a loop nest."""
        return self._indexed((..., *(None,) * count))

    def where(self, condition: Array) -> Frame | None:
        """The blocks and iterations for which `condition` holds, packed along one axis."""
        if not condition.any():
            return None
        if condition.all():
            return self
        parts = [part for data in self.variables.values() for part in data]
        shape = np.broadcast_shapes(*map(np.shape, (condition, self.positions, *parts)))
        chosen = np.broadcast_to(condition, shape)
        frame = copy.copy(self)
        frame.positions = np.broadcast_to(self.positions, shape)[chosen]
        frame.variables = {
            var: Data(*(np.broadcast_to(p, shape)[chosen] if _varies(p) else p for p in data))
            for var, data in self.variables.items()
        }
        return frame

    def control(self, expr: ir.Expr) -> Array:
        """The value of a condition, a bound or an address, which must not rest on stale data."""
        value, stale = self.evaluate(expr)
        if stale is not None and stale.any():
            message = (
                f"`{ir.show(expr)}` steers the kernel, and rests on uninitialised or stale data."
            )
            self.report(codes.UNDEFINED_DATA, message)
        return value

    def agreeing(self, exprs: Sequence[ir.Expr]) -> Iterator[tuple[Frame, list[int]]]:
        """Split into runs of consecutive blocks on which all of `exprs` have one value."""
        if not exprs:
            yield self, []
            return
        values = [self.control(expr) for expr in exprs]
        changes = either(*(value[1:] != value[:-1] for value in values if value.ndim))
        if changes is None or not changes.any():
            yield self, [int(value.flat[0]) for value in values]
            return
        for start, stop in pairwise((0, *(np.flatnonzero(changes) + 1).tolist(), len(self.group))):
            frame = self._indexed(slice(start, stop))
            frame.group = Group(
                self.group.start + start, self.group.start + stop, self.group.origin
            )
            yield frame, [int(value[start] if value.ndim else value) for value in values]

    def memory(self, buffer: ir.Buffer) -> Tile | Tensor:
        return self.core.tiles.get(buffer) or self.device.tensors[buffer]

    def _in_bounds(self, memory: Tile | Tensor, starts: Sequence[Any], extents: Shape) -> bool:
        name, last = memory.buffer.name, 0
        for axis, (start, extent, size) in enumerate(
            zip(starts, extents, memory.shape, strict=True)
        ):
            least, most = (start, start) if isinstance(start, int) else _range(start)
            if least < 0 or most + extent > size:
                first = least if least < 0 else most
                self.report(
                    codes.OUT_OF_BOUNDS, overrun_message(name, memory.shape, axis, first, extent)
                )
                return False
            last = last * size + most + extent - 1
        if last >= memory.size:
            self.report(
                codes.OUT_OF_BOUNDS, f"the argument {name} has only {memory.size} elements."
            )
        return last < memory.size

    def box(self, buffer: ir.Buffer, starts: Sequence[Any], extents: Shape) -> Window:
        memory = self.memory(buffer)
        is_whole = isinstance(memory, Tile) and extents == memory.shape and not any(starts)
        if is_whole or self._in_bounds(memory, starts, extents):
            return memory.box(self.group, starts, extents)
        origins = np.broadcast_to(_offsets(memory, starts), len(self.group))
        offsets = box_offsets(origins, extents, memory.strides)
        return Overrun(memory, self.group, self.group.positions(len(extents)), offsets)

    def _elements(self, buffer: ir.Buffer, indices: Sequence[Array], shape: Shape = ()) -> Window:
        memory = self.memory(buffer)
        positions = self.positions
        offsets = _offsets(memory, indices)
        offsets = np.broadcast_to(
            offsets, np.broadcast_shapes(offsets.shape, positions.shape, shape)
        )
        if self._in_bounds(memory, indices, (1,) * len(indices)):
            return memory.elements(self.group, positions, offsets)
        return Overrun(memory, self.group, positions, offsets)

    def load(self, load: ir.Load) -> Data:
        indices = [self.evaluate(index) for index in load.indices]
        where, tile = [index.values for index in indices], self.core.tiles.get(load.buffer)
        if tile and tile.is_defined(self.group) and all(map(_is_inside, where, tile.shape)):
            values, stale = tile.data[(self.positions, *where)], None
        else:
            values, stale = self._elements(load.buffer, where).read()
        return Data(values.view(NUMPY[load.dtype]), either(stale, *(i.stale for i in indices)))

    def store(self, store: ir.Store) -> None:
        values, stale = self.evaluate(store.value)
        values = np.asarray(values).view(self.memory(store.buffer).data.dtype)
        indices = [self.control(index) for index in store.indices]
        self._elements(store.buffer, indices, values.shape).write(Data(values, stale))


def _varies(part: Array | None) -> bool:
    return part is not None and part.ndim > 0


def _range(values: Array) -> tuple[int, int]:
    # For a group's few values, Python is quicker than a NumPy reduction.
    if values.size > 128:
        return int(values.min()), int(values.max())
    few = values.ravel().tolist()
    return min(few), max(few)


def _is_inside(indices: Array, size: int) -> bool:
    least, most = _range(indices)
    return least >= 0 and most < size


def _offsets(memory: Tile | Tensor, indices: Sequence[Any]) -> Array:
    steps = zip(indices, memory.strides, strict=True)
    return np.asarray(sum(np.asarray(index, np.int64) * stride for index, stride in steps))
