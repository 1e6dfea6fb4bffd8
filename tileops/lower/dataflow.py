"""Pass 1: execute a GPU kernel symbolically, and keep only what it stores in global memory.

Fragments, shared memory and registers are forwarded into the expressions that read them. Block,
thread and loop indices all become plain axes, so nothing is left of the thread model.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tileops import ir

from . import algebra, indices
from .algebra import cast, every, given, labelled, negate, select, substitute
from .codes import CONSTRUCT, DEPENDENCE, DTYPE, SIZE, refuse
from .dtypes import STORAGE
from .functions import LOWERED
from .memory import Memory, linearised
from .operators import INDEX_DTYPES, as_index, choose, convert, operate
from .program import Nest, Program, Store
from .recurrences import Entangled, Loop
from .terms import FALSE, INDEX, TRUE, ZERO, Tensor, Term, literal, make, variable

MOST_UNROLLED = 64
_LONGEST_LOOP = 2**24
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def extract_dataflow(kernel: ir.Kernel, sizes: Mapping[str, int]) -> Program:
    execution = _Execution(kernel.location, sizes)
    parameters = tuple(map(execution.parameter, kernel.params))
    execution.run(kernel.body)
    defined = algebra.rewriter(
        lambda term: algebra.constant(0, term.dtype) if term.op == "undefined" else None
    )
    return Program(kernel.name, kernel.location, parameters, tuple(execution.nests)).mapped(defined)


class _Execution:
    def __init__(self, location: ir.Location, sizes: Mapping[str, int]) -> None:
        self.location, self.sizes = location, sizes
        self.values: dict[ir.Var, Term] = {}
        self.memories: dict[ir.Buffer, Memory] = {}
        self.path = TRUE
        self.threads: list[Term] = []
        self.thread = ZERO
        self.identities = itertools.count()
        self.nests: list[Nest] = []

    def fresh(self, name: str, extent: int) -> Term:
        return variable(name, f"{next(self.identities)}.", extent)

    def checked(self, dtype: str, what: str) -> str:
        if dtype not in STORAGE:
            refuse(DTYPE, f"{what} is {dtype}, which the chip lacks", self.location)
        return dtype

    def size(self, extent: ir.Expr) -> int:
        term = self.term(extent)
        if term.op != "const":
            refuse(SIZE, f"the size `{ir.show(extent)}` is known only at run time", self.location)
        return term.data

    def parameter(self, source: ir.Buffer | ir.Var) -> Tensor | Term:
        if isinstance(source, ir.Buffer):
            return self.allocate(source).tensor
        dtype = self.checked(source.dtype, f"`{source.name}`")
        self.values[source] = make("parameter", dtype, (), (source.name,))
        return self.values[source]

    def allocate(self, buffer: ir.Buffer) -> Memory:
        dtype = self.checked(buffer.dtype, f"`{buffer.name}`")
        tensor = Tensor(buffer.name, tuple(map(self.size, buffer.shape)), dtype)
        if tensor.size >= 2**31:
            refuse(SIZE, f"`{buffer.name}` has 2**31 elements or more", self.location)
        memory = self.memories[buffer] = Memory(tensor, buffer.scope, ZERO)
        memory.owner = self.thread if memory.private else ZERO
        return memory

    @contextmanager
    def where(self, condition: Term) -> Iterator[None]:
        outer, self.path = self.path, every(self.path, condition)
        yield
        self.path = outer

    # Expressions

    def term(self, expression: ir.Expr) -> Term:
        match expression:
            case ir.Const(value, dtype):
                dtype = INDEX if dtype in INDEX_DTYPES else self.checked(dtype, "a constant")
                return algebra.constant(value, dtype)
            case ir.Var(name) if expression not in self.values:
                if name not in self.sizes:
                    refuse(SIZE, f"no value is given for the dynamic size `{name}`", self.location)
                return literal(self.sizes[name])
            case ir.Var():
                return self.values[expression]
            case ir.Load(buffer, coordinates):
                return self.read(buffer, [self.index(each) for each in coordinates])
            case ir.Cast(value, dtype):
                return convert(self.term(value), self.checked(dtype, "a cast"))
            case ir.Call("select", (condition, *arms), dtype):
                test = given(self.path, self.term(condition))
                values = []
                for arm, holds in zip(arms, (test, negate(test)), strict=True):
                    with self.where(holds):
                        values.append(self.term(arm))
                return choose(test, values[0], values[1], dtype)
            case ir.Call(op, args) if op in LOWERED:
                return operate(op, [self.term(arg) for arg in args], args[0].dtype)
        what = expression.op if isinstance(expression, ir.Call) else ir.show(expression)
        refuse(CONSTRUCT, f"`{what}` has no vector form", self.location)

    def index(self, expression: ir.Expr) -> Term:
        return as_index(self.term(expression))

    def locate(self, buffer: ir.Buffer, at: Sequence[Term]) -> tuple[Memory, Term, Term]:
        """The memory behind a buffer or a view, the element, and whether it exists."""
        memory = self.memories[ir.owner(buffer)]
        if buffer.dtype != memory.tensor.dtype:
            refuse(CONSTRUCT, f"`{buffer.name}` views memory as another dtype", self.location)
        shape = [self.size(extent) for extent in buffer.shape]
        if memory.scope != "global":
            return memory, memory.element(indices.flatten(at, shape)), TRUE
        inside = every(
            *(negate(indices.negative(coordinate)) for coordinate in at),
            *map(indices.less, at, shape),
        )
        return memory, indices.load(memory.tensor, buffer.dtype, at, shape), given(self.path, inside)

    def read(self, buffer: ir.Buffer, at: Sequence[Term]) -> Term:
        memory, element, inside = self.locate(buffer, at)
        return select(inside, memory.read(element, self.path), algebra.constant(0, buffer.dtype))

    def write(
        self, buffer: ir.Buffer, at: Sequence[Term], value: Term, axes: Sequence[Term] = ()
    ) -> None:
        memory, element, inside = self.locate(buffer, at)
        value = labelled(cast(convert(value, buffer.dtype), buffer.dtype), buffer.name)
        nest = Nest((), every(self.path, inside), (Store(element, value, self.location),))
        if memory.scope != "global" and not memory.private:
            axes = [*self.threads, *axes]
        nest = nest.changed((axis for axis in axes if any(axis in t.free for t in nest.terms)), {})
        if nest.guard is FALSE:
            return
        if memory.scope != "global":
            nest = linearised(nest)
            # Threads that store to one address race, so the first stands for all of them.
            idle = set(nest.axes) - nest.stores[0].target.free - nest.guard.free
            nest = nest.changed((a for a in nest.axes if a not in idle), dict.fromkeys(idle, ZERO))
        memory.log.append(nest)

    # Statements

    def run(self, body: ir.Body) -> None:
        for statement in body:
            if self.path is FALSE:
                return
            self.location = statement.location
            self.execute(statement)

    def execute(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Let(var, value):
                self.values[var] = labelled(self.term(value), var.name)
            case ir.Allocate(buffer):
                self.allocate(buffer)
            case ir.Store(buffer, at, value):
                self.write(buffer, [self.index(each) for each in at], self.term(value))
            case ir.If(condition, then, otherwise):
                self.branch(given(self.path, self.term(condition)), then, otherwise)
            case ir.For(var, start, stop, (ir.If(condition, (*then, ir.Break()), ()),)):
                self.search(var, self.index(start), self.index(stop), condition, tuple(then))
            case ir.For(var, start, stop, body):
                self.loop(var, self.index(start), self.index(stop), body, parallel=False)
            case ir.Parallel((var, *others), (extent, *extents), body):
                inner = replace(statement, vars=tuple(others), extents=tuple(extents))
                self.loop(var, ZERO, self.index(extent), (inner,) if others else body, True)
            case ir.Launch():
                self.launch(statement)
            case ir.TileOp("copy" | "fill" | "reduce" | "scan" | "shuffle" as op):
                getattr(self, op)(statement)
            case ir.TileOp("sync"):
                pass
            case _:
                what = getattr(statement, "op", type(statement).__name__.lower())
                refuse(CONSTRUCT, f"`{what}` has no lowering to the vector cores", self.location)

    def launch(self, launch: ir.Launch) -> None:
        if self.nests:
            refuse(CONSTRUCT, "a second `T.Kernel` would have to wait for the first", self.location)
        extents = (*map(self.size, launch.grid), *launch.threads)
        sources = (*launch.block_vars, *launch.thread_vars)
        axes = [self.fresh(var.name, size) for var, size in zip(sources, extents, strict=False)]
        self.values.update(zip(sources, (indices.plus(axis, 0) for axis in axes), strict=False))
        blocks, self.threads = axes[: len(launch.grid)], axes[len(launch.grid) :]
        self.thread = indices.flatten(self.threads[::-1], launch.threads[::-1])
        self.run(launch.body if all(extents) else ())
        outer = (*blocks[::-1], *self.threads[::-1])
        for memory in self.memories.values():
            nests = (nest for nest in memory.log if isinstance(nest, Nest))
            if memory.scope == "global":
                self.nests += (nest.changed((*outer, *nest.axes), {}) for nest in nests)

    def branch(self, condition: Term, then: ir.Body, otherwise: ir.Body) -> None:
        outputs = [memory for memory in self.memories.values() if memory.scope == "global"]
        marks = []
        for holds, body in ((condition, then), (negate(condition), otherwise)):
            marks.append([len(memory.log) for memory in outputs])
            with self.where(holds):
                self.run(body)
        for memory, start, middle in zip(outputs, *marks, strict=True):
            arms = [nest for nest in memory.log[start:] if isinstance(nest, Nest)]
            if len(arms) == 2 == middle - start + 1 and (both := _joined(condition, *arms)):
                memory.log[start:] = [both]

    def counted(self, name: str, start: Term, stop: Term) -> tuple[Term, Term]:
        """A variable for the longest that a loop can be, and whether that iteration runs."""
        count = indices.plus(stop, start, -1)
        most = indices.bounds(count)[1]
        if most > _LONGEST_LOOP and count.op != "const":
            refuse(CONSTRUCT, f"the loop over `{name}` has no bound before run time", self.location)
        counter = self.fresh(name, max(most, 1))
        return counter, indices.less(counter, count)

    def loop(self, var: ir.Var, start: Term, stop: Term, body: ir.Body, parallel: bool) -> None:
        location = self.location
        counter, runs = self.counted(var.name, start, stop)
        if counter.extent > 1:
            written = ir.written_buffers(body)
            memories = [memory for buffer, memory in self.memories.items() if buffer in written]
            loop = Loop(counter, memories, self.path, parallel)
            self.iterate(var, indices.plus(start, counter), runs, body)
            try:
                return loop.close()
            except Entangled:
                loop.abandon()
            if parallel or counter.extent > MOST_UNROLLED:
                message = f"iterations of the loop over `{var.name}` use each other's elements"
                refuse(DEPENDENCE, message, location)
        for step in map(literal, range(counter.extent)):
            self.iterate(var, indices.plus(start, step), substitute(runs, {counter: step}), body)

    def iterate(self, var: ir.Var, value: Term, runs: Term, body: ir.Body) -> None:
        self.values[var] = value
        outside = dict(self.memories)
        with self.where(runs):
            self.run(body)
        self.memories = outside

    def search(self, var: ir.Var, start: Term, stop: Term, test: ir.Expr, body: ir.Body) -> None:
        """A loop that acts at the first match and breaks. That match is a minimum."""
        counter, runs = self.counted(var.name, start, stop)
        self.values[var] = indices.plus(start, counter)
        dtype = "float32" if counter.extent <= _LONGEST_LOOP else "int32"
        missing = algebra.constant(counter.extent, dtype)
        places = select(every(runs, self.term(test)), cast(counter, dtype), missing)
        first = algebra.reduce("min", counter, places)
        position = operate("add", (cast(first, var.dtype), start), var.dtype)
        self.iterate(var, position, algebra.apply("lt", first, missing), body)

    # Tile operations

    def box(self, region: ir.Region, skip: int | None = None) -> tuple[list[Term], list[Term]]:
        """A variable for each axis of the region that is not of length one, and their guards."""
        axes, guards = [], []
        for position, extent in enumerate(map(self.index, region.extents)):
            if position != skip and extent is not literal(1):
                axis, inside = self.counted("ijklmnop"[len(axes)], ZERO, extent)
                axes.append(axis)
                guards.append(inside)
        return axes, guards

    def point(self, region: ir.Region, axes: Sequence[Term], skip: int | None = None) -> list[Term]:
        offsets = iter(axes)
        return [
            indices.plus(self.index(start), 0 if fixed else next(offsets, ZERO))
            for position, (start, extent) in enumerate(
                zip(region.starts, region.extents, strict=True)
            )
            for fixed in [position == skip or self.index(extent) is literal(1)]
        ]

    def copy(self, operation: ir.TileOp) -> None:
        source, target = _regions(operation)
        axes, guards = self.box(target)
        with self.where(every(*guards)):
            value = self.read(source.buffer, self.point(source, axes))
            self.write(target.buffer, self.point(target, axes), value, axes)

    def fill(self, operation: ir.TileOp) -> None:
        target, value = operation.operands
        assert isinstance(target, ir.Region) and isinstance(value, ir.Expr)
        axes, guards = self.box(target)
        with self.where(every(*guards)):
            self.write(target.buffer, self.point(target, axes), self.term(value), axes)

    def reduced(self, operation: ir.TileOp, axes: Sequence[Term], count: Term | None) -> Term:
        """The source combined along the operation's axis, at a point of its other axes."""
        source, target = _regions(operation)
        kind, along = operation.attributes["kind"], operation.attributes["dim"]
        op = _REDUCTIONS.get(kind.removeprefix("abs"))
        if op is None or operation.attributes.get("reverse"):
            what = f"`{operation.op}` by {kind}{' in reverse' if op else ''}"
            refuse(CONSTRUCT, f"{what} has no vector form", self.location)
        var = self.fresh("k", self.size(source.extents[along]))
        at = self.point(source, axes, along)
        at[along] = indices.plus(at[along], var)
        value = cast(self.read(source.buffer, at), target.buffer.dtype)
        value = algebra.apply("abs", value) if kind.startswith("abs") else value
        value = algebra.reduce(op, var, value, count)
        if operation.attributes.get("clear", True):
            return value
        return algebra.combine(op, self.read(target.buffer, self.point(target, axes)), value)

    def reduce(self, operation: ir.TileOp) -> None:
        source, target = _regions(operation)
        axes, _ = self.box(source, operation.attributes["dim"])
        self.write(target.buffer, self.point(target, axes), self.reduced(operation, axes, None), axes)

    def scan(self, operation: ir.TileOp) -> None:
        source, target = _regions(operation)
        along = operation.attributes["dim"]
        axes, _ = self.box(source, along)
        position = self.fresh("j", self.size(source.extents[along]))
        at = self.point(target, axes, along)
        at[along] = indices.plus(at[along], position)
        value = self.reduced(operation, axes, indices.plus(position, 1))
        self.write(target.buffer, at, value, [*axes, position])

    def shuffle(self, operation: ir.TileOp) -> None:
        value, other = operation.operands
        assert operation.result and isinstance(value, ir.Expr) and isinstance(other, ir.Expr)
        width, kind = operation.attributes["width"], operation.attributes["kind"]
        own, step = indices.remainder(self.thread, width), self.index(other)
        if kind == "xor":
            source = as_index(operate("bitwise_xor", (own, step), "int32"))
        elif kind in ("up", "down"):
            source = indices.plus(own, step, 1 if kind == "down" else -1)
        else:
            source = indices.remainder(step, width)
        source = select(every(negate(indices.negative(source)), indices.less(source, width)), source, own)
        lane = self.fresh("lane", width)
        thread = indices.plus(lane, indices.quotient(self.thread, width), width)
        shape = [axis.extent for axis in self.threads[::-1]]
        digits = {
            axis: indices.remainder(indices.quotient(thread, stride), axis.extent)
            for axis, stride in zip(self.threads[::-1], indices.strides(shape), strict=True)
        }
        body = substitute(cast(self.term(value), value.dtype), digits)
        self.values[operation.result] = algebra.build("lookup", value.dtype, (lane, source, body))


def _regions(operation: ir.TileOp) -> list[ir.Region]:
    return [operand for operand in operation.operands if isinstance(operand, ir.Region)]


def _joined(condition: Term, then: Nest, otherwise: Nest) -> Nest | None:
    """The two arms of an `if` as one store, if they write the same element."""
    if [axis.extent for axis in then.axes] != [axis.extent for axis in otherwise.axes]:
        return None
    otherwise = otherwise.changed(then.axes, dict(zip(otherwise.axes, then.axes, strict=True)))
    first, second = then.stores[0], otherwise.stores[0]
    if indices.address(first.target) is not indices.address(second.target):
        return None
    guards = given(condition, then.guard), given(negate(condition), otherwise.guard)
    value = select(condition, first.value, second.value)
    return Nest(then.axes, select(condition, *guards), (replace(first, value=value),))
