"""Reasoning with conditions on indices: what implies what, and where one can hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from . import indices
from .algebra import cast, conjuncts, either, every, rebuilt
from .nodes import FALSE, INDEX, ZERO, Apply, Cast, Const, Negative, Quotient, Sum, Term, Var, walk
from .operators import INDEX_DTYPES, on_indices

Span = tuple[Term, Term]

_LONGEST_STRIDE = 2**24


def exact_index(value: Term) -> Term:
    """An integer as algebra on the data in it, which is taken to be too small to overflow."""
    match value:
        case Cast(inner) if inner.dtype in (INDEX, *INDEX_DTYPES) and value.dtype in (
            INDEX,
            *INDEX_DTYPES,
        ):
            return inner if inner.dtype == INDEX else exact_index(inner)
        case Apply(op, operands) if value.dtype in INDEX_DTYPES and not _is_hash(value):
            return on_indices(op, [*map(exact_index, operands)]) or cast(value, INDEX)
    return cast(value, INDEX)


def as_inequalities(term: Term) -> Term | None:
    """A rule that opens comparisons and addresses made of data to the reasoning below."""
    match term:
        case Apply("lt" | "le" as op, operands) if operands[0].dtype in INDEX_DTYPES:
            sides = [*map(exact_index, operands)]
            return None if any(map(_is_hash, walk(*sides))) else on_indices(op, sides)
        case Cast(_, dtype) if dtype == INDEX:
            return exact_index(term)
    return None


def _is_hash(term: Term) -> bool:
    """A product with a factor past any stride, which is meant to overflow."""
    factors = (arg.value for arg in term.args if isinstance(arg, Const))
    multiplies = term.op == "mul" and term.dtype == "int32"
    return multiplies and any(abs(factor) > _LONGEST_STRIDE for factor in factors)


def linearised(condition: Term) -> Iterator[Term]:
    """Conditions that together are this one, with no quotient or extreme that need not be there."""
    for each in conjuncts(condition):
        simpler = _opened(each.index) if isinstance(each, Negative) else None
        yield from linearised(simpler) if simpler else (each,)


def _opened(index: Term) -> Term | None:
    for atom, factor in indices.linear(index)[0].items():
        rest = indices.plus(index, atom, -factor)
        if atom.op == ("max" if factor > 0 else "min"):
            return every(*(indices.negative(indices.plus(rest, arg, factor)) for arg in atom.args))
        if atom.op in ("min", "max"):
            arms = [indices.negative(indices.plus(rest, arg, factor)) for arg in atom.args]
            if FALSE in arms:
                return either(*arms)
        if isinstance(atom, Quotient) and abs(factor) == 1:
            slack = 0 if factor > 0 else atom.divisor - 1
            whole = indices.total([(rest, atom.divisor), (atom.dividend, factor)], slack)
            # As it stands, since simplifying could divide it again.
            return Negative(whole)
    return None


def implies(fact: Term, condition: Term) -> bool:
    facts = [*linearised(fact)]
    return all(any(_implies(one, each) for one in facts) for each in linearised(condition))


def _implies(fact: Term, condition: Term) -> bool:
    """If the fact's index is at least a multiple of the other, it is negative only with it."""
    if not isinstance(fact, Negative) or not isinstance(condition, Negative):
        return fact is condition
    mine, theirs = (indices.linear(each.index)[0] for each in (fact, condition))
    return any(
        indices.bounds(
            indices.total([(fact.index, abs(theirs[a])), (condition.index, -abs(mine[a]))])
        )[0]
        >= 0
        for a in mine.keys() & theirs.keys()
    )


def tightened(*conditions: Term) -> Term:
    """Their conjunction, without those that the others imply."""
    kept = [*conjuncts(every(*conditions))]
    for each in [*kept]:
        if implies(every(*(other for other in kept if other is not each)), each):
            kept.remove(each)
    return every(*kept)


def extreme_over(index: Term, spans: Mapping[Var, Span], greatest: bool = False) -> Term:
    """A bound on the index, as each variable runs from the first to the last of its span."""
    if index.free.isdisjoint(spans):
        return index
    match index:
        case Var():
            return spans[index][greatest]
        case Sum(atoms, factors, offset):
            ends = (
                extreme_over(a, spans, greatest == (f > 0))
                for a, f in zip(atoms, factors, strict=True)
            )
            return indices.total(zip(ends, factors, strict=True), offset)
        case Quotient() | Apply("min" | "max"):
            return rebuilt(index, (extreme_over(arg, spans, greatest) for arg in index.args))
    return Const(indices.bounds(index)[greatest])


def somewhere(conditions: Iterable[Term], spans: Mapping[Var, Span]) -> Term:
    """A condition that holds if all of these do at some point of the spans."""
    parts = (part for each in conditions for part in linearised(each) if isinstance(part, Negative))
    least = (extreme_over(part.index, spans) for part in parts)
    # What is unknown over a span has a bound so wide that it decides nothing.
    return every(
        *(indices.negative(each) for each in least if indices.linear(each)[1] > -indices.UNKNOWN)
    )


def solved(var: Var, condition: Term) -> Span:
    """The start and the stop of the values of `var` at which the condition can hold."""
    span: list[Term] = [ZERO, Const(var.extent)]
    for each in linearised(condition):
        if isinstance(each, Negative) and (step := indices.stride(each.index, var)):
            rest = indices.plus(each.index, var, -step)
            if step > 0:
                limit = indices.quotient(indices.total([(rest, -1)], step - 1), step)
                span[1] = indices.extreme("min", span[1], limit)
            else:
                span[0] = indices.extreme(
                    "max", span[0], indices.plus(indices.quotient(rest, -step), 1)
                )
    return span[0], span[1]
