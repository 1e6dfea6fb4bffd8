"""Trade the GPU's block, thread and loop indices for the axes of the problem itself.

Indices that only ever appear as digits of one number fuse; a guard on an axis shortens it; and an
axis that is divided splits into its digits. `(bx * 256 + i) // 56 % 7` is then just a variable.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise, product

from tileops.ir import NOWHERE

from . import indices
from .algebra import conjuncts, every, given, negate, substitute_all
from .nodes import (
    FALSE,
    TRUE,
    Binder,
    Division,
    Load,
    Negative,
    Quotient,
    Reduce,
    Select,
    Sum,
    Tensor,
    Term,
    Var,
    derived,
    find,
    free_in,
)
from .program import Nest, Program, Store

# A division that addresses nothing is computed in float32 unless splitting leaves rows this long.
_SHORTEST_ROW = 16
_SHORTEST_SEGMENT = 256
EXACT_IN_FLOAT32 = 2**22
MOST_PIECES = 8


def recover_axes(program: Program) -> Program:
    nests = (each for nest in program.nests for each in _straight(fused(nest)))
    merged = merge(nest for nest in nests if nest.guard is not FALSE)
    return program.having(piece for nest in merged for piece in _segmented(_split(nest)))


def merge(nests: Iterable[Nest]) -> list[Nest]:
    """Join nests that run over the same points, so that their stores share work."""
    merged: list[Nest] = []
    for nest in nests:
        for position, other in enumerate(merged):
            if nest.shape != other.shape:
                continue
            renamed = nest.over(other.axes)
            if renamed.guard is other.guard and sequential(renamed) == sequential(other):
                merged[position] = replace(other, stores=other.stores + renamed.stores)
                break
        else:
            merged.append(nest)
    return merged


def sequential(nest: Nest) -> frozenset[Var]:
    """The axes along which a running result advances."""
    return free_in(*(term.count for term in find(Binder, *nest.terms))).intersection(nest.axes)


def fused(nest: Nest) -> Nest:
    while nest.guard is not FALSE:
        address = indices.address(nest.stores[0].target)
        simpler = trim(nest) or _fuse(nest, address) or split_digits(nest, [address])
        if simpler is None:
            break
        nest = simpler
    address = indices.address(nest.stores[0].target)
    steps = {axis: indices.stride(address, axis) for axis in nest.axes}
    # An axis along which data moves the address is the slowest: no copy runs along it.
    order = sorted(nest.axes, key=lambda axis: (steps[axis] is not None, -abs(steps[axis] or 0)))
    guard = every(*(_as_edge(each, nest.stores[0].target) for each in conjuncts(nest.guard)))
    return replace(nest, axes=tuple(order), guard=guard)


def _as_edge(condition: Term, target: Load) -> Term:
    """A count of whole vectors that ends with the tensor, as its edge, where a copy can stop."""
    for division in find(Quotient, condition) if isinstance(condition, Negative) else ():
        for at, size in zip(target.at, target.shape, strict=True):
            whole = indices.less(indices.quotient(at, division.divisor), size // division.divisor)
            if condition is whole and not size % division.divisor:
                return indices.less(at, size)
    return condition


def _straight(nest: Nest) -> list[Nest]:
    """Where a condition on an index moves the address, each side is a nest with a plain one."""
    found = [*pieces(nest, lambda each: [store.target for store in each.stores])]
    return [*map(fused, found)] if len(found) > 1 else [nest]


def _segmented(nest: Nest) -> list[Nest]:
    """Set apart a last, short segment, so that the others can each be reduced just once."""
    for reduction in find(Reduce, *nest.terms):
        for division in find(Quotient, *find(Load, reduction)):
            axis, length = division.dividend, division.divisor
            if not isinstance(axis, Var) or axis not in nest.axes:
                continue
            if axis in sequential(nest) or length < _SHORTEST_SEGMENT:
                continue
            if rest := axis.extent % length:
                whole = axis.extent - rest
                ranges = (0, whole), (whole, axis.extent)
                return [_split(part(nest, axis, *each)) for each in ranges]
    return [nest]


def _split(nest: Nest) -> Nest:
    while True:
        simpler = (
            trim(nest)
            or split_digits(nest, _coordinates(nest))
            or split_digits(nest, nest.terms, _SHORTEST_ROW)
        )
        if simpler is None:
            return rejoined(nest)
        nest = simpler


def _coordinates(nest: Nest) -> list[Term]:
    return [arg for load in find(Load, *nest.terms) for arg in load.at]


def rejoined(nest: Nest) -> Nest:
    """Fuse the axes that nothing tells apart."""
    coordinates = _coordinates(nest)
    for upper, lower in dict.fromkeys(digit_pairs(coordinates, set(nest.axes) - sequential(nest))):
        # Most pairs are told apart by some load, and that is quick to see.
        both, digits = joined_digits(upper, lower)
        if _divides(substitute_all(coordinates, digits), both):
            continue
        joined = _fusing(nest, upper, lower)
        if not _divides(joined.terms, both):
            return rejoined(joined)
    return nest


def _divides(terms: Sequence[Term], var: Var) -> bool:
    return any(var in division.free for division in find(Division, *terms))


def regrouped(axes: Sequence[Var], terms: Sequence[Term]) -> tuple[Sequence[Var], list[Term]]:
    """The terms over as few variables as their loads allow with no division."""
    nest = Nest(tuple(axes), TRUE, tuple(Store(nowhere(), term, NOWHERE) for term in terms))
    while simpler := split_digits(nest, _coordinates(nest)):
        nest = simpler
    nest = rejoined(nest)
    return nest.axes, [store.value for store in nest.stores]


def nowhere() -> Load:
    """A target for terms whose variables are to be treated as the axes of a nest."""
    return indices.load(Tensor("", (1,), "bool"), "bool", (), ())


def _replacing(nest: Nest, axis: Var, new: Sequence[Var], value: Term) -> Nest:
    position = nest.axes.index(axis)
    return nest.changed((*nest.axes[:position], *new, *nest.axes[position + 1 :]), {axis: value})


def part(nest: Nest, axis: Var, start: int, stop: int) -> Nest:
    """The nest where start <= axis < stop."""
    shorter = derived(axis, stop - start)
    return _replacing(nest, axis, [shorter], indices.plus(shorter, start))


def ranges_of(var: Var, terms: Sequence[Term], peel: bool = False) -> list[tuple[int, int]]:
    """Ranges of `var` in which no condition on it alone changes.

    With `peel`, also separate the last value if a condition can fail only there.
    """
    cuts = {0, var.extent}
    for condition in find(Negative, *terms):
        factors, constant = indices.linear(condition.index)
        if factors.keys() == {var}:
            cuts.add(-constant if factors[var] > 0 else constant + 1)
        elif condition.free == {var} and var.extent == 2 and not indices.from_data(condition):
            cuts.add(1)
        elif peel and (step := indices.stride(condition.index, var)) and step > 0:
            only_last = indices.bounds(condition.index)[1] < step
            cuts.add(var.extent - only_last)
    return list(pairwise(sorted(cuts)))


def pieces(
    nest: Nest, among: Callable[[Nest], Sequence[Term]], most: int = MOST_PIECES
) -> Iterator[Nest]:
    """The nest, cut wherever a condition `among` its terms changes along one axis."""
    while shorter := trim(nest):
        nest = shorter
    if nest.guard is FALSE:
        return
    for axis in nest.axes:
        ranges = ranges_of(axis, among(nest))
        if 1 < len(ranges) <= most and axis not in sequential(nest):
            for start, stop in ranges:
                yield from pieces(part(nest, axis, start, stop), among, most // len(ranges))
            return
    yield nest


def trim(nest: Nest) -> Nest | None:
    """Drop an axis that nothing uses, or the end of one where the guard cannot hold."""
    for axis in nest.axes:
        if not nest.uses(axis):
            return part(nest, axis, 0, 1)
    return next((part(nest, *found) for found in narrowings(nest.axes, nest.guard)), None)


def narrowings(axes: Sequence[Var], guard: Term) -> Iterator[tuple[Var, int, int]]:
    """Axes with a shorter range, as (axis, start, stop), outside which the guard cannot hold."""
    for condition, axis in product(_limits(guard), axes):
        if step := indices.stride(condition.index, axis):
            least = indices.bounds(indices.plus(condition.index, axis, -step))[0]
            start = 0 if step > 0 else max(0, least // -step + 1)
            stop = min(axis.extent, -(least // step)) if step > 0 else axis.extent
            if 0 < stop - start < axis.extent:
                yield axis, start, stop


def _limits(guard: Term) -> Iterator[Negative]:
    """Comparisons of indices that hold wherever the guard does, whichever of its arms is taken."""
    for condition in conjuncts(guard):
        if isinstance(condition, Negative):
            yield condition
        elif isinstance(condition, Select) or condition.op == "or":
            inside = find(Negative, condition)
            yield from (each for each in inside if given(negate(each), condition) is FALSE)


def digit_pairs(terms: Iterable[Term], among: Iterable[Var]) -> Iterator[tuple[Var, Var]]:
    """Pairs of variables that some sum uses as neighbouring digits: upper * extent + lower."""
    variables = set(among)
    for term in find(Sum, *terms):
        factors = _factors(term, variables)
        for lower in reversed(factors):
            yield from (
                (upper, lower)
                for upper in factors
                if factors[upper] == factors[lower] * lower.extent
            )


def _factors(index: Term, among: Container[Var]) -> dict[Var, int]:
    factors = indices.linear(index)[0].items()
    return {atom: factor for atom, factor in factors if isinstance(atom, Var) and atom in among}


def joined_digits(upper: Var, lower: Var) -> tuple[Var, dict[Var, Term]]:
    """One variable for two, and the two in terms of it."""
    both = derived(upper, upper.extent * lower.extent)
    digits = indices.unflatten(both, (upper.extent, lower.extent))
    return both, dict(zip((upper, lower), digits, strict=True))


def _fusing(nest: Nest, upper: Var, lower: Var) -> Nest:
    both, digits = joined_digits(upper, lower)
    axes = (both if axis is upper else axis for axis in nest.axes if axis is not lower)
    return nest.changed(axes, digits)


def _fuse(nest: Nest, address: Term) -> Nest | None:
    free = set(nest.axes) - sequential(nest)
    # Digits of what the guard limits go first: they must be trimmed before they join others.
    limited = [pair for pair in digit_pairs([address], free) if set(pair) <= nest.guard.free]
    divisions = len(find(Division, address))
    for upper, lower in limited or digit_pairs([address], free):
        (target,) = substitute_all([nest.stores[0].target], joined_digits(upper, lower)[1])
        assert isinstance(target, Load)
        if len(find(Division, indices.address(target))) <= divisions:
            return _fusing(nest, upper, lower)
    return None


def split_digits(nest: Nest, terms: Sequence[Term], shortest: int = 1) -> Nest | None:
    """Split one axis so that a division of it, somewhere in the terms, comes out even."""
    for axis, radix in radices(terms, set(nest.axes) - sequential(nest)):
        if radix >= shortest or axis.extent > EXACT_IN_FLOAT32:
            upper, lower = digits_of(axis, radix, nest.axes)
            return _replacing(nest, axis, [upper, lower], indices.plus(lower, upper, radix))
    return None


def radices(terms: Sequence[Term], among: Container[Var]) -> Iterator[tuple[Var, int]]:
    """Variables that the terms divide, each with the extent of a last digit that would spare it."""
    for term in find(Division, *terms):
        for axis, factor in _factors(term.dividend, among).items():
            radix = term.divisor // abs(factor)
            if not term.divisor % factor and 1 < radix < axis.extent and not axis.extent % radix:
                yield axis, radix


def digits_of(axis: Var, radix: int, others: Iterable[Var]) -> tuple[Var, Var]:
    taken = {each.identity for each in others}
    suffix = next(f"{n}." for n in count() if f"{axis.identity}{n}." not in taken)
    return derived(axis, axis.extent // radix), derived(axis, radix, suffix)
