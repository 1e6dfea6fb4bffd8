"""Keep recurrences and reductions out of each other, given that more launches may be taken.

A recurrence inside a reduction would start afresh for each term of it. A reduction inside a
recurrence would run on one core, one step at a time. And the slow arm of a choice need not run.
"""

from __future__ import annotations

from functools import cache

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, identity, labelled, negate, rebuilt, select
from tileops.lower.terms.nodes import (
    INDEX,
    ZERO,
    Apply,
    Binder,
    Cast,
    Fold,
    Load,
    Reduce,
    Result,
    Rounded,
    Select,
    Term,
    Var,
    find,
)
from tileops.lower.terms.program import Nest, Program, keeping

from .dtypes import STORAGE


def unnested(program: Program) -> list[Program]:
    """The programs that compute such inner parts into scratch, and then the rest."""
    early: list[Nest] = []

    @cache
    def kept(term: Term) -> Term:
        nest, element = keeping(term, _as_in_memory(term), term.label or "part", program.location)
        early.append(nest)
        return element

    @cache
    def visit(term: Term, reducing: bool, recurring: bool) -> Term:
        """The flags say whether the term is inside a reduction, and inside a recurrence."""
        if term.dtype in STORAGE and term.free and all(var.extent for var in term.free):
            loop = term.fold if isinstance(term, Result) else term
            running = isinstance(loop, Binder) and not loop.is_whole
            if (reducing and running) or (recurring and any(map(_walks, find(Binder, term)))):
                return kept(term)
        if isinstance(term, Select) and _is_choice(term):
            holds = indices.less(ZERO, cast(kept(cast(term.condition, "int32")), INDEX))
            arms = _only_if(holds, term.chosen), _only_if(negate(holds), term.otherwise)
            return select(holds, *(visit(each, reducing, recurring) for each in arms))
        if isinstance(term, Binder):
            stepwise = isinstance(term, Fold) or not term.is_whole
            inside = (visit(each, True, recurring or stepwise) for each in term.inside)
            return labelled(rebuilt(term, (term.var, term.count, *inside)), term.label)
        return labelled(
            rebuilt(term, (visit(a, reducing, recurring) for a in term.args)), term.label
        )

    rest = program.mapped(lambda term: visit(term, False, False))
    return [*unnested(program.having(early)), rest] if early else [rest]


def _as_in_memory(term: Term) -> list[Var]:
    """Its variables in the order of its loads. A count stands where the variable it counts does."""
    counts = {loop.var: loop.count for loop in find(Binder, term)}
    places = (counts.get(var, var) for var in find(Var, *find(Load, term)))
    return [var for var in find(Var, *places, term) if var in term.free]


def _is_choice(term: Select) -> bool:
    """Whether a look at a whole tile picks an algorithm, which has loops of its own."""
    looks = find(Reduce, term.condition)
    deep = (each for each in looks if find(Binder, each.body) and each.free == term.condition.free)
    settled = all(var.extent for var in term.condition.free)
    return settled and any(deep) and not {*find(Reduce, term)} <= {*looks}


def _only_if(condition: Term, arm: Term) -> Term:
    """The arm, with reductions whose loops need not run unless the condition holds."""
    if isinstance(arm, Reduce) and arm.is_whole and arm.var not in condition.free:
        return algebra.reduce(
            arm.by, arm.var, select(condition, arm.body, identity(arm.by, arm.dtype))
        )
    inner = isinstance(arm, Apply | Cast | Rounded) and arm.dtype not in (INDEX, "bool")
    return rebuilt(arm, (_only_if(condition, each) for each in arm.args)) if inner else arm


def _walks(loop: Binder) -> bool:
    return any(loop.var in load.free for load in find(Load, loop))
