"""The kernel in the few forms of statement that lockstep needs."""

from __future__ import annotations

from dataclasses import replace

from tileops import ir


def waits_for_grid(tree: object) -> bool:
    return any(isinstance(each, ir.TileOp) and each.op == "sync_grid" for each in ir.walk(tree))


def plain(body: ir.Body) -> ir.Body:
    """With no `break`, and no loop of known length around a `sync_grid`."""

    def rule(node: ir.Node) -> ir.Body | None:
        if isinstance(node, ir.For | ir.While) and _breaks(node.body):
            return _without_breaks(node)
        if isinstance(node, ir.For) and waits_for_grid(node.body):
            limits = ir.static_shape((node.start, node.stop))
            steps = [ir.Let(node.var, ir.const(each)) for each in range(*limits or (0,))]
            return tuple(each for step in steps for each in (step, *node.body)) if limits else None
        return None

    return ir.rewrite(body, rule)


def _breaks(tree: object) -> bool:
    """Inner loops have lost theirs already."""
    return any(isinstance(each, ir.Break) for each in ir.walk(tree))


def _without_breaks(loop: ir.For | ir.While) -> ir.Body:
    flag, at = ir.Buffer("left", (ir.const(1),), "int32", "var"), (ir.const(0),)
    stays, place = ir.call("eq", ir.Load(flag, at), 0), loop.location

    def guarded(body: ir.Body) -> ir.Body:
        cut = next((position for position, each in enumerate(body) if _breaks(each)), None)
        if cut is None:
            return body
        leaving, rest = body[cut], guarded(body[cut + 1 :])
        if isinstance(leaving, ir.If):
            arms = replace(
                leaving, then=guarded(leaving.then), otherwise=guarded(leaving.otherwise)
            )
            return (*body[:cut], arms, ir.If(stays, rest, location=place))
        return (*body[:cut], ir.Store(flag, at, ir.const(1), location=leaving.location))

    body = guarded(loop.body)
    if isinstance(loop, ir.While):
        loop = replace(loop, condition=ir.call("and", stays, loop.condition), body=body)
    else:
        loop = replace(loop, body=(ir.If(stays, body, location=place),))
    return ir.Allocate(flag, location=place), loop
