"""Counts a kernel's work without its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tileops import ir

from . import affine
from .affine import Integer
from .evaluator import constant
from .machine import Machine
from .memory import both
from .numeric import NUMPY, Array
from .plan import PRIVATE, Plan

# With no tiles to hold, larger batches cost little memory.
_BATCH_GROWTH = 4
_NO_ARITHMETIC = ("copy", "fill", "atomic")


def _is_tracked(buffer: ir.Buffer) -> bool:
    """A thread's own integers may steer addresses and loops. All other memory reads as zero."""
    return buffer.scope in PRIVATE and not ir.dtypes.is_float(buffer.dtype)


class Counter(Machine):
    """Follows a kernel's control flow and addresses, and skips its floating-point work."""

    def plan(self, launch: ir.Launch) -> Plan:
        layout = super().plan(launch)
        return replace(layout, batch=layout.batch * _BATCH_GROWTH, divergent=frozenset())

    def allocate(self, buffer: ir.Buffer) -> None:
        if _is_tracked(buffer):
            super().allocate(buffer)

    def call(self, node: ir.Call) -> Any:
        if node.op in ir.build.OPERATORS:
            return super().call(node)
        for operand in node.args:
            self.evaluate(operand)
        return constant(0, node.dtype)

    def cast(self, value: Any, source: str, target: str) -> Any:
        if ir.dtypes.is_float(target):
            return constant(0, target)
        return super().cast(value, source, target)

    def moved(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> int:
        if buffer.scope != "global":
            return 0
        offset, valid = self.locate(buffer, indices)
        return self.traffic(buffer, offset, both(self.lanes.mask, valid))

    def load(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> Array:
        if _is_tracked(buffer):
            return super().load(buffer, indices)
        self.counts.bytes_read += self.moved(buffer, indices)
        return NUMPY[buffer.dtype].type(0)

    def store(self, buffer: ir.Buffer, indices: Sequence[Integer], value: Array) -> None:
        if _is_tracked(buffer):
            super().store(buffer, indices, value)
        self.counts.bytes_written += self.moved(buffer, indices)

    def operation(self, node: ir.TileOp) -> None:
        regions = {
            position: operand
            for position, operand in enumerate(node.operands)
            if isinstance(operand, ir.Region)
        }
        if node.result is not None:
            self.values[node.result] = constant(0, node.result.dtype)
        with self.lanes.collective(self.is_shared(node)):
            elements = [self.touch(region, at in node.written) for at, region in regions.items()]
            runs = self.lanes.count(self.lanes.mask)
        if node.op == "gemm":
            # Each run's three operands hold M * K, K * N and M * N elements.
            self.counts.operations += 2 * math.isqrt(math.prod(elements) // runs)
        elif node.op not in _NO_ARITHMETIC:
            self.counts.operations += max(elements, default=0)

    def touch(self, region: ir.Region, written: bool) -> int:
        """Count a region's bytes, and return its elements."""
        with self.lanes.spread([self.integer(extent) for extent in region.extents]) as offsets:
            starts = map(self.integer, region.starts)
            moved = self.moved(region.buffer, list(map(affine.add, starts, offsets)))
            self.counts.bytes_written += moved * written
            self.counts.bytes_read += moved * (not written)
            return self.lanes.count(self.lanes.mask)
