"""Accesses that are out of bounds, and other conditions that hold, whatever the data.

Addresses are computed for every block and for the first and last pass of each loop, so that each
finding has a witness. What depends on data or on an argument is left to the simulator.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tileops import ir
from tileops.diagnostics import Code, Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.checks.subject import Subject, at
from tileops.npuir.scalars import Data, Scalars
from tileops.npuir.shapes import effective_operands, overrun_message
from tileops.sim.numeric import Array

MAX_POINTS = 1 << 16


class _Points(Scalars):
    """Executions of one statement, as one value of each known variable for each."""

    def __init__(self, count: int, variables: dict[ir.Var, Data]) -> None:
        super().__init__(variables)
        self.count = count

    def load(self, load: ir.Load) -> Data:
        raise KeyError(load)

    def report(self, code: Code, message: str) -> None:
        """The simulator says it with the statement's line."""

    def known(self, expr: ir.Expr) -> Array | None:
        try:
            return np.broadcast_to(self.evaluate(expr).values, self.count)
        except KeyError:
            return None

    def taken(self, indices: Array) -> _Points:
        variables = {var: Data(data.values[indices]) for var, data in self.variables.items()}
        return _Points(len(indices), variables)

    def over(self, var: ir.Var, start: ir.Expr, stop: ir.Expr, every: bool = False) -> _Points:
        """These points in a loop. None remain if its bounds are unknown."""
        starts, stops = self.known(start), self.known(stop)
        if starts is None or stops is None or not self.count:
            return self.taken(np.arange(0))
        entered = np.flatnonzero(starts < stops)
        passes = min(int((stops - starts).max()), MAX_POINTS // self.count) if every else 2
        shares = np.linspace(1, 0, max(passes, 2))[:, None]
        values = starts[entered] + np.rint(shares * (stops - starts - 1)[entered])
        points = self.taken(np.tile(entered, len(shares))[:MAX_POINTS])
        points.variables[var] = Data(values.ravel()[:MAX_POINTS].astype(var.dtype))
        return points


def _visit(body: ir.Body, points: _Points) -> Iterator[tuple[ir.Stmt, _Points]]:
    zero = ir.const(0)
    for statement in body if points.count else ():
        inner = points
        match statement:
            case ir.Let(var, value) if (values := points.known(value)) is not None:
                points.variables[var] = Data(values)
            case ir.If(condition, then, otherwise):
                if (taken := points.known(condition)) is not None:
                    yield from _visit(then, points.taken(np.flatnonzero(taken)))
                    yield from _visit(otherwise, points.taken(np.flatnonzero(~taken)))
            case ir.For(var, start, stop):
                inner = points.over(var, start, stop)
            case ir.Parallel(variables, stops) | ir.Launch(variables, stops):
                for var, stop in zip(variables, stops, strict=True):
                    inner = inner.over(var, zero, stop, every=isinstance(statement, ir.Launch))
            case ir.TileOp() | ir.Store() | ir.Let():
                yield statement, points
        yield from _visit(getattr(statement, "body", ()), inner)


def _overruns(subject: Subject, statement: ir.Stmt, points: _Points) -> Iterator[Diagnostic]:
    tree: object = statement
    if isinstance(statement, ir.TileOp):
        tree = effective_operands(statement, subject.mode)
    for access in ir.walk(tree):
        if isinstance(access, ir.Region):
            box = access.starts, access.extents
        elif isinstance(access, ir.Load | ir.Store):
            box = access.indices, (ir.const(1),) * len(access.indices)
        else:
            continue
        shape = [ir.as_int(size) or ir.show(size) for size in access.buffer.shape]
        starts, extents, sizes = ([*map(points.known, row)] for row in (*box, access.buffer.shape))
        moves = np.all([extent > 0 for extent in extents if extent is not None], axis=0)
        for axis, (start, extent, size) in enumerate(zip(starts, extents, sizes, strict=True)):
            if start is None or extent is None or size is None:
                continue
            for point in np.flatnonzero(moves & ((start < 0) | (start + extent > size)))[:1]:
                message = overrun_message(
                    access.buffer.name, shape, axis, start[point], extent[point]
                )
                yield at(codes.OUT_OF_BOUNDS, statement, message)


@functools.lru_cache(maxsize=1)
def _executions(kernel: ir.Kernel) -> dict[ir.Stmt, _Points]:
    with np.errstate(all="ignore"):
        return dict(_visit(kernel.body, _Points(1, {})))


def may_hold(subject: Subject, where: ir.Stmt, conditions: Sequence[ir.Expr]) -> Severity | None:
    """An error if one of them holds in some execution, and a warning if only a run can tell."""
    if all(isinstance(condition, ir.Const) for condition in conditions):
        return "error" if ir.const(True) in conditions else None
    points = _executions(subject.kernel).get(where, _Points(1, {}))
    with np.errstate(all="ignore"):
        outcomes = [points.known(condition) for condition in conditions]
    if any(outcome is not None and outcome.any() for outcome in outcomes):
        return "error"
    return "warning" if any(outcome is None for outcome in outcomes) else None


def _bounds(subject: Subject) -> list[Diagnostic]:
    executions = _executions(subject.kernel).items()
    with np.errstate(all="ignore"):
        return [found for each in executions for found in _overruns(subject, *each)]


CHECKS = (_bounds,)
