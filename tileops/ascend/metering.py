"""What a kernel moves and computes, and what that asks of the chip, without running it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileops import ir
from tileops.ascend.checks import is_by_thread
from tileops.ascend.machine import unit_of
from tileops.ascend.table import FUNCTIONS
from tileops.cost import work
from tileops.cost.work import Core, Work
from tileops.npuir.platform import Launches
from tileops.npuir.runs import Runs, executions, own_parts
from tileops.npuir.targets import TargetSoc
from tileops.npuir.units import Unit
from tileops.sim.counts import Counts

_MOST_RUNS = 2**20
_CUBE_SCOPES = {"l1", "l0a", "l0b", "l0c"}


def measure(
    kernel: ir.Kernel, launches: Launches, target: TargetSoc, cached: Container[str] = ()
) -> tuple[Counts, Work]:
    """The sum of the launches' counts, and the mean of their work.

    The tensors named in `cached` stay in L2. In a parallel loop, every branch counts as taken.
    """
    cores = target.vector_cores if unit_of(kernel) is Unit.VECTOR else target.cube_cores
    meter, blocks, count = _Meter(2 * cores), 0, len(launches)
    summed = ir.rewrite(kernel, lambda node: _summed(node) if isinstance(node, ir.Block) else None)
    for statement, runs in executions(summed, launches, cores, _MOST_RUNS):
        if isinstance(statement, ir.Launch):
            blocks += runs.total(-(-runs.each(statement.grid[0]) // cores))
        meter.statement(statement, runs)
    blocks = max(blocks, count)

    def busiest(unit: Unit) -> Core:
        sums = {name: float(each.max()) / count for name, each in meter.sums[unit].items()}
        return Core(**sums, steps=max(meter.steps[unit] / blocks, 1))

    def from_memory(moved: Mapping[ir.Buffer, int]) -> float:
        """What is touched again is taken to be still in L2."""
        values = {var: launches[0][var.name] for var in ir.unknowns(kernel)}
        sizes = {each: math.prod(ir.sized(each.shape, values) or ()) for each in moved}
        cold = (each for each in moved if each.name not in cached)
        return (
            sum(min(moved[t], sizes[t] * ir.dtypes.item_bytes(t.dtype) * count) for t in cold)
            / count
        )

    read, written = meter.moved[True], meter.moved[False]
    counts = Counts(sum(read.values()), sum(written.values()), meter.operations)
    traffic = from_memory(read), from_memory(written)
    return counts, Work(busiest(Unit.VECTOR), busiest(Unit.CUBE), blocks / count, *traffic)


def _summed(region: ir.Block) -> ir.Body:
    """Each of its loops over lanes as one statement, so that no lane is enumerated."""
    if region.kind == "region" and is_by_thread(region):
        work = _Summary([*_repeated(region.body, math.prod(region.attributes["threads"]))])
        return (ir.TileOp("threads", attributes={"work": work}),)

    def rule(node: ir.Node) -> ir.Stmt | None:
        if not isinstance(node, ir.Parallel):
            return None
        return ir.TileOp("threads", attributes={"work": _Summary([*_repeated((node,), 1)])})

    return ir.rewrite(region.body, rule)


@dataclass(frozen=True, eq=False)
class _Summary:
    """Nodes, each with how often it is evaluated. A walk of the kernel does not look inside."""

    parts: Sequence[tuple[ir.Node, int]]


def _repeated(body: ir.Body, threads: int, times: int = 1) -> Iterator[tuple[ir.Node, int]]:
    """A loop of unknown length counts once."""
    for statement in body:
        yield from ((part, threads * times) for part in own_parts(statement))
        match statement:
            case ir.Parallel(_, extents, inner):
                yield from _repeated(inner, 1, times * math.prod(ir.static_shape(extents) or ()))
            case ir.For(_, start, stop, inner):
                trips = ir.as_int(ir.build.difference(stop, start)) or 1
                yield from _repeated(inner, threads, times * trips)
            case ir.While(_, inner):
                yield from _repeated(inner, threads, times)
            case ir.If(_, then, otherwise):
                yield from _repeated(then + otherwise, threads, times)


class _Meter:
    def __init__(self, slots: int) -> None:
        self.slots, self.operations = slots, 0
        self.sums: dict[Unit, dict[str, np.ndarray]] = {Unit.VECTOR: {}, Unit.CUBE: {}}
        self.steps: dict[Unit, float] = defaultdict(float)
        self.copies: dict[ir.Stmt, Any] = defaultdict(int)
        # Bytes for each tensor: those that come in, and those that go out.
        self.moved: dict[bool, Counter[ir.Buffer]] = {True: Counter(), False: Counter()}
        self.last_inward: bool | None = None

    def statement(self, statement: ir.Stmt, runs: Runs) -> None:
        inward = None
        match statement:
            case ir.TileOp("dma", (ir.Region() as source, ir.Region() as target)):
                inward = source.buffer.scope == "global"
                self.dma(
                    statement, *((source, target) if inward else (target, source)), inward, runs
                )
            case ir.TileOp("gemm", (ir.Region() as left, _, ir.Region() as total)):
                depth = left.extents[-1 - statement.attributes["transpose_a"]]
                sides = [*map(runs.each, (*total.extents[-2:], depth))]
                self.operations += runs.total(2 * math.prod(sides))
                self.charge(Unit.CUBE, runs, work.product(sides, left.buffer.dtype))
            case ir.TileOp("threads", (), {"work": summary}):
                self.charge(Unit.VECTOR, runs, work.parallel_loop())
                self.charge(
                    Unit.VECTOR, runs, work.thread_operations(self.elements(summary.parts, runs))
                )
            case ir.TileOp("copy" | "fill" | "reduce", (ir.Region(extents=extents), *_)):
                self.charge(Unit.VECTOR, runs, work.parallel_loop())
                self.charge(Unit.VECTOR, runs, work.thread_operations(runs.elements(extents)))
            case ir.Store():
                parts = [(part, 1) for part in own_parts(statement)]
                self.charge(Unit.VECTOR, runs, work.scalar_operations(self.elements(parts, runs)))
        self.last_inward = inward

    def elements(self, parts: Sequence[tuple[ir.Node, int]], runs: Runs) -> int:
        """Count what threads or the scalar unit move and compute. Returns their operations."""
        total = 0
        for part, times in parts:
            if isinstance(part, ir.Load | ir.Store) and part.buffer.scope == "global":
                size = runs.total(times) * ir.dtypes.item_bytes(part.buffer.dtype)
                self.moved[isinstance(part, ir.Load)][ir.owner(part.buffer)] += size
            if isinstance(part, ir.Call) and ir.dtypes.is_float(part.dtype) and part.op != "select":
                self.operations += runs.total(times)
            is_index = isinstance(part, ir.Call) and part.dtype == "int32"
            if isinstance(part, ir.Call | ir.Cast | ir.Load) and not is_index:
                total += times * FUNCTIONS.get(getattr(part, "op", ""), 1)
        return total

    def dma(self, op: ir.Stmt, far: ir.Region, near: ir.Region, inward: bool, runs: Runs) -> None:
        tensor = far.buffer
        if tensor.scope != "global":
            return
        unit = Unit.CUBE if near.buffer.scope in _CUBE_SCOPES else Unit.VECTOR
        extents = [np.maximum(runs.each(extent), 0) for extent in far.extents]
        count, size = work.runs_of(extents, [*map(runs.each, tensor.shape)], tensor.dtype)
        self.charge(unit, runs, work.copy(count, size, inward, waits=self.last_inward != inward))
        self.moved[inward][ir.owner(tensor)] += runs.total(count * size)
        self.copies[op] += np.bincount(runs.core, runs.weights, self.slots)
        self.steps[unit] = max(self.steps[unit], float(self.copies[op].max()))

    def charge(self, unit: Unit, runs: Runs, demand: work.Demand) -> None:
        for name, amount in demand.items():
            by_core = np.bincount(runs.core, runs.weights * amount, self.slots)
            self.sums[unit][name] = self.sums[unit].get(name, 0) + by_core
