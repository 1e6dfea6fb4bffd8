"""Warp specialisation undone: a producer's loop and its consumer's, as one loop.

The producer fills a ring of tiles ahead of the consumer, and barriers hand each tile over. With the
two in step, each tile is read just after it is written, and the barriers have nothing to order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from tileops import ir

from .statements import multiplies, read_buffers
from .turns import in_turn, is_barrier


def in_lockstep(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, lambda node: _launch(node) if isinstance(node, ir.Launch) else None)


def _launch(launch: ir.Launch) -> ir.Launch | None:
    """With no barrier, unless it has roles of another form. Their barriers are then refused."""
    if not _barriers(launch):
        return None
    threads = {*launch.thread_vars}
    for let in (node for node in ir.walk(launch) if isinstance(node, ir.Let)):
        threads |= {let.var} if _uses(let.value, threads) else set()

    def is_role(node: ir.Node) -> bool:
        return isinstance(node, ir.If) and _uses(node.condition, threads) and bool(_barriers(node))

    def joined(node: ir.Node) -> ir.Body | None:
        if (
            not isinstance(node, ir.If)
            or not is_role(node)
            or _uses((node.then, node.otherwise), threads)
        ):
            return None
        producer, consumer = sorted((_picked(node.then), _picked(node.otherwise)), key=multiplies)
        # The producer goes first, so nothing may come back to it but barriers.
        returned = read_buffers(producer) & ir.written_buffers(consumer)
        return None if multiplies(producer) or returned else _zipped(producer, consumer)

    zipped = ir.rewrite(launch, joined)
    if any(map(is_role, ir.walk(zipped))):
        return in_turn(launch)
    return ir.rewrite(zipped, lambda node: () if is_barrier(node) else None)


def _zipped(producer: ir.Body, consumer: ir.Body) -> ir.Body | None:
    """The two bodies as one, if each passes its barriers in one loop, and as often as the other."""
    first, second = ([each for each in body if _barriers(each)] for body in (producer, consumer))
    if all(map(is_barrier, (*first, *second))):
        given, taken = _named(producer, "arrive"), _named(consumer, "wait")
        return (*producer, *consumer) if given.keys() == taken.keys() and taken <= given else None
    match first, second:
        case [ir.For(var, start, stop) as ahead], [ir.For() as behind] if (start, stop) == (
            behind.start,
            behind.stop,
        ):
            (begun, filling), (ready, using) = _counted(ahead), _counted(behind)
            body = _zipped(filling, ir.substitute(using, {behind.var: var}))
            at, to = producer.index(ahead), consumer.index(behind)
            before = (*producer[:at], *begun, *consumer[:to], *ready)
            return body and (
                *before,
                replace(ahead, body=body),
                *producer[at + 1 :],
                *consumer[to + 1 :],
            )
    return None


def _counted(loop: ir.For) -> tuple[ir.Body, ir.Body]:
    """What to do before the loop, and a body that computes each counter that it used to carry."""
    before: list[ir.Stmt] = []
    computed: list[ir.Stmt] = []
    stores = [node for node in ir.walk(loop.body) if isinstance(node, ir.Store)]
    for store in (each for each in loop.body if isinstance(each, ir.Store)):
        counter = ir.Load(store.buffer, store.indices)
        once = [each.buffer for each in stores].count(store.buffer) == 1
        if once and store.buffer.scope == "var" and store.value == ir.call("add", counter, 1):
            first = ir.Var(store.buffer.name, counter.dtype)
            before.append(ir.Let(first, counter, location=store.location))
            steps = ir.cast(ir.call("sub", loop.var, loop.start), counter.dtype)
            computed.append(replace(store, value=ir.call("add", first, steps)))
    return tuple(before), (*computed, *loop.body)


def _picked(body: ir.Body) -> ir.Body:
    """A loop over the ring's slots that acts only at the current one, as the action at that one."""
    named = {node.var: node.value for node in ir.walk(body) if isinstance(node, ir.Let)}

    def rule(node: ir.Node) -> ir.Body | None:
        match node:
            case ir.For(
                var,
                ir.Const(0),
                slots,
                (ir.If(ir.Call("eq", (ir.Var() as slot, other)), then, ()),),
            ):
                value = named.get(slot)
                ring = isinstance(value, ir.Call) and (value.op, value.args[-1]) == (
                    "floormod",
                    slots,
                )
                return ir.substitute(then, {var: slot}) if ring and other is var else None
        return None

    return ir.rewrite(body, rule)


def _uses(tree: object, variables: Collection[ir.Var]) -> bool:
    return any(isinstance(node, ir.Var) and node in variables for node in ir.walk(tree))


def _barriers(tree: object) -> list[ir.TileOp]:
    return [node for node in ir.walk(tree) if isinstance(node, ir.TileOp) and is_barrier(node)]


def _named(body: ir.Body, op: str) -> Counter[ir.Buffer]:
    operands = (each.operands[0] for each in _barriers(body) if each.op == op)
    return Counter(each.buffer for each in operands if isinstance(each, ir.Load))
