"""A product over the axes of the problem, whatever tiles and blocks the kernel cut it into.

Two uses of one product then come out as the same terms, and it is computed once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import conjuncts, every, substitute_all
from tileops.lower.terms.axes import digit_pairs, digits_of, joined_digits, narrowings, radices
from tileops.lower.terms.inequalities import somewhere
from tileops.lower.terms.nodes import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Division,
    Load,
    Negative,
    Term,
    Var,
    derived,
    find,
    free_in,
    variable,
    walk,
)

from .sums import Contraction, masked


@dataclass(frozen=True)
class Operand:
    """It is zero where the `guard` fails."""

    value: Term
    guard: Term

    @property
    def free(self) -> frozenset[Var]:
        return self.value.free | self.guard.free


@dataclass(frozen=True)
class Frame:
    """At each point of `axes`, the sum over `depth` of left * right where the `guard` holds.

    The result is read only where `wanted` holds. It may go straight to a `target`. `places` says
    where on each axis its reader stands.
    """

    axes: tuple[Var, ...]
    depth: tuple[Var, ...]
    left: Operand
    right: Operand
    guard: Term
    wanted: Term
    target: Term
    places: tuple[Term, ...]
    # The depth of the kernel's own tiles.
    grain: int

    @property
    def key(self) -> object:
        return self.axes, self.depth, self.left, self.right, self.guard

    @property
    def nonzero(self) -> Term:
        return every(*self.guards)

    @property
    def extents(self) -> tuple[int, ...]:
        return (
            *sorted(var.extent for var in self.axes),
            0,
            *sorted(var.extent for var in self.depth),
        )

    @property
    def guards(self) -> tuple[Term, ...]:
        return self.left.guard, self.right.guard, self.guard

    @property
    def coordinates(self) -> list[Term]:
        loads = find(Load, self.left.value, self.right.value, self.target)
        return [each for load in loads for each in load.at]

    @property
    def divisions(self) -> int:
        """Those in its addresses, and in the conditions by which data picks whole tiles."""
        guards = conjuncts(every(self.left.guard, self.right.guard, self.wanted))
        return len(find(Division, *self.coordinates, *filter(indices.from_data, guards)))

    def cleared(self, operand: Operand) -> Operand:
        """The operand, with zeros where its tile is skipped, or past a length that data gives.

        It may be anything there, and 0 * NaN is NaN.
        """
        limits = [*conjuncts(self.guard), *filter(indices.from_data, conjuncts(self.nonzero))]
        others = (var for var in (*self.axes, *self.depth) if var not in operand.free)
        used = somewhere(limits, {var: (ZERO, Const(var.extent - 1)) for var in others})
        return replace(operand, guard=every(operand.guard, used))

    def changed(self, values: Mapping[Var, Term], new: Mapping[Var, Term]) -> Frame:
        """`values` gives old variables in terms of new ones, and `new` the reverse."""
        first = next(iter(values))
        old = self.left.value, self.left.guard, self.right.value, self.right.guard
        *parts, guard, wanted, target = substitute_all(
            (*old, self.guard, self.wanted, self.target), values
        )
        frame = replace(
            self,
            left=Operand(*parts[:2]),
            right=Operand(*parts[2:]),
            guard=guard,
            wanted=wanted,
            target=target,
        )

        def spliced(variables: Sequence[Var]) -> tuple[Var, ...]:
            parts = (new if var is first else () if var in values else [var] for var in variables)
            return tuple(var for part in parts for var in part)

        places = dict(zip(self.axes, self.places, strict=True))
        if first in places:
            places |= dict(zip(new, substitute_all(new.values(), places), strict=True))
        axes = spliced(self.axes)
        return replace(
            frame, axes=axes, depth=spliced(self.depth), places=tuple(places[a] for a in axes)
        )


def framed(sum_: Contraction, known: Term, target: Term = ZERO) -> tuple[Term, Frame]:
    """A condition outside which the sum is zero, and the sum where it holds."""
    (left_guard, left), (right_guard, right) = masked(sum_.left), masked(sum_.right)
    guards = [
        conjuncts(every(guard, *_skipping(sum_, value)))
        for guard, value in ((left_guard, left), (right_guard, right))
    ]
    guards.append(conjuncts(sum_.guard))
    outer = every(*(each for part in guards for each in part if each.free.isdisjoint(sum_.depth)))
    inner = [every(*(each for each in part if each not in conjuncts(outer))) for part in guards]
    outer = every(outer, _has_terms(sum_))
    used = walk(left, right, *inner)
    free = free_in(left, right, *inner).difference(sum_.depth)
    axes = tuple(each for each in used if isinstance(each, Var) and each in free)
    wanted = every(*(each for each in conjuncts(every(known, outer)) if each.free <= free))
    operands = Operand(left, inner[0]), Operand(right, inner[1])
    frame = Frame(
        axes, sum_.depth, *operands, inner[2], wanted, target, axes, sum_.depth[-1].extent
    )
    return outer, _simplest(frame)


def canonical(value: Term) -> Frame:
    """Any value as the left operand of a frame, so that its uses can be told to be the same."""
    axes = tuple(each for each in walk(value) if isinstance(each, Var) and each in value.free)
    operands = Operand(value, TRUE), Operand(ONE, TRUE)
    return _simplest(Frame(axes, (), *operands, TRUE, TRUE, ZERO, axes, 1))


def _simplest(frame: Frame) -> Frame:
    seen = {frame.extents}
    while simpler := next((each for each in _simpler(frame) if each.extents not in seen), None):
        frame = simpler
        seen.add(frame.extents)
    return _renamed(frame)


def _is_length(condition: Term, depth: Sequence[Var]) -> bool:
    """Whether it limits the depth by numbers that stay the same all along it."""
    data = indices.from_data(condition)
    return isinstance(condition, Negative) and free_in(*data).isdisjoint(depth)


def _skipping(sum_: Contraction, operand: Term) -> Iterator[Term]:
    """The conditions by which data skips an operand's tiles. Those may hold anything."""
    for each in conjuncts(sum_.guard):
        if find(Load, each) and not _is_length(each, sum_.depth) and each.free <= operand.free:
            yield each


