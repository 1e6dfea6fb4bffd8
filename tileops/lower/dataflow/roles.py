"""Warp specialisation undone: a producer's loops and its consumers', as one nest.

The producer fills a ring of tiles ahead of the consumer, and barriers hand each tile over. With all
in step, each tile is read just after it is written, and the barriers have nothing to order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tileops import ir

from .statements import multiplies
from .turns import in_turn, is_barrier
from .zipping import barriers, zipped


def in_lockstep(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, lambda node: _launch(node) if isinstance(node, ir.Launch) else None)


def _launch(launch: ir.Launch) -> ir.Launch | None:
    """With no barrier, unless it has roles of another form. Their barriers are then refused."""
    if not barriers(launch):
        return None
    threads = {*launch.thread_vars}
    for let in (node for node in ir.walk(launch) if isinstance(node, ir.Let)):
        threads |= {let.var} if _uses(let.value, threads) else set()

    def is_role(node: ir.Node) -> bool:
        return isinstance(node, ir.If) and _uses(node.condition, threads) and bool(barriers(node))

    def roles(node: ir.Node) -> list[ir.Body]:
        """The arms of a chain of tests."""
        assert isinstance(node, ir.If)
        is_chain = len(node.otherwise) == 1 and is_role(node.otherwise[0])
        return [node.then, *(roles(node.otherwise[0]) if is_chain else [node.otherwise])]

    def joined(node: ir.Node) -> ir.Body | None:
        bodies = [*_apart(sorted(map(_picked, roles(node)), key=multiplies), launch)]
        producer, *consumers = bodies
        # They go in this order, so nothing may come back from one but barriers.
        returns = any(
            ir.written_buffers(one) & ir.read_buffers(other)
            for one in consumers
            for other in bodies
            if other is not one
        )
        if returns or multiplies(producer) or _uses(bodies, threads):
            return None
        return zipped(producer, consumers, launch, is_once=node in launch.body)

    tests = [node for node in ir.walk(launch) if isinstance(node, ir.If) and is_role(node)]
    later = [each.otherwise[0] for each in tests if len(each.otherwise) == 1]
    merged = ir.rewrite(launch, lambda n: joined(n) if is_role(n) and n not in later else None)
    if any(map(is_role, ir.walk(merged))):
        return in_turn(launch)
    return ir.rewrite(merged, lambda node: () if is_barrier(node) else None)


def _apart(bodies: Sequence[ir.Body], launch: ir.Launch) -> Iterator[ir.Body]:
    """Each with its own copy of a thread's buffers that several set, and no other code uses."""
    inside, everywhere = (
        Counter(each for each in ir.walk(tree) if isinstance(each, ir.Buffer))
        for tree in (bodies, launch)
    )
    setters = Counter(each for body in bodies for each in ir.written_buffers(body))
    viewed = {ir.owner(each) for each in everywhere if each.base}
    private = (each for each in setters if each.scope in ("local", "var") and each not in viewed)
    common = [
        each for each in private if setters[each] > 1 and everywhere[each] == inside[each] + 1
    ]
    for body in bodies:
        twins = {each: replace(each) for each in common}
        yield (*map(ir.Allocate, twins.values()), *ir.substitute(body, twins)) if twins else body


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
