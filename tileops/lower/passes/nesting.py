"""Keep recurrences and reductions out of each other, given that more launches may be taken.

A recurrence inside a reduction would start afresh for each term of it. A reduction inside a
recurrence would run on one core, one step at a time.
"""

from __future__ import annotations

from functools import cache

from tileops.lower.terms.algebra import labelled, rebuilt
from tileops.lower.terms.nodes import Binder, Fold, Load, Result, Term, Var, find
from tileops.lower.terms.program import Nest, Program, keeping

from .dtypes import STORAGE


def unnested(program: Program) -> list[Program]:
    """The programs that compute such inner parts into scratch, and then the rest."""
    early: list[Nest] = []

    @cache
    def kept(term: Term) -> Term:
        axes = [var for var in find(Var, *find(Load, term), term) if var in term.free]
        nest, element = keeping(term, axes, term.label or "part", program.location)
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
        if isinstance(term, Binder):
            stepwise = isinstance(term, Fold) or not term.is_whole
            inside = (visit(each, True, recurring or stepwise) for each in term.inside)
            return labelled(rebuilt(term, (term.var, term.count, *inside)), term.label)
        return labelled(
            rebuilt(term, (visit(a, reducing, recurring) for a in term.args)), term.label
        )

    rest = program.mapped(lambda term: visit(term, False, False))
    return [*unnested(program.having(early)), rest] if early else [rest]


def _walks(loop: Binder) -> bool:
    return any(loop.var in load.free for load in find(Load, loop))
