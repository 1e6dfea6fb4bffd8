"""The bytes and operations that the machine would count for a kernel, from its control flow alone.

Stepping through serial loops takes minutes at full size. Here launches and the iterations of a loop
are the elements of an array, and a loop whose variable decides no extent and no condition is only a
factor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir import numerics
from tileops.npuir.mode import Mode
from tileops.npuir.scalars import Data, Scalars
from tileops.npuir.shapes import effective_operands
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE
from tileops.sim.counts import Counts
from tileops.sim.numeric import NUMPY

# These count as one operation for each element of their destination.
_ARITHMETIC = {*numerics.ELEMENTWISE, "vshr", "vcmp", "vselect", "vcast", "cumsum"}
_BATCH = 1 << 20
_ZERO = ir.const(0)

_Range = tuple[ir.Var, ir.Expr, ir.Expr]


def count(kernel: ir.Kernel, launches: Sequence[Mapping[str, Any]], mode: Mode) -> Counts:
    """The sum over launches, each given by its scalar parameters and dynamic sizes by name.

    A branch that data decides counts as taken.
    """
    values = {
        var: Data(np.array([launch[var.name] for launch in launches], NUMPY[var.dtype]))
        for var in ir.unknowns(kernel)
    }
    runs = _Runs(mode, _deciding(kernel), Counts(), values, np.ones(len(launches), np.int64))
    with np.errstate(all="ignore"):
        runs.body(kernel.body)
    return runs.counts


def _deciding(kernel: ir.Kernel) -> set[ir.Node]:
    """The variables that some extent, bound or condition depends on."""
    found: set[ir.Node] = set()
    for node in reversed(list(ir.walk(kernel))):
        match node:
            case ir.Let(var, value) if var in found:
                found.update(ir.walk(value))
            case ir.Region(extents=decided) | ir.Parallel(extents=decided) | ir.If(decided):
                found.update(ir.walk(decided))
            case ir.Launch(grid=decided):
                found.update(ir.walk(decided))
            case ir.For(_, start, stop):
                found.update(ir.walk((start, stop)))
    return found


class _WithoutData(Scalars):
    """What is loaded is marked stale, which here means unknown, and has the value zero."""

    def load(self, load: ir.Load) -> Data:
        return Data(NUMPY[load.dtype].type(0), np.True_)

    def report(self, code: Code, message: str) -> None:
        """Faults are for the linter and the machine to find."""

    def evaluate(self, expr: ir.Expr) -> Data:
        match expr:
            case ir.Call("min", operands, dtype) if ir.dtypes.is_integer(dtype):
                # A length that data decides is taken at its limit.
                (a, a_unknown), (b, b_unknown) = map(self.marked, operands)
                least = np.where(a_unknown, b, np.where(b_unknown, a, np.minimum(a, b)))
                return Data(least, a_unknown & b_unknown)
            case ir.Call("and", operands):
                (a, a_unknown), (b, b_unknown) = map(self.marked, operands)
                may_hold = (a | a_unknown) & (b | b_unknown)
                return Data(may_hold, may_hold & (a_unknown | b_unknown))
        return super().evaluate(expr)

    def marked(self, expr: ir.Expr) -> Data:
        values, unknown = self.evaluate(expr)
        return Data(values, np.False_ if unknown is None else unknown)


@dataclass
class _Runs:
    """Executions of a statement: each stands for `weights` that do equally much."""

    mode: Mode
    deciding: set[ir.Node]
    # Shared by all the runs of a kernel.
    counts: Counts
    values: dict[ir.Var, Data]
    weights: np.ndarray
    # Which of a block's two vector cores this is.
    sub_core: ir.Var | None = None

    def evaluate(self, expression: ir.Expr) -> Data:
        return _WithoutData(self.values).marked(expression)

    def spread(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.weights.shape)

    def each(self, expression: ir.Expr) -> np.ndarray:
        return self.spread(self.evaluate(expression).values).astype(np.int64)

    def chosen(self, which: np.ndarray, factor: Any = 1) -> _Runs:
        values = {
            var: Data(*(part[which] if np.ndim(part) else part for part in data))
            for var, data in self.values.items()
        }
        return replace(self, values=values, weights=(self.weights * factor)[which])

    def body(self, body: ir.Body) -> None:
        for statement in body if self.weights.size else ():
            self.statement(statement)

    def statement(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.For(var, start, stop, body):
                self.loops([(var, start, stop)], body)
            case ir.Launch(variables, extents, body, (sub_core, *_)):
                self.values[sub_core] = Data(np.int32(0))
                replace(self, sub_core=sub_core).loops(_from_zero(variables, extents), body)
            case ir.Parallel(variables, extents, body):
                self.loops(_from_zero(variables, extents), body)
            case ir.If(condition, then, otherwise):
                self.loads(condition)
                taken = self.spread(np.logical_or(*self.evaluate(condition)))
                self.chosen(taken).body(then)
                self.chosen(~taken).body(otherwise)
            case ir.Block("core", body, {"name": "Vector"}) if self.sub_core:
                self.loops([(self.sub_core, _ZERO, ir.const(VECTOR_CORES_PER_CUBE))], body)
            case ir.Block(_, body):
                self.body(body)
            case ir.Let(var, value):
                self.loads(value)
                if var in self.deciding:
                    self.values[var] = self.evaluate(value)
            case ir.Store(buffer):
                self.loads(statement)
                self.counts.bytes_written += self.moved(buffer, 1)
            case ir.TileOp():
                self.loads(statement)
                self.operation(statement)

    def loops(self, ranges: Sequence[_Range], body: ir.Body) -> None:
        if not ranges:
            return self.body(body)
        (var, start, stop), *inner = ranges
        first = self.each(start)
        trips = np.maximum(self.each(stop) - first, 0)
        if var not in self.deciding:
            return self.chosen(trips > 0, trips).loops(inner, body)
        ends = np.cumsum(trips)
        for begin in range(0, int(trips.sum()), _BATCH):
            flat = np.arange(begin, min(begin + _BATCH, ends[-1]))
            outer = np.searchsorted(ends, flat, side="right")
            runs, steps = self.chosen(outer), flat - (ends - trips)[outer]
            runs.values[var] = Data((first[outer] + steps).astype(NUMPY[var.dtype]))
            runs.loops(inner, body)

    def operation(self, op: ir.TileOp) -> None:
        operands = enumerate(effective_operands(op, self.mode))
        regions = {at: each for at, each in operands if isinstance(each, ir.Region)}
        sizes = {at: self.elements(region.extents) for at, region in regions.items()}
        for at, region in regions.items():
            moved = self.moved(region.buffer, sizes[at])
            self.counts.bytes_written += moved * (at in op.written)
            self.counts.bytes_read += moved * (at not in op.written)
        if op.op == "gemm":
            depth = (ir.const(1), *regions[0].extents)[-2 if op.attributes["a_transpose"] else -1]
            self.counts.operations += self.total(2 * sizes[2] * self.elements([depth]))
        elif op.op == "reduce":
            self.counts.operations += self.total(sizes[0])
        elif op.op in _ARITHMETIC:
            self.counts.operations += self.total(sizes[len(op.operands) - 1])

    def loads(self, tree: ir.Node) -> None:
        loads = (node for node in ir.walk(tree) if isinstance(node, ir.Load))
        self.counts.bytes_read += sum(self.moved(load.buffer, 1) for load in loads)

    def elements(self, extents: Sequence[ir.Expr]) -> Any:
        return math.prod(np.maximum(self.each(extent), 0) for extent in extents)

    def moved(self, buffer: ir.Buffer, elements: Any) -> int:
        is_global = buffer.scope == "global"
        return self.total(elements) * ir.dtypes.item_bytes(buffer.dtype) if is_global else 0

    def total(self, each: Any) -> int:
        return int((self.weights * each).sum())


def _from_zero(variables: Sequence[ir.Var], extents: Sequence[ir.Expr]) -> list[_Range]:
    return [(var, _ZERO, stop) for var, stop in zip(variables, extents, strict=True)]
