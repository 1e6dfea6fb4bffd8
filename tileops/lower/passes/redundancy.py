"""Drop choices that the GPU needs, and whose arms are the same to us."""

from __future__ import annotations

from tileops.lower.terms.algebra import apply, every, reduce, rewriter, substitute
from tileops.lower.terms.nodes import Const, Reduce, Select, Term
from tileops.lower.terms.program import Program


def drop_choices(program: Program) -> Program:
    return program.mapped(rewriter(_dropped))


def _dropped(term: Term) -> Term | None:
    match term:
        case Select(_, chosen, otherwise) if _are_alike(chosen, otherwise):
            # A block that meets no border takes a copy of the loop with no tests.
            return chosen
        case Select(found, Const(value), Reduce(by="max" | "min") as top) if value != value:
            # A GPU's maximum passes over a NaN, so kernels look for one. Ours keeps it.
            return top if _are_alike(found, _holds_nan(top, top.by)) else None
    return None


def _are_alike(first: Term, second: Term) -> bool:
    """Whether they differ at most in the names of their reductions' variables."""
    if isinstance(first, Reduce) and isinstance(second, Reduce):
        same = (first.by, first.count) == (second.by, second.count) and first.is_whole
        fresh = first.var is second.var or first.var not in second.free
        return (
            same
            and fresh
            and _are_alike(first.body, substitute(second.body, {second.var: first.var}))
        )
    return first is second or (first.op == second.op == "and" and {*first.args} == {*second.args})


def _holds_nan(term: Term, by: str) -> Term:
    match term:
        case Reduce(var, count, body) if term.by == by:
            return reduce("or", var, _holds_nan(body, by), count)
        case Select(condition, chosen, Const(value)) if value == value:
            return every(condition, _holds_nan(chosen, by))
    return apply("isnan", term)
