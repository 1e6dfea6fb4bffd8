"""Take the matrix products out of a program, so that what is left reads their results."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tileops.ir import Location
from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    HALVES,
    apply,
    cast,
    conjuncts,
    constant,
    every,
    labelled,
    negate,
    rebuilt,
    select,
    substitute,
    substitute_all,
)
from tileops.lower.terms.axes import recover_axes
from tileops.lower.terms.collisions import recoverable
from tileops.lower.terms.nodes import (
    TRUE,
    Binder,
    Cast,
    Load,
    Product,
    Select,
    Tensor,
    Term,
    Var,
    find,
    free_in,
    scratch,
    walk,
)
from tileops.lower.terms.program import Nest, Program, Repeat, Stage, Store, tensors_in
from tileops.lower.tiles.views import Views

from .frames import Frame, framed
from .layout import Sides, is_box, sides_of
from .multiplications import Plan, planned
from .rows import share_rows
from .sums import contraction, gather_sums
from .tables import with_tables


def split_products(steps: Sequence[Program | Repeat[Program]]) -> list[Stage | Repeat[Stage]]:
    splitter = _Splitter()
    for step in steps:
        if isinstance(step, Repeat):
            splitter.stages.append(Repeat(step.counter, split_products(step.steps)))
            splitter.made.clear()
        else:
            splitter.program(step)
    return splitter.stages


@dataclass(frozen=True)
class _Made:
    """A product in scratch, over these of its frame's axes. It stands until an input changes."""

    tensor: Tensor
    axes: Sequence[Var]
    plan: Plan
    inputs: set[Tensor]


class _Splitter:
    def __init__(self) -> None:
        self.stages: list[Stage | Repeat[Stage]] = []
        self.made: dict[object, _Made] = {}

    def program(self, program: Program) -> None:
        rest = program
        if find(Product, *program.terms):
            tables, rest = with_tables(gather_sums(program))
            self.stages += [tables] if tables.nests else []
            rest, first = recover_axes(rest), len(self.stages)
            stored = [store.tensor for nest in rest.nests for store in nest.stores]
            alone = {tensor for tensor in stored if stored.count(tensor) == 1} - rest.read
            rest = rest.having(each for nest in rest.nests for each in self.nest(nest, alone))
            self.stages[first:], rest = share_rows(self.stages[first:], rest)
        self.stages += [rest] if rest.nests else []
        self.made = {key: m for key, m in self.made.items() if m.inputs.isdisjoint(program.written)}

    def nest(self, nest: Nest, alone: Container[Tensor]) -> Iterator[Nest]:
        """What is left of the nest. A product may go straight to a tensor that is `alone`."""
        stores = (s for s in nest.stores if not (s.tensor in alone and self.stored(nest, s)))
        nest = replace(nest, stores=tuple(stores))
        known = _known(nest)

        @cache
        def visit(term: Term) -> Term:
            if isinstance(term, Product):
                return apply("mul", *(cast(visit(each), term.dtype) for each in term.args))
            if sum_ := contraction(term):
                outer, frame = framed(sum_, every(*known.get(term, ())))
                result = self.result(frame, nest, term)
                return labelled(select(visit(outer), result, constant(0, term.dtype)), term.label)
            return labelled(rebuilt(term, map(visit, term.args)), term.label)

        if nest.stores:
            yield nest.mapped(visit)

    def stored(self, nest: Nest, store: Store) -> bool:
        """Have the cube unit make the store, if its value is a product and at most a rounding."""
        value = store.value
        if isinstance(value, Cast) and value.dtype in HALVES and value.value.dtype == "float32":
            value = value.value
        sum_ = contraction(value)
        if not (sum_ and sum_.depth and nest.guard is TRUE and value.free == {*nest.axes}):
            return False
        outer, frame = framed(sum_, TRUE, store.target)
        target = frame.target
        assert isinstance(target, Load)
        inside = all(map(indices.within, target.at, target.shape)) and not indices.from_data(target)
        distinct = recoverable(target).issuperset(frame.axes)
        if outer is not TRUE or frame.key in self.made or not (inside and distinct):
            return False
        sides = sides_of(frame, target)
        down = sides.rows and indices.stride(indices.address(target), sides.rows[-1]) == 1
        sides = sides.swapped if down and sides.columns else sides
        fits = is_box(target, sides.rows, sides.columns, Views())
        return fits and bool(self.multiply(frame, sides, target, store.location))

    def result(self, frame: Frame, nest: Nest, term: Term) -> Load:
        if not all(axis.extent for axis in frame.axes):
            refuse(DEPENDENCE, "a product depends on a recurrence around it", nest.location)
        made = self.made[frame.key] = self.made.get(frame.key) or self.make(frame, nest, term)
        work, wanted = made.plan.multiplication, substitute(frame.wanted, made.plan.flattened)
        work.wanted = [each for each in work.wanted if each in conjuncts(wanted)]
        at = substitute_all(made.axes, dict(zip(frame.axes, frame.places, strict=True)))
        return indices.load(made.tensor, term.dtype, at, made.tensor.shape)

    def make(self, frame: Frame, reader: Nest, term: Term) -> _Made:
        """In scratch whose rows run the way that its first reader does."""
        sides, places = sides_of(frame), dict(zip(frame.axes, frame.places, strict=True))
        down = free_in(*(places[var] for var in sides.rows))
        if down.intersection(reader.axes[-1:]) and free_in(*frame.places) <= {*reader.axes}:
            sides = sides.swapped
        others = [var for var in frame.axes if var not in (*sides.rows, *sides.columns)]
        # Pages of columns lie side by side, as the columns of one long row.
        pages = [var for var in others if var not in sides.operands[0].free]
        axes = [*(var for var in others if var not in pages), *sides.rows, *pages, *sides.columns]
        tensor = scratch(term.label or "product", [var.extent for var in axes], term.dtype)
        element = indices.load(tensor, tensor.dtype, axes, tensor.shape)
        inputs = tensors_in(frame.left.value, frame.right.value, frame.nonzero, frame.wanted)
        return _Made(tensor, axes, self.multiply(frame, sides, element, reader.location), inputs)

    def multiply(self, frame: Frame, sides: Sides, target: Load, location: Location) -> Plan:
        plan = planned(frame, sides, target, location)
        for program in plan.operands:
            self.program(program)
        self.stages.append(plan.multiplication)
        return plan


def _known(nest: Nest) -> dict[Term, list[Term]]:
    """For each term, the conditions that hold wherever its value is used."""
    known: dict[Term, list[Term]] = {}

    def used(term: Term, facts: Sequence[Term]) -> None:
        known[term] = [each for each in known.get(term, facts) if each in facts]

    for term in nest.terms:
        used(term, () if term is nest.guard else conjuncts(nest.guard))
    for term in reversed(walk(*nest.terms)):
        bound = term.bound if isinstance(term, Binder) else ()
        facts = [each for each in known[term] if each.free.isdisjoint(bound)]
        added: Sequence[Term] = [TRUE] * len(term.args)
        if isinstance(term, Select):
            added = TRUE, term.condition, negate(term.condition)
        for arg, condition in zip(term.args, added, strict=True):
            used(arg, [*facts, *conjuncts(condition)])
    return known
