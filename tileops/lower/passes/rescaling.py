"""A sum of exponentials that is rescaled as its maximum grows, as two plain reductions.

A GPU kernel does that to read each of its tiles once. While all the tiles so far hold only -inf,
the scale is exp(-inf - -inf), which is NaN. The row is tiled afresh, so those tiles must not show.
"""

from __future__ import annotations

import math

from tileops.lower.dataflow.recurrences import contribution
from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import constant, replacer, rewriter, substitute
from tileops.lower.terms.nodes import Fold, Reduce, Results, Select, Term, find
from tileops.lower.terms.program import Program

_LOG2_E = constant(math.log2(math.e), "float32")


def undo_rescaling(program: Program) -> Program:
    folds = find(Fold, *program.terms)
    maxima = {state for fold in folds if _unscaled(fold) for state in fold.states}

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Fold):
            return None
        held = term.states
        # The maximum is also a fold of its own, which has been waiting to share the sum's loop.
        alone = len(held) == 1 and held[0] in maxima and _maximum(term, 0)
        return Results((alone,)) if alone else _unscaled(term)

    return program.mapped(rewriter(rule)) if maxima else program


def _maximum(fold: Fold, position: int) -> Term | None:
    held, initial, updates = fold.states, fold.initial, fold.updates
    op, part = contribution(updates[position], held[position]) or (None, fold)
    if op != "max" or not part.free.isdisjoint(held):
        return None
    return algebra.combine(op, initial[position], algebra.reduce(op, fold.var, part, fold.count))


def _unscaled(fold: Fold) -> Term | None:
    """The final states, if they are a maximum and a sum below it that begins at zero."""
    held, initial, updates = fold.states, fold.initial, fold.updates
    if len(held) != 2 or not fold.is_whole:
        return None
    for top, total in ((0, 1), (1, 0)):
        highest = _maximum(fold, top)
        if not highest or initial[total] is not constant(0, "float32"):
            continue
        added = _added(updates[total], held[total], held[top], updates[top])
        if added and _is_below(added, updates[top], held):
            final = replacer({updates[top]: held[top]})(added)
            final = substitute(final, {held[top]: highest})
            below = algebra.reduce("add", fold.var, final)
            return Results((highest, below) if top == 0 else (below, highest))
    return None


def _added(update: Term, total: Term, old: Term, new: Term) -> Term | None:
    """x, if the update is total * exp(old - new) + x."""
    for kept, added in (update.args, update.args[::-1]) if update.op == "add" else ():
        scales = [arg for arg in kept.args if arg is not total]
        if kept.op == "mul" and len(scales) == 1 and _difference(scales[0]) == (old, new):
            return added
    return None


def _difference(term: Term) -> tuple[Term, ...] | None:
    """(a, b), if the term is exp(a - b)."""
    if term.op not in ("exp", "exp2"):
        return None
    (power,) = term.args
    if term.op == "exp2":
        if power.op != "mul" or power.args[1] is not _LOG2_E:
            return None
        power = power.args[0]
    return power.args if power.op == "sub" else None


def _is_below(term: Term, top: Term, held: tuple[Term, ...]) -> bool:
    """Whether the term is exp(-top) times something in which no state has a part."""
    stateful = [arg for arg in term.args if not arg.free.isdisjoint(held)]
    if operands := _difference(term):
        return operands[1] is top and operands[0].free.isdisjoint(held)
    if term.op == "add" or (isinstance(term, Select) and term.condition not in stateful):
        parts = [arg for arg in term.args[-2:] if arg is not constant(0, term.dtype)]
        return all(_is_below(part, top, held) for part in parts)
    linear = term.op == "mul" or (isinstance(term, Reduce) and term.by == "add")
    return linear and len(stateful) == 1 and _is_below(stateful[0], top, held)
