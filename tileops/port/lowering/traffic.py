"""The global-memory bytes of an npuir vector kernel, from its control flow alone.

The simulator's own count steps through serial loops, which takes minutes at full size. Here the
iterations of a loop are the elements of an array, and a loop whose variable decides no extent and
no condition is only a factor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileops import ir
from tileops.sim.functions import apply
from tileops.sim.numeric import NUMPY

_BATCH = 1 << 20


def global_bytes(kernel: ir.Kernel, numbers: Mapping[str, Any]) -> int:
    """`numbers` has the scalar parameters and dynamic sizes by name. Memory reads as zero."""
    declared = [p.shape if isinstance(p, ir.Buffer) else p for p in kernel.params]
    variables = (node for node in ir.walk(declared) if isinstance(node, ir.Var))
    values = {var: np.array([numbers[var.name]], NUMPY[var.dtype]) for var in variables}
    with np.errstate(all="ignore"):
        return _Runs(_deciding(kernel), values, np.ones(1, np.int64)).body(kernel.body)


def _deciding(kernel: ir.Kernel) -> set[ir.Node]:
    """The variables that some extent, bound or condition depends on."""
    found: set[ir.Node] = set()
    for node in reversed(list(ir.walk(kernel))):
        match node:
            case ir.Let(var, value) if var in found:
                found.update(ir.walk(value))
            case ir.Region(extents=decided) | ir.Parallel(extents=decided) | ir.If(decided):
                found.update(ir.walk(decided))
            case ir.For(_, start, stop):
                found.update(ir.walk((start, stop)))
    return found


@dataclass
class _Runs:
    """Executions of a statement: each stands for `weights` that move equally many bytes."""

    deciding: set[ir.Node]
    values: dict[ir.Var, np.ndarray]
    weights: np.ndarray

    def evaluate(self, expression: ir.Expr) -> Any:
        match expression:
            case ir.Const(value, dtype):
                return NUMPY[dtype].type(value)
            case ir.Var() if expression in self.values:
                return self.values[expression]
            case ir.Cast(value, dtype):
                return self.evaluate(value).astype(NUMPY[dtype])
            case ir.Call("select" | "Select", arguments):
                return np.where(*map(self.evaluate, arguments))
            case ir.Call(op, arguments, dtype):
                return apply(op, list(map(self.evaluate, arguments)), dtype)
        return NUMPY[expression.dtype].type(0)

    def each(self, expression: ir.Expr) -> np.ndarray:
        return np.broadcast_to(self.evaluate(expression), self.weights.shape).astype(np.int64)

    def chosen(self, which: np.ndarray, factor: Any = 1) -> _Runs:
        shape = self.weights.shape
        values = {var: np.broadcast_to(value, shape)[which] for var, value in self.values.items()}
        return _Runs(self.deciding, values, (self.weights * factor)[which])

    def body(self, body: ir.Body) -> int:
        return sum(map(self.statement, body)) if self.weights.size else 0

    def statement(self, statement: ir.Stmt) -> int:
        zero = ir.const(0)
        match statement:
            case ir.For(var, start, stop, body):
                return self.loops([(var, start, stop)], body)
            case ir.Parallel(variables, extents, body) | ir.Launch(variables, extents, body):
                ranges = [(var, zero, stop) for var, stop in zip(variables, extents, strict=True)]
                return self.loops(ranges, body)
            case ir.If(condition, then, otherwise):
                taken = self.each(condition) != 0
                arms = self.chosen(taken).body(then) + self.chosen(~taken).body(otherwise)
                return self.accesses(condition) + arms
            case ir.Block(_, body):
                return self.body(body)
            case ir.Let(var, value) if var in self.deciding:
                self.values[var] = self.evaluate(value)
        return self.accesses(statement)

    def loops(self, ranges: Sequence[tuple[ir.Var, ir.Expr, ir.Expr]], body: ir.Body) -> int:
        if not ranges:
            return self.body(body)
        (var, start, stop), *inner = ranges
        first = self.each(start)
        trips = np.maximum(self.each(stop) - first, 0)
        if var not in self.deciding:
            return self.chosen(trips > 0, trips).loops(inner, body)
        total, ends = 0, np.cumsum(trips)
        for begin in range(0, int(trips.sum()), _BATCH):
            flat = np.arange(begin, min(begin + _BATCH, ends[-1]))
            outer = np.searchsorted(ends, flat, side="right")
            runs = self.chosen(outer)
            runs.values[var] = (first[outer] + flat - (ends - trips)[outer]).astype(
                NUMPY[var.dtype]
            )
            total += runs.loops(inner, body)
        return total

    def accesses(self, tree: ir.Node) -> int:
        total = 0
        for node in ir.walk(tree):
            if isinstance(node, ir.Region | ir.Load | ir.Store) and node.buffer.scope == "global":
                extents = (np.maximum(self.each(e), 0) for e in getattr(node, "extents", ()))
                elements = (self.weights * math.prod(extents)).sum()
                total += int(elements) * ir.dtypes.item_bytes(node.buffer.dtype)
        return total
