"""What a buffer holds during symbolic execution: the stores to it, newest last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    conjuncts,
    constant,
    every,
    given,
    negate,
    select,
    substitute,
    substitute_all,
)
from tileops.lower.terms.axes import split_digits, trim
from tileops.lower.terms.nodes import FALSE, TRUE, ZERO, Load, Tensor, Term, Undefined, Var, node
from tileops.lower.terms.program import Nest, Store

_MOST_ARMS = 16


@dataclass(frozen=True)
class Iteration:
    """Marks the place in a log where the current iteration of a loop began."""

    counter: Var


@node
class Carried(Term):
    """What an element held as the iteration began. It is resolved as the loop closes."""

    memory: Memory
    loop: Iteration
    address: Term
    owner: Term
    dtype: str


@dataclass(eq=False)
class Memory:
    """`owner` is the thread index if each thread has its own copy of the buffer.

    A ledger is the memory of one atomic statement: its stores are to be combined `by` an operator.
    """

    tensor: Tensor
    scope: str
    owner: Term
    log: list[Nest | Iteration] = field(default_factory=list)
    by: str | None = None

    @property
    def private(self) -> bool:
        return self.scope in ("local", "var")

    def __repr__(self) -> str:
        return self.tensor.name

    def element(self, address: Term) -> Load:
        return indices.load(self.tensor, self.tensor.dtype, (address,), (self.tensor.size,))

    def carried(self, loop: Iteration, address: Term) -> Carried:
        return Carried(self, loop, address, self.owner, self.tensor.dtype)

    def read(self, element: Load, known: Term, until: int | None = None) -> Term:
        """An element's value after `until` entries, simplified for use where `known` holds."""
        address = indices.address(element)
        # Kernels rely on registers that start as zero. Nothing can rely on shared memory.
        unset = {"global": element, "shared": Undefined(self.tensor.dtype)}
        value = unset.get(self.scope, constant(0, self.tensor.dtype))
        cases = []
        for entry in reversed(self.log[:until]):
            if isinstance(entry, Iteration):
                value = self.carried(entry, address)
                break
            found = writer(entry, address)
            if found is None:
                message = f"`{self.tensor.name}` is read after a store whose index has no inverse"
                refuse(DEPENDENCE, message, entry.location)
            condition = given(known, found[0])
            if condition is TRUE:
                value = found[1]
                break
            if condition is not FALSE:
                cases.append((condition, found[1]))
                known = every(known, negate(condition))
        unwritten = isinstance(value, Carried | Undefined)
        return (unwritten and len(cases) > 2 and _covering(cases)) or _chosen(cases, value)


def _chosen(cases: Sequence[tuple[Term, Term]], otherwise: Term) -> Term:
    for condition, stored in reversed(cases):
        otherwise = select(condition, stored, otherwise)
    return otherwise


def _covering(cases: Sequence[tuple[Term, Term]]) -> Term | None:
    """The value of the first case that holds, if one always does: they are the arms of `if`s."""
    cases = [case for case in cases if case[0] is not FALSE]
    if cases and cases[0][0] is TRUE:
        return cases[0][1]
    if not 0 < len(cases) <= _MOST_ARMS:
        return None
    test, arms = conjuncts(cases[0][0])[0], []
    for known in (test, negate(test)):
        rest = [(given(known, condition), value) for condition, value in cases]
        if rest == cases or not (arm := _covering(rest)):
            return None
        arms.append(arm)
    return select(test, *arms)


def linearised(nest: Nest) -> Nest:
    """The nest over variables in which its address is linear, as far as there are any."""
    while True:
        simpler = trim(nest) or split_digits(nest, [indices.address(nest.stores[0].target)])
        if simpler is None:
            return nest
        nest = simpler


def writer(nest: Nest, address: Term) -> tuple[Term, Term] | None:
    """Whether the nest writes an address, and the value. None if several points might."""
    (store,) = nest.stores
    written = indices.address(store.target)
    steps = {axis: indices.stride(written, axis) or 0 for axis in nest.axes}
    if not indices.are_digits((step, axis.extent) for axis, step in steps.items()):
        return None
    first = {axis: indices.plus(ZERO, (axis.extent - 1) * (steps[axis] < 0)) for axis in steps}
    offset = indices.plus(address, substitute(written, first), -1)
    conditions, point = [negate(indices.negative(offset))], {}
    for axis in sorted(steps, key=lambda axis: -abs(steps[axis])):
        step = abs(steps[axis])
        digit, offset = indices.quotient(offset, step), indices.remainder(offset, step)
        conditions.append(indices.less(digit, axis.extent))
        point[axis] = indices.plus(first[axis], digit, 1 if steps[axis] > 0 else -1)
    guard, value = substitute_all((nest.guard, store.value), point)
    return every(*conditions, indices.less(offset, 1), guard), value


def overwritten(earlier: Nest, later: Nest) -> Nest | None:
    """Two stores in a row as one, if they have the same targets and one's guard covers both."""
    if earlier.shape != later.shape:
        return None
    later = later.over(earlier.axes)
    (first,), (second,) = earlier.stores, later.stores
    if first.target is not second.target:
        return None
    if given(earlier.guard, later.guard) is TRUE:
        return later
    if given(later.guard, earlier.guard) is not TRUE:
        return None
    value = select(given(earlier.guard, later.guard), second.value, first.value)
    return Nest(earlier.axes, earlier.guard, (Store(second.target, value, second.location),))


def iteration_of(nest: Nest, loop: Var) -> Nest:
    """A nest that writes, at each address of `nest`, the iteration of the loop that writes it."""
    (store,) = nest.stores
    marked = Store(store.target, loop, store.location)
    return linearised(Nest((loop, *nest.axes), nest.guard, (marked,)))
