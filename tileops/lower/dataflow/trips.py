"""A bound on a loop whose count comes from data: it ends before it leaves the tensors it walks."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from functools import partial

from tileops import ir

from .execution import LONGEST_LOOP, Execution


def most_trips(state: Execution, var: ir.Var, body: ir.Body) -> int | None:
    """The first value of `var` that is outside every such tensor, even with no offset from data."""
    nodes = [*ir.walk(body)]
    named = state.definitions | {node.var: node.value for node in nodes if isinstance(node, ir.Let)}

    def at(index: ir.Expr, step: int) -> int:
        def rule(node: ir.Node) -> ir.Expr | None:
            if isinstance(node, ir.Var) and node in named:
                return ir.rewrite(named[node], rule)
            if isinstance(node, ir.Var):
                return ir.const(step if node is var else state.sizes.get(node.name, 0), "int64")
            return ir.const(0, node.dtype) if isinstance(node, ir.Load) else None

        with suppress(ZeroDivisionError):
            return ir.as_int(ir.substitute(ir.rewrite(index, rule), {})) or 0
        return 0

    walked = {
        (index, state.size(size))
        for node in nodes
        if isinstance(node, ir.Load | ir.Store | ir.Region) and node.buffer.scope == "global"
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
