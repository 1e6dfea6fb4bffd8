"""The kernel in the few forms of statement that lockstep needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from tileops import ir

# In nodes. The back end's time to plan a launch grows much faster than the launch's length.
_LONGEST_PIECE = 800
# What these count for, since each becomes many instructions.
_EXPANDED = {"fma": 40, "reinterpret": 30}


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


def in_pieces(body: ir.Body) -> Iterator[ir.Body]:
    """Runs of statements that are each short enough for a launch, as far as their loops are."""
    return _runs(_opened(body))


def _length(statement: ir.Stmt) -> int:
    nodes = ir.walk(statement)
    return sum(_EXPANDED.get(node.op, 1) if isinstance(node, ir.Call) else 1 for node in nodes)


def _runs(statements: Iterable[ir.Stmt]) -> Iterator[ir.Body]:
    run: list[ir.Stmt] = []
    total = 0
    for statement in statements:
        if total + (length := _length(statement)) > _LONGEST_PIECE and total > _LONGEST_PIECE // 4:
            yield tuple(run)
            run, total = [], 0
        run.append(statement)
        total += length
    yield tuple(run)


def _opened(body: ir.Body) -> Iterator[ir.Stmt]:
    """A long branch as several short ones, with the names that they share set between them."""
    for statement in body:
        if (
            not isinstance(statement, ir.If)
            or _length(statement) <= _LONGEST_PIECE
            or any(
                getattr(each, "result", None) for each in (*statement.then, *statement.otherwise)
            )
        ):
            yield statement
        else:
            taken = ir.Var("taken", "bool")
            yield ir.Let(taken, statement.condition, location=statement.location)
            yield from _under(taken, statement.then)
            yield from _under(ir.call("not", taken), statement.otherwise)


def _under(test: ir.Expr, arm: ir.Body) -> Iterator[ir.Stmt]:
    for names, group in groupby(_opened(arm), lambda each: isinstance(each, ir.Let | ir.Allocate)):
        if not names:
            yield from (ir.If(test, run, location=run[0].location) for run in _runs(group))
            continue
        for each in group:
            loads = (node for node in ir.walk(each) if isinstance(node, ir.Load))
            if isinstance(each, ir.Let) and any(load.buffer.scope == "global" for load in loads):
                each = replace(each, value=ir.select(test, each.value, ir.const(0, each.var.dtype)))
            yield each
