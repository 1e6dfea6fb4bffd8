"""Updates of a fragment by every iteration of a parallel loop, as a reduction after that loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from tileops import ir

from .statements import mentions


def with_reductions(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(
        kernel, lambda node: _Staging(node).body() if isinstance(node, ir.Parallel) else None
    )


def _updated(node: ir.Node) -> ir.Buffer | None:
    match node:
        case ir.TileOp("atomic", (ir.Region(buffer), ir.Expr()), result=None):
            return buffer if buffer.scope == "fragment" else None
    return None


class _Staging:
    """Each iteration keeps its own term. Loops that accumulate then add the terms up."""

    def __init__(self, loop: ir.Parallel) -> None:
        self.loop = loop
        self.before: list[ir.Stmt] = []
        self.after: list[ir.Stmt] = []

    def body(self) -> ir.Body | None:
        loop = self.loop
        updates = Counter(filter(None, map(_updated, ir.walk(loop))))
        if not updates or any(mentions(loop.body)[each] != updates[each] for each in updates):
            return None
        staged = ir.rewrite(loop, lambda node: self.staged(node) if _updated(node) else None)

        def placed(node: ir.Node) -> ir.Stmt | None:
            if isinstance(node, ir.Stmt) and node.location is ir.NOWHERE:
                return replace(node, location=loop.location)
            return None

        return ir.rewrite((*self.before, staged, *self.after), placed)

    def staged(self, update: ir.Node) -> ir.Body | None:
        assert isinstance(update, ir.TileOp)
        (target, value), op, loop = update.operands, update.attributes["kind"], self.loop
        assert isinstance(target, ir.Region) and isinstance(value, ir.Expr)
        buffer, at, nodes = target.buffer, target.starts, [*ir.walk(loop.body)]
        varying = {*loop.vars, *(node.var for node in nodes if isinstance(node, ir.For | ir.Let))}
        is_plain = all(each in loop.vars or varying.isdisjoint(ir.walk(each)) for each in at)
        if not is_plain and any(update in ir.walk(n) for n in nodes if isinstance(n, ir.For)):
            return None
        nothing = ir.build.identity(op, buffer.dtype)
        term = self.kept("term", nothing)
        stores = [_store(term, ir.call(op, term, value))]
        if is_plain:
            self.after.append(self.summed(ir.Load(buffer, at), op, term, parallel=at))
            return tuple(stores)
        # Each element looks through all the terms for those that were meant for it.
        own = tuple(ir.Var("element") for _ in at)
        mine: ir.Expr = term
        for index, var in zip(at, own, strict=True):
            place = self.kept("place", ir.const(0, index.dtype))
            stores.append(_store(place, index))
            mine = ir.select(ir.call("eq", place, var), mine, nothing)
        self.after.append(
            ir.Parallel(own, buffer.shape, (self.summed(ir.Load(buffer, own), op, mine),))
        )
        return tuple(stores)

    def kept(self, name: str, initial: ir.Expr) -> ir.Load:
        """This iteration's element of a new fragment."""
        buffer = ir.Buffer(name, self.loop.extents, initial.dtype, "fragment")
        fill = ir.TileOp("fill", (ir.whole(buffer), initial), written=(0,))
        self.before += ir.Allocate(buffer), fill
        return ir.Load(buffer, self.loop.vars)

    def summed(
        self, total: ir.Load, op: str, term: ir.Expr, parallel: Collection[ir.Expr] = ()
    ) -> ir.Stmt:
        fresh = {var: ir.Var(var.name, var.dtype) for var in self.loop.vars}
        nest: ir.Stmt = ir.substitute(_store(total, ir.call(op, total, term)), fresh)
        axes = zip(self.loop.vars[::-1], self.loop.extents[::-1], strict=True)
        for var, extent in sorted(axes, key=lambda axis: axis[0] in parallel):
            if var in parallel:
                nest = ir.Parallel((fresh[var],), (extent,), (nest,))
            else:
                nest = ir.For(fresh[var], ir.const(0), extent, (nest,))
        return nest


def _store(element: ir.Load, value: ir.Expr) -> ir.Store:
    return ir.Store(element.buffer, element.indices, value)
