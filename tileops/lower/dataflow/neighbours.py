"""A row that is computed from the row before it, as a recurrence in one buffer of its own.

`x[t] = x[t - 1] + g[t]` ties the elements of `x` together. `carry = carry + g[t]` is a running sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tileops import ir

from .statements import mentions


def with_carries(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, lambda node: _carried(node) if isinstance(node, ir.For) else None)


def _carried(loop: ir.For) -> list[ir.Stmt] | None:
    named = {node.var: node.value for node in ir.walk(loop.body) if isinstance(node, ir.Let)}

    def at(indices: Sequence[ir.Expr], step: ir.Expr) -> tuple[ir.Expr, ...]:
        def rule(node: ir.Node) -> ir.Expr | None:
            if isinstance(node, ir.Var) and node in named:
                return ir.rewrite(named[node], rule)
            return step if node is loop.var else None

        return ir.substitute(ir.rewrite(tuple(indices), rule), {})

    def reads(store: ir.Store, step: ir.Expr) -> list[ir.Load]:
        """The loads in the store's value of the element that it writes at that step."""
        loads = (each for each in ir.walk(store.value) if isinstance(each, ir.Load))
        own = (each for each in loads if each.buffer is store.buffer)
        return [each for each in own if _same(at(each.indices, loop.var), at(store.indices, step))]

    uses = mentions(loop.body)
    for store in _unconditional(loop.body):
        buffer, previous = store.buffer, ir.call("sub", loop.var, 1)
        own, unchanged = reads(store, previous), reads(store, loop.var)
        counted = not any(
            isinstance(node, ir.Load) for node in ir.walk(at(store.indices, previous))
        )
        alone = own != unchanged and uses[ir.owner(buffer)] == len(own) + len(unchanged) + 1
        if buffer.scope == "global" or not (own and counted and alone):
            continue
        carry = replace(buffer, name="carry", base=None)
        held = ir.Load(carry, at(store.indices, ir.call("sub", loop.start, 1)))
        value = ir.substitute(store.value, dict.fromkeys(own, held))
        both = [
            replace(store, buffer=carry, indices=held.indices, value=value),
            replace(store, value=held),
        ]
        copy = ir.TileOp(
            "copy", (ir.whole(buffer), ir.whole(carry)), written=(1,), location=loop.location
        )
        replaced: dict[ir.Node, list[ir.Store]] = {store: both}
        body = ir.rewrite(loop.body, replaced.get)
        return [ir.Allocate(carry, location=loop.location), copy, replace(loop, body=body)]
    return None


def _unconditional(body: ir.Body) -> Iterator[ir.Store]:
    """The stores that every iteration makes, to the same columns."""
    for statement in body:
        if isinstance(statement, ir.Store):
            yield statement
        elif isinstance(statement, ir.Parallel) and ir.static_shape(statement.extents):
            yield from _unconditional(statement.body)


def _same(first: Sequence[ir.Expr], second: Sequence[ir.Expr]) -> bool:
    return all(
        ir.as_int(ir.build.difference(*pair)) == 0 for pair in zip(first, second, strict=True)
    )
