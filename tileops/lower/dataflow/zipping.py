"""The bodies of a producer and its consumers as one, loop by loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from tileops import ir

from .turns import is_barrier


def barriers(tree: object) -> list[ir.TileOp]:
    return [node for node in ir.walk(tree) if isinstance(node, ir.TileOp) and is_barrier(node)]


def zipped(
    producer: ir.Body, consumers: Sequence[ir.Body], launch: ir.Launch, is_once: bool
) -> ir.Body | None:
    """None unless each passes its barriers in one nest, and as often as the others."""
    # The barriers that give a tile back have nothing to order, once all are in step.
    bodies = [_without(producer, "wait"), *(_without(each, "arrive") for each in consumers)]
    return _Zipper(launch).bodies(bodies, ir.const(0) if is_once else None)


def _without(body: ir.Body, op: str) -> ir.Body:
    return ir.rewrite(body, lambda n: () if isinstance(n, ir.TileOp) and n.op == op else None)


class _Zipper:
    """`done` is how often a body has run before, or None if that is not known."""

    def __init__(self, launch: ir.Launch) -> None:
        self.launch = launch
        self.named = {n.var: n.value for n in ir.walk(launch) if isinstance(n, ir.Let)}

    def bodies(self, bodies: Sequence[ir.Body], done: ir.Expr | None) -> ir.Body | None:
        holders = [[each for each in body if barriers(each)] for body in bodies]
        if all(is_barrier(each) for held in holders for each in held):
            given, *taken = map(_named, bodies)
            agree = all(given.keys() == each.keys() and each <= given for each in taken)
            # What a consumer does before it waits would now come after the producer's step.
            early = [[*takewhile(lambda each: not is_barrier(each), body)] for body in bodies[1:]]
            is_safe = ir.written_buffers(bodies[0]).isdisjoint(ir.read_buffers(early))
            return tuple(each for body in bodies for each in body) if agree and is_safe else None
        if any(len(held) != 1 for held in holders):
            return None
        nests = [held[0] for held in holders]
        nest = self.branches(nests, done) or self.loops(nests, done)
        cuts = [(body, body.index(own)) for body, own in zip(bodies, nests, strict=True)]
        before = (each for body, at in cuts for each in body[:at])
        return nest and (*before, *nest, *(each for body, at in cuts for each in body[at + 1 :]))

    def branches(self, nests: Sequence[ir.Stmt], done: ir.Expr | None) -> ir.Body | None:
        tests = [each for each in nests if isinstance(each, ir.If) and not each.otherwise]
        conditions = {self.spelled_out(each.condition) for each in tests}
        if len(tests) < len(nests) or len(conditions) > 1 or ir.read_buffers([*conditions]):
            return None
        is_early = isinstance(done, ir.Var) and _holds_at_first(conditions.pop(), done)
        body = self.bodies([each.then for each in tests], done if is_early else None)
        return body and (replace(tests[0], then=body),)

    def spelled_out(self, value: ir.Expr) -> ir.Expr:
        return ir.rewrite(
            value, lambda n: self.spelled_out(self.named[n]) if n in self.named else None
        )

    def loops(self, nests: Sequence[ir.Stmt], done: ir.Expr | None) -> ir.Body | None:
        loops = [each for each in nests if isinstance(each, ir.For)]
        if len(loops) < len(nests) or len({(each.start, each.stop) for each in loops}) > 1:
            return None
        first, trips = loops[0], ir.as_int(ir.build.difference(loops[0].stop, loops[0].start))
        steps = ir.call("sub", first.var, first.start)
        earlier = ir.call("mul", done, trips) if done and trips else None
        self.named |= {each.var: first.var for each in loops[1:]}
        before: list[ir.Stmt] = []
        bodies = []
        for loop in loops:
            # Each counter that the loop carries is computed from its variable.
            computed = []
            for store in _counts(loop):
                counter = ir.Load(store.buffer, store.indices)
                start, began = ir.Var(store.buffer.name, counter.dtype), self.start(store.buffer)
                value = ir.call("add", began, earlier) if began and earlier else counter
                before.append(ir.Let(start, ir.cast(value, start.dtype), location=store.location))
                count = ir.call("add", start, ir.cast(steps, counter.dtype))
                computed.append(replace(store, value=count))
            body = loop.body if loop is first else ir.substitute(loop.body, {loop.var: first.var})
            bodies.append((*computed, *body))
        merged = self.bodies(bodies, earlier and ir.call("add", earlier, steps))
        return merged and (*before, replace(first, body=merged))

    def start(self, counter: ir.Buffer) -> ir.Const | None:
        """Its first value, if only its loop ever changes that."""
        stores = [
            n for n in ir.walk(self.launch) if isinstance(n, ir.Store) and n.buffer is counter
        ]
        is_plain = len(stores) == 2 and stores[0] in self.launch.body
        return stores[0].value if is_plain and isinstance(stores[0].value, ir.Const) else None


def _counts(loop: ir.For) -> list[ir.Store]:
    """The stores that add one to a variable which the loop sets nowhere else."""
    stored = Counter(node.buffer for node in ir.walk(loop.body) if isinstance(node, ir.Store))
    return [
        each
        for each in loop.body
        if isinstance(each, ir.Store)
        and each.buffer.scope == "var"
        and stored[each.buffer] == 1
        and each.value == ir.call("add", ir.Load(each.buffer, each.indices), 1)
    ]


def _holds_at_first(condition: ir.Expr, var: ir.Var) -> bool:
    """Whether it stays false as the variable grows, once it is."""
    if not isinstance(condition, ir.Call) or condition.op != "lt":
        return False
    terms = ir.build.linear_terms(ir.call("sub", *condition.args))
    return terms.pop(var, 0) >= 0 and not any(node is var for node in ir.walk([*terms]))


def _named(body: ir.Body) -> Counter[ir.Buffer]:
    operands = (each.operands[0] for each in barriers(body))
    return Counter(each.buffer for each in operands if isinstance(each, ir.Load))