def _has_terms(sum_: Contraction) -> Term:
    """False where data gives the depth no length. The cube unit would still take one step."""
    lengths = (
        each
        for each in conjuncts(sum_.guard)
        if _is_length(each, sum_.depth) and indices.from_data(each)
    )
    return somewhere(lengths, {var: (ZERO, Const(var.extent - 1)) for var in sum_.depth})


def _simpler(frame: Frame) -> Iterator[Frame]:
    for variables, condition in ((frame.depth, frame.nonzero), (frame.axes, frame.wanted)):
        # A triangle's corner is not worth a shape of its own.
        edges = every(*(each for each in conjuncts(condition) if len(each.free) == 1))
        for var, _, stop in narrowings(variables, edges):
            # A product keeps a depth, along which its operands are padded.
            stop = max(stop, 2) if frame.depth == (var,) else stop
            if stop < var.extent:
                shorter = derived(var, stop)
                yield frame.changed(
                    {var: indices.plus(shorter, 0)}, {shorter: var} if stop > 1 else {}
                )
    for variables in (frame.depth, frame.axes):
        for upper, lower in digit_pairs(frame.coordinates, variables):
            if all(
                (upper in side.value.free) == (lower in side.value.free)
                for side in (frame.left, frame.right)
            ):
                both, values = joined_digits(upper, lower)
                joined = frame.changed(values, {both: indices.plus(lower, upper, lower.extent)})
                if joined.divisions <= frame.divisions:
                    yield joined
    variables = (*frame.axes, *frame.depth)
    for var, radix in radices(frame.coordinates, variables):
        upper, lower = digits_of(var, radix, variables)
        digits = indices.unflatten(var, (upper.extent, radix))
        yield frame.changed(
            {var: indices.plus(lower, upper, radix)}, dict(zip((upper, lower), digits, strict=True))
        )


def _renamed(frame: Frame) -> Frame:
    """With its variables named and ordered by where they first appear."""
    terms = frame.left.value, frame.right.value, *frame.guards
    variables = {*frame.axes, *frame.depth}
    order = dict.fromkeys(
        each for each in (*walk(*terms), *frame.axes, *frame.depth) if each in variables
    )
    names = {}
    for position, var in enumerate(order):
        assert isinstance(var, Var)
        names[var] = variable("k" if var in frame.depth else "i", f"#{position}.", var.extent)
    *parts, guard, wanted, target = substitute_all(
        (terms[0], terms[2], terms[1], terms[3], frame.guard, frame.wanted, frame.target), names
    )
    places = dict(zip(frame.axes, frame.places, strict=True))
    axes = [var for var in names if var in places]
    depth = [var for var in names if var not in places]
    return Frame(
        tuple(names[var] for var in axes),
        tuple(names[var] for var in depth),
        Operand(*parts[:2]),
        Operand(*parts[2:]),
        guard,
        wanted,
        target,
        tuple(places[var] for var in axes),
        frame.grain,
    )
