"""Runs a GPU kernel's statements.

Blocks, threads and the iterations of `T.Parallel` are axes of one array, and they all finish a
statement before any starts the next. That order satisfies every `T.sync_threads`.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tileops import ir

from . import affine
from .affine import Integer
from .evaluator import Evaluator, constant
from .lanes import BLOCK, THREAD, Lanes
from .memory import Mask, both, inverse
from .operations import OPERATIONS
from .plan import Plan, effects, plan, spread_extent
from .storage import Storage
from .strands import interleave


class Machine(Evaluator):
    def __init__(self, kernel: ir.Kernel, bound: Mapping[Any, Any]) -> None:
        super().__init__(kernel.location)
        self.sizes = {var: value for var, value in bound.items() if isinstance(var, ir.Var)}
        self.tensors = {key: value for key, value in bound.items() if isinstance(key, ir.Buffer)}
        self.values = {var: constant(value, var.dtype) for var, value in self.sizes.items()}
        # The lanes that have not left the innermost loop by a `break`.
        self.staying: Mask = True
        # Whether each thread is running iterations of a `T.Parallel` by itself.
        self.dealing = False
        self.start_batch(self.lanes)

    def start_batch(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.arrivals.clear()
        self.storage = {
            buffer: Storage(array.reshape(-1).view(np.uint8), (), lanes.rank)
            for buffer, array in self.tensors.items()
        }

    def execute(self, body: ir.Body) -> None:
        if not self.divergent:
            self.sequence(body)
            return
        for meeting, group in itertools.groupby(body, self.divergent.__contains__):
            (self.interleave if meeting else self.sequence)(tuple(group))

    def interleave(self, branches: Sequence[Any]) -> None:
        """Run side by side the arms that different threads take."""
        strands: list[Callable[[], None]] = []
        idle: Mask = True
        for node in branches:
            taken = self.condition(node.condition)
            for arm, body in ((taken, node.then), (inverse(taken), node.otherwise)):
                mask = both(self.lanes.mask, arm) if body else False
                if both(mask, inverse(idle)) is not False:
                    interleave(strands)
                    strands, idle = [], True
                if mask is not False:
                    strands.append(functools.partial(self.fork(mask).execute, body))
                    idle = both(idle, inverse(mask))
        interleave(strands)

    def fork(self, mask: Mask) -> Machine:
        """A machine for some of the threads, on the same memory."""
        strand = copy.copy(self)
        strand.values, strand.lanes = dict(self.values), copy.copy(self.lanes)
        strand.lanes.axes, strand.lanes.mask = list(self.lanes.axes), mask
        return strand

    def sequence(self, body: ir.Body) -> None:
        for node in body:
            if self.lanes.mask is False:
                return
            if node.location is not ir.NOWHERE:
                self.location = node.location
            self.statement(node)

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Store(buffer, indices, value):
                self.tally(node)
                self.store(buffer, [self.integer(index) for index in indices], self.array(value))
            case ir.Let(var, value):
                self.tally(node)
                self.values[var] = self.snapshot(value)
            case ir.If(condition, then, otherwise):
                taken = self.condition(condition)
                self.branch(taken, then)
                if otherwise:
                    self.branch(inverse(taken), otherwise)
            case ir.For():
                self.loop(node)
            case ir.Parallel():
                self.parallel(node)
            case ir.TileOp():
                self.operation(node)
            case ir.Allocate(buffer):
                self.allocate(buffer)
            case ir.While():
                self.repeat(node)
            case ir.Break():
                self.staying = both(self.staying, inverse(self.lanes.mask))
                self.lanes.mask = False
            case ir.Block("turns", body):
                forks = ((self.fork(self.lanes.mask), (each,)) for each in body)
                interleave([functools.partial(fork.execute, part) for fork, part in forks])
            case ir.Block(body=body):
                self.execute(body)
            case ir.Launch():
                self.launch(node)

    def tally(self, node: ir.Stmt) -> None:
        if operations := effects(node).operations:
            self.counts.operations += operations * self.lanes.count(self.lanes.mask)

    def branch(self, mask: Mask, body: ir.Body) -> None:
        outer = self.lanes.mask
        self.lanes.mask = both(outer, mask)
        self.execute(body)
        self.lanes.mask = both(outer, self.staying)

    def loop(self, node: ir.For) -> None:
        if extent := spread_extent(node):
            with self.lanes.spread([extent]) as (self.values[node.var],):
                self.execute(node.body)
            return
        start = affine.add(0, self.integer(node.start))
        count = affine.add(self.integer(node.stop), start, -1)
        outer, staying, self.staying = self.lanes.mask, self.staying, True
        for step in range(self.lanes.greatest(count)):
            if self.lanes.mask is False:
                break
            self.values[node.var] = affine.add(start, step)
            self.branch(type(count) is int or self.lanes.below(step, count), node.body)
        self.lanes.mask, self.staying = outer, staying

    def repeat(self, node: ir.While) -> None:
        outer, staying, self.staying = self.lanes.mask, self.staying, True
        while self.lanes.mask is not False:
            self.lanes.mask = both(self.lanes.mask, self.condition(node.condition))
            self.execute(node.body)
        self.lanes.mask, self.staying = outer, staying

    def depends_on_thread(self, node: ir.Stmt) -> bool:
        if self.lanes.axes[THREAD].extent == 1:
            return False
        return effects(node).writes_private or any(
            self.lanes.varies_by_thread(self.values.get(each))
            if isinstance(each, ir.Var)
            else each in self.storage and self.storage[each].has(THREAD)
            for each in effects(node).uses
        )

    def parallel(self, node: ir.Parallel) -> None:
        extents = [self.integer(extent) for extent in node.extents]
        # Even a block of one thread must take turns at that thread's variables.
        in_turns = effects(node).writes_private or self.depends_on_thread(node)
        if in_turns and len(self.lanes.axes) == 2 and not self.dealing:
            self.deal(node, extents)
            return
        with self.lanes.collective(not self.dealing), self.lanes.spread(extents) as indices:
            self.values.update(zip(node.vars, indices, strict=True))
            self.execute(node.body)

    def deal(self, node: ir.Parallel, extents: list[Integer]) -> None:
        """Hand the iterations to the active threads in turn, since the body can tell them apart."""
        lanes = self.lanes
        sizes = [lanes.greatest(extent) for extent in extents]
        place: Integer = lanes.axes[THREAD].index
        takers: Integer = lanes.axes[THREAD].extent
        fewest = takers
        if lanes.varies_by_thread(lanes.mask):
            place = np.cumsum(lanes.mask, axis=THREAD) - 1
            takers = lanes.mask.sum(axis=THREAD, keepdims=True)
            fewest = int(takers[takers > 0].min())
        self.dealing = True
        for turn in range(-(-math.prod(sizes) // fewest)):
            position = affine.add(place, takers, turn) if turn else place
            inside = lanes.below(position, math.prod(sizes))
            indices = _unravel(position, sizes[::-1])[::-1]
            self.values.update(zip(node.vars, indices, strict=True))
            for index, extent in zip(indices, extents, strict=True):
                inside = both(inside, lanes.below(index, extent))
            self.branch(inside, node.body)
        self.dealing = False

    def is_shared(self, node: ir.TileOp) -> bool:
        """Whether a block's threads do this together, where otherwise each does it."""
        tile = any(isinstance(each, ir.Region) and each.form != "point" for each in node.operands)
        return tile and not self.dealing and not self.depends_on_thread(node)

    def operation(self, node: ir.TileOp) -> None:
        with self.lanes.collective(self.is_shared(node)):
            result = OPERATIONS[node.op](self, node)
        if node.result is not None:
            self.values[node.result] = result

    def known(self, node: ir.Expr) -> int | None:
        constants = {var: ir.const(value, var.dtype) for var, value in self.sizes.items()}
        return ir.as_int(ir.substitute(node, constants) if constants else node)

    def plan(self, launch: ir.Launch) -> Plan:
        return plan(launch, self.known)

    def launch(self, node: ir.Launch) -> None:
        grid = [max(self.integer(extent), 0) for extent in node.grid]
        layout, host = self.plan(node), self.lanes
        self.divergent = layout.divergent
        total = math.prod(grid)
        for first in range(0, total, layout.batch):
            self.start_batch(Lanes(layout.rank, min(layout.batch, total - first), layout.threads))
            block = affine.add(first, self.lanes.axes[BLOCK].index)
            self.values.update(dict.fromkeys(node.block_vars, 0))
            self.values.update(zip(node.block_vars, _unravel(block, grid), strict=False))
            thread = self.lanes.axes[THREAD].index
            self.values.update(zip(node.thread_vars, _unravel(thread, node.threads), strict=False))
            self.execute(node.body)
        self.start_batch(host)


def _unravel(position: Integer, sizes: Any) -> list[Integer]:
    """Coordinates, with the first one fastest."""
    coordinates = []
    for size in sizes:
        coordinates.append(affine.ORDERED["floormod"](position, size))
        position = affine.ORDERED["floordiv"](position, size)
    return coordinates
