"""A bound on a loop whose count comes from data: it ends before it leaves the tensors it walks."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from functools import partial

from tileops import ir
from tileops.lower.terms.nodes import Scalar

from .execution import LONGEST_LOOP, Execution


def most_trips(state: Execution, var: ir.Var, body: ir.Body) -> int | None:
    """The first value of `var` that is outside every such tensor, even with no offset from data."""
    nodes = [*ir.walk(body)]
    named = state.definitions | {node.var: node.value for node in nodes if isinstance(node, ir.Let)}

    def inlined(node: ir.Node) -> ir.Expr | None:
        return (
            ir.rewrite(named[node], inlined) if isinstance(node, ir.Var) and node in named else None
        )

    def opened(node: ir.Node) -> ir.Expr | None:
        """An index that is clamped gives way to what is clamped, and data to zero."""
        if isinstance(node, ir.Call) and node.op == "min":
            growing = [arm for arm in node.args if var in ir.walk(arm)]
            return growing[0] if len(growing) == 1 else None
        return ir.const(0, node.dtype) if isinstance(node, ir.Load) else None

    def at(index: ir.Expr, step: int) -> int:
        variables = (node for node in ir.walk(index) if isinstance(node, ir.Var))
        sizes = {each: state.size(each) if each.name in state.sizes else 0 for each in variables}
        values = {each: ir.const(size, "int64") for each, size in sizes.items()}
        with suppress(ZeroDivisionError):
            return ir.as_int(ir.substitute(index, values | {var: ir.const(step, "int64")})) or 0
        return 0

    def is_counted(condition: ir.Expr) -> bool:
        parts = [*ir.walk(ir.rewrite(condition, inlined))]
        passed = any(
            isinstance(state.values.get(each), Scalar) for each in parts if isinstance(each, ir.Var)
        )
        return var in parts and not passed and not any(isinstance(each, ir.Load) for each in parts)

    # A tensor that is read only at some steps says nothing of the others.
    sometimes = {
        id(inner)
        for node in nodes
        if (isinstance(node, ir.If) and is_counted(node.condition))
        or (isinstance(node, ir.Call) and node.op == "select" and is_counted(node.args[0]))
        for inner in ir.walk(node)
    }
    walked = {
        (ir.rewrite(ir.rewrite(index, inlined), opened), state.size(size))
        for node in nodes
        if isinstance(node, ir.Load | ir.Store | ir.Region) and node.buffer.scope == "global"
        if id(node) not in sometimes
        for index, size in zip(
            node.starts if isinstance(node, ir.Region) else node.indices,
            node.buffer.shape,
            strict=True,
        )
    }
    ends = (
        bisect_left(range(LONGEST_LOOP), size, key=partial(at, index))
        for index, size in walked
        if at(index, LONGEST_LOOP) >= size
    )
    return max(ends, default=None)
