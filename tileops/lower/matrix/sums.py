"""Bring each matrix product to one form: sums, around a product of two masked operands.

A kernel's loop over tiles becomes one more sum, and the condition on which it ends early one more
mask. A mask on the scores of attention is moved out to where the weights are zero.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import (
    apply,
    conjuncts,
    constant,
    either,
    every,
    identity,
    negate,
    operands,
    rebuilt,
    rewriter,
    select,
)
from tileops.lower.terms.inequalities import as_inequalities, implies, somewhere, tightened
from tileops.lower.terms.nodes import (
    INDEX,
    MASKED,
    TRUE,
    ZERO,
    Apply,
    Cast,
    Const,
    Product,
    Reduce,
    Rounded,
    Scalar,
    Select,
    Term,
    Var,
    find,
)
from tileops.lower.terms.program import Program


@dataclass(frozen=True)
class Contraction:
    """The sum over `depth` of left * right, where the `guard` holds."""

    depth: tuple[Var, ...]
    guard: Term
    left: Term
    right: Term
    dtype: str


def contraction(term: Term) -> Contraction | None:
    depth, guards = [], []
    while not isinstance(term, Product):
        if isinstance(term, Reduce) and term.by == "add" and term.is_whole:
            depth.append(term.var)
            term = term.body
        elif depth and (parts := masked(term))[0] is not TRUE:
            guards.append(parts[0])
            term = parts[1]
        else:
            return None
    return Contraction(tuple(depth), every(*guards), term.left, term.right, term.dtype)


def masked(term: Term, filler: Term | None = None) -> tuple[Term, Term]:
    """A condition and a value, such that the term is the value there and zero elsewhere."""
    filler = filler or constant(0, term.dtype)
    if isinstance(term, Select) and filler in (term.chosen, term.otherwise):
        inverse = term.chosen is filler
        inner, value = masked(term.otherwise if inverse else term.chosen, filler)
        return every(negate(term.condition) if inverse else term.condition, inner), value
    if isinstance(term, Cast | Rounded) and filler is constant(0, term.dtype):
        condition, value = masked(term.value)
        return condition, rebuilt(term, [value])
    return TRUE, term


def gather_sums(program: Program) -> Program:
    program = program.mapped(rewriter(as_inequalities))
    multiplies = cache(lambda term: isinstance(term, Product) or any(map(multiplies, term.args)))

    def rule(term: Term) -> Term | None:
        new = _merged(term)
        if not new and multiplies(term):
            new = _exposed(term) or _distributed(term) or _sunk(term) or _joined(term)
        return rewrite(new) if new and new is not term else None

    rewrite = rewriter(rule)
    return program.mapped(rewrite)


def _exposed(term: Term) -> Term | None:
    """A function of masked scores, as a mask on the function."""
    if isinstance(term, Select) and term.condition.op == "or" and term.chosen is MASKED:
        first, *others = term.condition.args
        return select(negate(first), select(either(*others), MASKED, term.otherwise), MASKED)
    if not isinstance(term, Apply) or not term.args:
        return None
    position = int(term.op == "add" and masked(term.args[0], MASKED)[0] is TRUE)
    condition, value = masked(term.args[position], MASKED)
    match term.op, term.args[-1]:
        case "exp" | "exp2", exponent:
            (condition, value), filler = _scaled(exponent), constant(0, term.dtype)
        case "eq", other if other is MASKED:
            filler = TRUE
        case "add" | "sub", _:
            filler = MASKED
        case "mul", Const(scale) if scale > 0:
            filler = MASKED
        case _:
            return None
    if condition is TRUE:
        return None
    args = [value if at == position else arg for at, arg in enumerate(term.args)]
    return select(condition, rebuilt(term, args), filler)


def _scaled(exponent: Term) -> tuple[Term, Term]:
    """Its mask, also behind a scale that is passed: were that not positive, no weight is finite."""
    passed = exponent.op == "mul" and not exponent.args[1].free and find(Scalar, exponent.args[1])
    if not passed and exponent.op != "sub":
        return masked(exponent, MASKED)
    condition, value = _scaled(exponent.args[0])
    return condition, rebuilt(exponent, [value, exponent.args[1]])


def _merged(term: Term) -> Term | None:
    """A tile that is masked only where it meets an edge, as one that always is."""
    if not isinstance(term, Select) or term.dtype == INDEX:
        return None
    if term.dtype == "bool":
        return _either_way(term.condition, term.chosen, term.otherwise)
    for filler in (constant(0, term.dtype), MASKED):
        (first, value), (second, other) = (masked(arm, filler) for arm in term.args[1:])
        if value is other and value is not filler:
            condition = _either_way(term.condition, first, second)
            return select(condition or select(term.condition, first, second), value, filler)
    return None


def _either_way(test: Term, chosen: Term, otherwise: Term) -> Term | None:
    """One of two conditions, if it also stands for the other where the test picks that."""
    for known, picked, other in ((test, chosen, otherwise), (negate(test), otherwise, chosen)):
        if implies(every(known, picked), other) and implies(every(known, other), picked):
            return other
    return None


def _distributed(term: Term) -> Term | None:
    """A sum over tiles of several products, or of a scaled one, as sums of single products."""
    if not isinstance(term, Reduce) or term.by != "add":
        return None
    condition, body = masked(term.body)

    def summed(part: Term) -> Term:
        return algebra.reduce(
            "add", term.var, select(condition, part, constant(0, term.dtype)), term.count
        )

    if body.op in ("add", "sub") and any(
        contraction(masked(each)[1]) for each in operands(body.op, body)
    ):
        return apply(body.op, *map(summed, body.args))
    for part, factor in (body.args, body.args[::-1]) if body.op == "mul" else ():
        if contraction(part) and term.var not in factor.free:
            # The factor of a sum with no term may be infinite, as in a mean.
            runs = somewhere([condition], {term.var: (ZERO, Const(term.var.extent - 1))})
            return select(runs, apply("mul", summed(part), factor), constant(0, term.dtype))
    return None


def _sunk(term: Term) -> Term | None:
    """The condition on a tile, moved in among the conditions on its elements."""
    if not isinstance(term, Reduce) or term.by not in ("add", "max"):
        return None
    neutral = identity(term.by, term.dtype)
    condition, inner = masked(term.body, neutral)
    if condition is TRUE or not isinstance(inner, Reduce) or inner.by != term.by:
        return None
    inner = algebra.reduce(inner.by, inner.var, select(condition, inner.body, neutral), inner.count)
    return algebra.reduce(term.by, term.var, inner, term.count)


def _joined(term: Term) -> Term | None:
    """Masks within masks as one. A tile's mask goes if its elements' mask implies it."""
    for filler in (MASKED, constant(0, term.dtype)) if isinstance(term, Select) else ():
        condition, value = masked(term, filler)
        if condition is not TRUE and term.dtype != "bool":
            within = (
                every(*(masked(each)[0] for each in value.args))
                if isinstance(value, Product)
                else TRUE
            )
            needed = (each for each in conjuncts(tightened(condition)) if not implies(within, each))
            return select(every(*needed), value, filler)
    return None
