"""`continue` and `T.thread_return`, as a flag that guards what they would skip."""

from __future__ import annotations

from dataclasses import replace

from tileops import ir

from .builder import current, emit
from .values import unsupported

_FIRST = (ir.const(0),)


def leave(kind: str) -> None:
    """Mark the place. The enclosing "iteration" or "thread" resolves it as it closes."""
    current().notes["leaves"] = True
    emit(ir.TileOp("leave", attributes={"kind": kind}))


def resolved(body: ir.Body, kind: str) -> ir.Body:
    if "leaves" not in current().notes or not _leaves(body, kind):
        return body
    flag, place = ir.Buffer("goes_on", (ir.const(1),), "bool", "var"), body[0].location
    start = ir.Store(flag, _FIRST, ir.const(True, "bool"), location=place)
    return ir.Allocate(flag, location=place), start, *_guarded(body, kind, flag)


def _leaves(tree: object, kind: str) -> bool:
    marks = (node for node in ir.walk(tree) if isinstance(node, ir.TileOp) and node.op == "leave")
    return any(mark.attributes["kind"] == kind for mark in marks)


def _guarded(body: ir.Body, kind: str, flag: ir.Buffer) -> ir.Body:
    at = next((at for at, each in enumerate(body) if _leaves(each, kind)), None)
    if at is None:
        return body
    statement, place = body[at], body[at].location

    def if_on(rest: ir.Body) -> ir.Body:
        test = ir.Load(flag, _FIRST)
        return (ir.If(test, _guarded(rest, kind, flag), location=place),) if rest else ()

    match statement:
        case ir.TileOp():
            return *body[:at], ir.Store(flag, _FIRST, ir.const(False, "bool"), location=place)
        case ir.If(_, then, otherwise):
            then, otherwise = (_guarded(arm, kind, flag) for arm in (then, otherwise))
            statement = replace(statement, then=then, otherwise=otherwise)
        case ir.For(body=inner):
            statement = replace(statement, body=if_on(inner))
        case _:
            unsupported("T.thread_return inside `while` or T.Parallel")
    return *body[:at], statement, *if_on(body[at + 1 :])
