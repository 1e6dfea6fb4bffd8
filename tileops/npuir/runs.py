"""How often each statement of a kernel runs, and on which core, from its control flow alone.

Stepping through serial loops takes minutes at full size. Here launches and the iterations of a loop
are the elements of an array, and a loop whose variable decides no extent and no condition is only a
factor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir.scalars import Data, Scalars
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE
from tileops.sim.numeric import NUMPY

_BATCH = 1 << 20
_ZERO = ir.const(0)
_CORE = ir.Var("core")
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

_Range = tuple[ir.Var, ir.Expr, ir.Expr]


def executions(
    kernel: ir.Kernel,
    launches: Sequence[Mapping[str, Any]],
    cores: int = 1,
    most_runs: float = math.inf,
) -> Iterator[tuple[ir.Stmt, Runs]]:
    """Each statement with its runs, perhaps in several batches. `cores` share out the blocks.

    A launch is given by its scalar parameters and dynamic sizes by name. A branch that data decides
    counts as taken. Where a loop would make over `most_runs`, a sample of its trips stands for all.
    """
    values = {
        var: Data(np.array([launch[var.name] for launch in launches], NUMPY[var.dtype]))
        for var in ir.unknowns(kernel)
    }
    weights = np.ones(len(launches), np.int64)
    runs = Runs(_Setting(cores, most_runs, _deciding(kernel)), values, weights)
    with np.errstate(all="ignore"):
        yield from runs.body(kernel.body)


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


@dataclass(frozen=True)
class _Setting:
    cores: int
    most_runs: float
    deciding: set[ir.Node]


@dataclass
class Runs:
    """Executions of a statement: each stands for `weights` that do equally much on one core."""

    setting: _Setting
    values: dict[ir.Var, Data]
    weights: np.ndarray
    launch: ir.Launch | None = None

    @property
    def core(self) -> np.ndarray:
        """The number of each run's core. A block's second vector core comes after all the first."""
        if not self.launch:
            return self.each(_ZERO)
        return self.each(_CORE) + self.each(self.launch.thread_vars[0]) * self.setting.cores

    def evaluate(self, expression: ir.Expr) -> Data:
        return _WithoutData(self.values).marked(expression)

    def spread(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.weights.shape)

    def each(self, expression: ir.Expr) -> np.ndarray:
        return self.spread(self.evaluate(expression).values).astype(np.int64)

    def elements(self, extents: Sequence[ir.Expr]) -> Any:
        return math.prod(np.maximum(self.each(extent), 0) for extent in extents)

    def total(self, each: Any) -> int:
        return int((self.weights * each).sum())

    def chosen(self, which: np.ndarray, factor: Any = 1) -> Runs:
        if which.dtype == bool and which.all():
            return replace(self, values=dict(self.values), weights=self.weights * factor)
        values = {
            var: Data(*(part[which] if np.ndim(part) else part for part in data))
            for var, data in self.values.items()
        }
        return replace(self, values=values, weights=(self.weights * factor)[which])

    def only_for(self, statement: ir.Stmt) -> Runs:
        """Without the values that the statement has no use for."""
        needed = {_CORE, *(self.launch.thread_vars if self.launch else ()), *_variables(statement)}
        return replace(self, values={var: self.values[var] for var in self.values.keys() & needed})

    def body(self, body: ir.Body) -> Iterator[tuple[ir.Stmt, Runs]]:
        for statement in body if self.weights.size else ():
            yield statement, self
            yield from self.inside(statement)

    def inside(self, statement: ir.Stmt) -> Iterator[tuple[ir.Stmt, Runs]]:
        match statement:
            case ir.For(var, start, stop, body):
                yield from self.only_for(statement).loops([(var, start, stop)], body)
            case ir.Launch():
                yield from self.blocks(statement)
            case ir.Parallel(variables, extents, body):
                yield from self.loops(_from_zero(variables, extents), body)
            case ir.If(condition, then, otherwise):
                taken = self.spread(np.logical_or(*self.evaluate(condition)))
                yield from self.chosen(taken).body(then)
                yield from self.chosen(~taken).body(otherwise)
            case ir.Block("core", body, {"name": "Vector"}) if self.launch:
                halves = self.launch.thread_vars[0], _ZERO, ir.const(VECTOR_CORES_PER_CUBE)
                yield from self.loops([halves], body)
            case ir.Block(_, body):
                yield from self.body(body)
            case ir.Let(var, value) if var in self.setting.deciding:
                self.values[var] = self.evaluate(value)

    def blocks(self, launch: ir.Launch) -> Iterator[tuple[ir.Stmt, Runs]]:
        """As a loop over the cores, and one over the turns that each takes."""
        (block, _, count), *inner = _from_zero(launch.block_vars, launch.grid)
        setting, half, turn = self.setting, launch.thread_vars[0], ir.Var("turn")
        cores = ir.const(setting.cores)
        rest = ir.call("sub", ir.call("add", count, ir.const(setting.cores - 1)), _CORE)
        ranges = [(_CORE, _ZERO, cores), (turn, _ZERO, ir.call("floordiv", rest, cores)), *inner]
        number = ir.Let(block, ir.call("add", ir.call("mul", turn, cores), _CORE))
        deciding = {*setting.deciding, _CORE, half, *[turn] * (block in setting.deciding)}
        values = {**self.values, half: Data(np.int32(0))}
        runs = Runs(replace(setting, deciding=deciding), values, self.weights, launch)
        yield from runs.loops(ranges, (number, *launch.body))

    def loops(self, ranges: Sequence[_Range], body: ir.Body) -> Iterator[tuple[ir.Stmt, Runs]]:
        if not ranges:
            yield from self.body(body)
            return
        (var, start, stop), *inner = ranges
        first = self.each(start)
        trips = np.maximum(self.each(stop) - first, 0)
        if var not in self.setting.deciding:
            yield from self.chosen(trips > 0, trips).loops(inner, body)
            return
        taken = trips
        if trips.sum() > self.setting.most_runs and var is not _CORE:
            taken = np.minimum(trips, max(1, int(self.setting.most_runs // trips.size)))
        ends = np.cumsum(taken)
        for begin in range(0, int(taken.sum()), _BATCH):
            flat = np.arange(begin, min(begin + _BATCH, ends[-1]))
            outer = np.searchsorted(ends, flat, side="right")
            runs, steps = self.chosen(outer), flat - (ends - taken)[outer]
            if taken is not trips:
                # Each sample lies elsewhere in its stride, so as not to fall in with a period.
                stride = trips[outer] / taken[outer]
                runs.weights = runs.weights * stride
                steps = ((steps + flat * _GOLDEN_RATIO % 1) * stride).astype(np.int64)
            runs.values[var] = Data((first[outer] + steps).astype(NUMPY[var.dtype]))
            yield from runs.loops(inner, body)


@functools.lru_cache(maxsize=256)
def _variables(statement: ir.Stmt) -> frozenset[ir.Var]:
    """Those in it, and in the shapes of the tensors that it uses."""
    nodes = [*ir.walk(statement)]
    nodes += ir.walk([node.shape for node in nodes if isinstance(node, ir.Buffer)])
    return frozenset(node for node in nodes if isinstance(node, ir.Var))


def own_parts(statement: ir.Stmt) -> list[ir.Node]:
    """The nodes that a statement evaluates itself, apart from the bounds of a loop."""
    if isinstance(statement, ir.Let | ir.Store | ir.TileOp):
        return [*ir.walk(statement)]
    return [*ir.walk(statement.condition)] if isinstance(statement, ir.If) else []


def _from_zero(variables: Sequence[ir.Var], extents: Sequence[ir.Expr]) -> list[_Range]:
    return [(var, _ZERO, stop) for var, stop in zip(variables, extents, strict=True)]
