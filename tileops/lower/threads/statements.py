"""Statements in lockstep. What threads may disagree on is a mask, and the rest is control flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

from tileops import ir
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, constant, every, given, negate, select
from tileops.lower.terms.nodes import FALSE, INDEX, TRUE, ZERO, Const, Negative, Term
from tileops.lower.terms.operators import convert, operate
from tileops.lower.terms.program import Store
from tileops.lower.tiles.nodes import Assign

from .arguments import Argument
from .block import PRIVATE, Block
from .collectives import COLLECTIVES
from .lanes import element, is_fixed
from .memories import Table, assign

# Rounds of doubling length, which together are as long as an int32 can count.
_ROUNDS = 31
_WIDEST_RUN = 16


class Lockstep(Block):
    # Whether each thread is running its own share of a `Parallel`.
    dealt = False

    def run(self, body: ir.Body) -> None:
        for statement in body if self.path is not FALSE else ():
            self.location = self.lanes.location = statement.location
            self.lanes.forget()
            names = self.values, self.places
            if any(hasattr(statement, suite) for suite in ir.SUITES):
                self.values, self.places = dict(self.values), dict(self.places)
            self.execute(statement)
            self.values, self.places = names

    def execute(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Let(var, value):
                self.values[var] = self.named(var.name, self.term(value))
            case ir.Allocate(buffer):
                if buffer in self.used:
                    self.places[buffer] = self.place(buffer)
            case ir.Store(buffer, at, value):
                self.write(buffer, [*map(self.index, at)], self.term(value))
            case ir.If(condition, then, otherwise):
                self.branch(given(self.path, self.term(condition)), then, otherwise)
            case ir.For(var, start, stop, body):
                if not self.store_run(statement):
                    self.loop(var, self.term(start), self.term(stop), body)
            case ir.While(condition, body):
                self.repeat(condition, body)
            case ir.Parallel(variables, extents, body):
                with self.points(extents) as point:
                    self.values.update(zip(variables, point, strict=True))
                    self.run(body)
            case ir.TileOp("copy" | "fill"):
                self.move(statement)
            case ir.TileOp(op, result=result) if op in COLLECTIVES:
                found = COLLECTIVES[op](self, statement)
                if result and found:
                    self.values[result] = found
            case _:
                what = getattr(statement, "op", type(statement).__name__.lower())
                refuse(CONSTRUCT, f"`{what}` has no lowering where it stands", self.location)

    def branch(self, condition: Term, then: ir.Body, otherwise: ir.Body) -> None:
        lanes = self.lanes
        if isinstance(condition, Const):
            return self.run(then if condition is TRUE else otherwise)
        parts = algebra.conjuncts(condition)
        changing = every(*(each for each in parts if not is_fixed(each)))
        condition = every(*filter(is_fixed, parts), lanes.tested(changing))
        for holds, body in ((condition, then), (negate(condition), otherwise)):
            if not body:
                continue
            if not lanes.varies(holds):
                with lanes.branch(lanes.scalar(holds)), self.knowing(holds):
                    self.run(body)
                continue
            with self.among(holds), self.unless_idle(holds, body):
                self.run(body)

    @contextmanager
    def knowing(self, condition: Term) -> Iterator[None]:
        """For a condition that control flow has made true, and so needs no mask."""
        outer = covered, mask = self.summary
        self.summary = (*covered, *algebra.conjuncts(condition)), mask
        with self.where(condition):
            yield
        self.summary = outer

    @contextmanager
    def unless_idle(self, condition: Term, body: ir.Body) -> Iterator[None]:
        """Skip long work that no thread takes part in."""
        long = any(isinstance(each, ir.For | ir.While | ir.TileOp) for each in ir.walk(body))
        limits = [each for each in algebra.conjuncts(condition) if isinstance(each, Negative)]
        tests = limits if is_fixed(condition) else [self.summary[1]]
        needed = every(*map(self.lanes.anywhere, tests if long else ()))
        with self.lanes.branch(self.lanes.scalar(needed)):
            yield

    def loop(self, var: ir.Var, start: Term, stop: Term, body: ir.Body) -> None:
        lanes, start = self.lanes, self.named("start", start)
        count = self.named("count", operate("sub", (stop, start), var.dtype))
        longest = cast(count, INDEX)
        if lanes.varies(count) or (lanes.varies(self.path) and not is_fixed(count)):
            longest = lanes.extreme("max", longest, self.active)
        if indices.bounds(longest)[1] < 1:
            return
        with lanes.steps(var.name, longest) as step, self.knowing(indices.less(step, longest)):
            runs = operate("lt", (step, count), var.dtype) if lanes.varies(count) else TRUE
            with self.among(runs if is_fixed(runs) else lanes.tested(runs)):
                self.values[var] = self.named(var.name, operate("add", (start, step), var.dtype))
                self.run(body)

    def repeat(self, condition: ir.Expr, body: ir.Body) -> None:
        """The dialect has no `while`. A round that doubles wastes at most half of its steps."""
        lanes = self.lanes
        if any(isinstance(n, ir.Load) and n.buffer in self.outputs for n in ir.walk(condition)):
            refuse(CONSTRUCT, "this `while` may wait for another block's store", self.location)
        going, length = lanes.cleared("going", "float32"), lanes.cleared("length", "int32", 1)
        assign(lanes, going, constant(1, "float32"), self.active)
        assign(lanes, length, constant(1, "int32"), TRUE)
        goes = apply("lt", constant(0, "float32"), lanes.term(going))
        count = cast(element(length, ZERO), INDEX)
        with lanes.loop("round", Const(_ROUNDS)):
            with lanes.loop("turn", count), lanes.branch(indices.less(ZERO, count)):
                with self.among(lanes.tested(goes)):
                    holds = every(self.active, convert(self.term(condition), "bool"))
                    assign(lanes, going, cast(holds, "float32"), TRUE)
                anyone = lanes.scalar(lanes.anywhere(goes))
                kept = select(anyone, count, ZERO)
                lanes.emit(Assign(length, (ZERO,), kept))
                with lanes.branch(anyone), self.among(lanes.tested(goes)):
                    self.run(body)
            lanes.emit(Assign(length, (ZERO,), indices.times(count, 2)))

    @contextmanager
    def points(self, extents: Sequence[ir.Expr], alone: bool = False) -> Iterator[list[Term]]:
        """The points of a box, dealt out to the threads in turn unless each walks it `alone`."""
        lanes, alone = self.lanes, alone or self.dealt
        if not alone and lanes.varies(self.path):
            refuse(CONSTRUCT, "only some of the threads share this work", self.location)
        limits = [*map(self.index, extents)]
        shape = [self.counted("i", limit)[0].extent for limit in limits]
        takers = 1 if alone else lanes.threads
        outer, self.dealt = self.dealt, True
        with lanes.steps("turn", Const(-(-prod(shape) // takers))) as turn:
            position = indices.plus(ZERO if alone else lanes.thread, turn, takers)
            point = indices.unflatten(position, shape)
            inside = every(indices.less(position, prod(shape)), *map(indices.less, point, limits))
            with self.among(inside if is_fixed(inside) else lanes.tested(inside)):
                yield point
        self.dealt = outer

    def move(self, operation: ir.TileOp) -> None:
        regions = [each for each in operation.operands if isinstance(each, ir.Region)]
        if len({ir.owner(each.buffer) for each in regions}) < len(regions):
            refuse(CONSTRUCT, "a buffer is copied into itself", self.location)
        target, other = regions[-1], operation.operands[operation.op == "fill"]
        alone = any(each.buffer.scope in PRIVATE for each in regions)

        def at(region: ir.Region, point: Sequence[Term]) -> list[Term]:
            offsets = iter(point)
            return [
                indices.plus(self.index(start), ZERO if ir.as_int(extent) == 1 else next(offsets))
                for start, extent in zip(region.starts, region.extents, strict=True)
            ]

        with self.points([e for e in target.extents if ir.as_int(e) != 1], alone) as point:
            if isinstance(other, ir.Region):
                self.write(
                    target.buffer, at(target, point), self.read(other.buffer, at(other, point))
                )
            else:
                self.write(target.buffer, at(target, point), self.term(other))

    def store_run(self, loop: ir.For) -> bool:
        """Store each thread's short vector to global memory in one piece, if that is the loop."""
        match loop, ir.static_shape((loop.start, loop.stop)):
            case ir.For(var, body=(ir.Store(buffer, at, value),)), (0, width):
                pass
            case _:
                return False
        owner, loads = ir.owner(buffer), [n for n in ir.walk(loop) if isinstance(n, ir.Load)]
        parts = self.ratios(buffer)[1]
        if owner.scope != "global" or not 1 < width * parts <= _WIDEST_RUN:
            return False
        if any(ir.owner(load.buffer) is owner for load in loads):
            return False
        # Loads in the address are made once, so that equal addresses are equal terms.
        moving = [load for load in ir.walk(at) if isinstance(load, ir.Load)]
        if any(var in ir.walk(load) for load in moving):
            return False
        names: dict[Any, ir.Var] = {load: ir.Var("place", load.dtype) for load in moving}
        self.values.update((name, self.term(load)) for load, name in names.items())
        places = []
        for self.values[var] in map(Const, range(width)):
            places.append([self.index(each) for each in ir.substitute(at, names)])
        (start, inside), *others = (self.address(buffer, each) for each in places)
        if others != [(indices.plus(start, offset), inside) for offset in range(1, width)]:
            return False
        memory, lanes = self.places[owner], self.lanes
        assert isinstance(memory, Argument)
        line = Table(
            lanes.blank(f"{owner.name}_line", owner.dtype, lanes.threads * width * parts),
            owner.dtype,
        )
        with lanes.steps(var.name, Const(width)) as self.values[var]:
            first = indices.times(indices.plus(self.values[var], lanes.thread, width), parts)
            stored = self.term(value)
            for offset, piece in enumerate(self.pieces(buffer, stored)):
                line.write(lanes, indices.plus(first, offset), piece, TRUE)
        with self.where(inside):
            first = indices.times(start, parts)
            store = Store(memory.at(first), stored, loop.body[0].location)
            self.races.note(store, width * parts, self.path)
            memory.send(lanes, first, line.tile, self.active)
        return True
