"""Execute a GPU kernel symbolically, and keep only what it stores in global memory.

Fragments, shared memory and registers are forwarded into the expressions that read them. Block,
thread and loop indices all become plain axes, so nothing is left of the thread model.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tileops import ir
from tileops.lower.codes import CONSTRUCT, DEPENDENCE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, every, given, labelled, negate, select, substitute
from tileops.lower.terms.nodes import FALSE, TRUE, ZERO, Const, Scalar, Tensor, Term, Undefined, Var
from tileops.lower.terms.operators import convert, operate
from tileops.lower.terms.program import Nest, Program

from .collectives import COLLECTIVES
from .execution import LONGEST_LOOP, Execution
from .memory import overwritten
from .recurrences import Entangled, Loop
from .selections import keep_best
from .tallies import tally, totals, with_ledgers

MOST_UNROLLED = 64
# The dialect has no scalar argument of these types, or drops its sign.
_PASSED_AS = {
    **dict.fromkeys(("bool", "uint8", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "bfloat16": "float32",
}


def extract_dataflow(kernel: ir.Kernel, sizes: Mapping[str, int]) -> Program:
    state = _Statements(kernel.location, sizes)
    parameters = tuple(map(state.parameter, kernel.params))
    state.run(kernel.body)
    defined = algebra.rewriter(
        lambda term: algebra.constant(0, term.dtype) if isinstance(term, Undefined) else None
    )
    return Program(kernel.name, kernel.location, parameters, state.nests or ()).mapped(defined)


class _Statements(Execution):
    nests: tuple[Nest, ...] | None = None
    blocks: Sequence[Var] = ()

    def parameter(self, source: ir.Buffer | ir.Var) -> Tensor | Scalar:
        if isinstance(source, ir.Buffer):
            return self.allocate(source).tensor
        dtype = self.checked(source.dtype, f"`{source.name}`")
        passed = Scalar(source.name, _PASSED_AS.get(dtype, dtype))
        self.values[source] = convert(passed, dtype)
        return passed

    def run(self, body: ir.Body) -> None:
        logs = [memory.log for memory in self.memories.values() if memory.scope == "global"]
        for statement in body if self.path is not FALSE else ():
            self.location = statement.location
            lengths = [*map(len, logs)]
            self.execute(statement)
            for log, length in zip(logs, lengths, strict=True):
                match log[length - 1 :]:
                    case [Nest() as old, Nest() as new] if both := overwritten(old, new):
                        log[-2:] = [both]

    def execute(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Let(var, value):
                self.values[var] = labelled(algebra.rounded(self.term(value)), var.name)
                self.definitions[var] = value
            case ir.Allocate(buffer):
                self.allocate(buffer)
            case ir.Store(buffer, at, value):
                self.write(buffer, [*map(self.index, at)], self.term(value))
            case ir.If(condition, then, otherwise):
                if not keep_best(self, statement):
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
            case ir.TileOp("sync_grid"):
                self.publish()
            case ir.TileOp("tally"):
                tally(self, statement)
            case ir.TileOp(op) if op in COLLECTIVES:
                COLLECTIVES[op](self, statement)
            case _:
                what = getattr(statement, "op", type(statement).__name__.lower())
                refuse(CONSTRUCT, f"`{what}` has no lowering to the vector cores", self.location)

    def launch(self, launch: ir.Launch) -> None:
        if self.nests is not None:
            refuse(CONSTRUCT, "a second `T.Kernel` would have to wait for the first", self.location)
        blocks = self.blocks = self.axes(launch.block_vars, tuple(map(self.size, launch.grid)))
        self.threads = self.axes(launch.thread_vars, launch.threads)
        self.run(with_ledgers(self, launch.body) if all(axis.extent for axis in blocks) else ())
        self.nests = (*totals(self, blocks),) + tuple(
            nest.changed((*blocks, *self.threads, *nest.axes), {})
            for memory in self.memories.values()
            for nest in memory.log
            if memory.scope == "global" and isinstance(nest, Nest)
        )

    def publish(self) -> None:
        """Let a block read what every block has stored so far. It will compute that again."""
        entries = [entry for memory in self.memories.values() for entry in memory.log]
        if self.path is not TRUE or not all(isinstance(entry, Nest) for entry in entries):
            refuse(CONSTRUCT, "`sync_grid` is inside a loop or a branch", self.location)

        def by_everyone(nest: Nest) -> Nest:
            used = [axis for axis in (*self.blocks, *self.threads) if nest.uses(axis)]
            others = {axis: self.fresh(axis.name, axis.extent) for axis in used}
            return nest.changed((*others.values(), *nest.axes), others)

        for memory in self.memories.values():
            if memory.scope == "global":
                memory.log[:] = [by_everyone(nest) for nest in memory.log if isinstance(nest, Nest)]

    def axes(self, variables: tuple[ir.Var, ...], extents: tuple[int, ...]) -> list[Var]:
        """Block or thread indices, the slowest first."""
        axes = [self.fresh(var.name, size) for var, size in zip(variables, extents, strict=False)]
        self.values.update(zip(variables, (indices.plus(axis, 0) for axis in axes), strict=False))
        return axes[::-1]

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

    def loop(self, var: ir.Var, start: Term, stop: Term, body: ir.Body, parallel: bool) -> None:
        location = self.location
        counter, runs = self.counted(var.name, indices.plus(stop, start, -1))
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
        for step in map(Const, range(counter.extent)):
            self.iterate(var, indices.plus(start, step), substitute(runs, {counter: step}), body)

    def iterate(self, var: ir.Var, value: Term, runs: Term, body: ir.Body) -> None:
        self.values[var] = value
        outside = dict(self.memories)
        with self.where(runs):
            self.run(body)
        self.memories = outside

    def search(self, var: ir.Var, start: Term, stop: Term, test: ir.Expr, body: ir.Body) -> None:
        """A loop that acts at the first match and breaks. That match is a minimum."""
        counter, runs = self.counted(var.name, indices.plus(stop, start, -1))
        self.values[var] = indices.plus(start, counter)
        dtype = "float32" if counter.extent <= LONGEST_LOOP else "int32"
        missing = algebra.constant(counter.extent, dtype)
        places = select(every(runs, self.term(test)), cast(counter, dtype), missing)
        first = algebra.reduce("min", counter, places)
        position = cast(first, var.dtype)
        position = position if start is ZERO else operate("add", (position, start), var.dtype)
        self.iterate(var, position, algebra.apply("lt", first, missing), body)


def _joined(condition: Term, then: Nest, otherwise: Nest) -> Nest | None:
    """The two arms of an `if` as one store, if they write the same element."""
    if then.shape != otherwise.shape:
        return None
    otherwise = otherwise.over(then.axes)
    first, second = then.stores[0], otherwise.stores[0]
    if indices.address(first.target) is not indices.address(second.target):
        return None
    guards = given(condition, then.guard), given(negate(condition), otherwise.guard)
    value = select(condition, first.value, second.value)
    return Nest(then.axes, select(condition, *guards), (replace(first, value=value),))
