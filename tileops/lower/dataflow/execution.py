"""The state of a symbolic execution: the value of each name, and the contents of each buffer."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tileops import ir
from tileops.lower.codes import CONSTRUCT, DTYPE, SIZE, refuse
from tileops.lower.passes.bits import reinterpreted
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.passes.functions import LOWERED
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, every, given, labelled, negate, select
from tileops.lower.terms.nodes import (
    FALSE,
    INDEX,
    TRUE,
    ZERO,
    Const,
    Load,
    Size,
    Tensor,
    Term,
    Var,
    variable,
)
from tileops.lower.terms.operators import INDEX_DTYPES, as_index, choose, convert, operate
from tileops.lower.terms.program import Nest, Program, Repeat, Store

from .memory import Memory, linearised

LONGEST_LOOP = 2**24


class Execution:
    """One thread of one block stands for all: their indices are variables, and run in lockstep."""

    def __init__(
        self,
        location: ir.Location,
        sizes: Mapping[str, int | Size],
        patient: bool = False,
        dtypes: Container[str] = STORAGE,
    ) -> None:
        self.location, self.sizes, self.dtypes = location, sizes, dtypes
        # Whether to take more launches where forwarding would grow large or lose an order.
        self.patient = patient
        # The launches that are already decided, and how many loops await their closing.
        self.steps: list[Program | Repeat[Program]] = []
        self.open_loops = 0
        # How often the kernel names each buffer, and which global ones it reads.
        self.mentions: Mapping[ir.Buffer, int] = {}
        self.inputs: set[ir.Buffer] = set()
        self.multiplies = False
        self.blocks: list[Var] = []
        self.values: dict[ir.Var, Term] = {}
        self.definitions: dict[ir.Var, ir.Expr] = {}
        self.memories: dict[ir.Buffer, Memory] = {}
        # The condition under which the current statement runs.
        self.path: Term = TRUE
        self.threads: list[Var] = []
        # A thread's value and its partner's, as one term over a variable that is 0 or 1.
        self.partners: dict[tuple[Term, Term], tuple[Var, Term]] = {}
        self._identities = itertools.count()

    @property
    def thread(self) -> Term:
        return indices.flatten(self.threads, [axis.extent for axis in self.threads])

    def fresh(self, name: str, extent: int) -> Var:
        return variable(name, f"{next(self._identities)}.", extent)

    def counted(self, name: str, count: Term, most: int | None = None) -> tuple[Var, Term]:
        """A variable for the longest that a loop can be, and whether that iteration runs."""
        most = min(indices.bounds(count)[1], most or 2**63)
        if most > LONGEST_LOOP and not isinstance(count, Const):
            refuse(CONSTRUCT, f"the loop over `{name}` has no bound before run time", self.location)
        counter = self.fresh(name, max(most, 1))
        return counter, indices.less(counter, count)

    def checked(self, dtype: str, what: str) -> str:
        if dtype not in self.dtypes:
            refuse(DTYPE, f"{what} is {dtype}, which the chip lacks", self.location)
        return dtype

    def size(self, extent: ir.Expr) -> int:
        term = self.term(extent)
        if not isinstance(term, Const):
            refuse(SIZE, f"the size `{ir.show(extent)}` is known only at run time", self.location)
        return term.value

    def shape(self, buffer: ir.Buffer) -> tuple[int, ...]:
        """A parameter's axis that is a run-time size has that size's capacity."""
        passed = buffer.scope == "global" and ir.owner(buffer) is buffer
        named = (
            self.sizes.get(n.name) if passed and isinstance(n, ir.Var) else None
            for n in buffer.shape
        )
        return tuple(
            size.capacity if isinstance(size, Size) else self.size(extent)
            for size, extent in zip(named, buffer.shape, strict=True)
        )

    def allocate(self, buffer: ir.Buffer) -> Memory:
        dtype = self.checked(buffer.dtype, f"`{buffer.name}`")
        sizes = (self.sizes.get(n.name) if isinstance(n, ir.Var) else None for n in buffer.shape)
        varying = tuple((axis, size) for axis, size in enumerate(sizes) if isinstance(size, Size))
        tensor = Tensor(buffer.name, self.shape(buffer), dtype, varying=varying)
        if not indices.is_addressable(tensor.shape):
            message = f"an axis or a stride of `{buffer.name}` has 2**31 elements or more"
            refuse(SIZE, message, self.location)
        memory = self.memories[buffer] = Memory(tensor, buffer.scope, ZERO)
        memory.owner = self.thread if memory.private else ZERO
        return memory

    @contextmanager
    def where(self, condition: Term) -> Iterator[None]:
        outer, self.path = self.path, every(self.path, condition)
        try:
            yield
        finally:
            self.path = outer

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        self.open_loops += 1
        try:
            yield
        finally:
            self.open_loops -= 1

    def term(self, expression: ir.Expr) -> Term:
        match expression:
            case ir.Const(value, dtype):
                dtype = INDEX if dtype in INDEX_DTYPES else self.checked(dtype, "a constant")
                return algebra.constant(value, dtype)
            case ir.Var(name) if expression not in self.values:
                if name not in self.sizes:
                    refuse(SIZE, f"no value is given for the dynamic size `{name}`", self.location)
                size = self.sizes[name]
                return size.index if isinstance(size, Size) else Const(size)
            case ir.Var():
                return self.values[expression]
            case ir.Load(buffer, coordinates):
                return self.read(buffer, [*map(self.index, coordinates)])
            case ir.Cast() if quotient := _as_division(expression):
                return self.term(quotient)
            case ir.Cast(value, dtype):
                return convert(self.term(value), self.checked(dtype, "a cast"))
            case ir.Call("select", (condition, chosen, otherwise), dtype):
                test = given(self.path, self.term(condition))
                with self.where(test):
                    first = self.term(chosen)
                with self.where(negate(test)):
                    return choose(test, first, self.term(otherwise), dtype)
            case ir.Call("reinterpret", (value,), dtype):
                source = cast(self.term(value), value.dtype)
                return reinterpreted(source, self.checked(dtype, "a cast"))
            case ir.Call(op, args) if op in LOWERED:
                operands = [*map(self.term, args)]
                return self.across_threads(op, operands) or operate(op, operands, args[0].dtype)
        what = expression.op if isinstance(expression, ir.Call) else ir.show(expression)
        refuse(CONSTRUCT, f"`{what}` has no vector form", self.location)

    def index(self, expression: ir.Expr) -> Term:
        return as_index(self.term(expression))

    def across_threads(self, op: str, operands: Sequence[Term]) -> Term | None:
        """One step of a shuffle reduction, as a reduction over the two threads."""
        if op not in algebra.ASSOCIATIVE or operands[0].dtype not in algebra.REDUCIBLE:
            return None
        left, right = operands
        both = self.partners.get((left, right)) or self.partners.get((right, left))
        return both and algebra.reduce(op, *both)

    def locate(self, buffer: ir.Buffer, at: Sequence[Term]) -> tuple[Memory, Load, Term]:
        """The memory behind a buffer or a view, the element, and whether it exists."""
        memory = self.memories[ir.owner(buffer)]
        if buffer.dtype != memory.tensor.dtype:
            refuse(CONSTRUCT, f"`{buffer.name}` views memory as another dtype", self.location)
        if memory.tensor.varying and ir.owner(buffer) is not buffer:
            refuse(SIZE, f"`{buffer.name}` views a tensor of a run-time size", self.location)
        shape = self.shape(buffer)
        if memory.scope != "global":
            return memory, memory.element(indices.flatten(at, shape)), TRUE
        inside = given(self.path, every(*map(algebra.in_range, at, map(self.term, buffer.shape))))
        return memory, indices.load(memory.tensor, buffer.dtype, at, shape), inside

    def read(self, buffer: ir.Buffer, at: Sequence[Term]) -> Term:
        memory, element, inside = self.locate(buffer, at)
        return select(inside, memory.read(element, self.path), algebra.constant(0, buffer.dtype))

    def write(
        self, buffer: ir.Buffer, at: Sequence[Term], value: Term, axes: Sequence[Var] = ()
    ) -> None:
        """Store at every point of `axes`."""
        memory, element, inside = self.locate(buffer, at)
        value = labelled(cast(convert(value, buffer.dtype), buffer.dtype), buffer.name)
        nest = Nest((), every(self.path, inside), (Store(element, value, self.location),))
        if memory.scope != "global" and not memory.private:
            axes = [*self.threads, *axes]
        nest = nest.changed((axis for axis in axes if nest.uses(axis)), {})
        if nest.guard is FALSE:
            return
        if memory.scope != "global":
            nest = linearised(nest)
            # Threads that store to one address race, so the first stands for all of them.
            idle = set(nest.axes) - nest.stores[0].target.free - nest.guard.free
            nest = nest.changed((a for a in nest.axes if a not in idle), dict.fromkeys(idle, ZERO))
        memory.log.append(nest)


def _as_division(expression: ir.Cast) -> ir.Expr | None:
    """A GPU divides a float32 by a whole number faster as a product in float64."""
    match expression:
        case ir.Cast(ir.Call("mul", (ir.Cast(value, "float64"), ir.Const(factor))), "float32"):
            if value.dtype == "float32" and 2**-24 < abs(factor) < 1:
                divisor = round(1 / factor)
                return ir.call("div", value, float(divisor)) if factor == 1 / divisor else None
    return None
