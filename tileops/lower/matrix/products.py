"""Take the matrix products out of a program, so that what is left reads their results."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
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
from tileops.lower.terms.axes import nowhere, recover_axes
from tileops.lower.terms.collisions import recoverable
from tileops.lower.terms.nodes import (
    TRUE,
    Binder,
    Cast,
    Load,
    Negative,
    Product,
    Rounded,
    Select,
    Tensor,
    Term,
    Var,
    find,
    free_in,
    scratch,
    variable,
    walk,
)
from tileops.lower.terms.program import Nest, Program, Repeat, Stage, Store, tensors_in
from tileops.lower.tiles.views import Views

from .borders import bordered
from .cube import Multiplication
from .frames import Frame, framed
from .layout import Chain, Sides, counted, is_box, sides_of, size, staged
from .sums import Contraction, contraction, gather_sums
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
    """A product in scratch: its `element` over its frame's axes, and the tensors that it read."""

    element: Load
    multiplication: Multiplication
    flattened: Mapping[Var, Term]
    inputs: set[Tensor]


class _Splitter:
    def __init__(self) -> None:
        self.stages: list[Stage | Repeat[Stage]] = []
        self.made: dict[object, _Made] = {}

    def program(self, program: Program) -> None:
        if find(Product, *program.terms):
            tables, program = with_tables(gather_sums(program))
            self.stages += [tables] if tables.nests else []
            program = recover_axes(program)
            stores = [store.tensor for nest in program.nests for store in nest.stores]
            read = set().union(*(nest.read for nest in program.nests))
            alone = {tensor for tensor in stores if stores.count(tensor) == 1} - read
            rest = program.having(each for nest in program.nests for each in self.nest(nest, alone))
        else:
            rest = program
        self.stages += [rest] if rest.nests else []
        self.made = {key: m for key, m in self.made.items() if m.inputs.isdisjoint(program.written)}

    def nest(self, nest: Nest, alone: Container[Tensor]) -> Iterator[Nest]:
        """What is left of the nest. A product may be stored at once in a tensor that is `alone`."""
        stores = (s for s in nest.stores if not (s.tensor in alone and self.stored_whole(nest, s)))
        nest = replace(nest, stores=tuple(stores))
        known = _known(nest)

        @cache
        def visit(term: Term) -> Term:
            if isinstance(term, Product):
                return apply("mul", *(cast(visit(each), term.dtype) for each in term.args))
            if sum_ := contraction(term):
                return labelled(
                    self.result(sum_, every(*known[term]), nest, term.label), term.label
                )
            return labelled(rebuilt(term, map(visit, term.args)), term.label)

        if nest.stores:
            yield nest.mapped(visit)

    def stored_whole(self, nest: Nest, store: Store) -> bool:
        """Have the cube unit make the store, if its value is a product and nothing more."""
        value = store.value
        while isinstance(value, Rounded) or (isinstance(value, Cast) and value.dtype in HALVES):
            value = value.args[0]
        sum_ = contraction(value)
        plain = (
            store.value.dtype in (value.dtype, *HALVES)
            and len(find(Cast, store.value)) - len(find(Cast, value)) <= 1
        )
        if not (
            sum_ and sum_.depth and plain and nest.guard is TRUE and value.free == {*nest.axes}
        ):
            return False
        if value.dtype != "float32" and store.value.dtype != value.dtype:
            return False
        outer, frame = framed(sum_, TRUE, store.target)
        target = frame.target
        if (
            outer is not TRUE
            or frame.key in self.made
            or not isinstance(target, Load)
            or indices.from_data(target)
        ):
            return False
        if not all(map(indices.within, target.at, target.shape)) or not recoverable(target) >= {
            *frame.axes
        }:
            return False
        sides = sides_of(frame, target)
        if (
            sides.rows
            and indices.stride(indices.address(target), sides.rows[-1]) == 1
            and sides.columns
        ):
            sides = sides.swapped
        if not is_box(target, sides.rows, sides.columns, Views()):
            return False
        self.multiply(frame, sides, target, store.location)
        return True

    def result(self, sum_: Contraction, known: Term, nest: Nest, name: str | None) -> Term:
        outer, frame = framed(sum_, known)
        if any(not axis.extent for axis in frame.axes):
            refuse(DEPENDENCE, "a product depends on a recurrence around it", nest.location)
        if made := self.made.get(frame.key):
            wanted = conjuncts(substitute(frame.wanted, made.flattened))
            made.multiplication.wanted = [
                each for each in made.multiplication.wanted if each in wanted
            ]
        else:
            sides = sides_of(frame)
            places = dict(zip(frame.axes, frame.places, strict=True))
            across = free_in(*(places[var] for var in sides.rows))
            if nest.axes and nest.axes[-1] in across and free_in(*frame.places) <= {*nest.axes}:
                sides = sides.swapped
            chains = (*sides.rows, *sides.columns)
            others = [var for var in frame.axes if var not in chains]
            # Pages of columns lie side by side, as the columns of one long row.
            pages = [var for var in others if var not in sides.operands[0].free]
            axes = [
                *(var for var in others if var not in pages),
                *sides.rows,
                *pages,
                *sides.columns,
            ]
            tensor = scratch(name or "product", [var.extent for var in axes], sum_.dtype)
            element = indices.load(tensor, tensor.dtype, axes, tensor.shape)
            made = self.made[frame.key] = self.multiply(frame, sides, element, nest.location)
        axes = [var for var in _ordered(made.element) if var in frame.axes]
        at = substitute_all(axes, dict(zip(frame.axes, frame.places, strict=True)))
        tensor = made.element.tensor
        value = indices.load(tensor, tensor.dtype, at, [var.extent for var in axes])
        return select(self.plain(outer, nest), value, constant(0, tensor.dtype))

    def plain(self, term: Term, nest: Nest) -> Term:
        """A condition with its own products taken out."""
        if not find(Product, term):
            return term
        (rest,) = self.nest(
            replace(nest, guard=term, stores=(Store(nowhere(), TRUE, nest.location),)), ()
        )
        return rest.guard

    def multiply(self, frame: Frame, sides: Sides, target: Load, location: Location) -> _Made:
        chains = sides.rows, sides.columns, sides.depth
        extents = size(sides.rows), size(sides.columns), sides.padded_depth
        m, n, k = (
            variable(name, "#side", extent) for name, extent in zip("mnk", extents, strict=True)
        )
        loads = []
        for operand, load, chain, var in zip(
            sides.operands, sides.in_place, chains, (m, n), strict=False
        ):
            if not load:
                copies, operand = bordered(frame.cleared(operand), location)
                self.stages += copies
                nests, load = staged(operand, chain, sides, (*frame.axes, *frame.depth), location)
                self.program(Program(load.tensor.name, location, tuple(nests)))
            loads.append(counted(load, [(chain, var), (sides.depth, k)]))
        flattened = {
            var: digit
            for chain, whole in zip(chains, (m, n, k), strict=True)
            for var, digit in zip(chain, _digits(whole, chain), strict=True)
        }
        guard = every(frame.guard, frame.left.guard, frame.right.guard)
        wanted, nonzero = (
            [
                each
                for each in conjuncts(substitute(condition, flattened))
                if _decides(each, (m, n, k))
            ]
            for condition in (frame.wanted, guard)
        )
        multiplication = Multiplication(
            tuple(var for var in frame.axes if var not in flattened),
            m,
            n,
            (*(var for var in frame.depth if var not in flattened), k),
            loads[0],
            loads[1],
            counted(target, [(sides.rows, m), (sides.columns, n)]),
            wanted,
            nonzero,
            # Past a length that data gives, an operand may hold anything, and 0 * NaN is NaN.
            frame.grain if any(sides.in_place) and indices.from_data(guard) else k.extent,
            location,
        )
        self.stages.append(multiplication)
        inputs = tensors_in(frame.left.value, frame.right.value, guard, frame.wanted)
        return _Made(target, multiplication, flattened, inputs)


def _ordered(element: Load) -> list[Var]:
    address = indices.address(element)
    return sorted(element.free, key=lambda var: -(indices.stride(address, var) or 0))


def _digits(whole: Var, chain: Chain) -> list[Term]:
    shape = [var.extent for var in chain]
    return [indices.plus(whole, 0)] if len(chain) == 1 else indices.unflatten(whole, shape)


def _decides(condition: Term, sides: Sequence[Var]) -> bool:
    """Whether a condition can be tested once for a whole tile."""
    if not isinstance(condition, Negative) or find(Product, condition):
        return False
    return free_in(*indices.from_data(condition)).isdisjoint(sides)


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
