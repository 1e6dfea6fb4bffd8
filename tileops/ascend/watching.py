"""Runs a kernel's `meaning`, and reports races between its cores and gaps in its outputs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir.findings import finding, report
from tileops.npuir.races import Watched
from tileops.sim import affine
from tileops.sim.affine import Integer
from tileops.sim.arguments import bind
from tileops.sim.counts import Counts
from tileops.sim.machine import Machine
from tileops.sim.memory import Mask, Memory, both
from tileops.sim.numeric import Array
from tileops.sim.prepare import prepared


def run(kernel: ir.Kernel, arguments: Sequence[Any], outputs: Sequence[int]) -> Counts:
    machine = _Watchful(kernel, bind(kernel, arguments))
    machine.execute(prepared(kernel).body)
    for at in outputs:
        if tensor := machine.watched.get(kernel.params[at]):
            tensor.require_written()
    return machine.counts


@dataclass
class _Lanes:
    """One access of all the active lanes."""

    offset: Integer
    inside: bool
    rank: int
    blocks: Array
    active: Mask
    disjoint: bool

    def addresses(self) -> Array:
        return affine.dense(self.offset)

    def get(self, flat: Array) -> Array:
        return self._memory(flat).read(self.offset, self.inside)

    def put(self, flat: Array, values: Array) -> None:
        self._memory(flat).write(self.offset, values, self.active, self.inside)

    def _memory(self, flat: Array) -> Memory:
        return Memory(flat.view(np.uint8), flat.dtype, self.rank)


@dataclass(frozen=True)
class _Uses:
    read: set[ir.Buffer]
    written: set[ir.Buffer]
    # A view with elements of another width has addresses that are not its owner's.
    recut: set[ir.Buffer]
    # An atomic's result can tell a core that the others have finished, so no race is proven.
    has_tickets: bool


@functools.lru_cache(maxsize=256)
def _uses(kernel: ir.Kernel) -> _Uses:
    nodes, width = [*ir.walk(kernel)], ir.dtypes.item_bytes
    buffers = (each for each in nodes if isinstance(each, ir.Buffer))
    returning = [n for n in nodes if isinstance(n, ir.TileOp) and n.op == "atomic" and n.result]
    return _Uses(
        ir.read_buffers(kernel),
        ir.written_buffers(kernel),
        {ir.owner(each) for each in buffers if width(each.dtype) != width(ir.owner(each).dtype)},
        any(each.scope == "global" for each in ir.written_buffers(returning)),
    )


class _Watchful(Machine):
    def __init__(self, kernel: ir.Kernel, bound: Mapping[Any, Any]) -> None:
        super().__init__(kernel, bound)
        self.uses = _uses(kernel)
        self.core: ir.Expr = ir.const(0)
        self.watched: dict[object, Watched] = {
            buffer: Watched(buffer.name, array.shape, array.reshape(-1), self)
            for buffer, array in self.tensors.items()
            if buffer not in self.uses.recut
        }

    def report(self, code: Code, message: str) -> None:
        report(finding(code, message, self.location))

    def launch(self, node: ir.Launch) -> None:
        if not self.uses.has_tickets:
            (self.core,) = node.block_vars
        cores = max(self.lanes.greatest(self.integer(node.grid[0])), 1)
        for buffer in self.uses.written & self.watched.keys():
            self.watched[buffer].watch(cores, reads=buffer in self.uses.read)
        super().launch(node)
        self.core, self.location = ir.const(0), node.location

    def operation(self, node: ir.TileOp) -> None:
        if node.op == "sync_grid":
            for tensor in self.watched.values():
                tensor.settle()
        super().operation(node)

    def load(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> Array:
        tensor = self.watched.get(ir.owner(buffer))
        if tensor and tensor.readers is not None and (lanes := self._lanes(buffer, indices)):
            tensor.reading(lanes)
        return super().load(buffer, indices)

    def store(self, buffer: ir.Buffer, indices: Sequence[Integer], value: Array) -> None:
        tensor = self.watched.get(ir.owner(buffer))
        if not (tensor and (lanes := self._lanes(buffer, indices))):
            return super().store(buffer, indices, value)
        with tensor.writing(lanes, value):
            return super().store(buffer, indices, value)

    def _lanes(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> _Lanes | None:
        offset, valid = self.locate(buffer, indices)
        if (active := both(self.lanes.mask, valid)) is False:
            return None
        cores = np.asarray(affine.dense(self.integer(self.core)))
        return _Lanes(offset, valid is True, self.lanes.rank, cores, active, cores.size == 1)
