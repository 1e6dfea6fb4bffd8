"""Statements. Blocks run in lockstep, and part into groups where their control flow differs.

A core is a generator, which yields while it waits for another one.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tileops import ir
from tileops.npuir import codes
from tileops.npuir.loops import Nest, uses
from tileops.npuir.machine import signals
from tileops.npuir.machine.frame import Frame
from tileops.npuir.machine.memory import Tile
from tileops.npuir.machine.operations import HANDLERS, Step
from tileops.npuir.mode import Mode
from tileops.npuir.scalars import Data
from tileops.npuir.shapes import Shape, effective_operands
from tileops.sim.numeric import NUMPY

# The most loop iterations, over all blocks, that are evaluated at once.
MAX_LANES = 1 << 20
# How many statements' plans are kept. A model cycles through hundreds of kernels.
_STATEMENTS = 1 << 16

# A start or an extent, from a group and the values that it agrees on.
_Number = Callable[[Frame, Sequence[int]], Any]


def execute(frame: Frame, body: ir.Body) -> Iterator[signals.Wait]:
    for statement in body:
        frame.device.location = statement.location
        match statement:
            case ir.TileOp(op) if op in HANDLERS:
                _tile_operation(frame, statement)
            case ir.Let(var, value):
                frame.variables[var] = frame.evaluate(value)
            case ir.Store():
                frame.store(statement)
            case ir.Allocate(buffer):
                if buffer not in frame.core.tiles:
                    frame.core.tiles[buffer] = Tile(buffer, frame.core.blocks, frame.device.trial)
                frame.core.tiles[buffer].reset(frame.group)
            case ir.If(condition, then, otherwise):
                for part, (taken,) in frame.agreeing([condition]):
                    yield from execute(part, then if taken else otherwise)
            case ir.For() | ir.Parallel():
                yield from _loop(frame, statement)
            case ir.Block("pipe", inner, attributes):
                outer, frame.pipe = frame.pipe, attributes["name"]
                yield from execute(frame, inner)
                frame.pipe = outer
            case ir.Block("core", inner, attributes):
                if frame.core.kind in (None, attributes["name"]):
                    yield from execute(frame, inner)
            case ir.TileOp():
                yield from signals.synchronise(frame, statement)
            case _:
                frame.device.fail(codes.NOT_IN_DIALECT, f"npuir has no {type(statement).__name__}.")


@functools.lru_cache(maxsize=_STATEMENTS)
def _schedule(loop: ir.For | ir.Parallel) -> tuple[Nest, bool, bool]:
    """The nest to run, whether the device vectorises it, and whether we can run it at once."""
    if not any(isinstance(node, ir.TileOp) for node in ir.walk(loop)):
        nests = Nest.deepening(loop)
        if isinstance(loop, ir.Parallel) and not nests[-1].obstacle:
            return nests[-1], True, True
        for nest in reversed(nests):
            if nest.is_independent:
                return nest, False, True
    return Nest.outermost(loop), False, False


def _loop(frame: Frame, loop: ir.For | ir.Parallel) -> Iterator[signals.Wait]:
    nest, vectorised, at_once = _schedule(loop)
    depth = len(nest.variables)
    for part, bounds in frame.agreeing(nest.starts + nest.stops):
        ranges = list(map(range, bounds[:depth], bounds[depth:]))
        if not at_once:
            for point in itertools.product(*ranges):
                for var, value in zip(nest.variables, point, strict=True):
                    part.variables[var] = Data(NUMPY[var.dtype].type(value))
                yield from execute(part, nest.body)
        elif all(ranges):
            _iterate_at_once(part, nest, ranges, vectorised)


def _iterate_at_once(frame: Frame, nest: Nest, ranges: Sequence[range], vectorised: bool) -> None:
    outer, *inner = ranges
    chunk = max(1, MAX_LANES // (len(frame.group) * math.prod(map(len, inner))))
    for first in range(0, len(outer), chunk):
        lanes = frame.with_lanes(len(ranges))
        if vectorised:
            lanes.vectorised = lambda expr: bool(uses(expr, nest.variables))
        spans = (outer[first : first + chunk], *inner)
        axes = np.ix_(*(np.arange(span.start, span.stop) for span in spans))
        for var, values in zip(nest.variables, axes, strict=True):
            lanes.variables[var] = Data(values[None].astype(var.dtype))
        _execute_lanes(lanes, nest.body)


def _execute_lanes(frame: Frame | None, body: ir.Body) -> None:
    """Scalar code for many iterations at once. Each branch runs on those that take it."""
    if frame is None:
        return
    for statement in body:
        frame.device.location = statement.location
        match statement:
            case ir.Let(var, value):
                frame.variables[var] = frame.evaluate(value)
            case ir.Store():
                frame.store(statement)
            case ir.If(condition, then, otherwise):
                taken = frame.control(condition)
                _execute_lanes(frame.where(taken), then)
                _execute_lanes(frame.where(~taken) if otherwise else None, otherwise)
            case ir.For(var, start, stop, inner):
                starts, stops = frame.control(start), frame.control(stop)
                for step in np.arange(starts.min(), stops.max(), dtype=var.dtype):
                    frame.variables[var] = Data(step)
                    _execute_lanes(frame.where((starts <= step) & (step < stops)), inner)


class _Plan(NamedTuple):
    """A tile operation as the device takes it."""

    op: ir.TileOp
    # The values that a group must agree on.
    agreed: tuple[ir.Expr, ...]
    # The starts and extents of the operands that are regions: constant ones, and the rest.
    fixed: dict[int, tuple[list[Any], Shape]]
    moving: dict[int, tuple[tuple[_Number, ...], tuple[_Number, ...]]]


@functools.lru_cache(maxsize=_STATEMENTS)
def _planned(op: ir.TileOp, mode: Mode) -> _Plan:
    op = replace(op, operands=effective_operands(op, mode))
    agreed: dict[ir.Expr, int] = {}

    def number(expr: ir.Expr, may_differ: bool = False) -> _Number:
        if isinstance(expr, ir.Const):
            constant = int(expr.value)
            return lambda frame, values: constant
        if may_differ:
            return lambda frame, values: frame.control(expr)
        position = agreed.setdefault(expr, len(agreed))
        return lambda frame, values: values[position]

    for expr in (*op.attributes.get("low", ()), *op.attributes.get("high", ())):
        number(expr)
    fixed, moving = {}, {}
    for position, region in enumerate(op.operands):
        if not isinstance(region, ir.Region):
            continue
        starts, extents = ir.static_shape(region.starts), ir.static_shape(region.extents)
        if starts is not None and extents is not None and min((1, *extents)) > 0:
            fixed[position] = list(starts), extents
        else:
            own = tuple(number(start, region.buffer.scope == "global") for start in region.starts)
            moving[position] = own, tuple(map(number, region.extents))
    return _Plan(op, tuple(agreed), fixed, moving)


def _tile_operation(frame: Frame, original: ir.TileOp) -> None:
    op, agreed, fixed, moving = _planned(original, frame.device.mode)
    for part, values in frame.agreeing(agreed):
        boxes, least = dict(fixed), 1
        for position, (starts, extents) in moving.items():
            shape = tuple([extent(part, values) for extent in extents])
            boxes[position] = [start(part, values) for start in starts], shape
            least = min((least, *shape))
        if least < 0:
            part.report(codes.OUT_OF_BOUNDS, f"T.{op.op} has a slice of length {least}.")
        elif least > 0:
            step = Step(part, op, boxes)
            if frame.device.ordering.watched:
                _require_order(step)
            HANDLERS[op.op](step)


def _require_order(step: Step) -> None:
    frame, op = step.frame, step.op
    here = (frame.group.origin + frame.group.start, frame.core.kind, frame.core.index)
    for position, box in step.boxes.items():
        tensor, writes = step.region(position).buffer, position in op.written
        if tensor not in frame.device.ordering.watched or op.op == "atomic_add":
            continue
        if rival := frame.device.ordering.rival(here, tensor, box, writes, op.location):
            verb = "writes" if writes else "reads"
            message = f"this {verb} {tensor.name} with no wait since line {rival.line} used it."
            frame.report(codes.RACE, message)
