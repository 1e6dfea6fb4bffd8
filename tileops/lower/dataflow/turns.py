"""Warp groups that take turns in the order of the text, as one program with no barrier.

If running the groups' statements as they are written never meets a barrier that would block, that
order is one in which the GPU may run them. A kernel with no race gives the same result in all.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping

from tileops import ir

_MOST_STEPS = 2**12

Values = Mapping[ir.Var, ir.Expr]


class _OutOfOrder(Exception):
    """A wait would block, or whether it would is not known before run time."""


def in_turn(launch: ir.Launch) -> ir.Launch | None:
    tests = {n.condition for n in ir.walk(launch) if isinstance(n, ir.If) and not n.otherwise}
    groups = {test: count for test in tests if (count := _members(test, launch))}

    def rule(node: ir.Node) -> ir.Body | None:
        if isinstance(node, ir.If) and node.condition in groups and not node.otherwise:
            return node.then
        return () if is_barrier(node) else None

    joined = ir.rewrite(launch, rule)
    # What a thread does by its index would now be done by the other groups' threads too.
    if _is_by_thread(joined):
        return None
    try:
        _Phases(groups).run(launch.body, {}, arrivals=0)
    except _OutOfOrder:
        return None
    return joined


def is_barrier(node: ir.Node) -> bool:
    return isinstance(node, ir.TileOp) and node.op in ("wait", "arrive")


def _is_by_thread(launch: ir.Launch) -> bool:
    return any(
        node in launch.thread_vars
        or (isinstance(node, ir.Buffer) and node.scope in ("local", "var"))
        or (isinstance(node, ir.TileOp) and node.op == "atomic")
        for node in ir.walk(launch.body)
    )


def _members(condition: ir.Expr, launch: ir.Launch) -> int:
    """How many threads it holds for. 0 if it depends on more than their indices."""
    count = 0
    for place in itertools.product(*(map(ir.const, range(size)) for size in launch.threads)):
        test = ir.substitute(condition, dict(zip(launch.thread_vars, place, strict=True)))
        if not isinstance(test, ir.Const):
            return 0
        count += bool(test.value)
    return count


class _Phases:
    def __init__(self, groups: Mapping[ir.Expr, int]) -> None:
        self.groups, self.steps = groups, 0
        self.needed: dict[ir.Load, int] = {}
        self.arrived: Counter[ir.Load] = Counter()

    def run(self, body: ir.Body, values: Values, arrivals: int) -> None:
        """`arrivals` is the size of the group that runs the body."""
        for statement in body:
            match statement:
                case ir.Let(var, value):
                    values = {**values, var: ir.substitute(value, values)}
                case ir.Store(buffer, at, ir.Const(count)) if buffer.scope == "barrier":
                    self.needed[ir.Load(buffer, at)] = int(count)
                case ir.TileOp("arrive", (barrier,)) if arrivals:
                    self.arrived[self._known(barrier, values)] += arrivals
                case ir.TileOp("wait", (barrier, parity)):
                    barrier = self._known(barrier, values)
                    phase = self.arrived[barrier] // self.needed[barrier]
                    if phase % 2 == _number(parity, values) % 2:
                        raise _OutOfOrder
                case _ if not any(map(is_barrier, ir.walk(statement))):
                    pass
                case ir.If(condition, then, ()) if condition in self.groups and not arrivals:
                    self.run(then, values, self.groups[condition])
                case ir.If(condition, then, otherwise):
                    self.run(then if _number(condition, values) else otherwise, values, arrivals)
                case ir.For(var, start, stop, inner):
                    for step in range(_number(start, values), _number(stop, values)):
                        self.steps += 1
                        if self.steps > _MOST_STEPS:
                            raise _OutOfOrder
                        self.run(inner, {**values, var: ir.const(step, var.dtype)}, arrivals)
                case _:
                    raise _OutOfOrder

    def _known(self, barrier: ir.Node, values: Values) -> ir.Load:
        found = ir.substitute(barrier, values)
        if not isinstance(found, ir.Load) or found not in self.needed:
            raise _OutOfOrder
        return found


def _number(expression: ir.Node, values: Values) -> int:
    found = ir.substitute(expression, values)
    if not isinstance(found, ir.Const):
        raise _OutOfOrder
    return int(found.value)
