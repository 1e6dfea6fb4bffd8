"""Sums of exponentials that are rescaled as their maximum grows, as plain reductions.

A GPU kernel does that to read each of its tiles once. While all the tiles so far hold only -inf,
the scale is exp(-inf - -inf), which is NaN. The row is tiled afresh, so those tiles must not show.

With a reference r, the update is `x * exp(r - r') + exp(-r') * y`. Whatever values r takes, the
last x is then the sum of `exp(-r) * y` at the last r. That stays in range only if r is a maximum.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from . import algebra
from .algebra import (
    apply,
    constant,
    contribution,
    every,
    identity,
    negate,
    operands,
    replacer,
    rewriter,
    select,
    substitute,
)
from .nodes import TRUE, Apply, Fold, Reduce, Results, Select, Term, Var, find, node, variable
from .program import Program
from .responses import INVARIANT, response, unguarded


@node
class _Reference(Term):
    """The `last` reference, where that may not be the `highest`: some kernels keep one tile's."""

    last: Term
    highest: Term
    dtype: str


def undo_rescaling(program: Program) -> Program:
    folds = find(Fold, *program.terms)
    references = {(fold.var, found.state.name) for fold in folds if (found := _recognised(fold))}
    if not references:
        return program
    program = program.mapped(rewriter(partial(_rewritten, references)))
    while remaining := find(_Reference, *program.terms):
        # The last loop's first, since it may be the only use of an earlier loop's.
        reference = remaining[-1]
        # A quotient of two sums, or a logarithm plus the reference, is the same at any reference.
        is_free = all(response(term, reference) == INVARIANT for term in program.terms)
        chosen = reference.highest if is_free else reference.last
        program = program.mapped(rewriter(_without_unit_scales, {reference: chosen}))
    return program


def unscaled(term: Term) -> Term:
    return rewriter(partial(_rewritten, ()))(term)


@dataclass(frozen=True)
class _Pattern:
    """A reference `state` whose `new` value follows from its old one and from `part`."""

    step: Var
    state: Var
    runs: Term
    new: Term
    part: Term


def _rewritten(references: Container[tuple[Var, str]], term: Term) -> Term | None:
    if not isinstance(term, Fold):
        return None
    # The reference is also a fold of its own, which has been waiting to share the sum's loop.
    alone = len(term.states) == 1 and (term.var, term.states[0].name) in references
    if alone and (found := _reference(term, 0)):
        return Results((_final(term, found)[0],))
    if not (found := _recognised(term)):
        return None
    last, highest = _final(term, found)
    values = []
    for state, initial, update in zip(term.states, term.initial, term.updates, strict=True):
        if state is found.state:
            values.append(last)
            continue
        new = _renewed(found)
        parts = _split(update, state, found)
        assert parts is not None
        scale, added = parts
        added = select(found.runs, substitute(added, {new: highest}), constant(0, "float32"))
        total = algebra.reduce("add", term.var, added)
        if initial is not constant(0, "float32"):
            first = term.initial[term.states.index(found.state)]
            carried = _scaled(initial, substitute(scale, {found.state: first, new: highest}))
            total = apply("add", carried, total)
        if last is not highest:
            total = _scaled(total, substitute(scale, {found.state: highest, new: last}))
        values.append(total)
    return Results(tuple(values))


def _scaled(total: Term, scale: Term) -> Term:
    """After no step at all, the sum is zero and the references are -inf."""
    zero = constant(0, "float32")
    return select(apply("eq", total, zero), zero, apply("mul", total, scale))


def _final(fold: Fold, found: _Pattern) -> tuple[Term, Term]:
    """The reference after the last step, and a reference below which nothing overflows."""
    position = fold.states.index(found.state)
    initial, lowest = fold.initial[position], identity("max", "float32")
    top = algebra.reduce("max", fold.var, select(found.runs, found.part, lowest))
    before = initial.highest if isinstance(initial, _Reference) else initial
    highest = substitute(replacer({found.part: top})(found.new), {found.state: before})
    highest = algebra.combined("max", [*operands("max", highest), before])
    op, _ = contribution(found.new, found.state) or (None, None)
    if op == "max" and before is initial and (found.runs is TRUE or found.part in found.new.args):
        return highest, highest
    # One name, so that the reference of every sum is the same term.
    state = variable(found.state.name, fold.var.identity, 0, "float32")
    update = substitute(fold.updates[position], {found.state: state})
    alone = algebra.fold(fold.var, fold.count, [state], [initial], [update])
    return _Reference(algebra.result(alone, 0), highest, "float32"), highest


def _recognised(fold: Fold) -> _Pattern | None:
    """The reference, if each of the fold's other states is a sum below it."""
    for position in range(len(fold.states)) if len(fold.states) > 1 else ():
        found = _reference(fold, position)
        sums = [
            each
            for at, each in enumerate(zip(fold.updates, fold.states, strict=True))
            if at != position
        ]
        if found and all(_split(update, state, found, fold.states) for update, state in sums):
            return found
    return None


def _reference(fold: Fold, position: int) -> _Pattern | None:
    state = fold.states[position]
    runs, new = _guarded(fold.updates[position], state)
    parts = {*_stepping(new, fold)}
    alone = runs.free.isdisjoint(fold.states) and new.free.intersection(fold.states) <= {state}
    peaks = _is_running_peak(new, state) or _is_own_peak(new, state)
    if fold.is_whole and state.dtype == "float32" and alone and peaks and len(parts) == 1:
        return _Pattern(fold.var, state, runs, new, parts.pop())
    return None


def _is_running_peak(new: Term, state: Var) -> bool:
    """Whether the old value goes only through maxima. Any other reference may outgrow its parts."""
    if isinstance(new, Select):
        arms = [arm for arm in (new.chosen, new.otherwise) if state in arm.free]
    else:
        arms = [arg for arg in new.args if state in arg.free and new.op == "max"]
    return new is state or (bool(arms) and all(_is_running_peak(arm, state) for arm in arms))


def _is_own_peak(new: Term, state: Var) -> bool:
    return state not in new.free and any(each.by == "max" for each in find(Reduce, new))


def _stepping(term: Term, fold: Fold) -> Iterator[Term]:
    """The largest parts of a term that change with the step alone."""
    if term.op == "max" or not term.free.isdisjoint(fold.states):
        yield from (part for arg in term.args for part in _stepping(arg, fold))
    elif fold.var in term.free:
        yield term


def _guarded(update: Term, state: Var) -> tuple[Term, Term]:
    """When a step runs, and the update if it does."""
    if isinstance(update, Select) and state in (update.chosen, update.otherwise):
        skipped = update.chosen is state
        runs, new = _guarded(update.otherwise if skipped else update.chosen, state)
        return every(negate(update.condition) if skipped else update.condition, runs), new
    return TRUE, update


def _renewed(found: _Pattern) -> Var:
    return variable(found.state.name, f"{found.state.identity}'", 0, "float32")


def _split(
    update: Term, state: Var, found: _Pattern, states: Sequence[Var] = ()
) -> tuple[Term, Term] | None:
    """The scale and the addend of a sum's update, in terms of the old and the new reference."""
    runs, update = _guarded(update, state)
    old, new = found.state, _renewed(found)
    terms = operands("add", replacer({found.new: new})(update))
    kept = [term for term in terms if state in term.free]
    if runs is not found.runs or len(kept) != 1 or kept[0].op != "mul" or len(terms) == 1:
        return None
    scales = [each for each in kept[0].args if each is not state]
    added = algebra.combined("add", [term for term in terms if term is not kept[0]])
    if len(scales) != 1 or not added.free.isdisjoint(states) or state in scales[0].free:
        return None
    rate = response(scales[0], new)
    cancels = _is_one(unguarded(substitute(scales[0], {old: new})))
    same = rate is not None and rate.scales and rate.rate < 0 and rate == response(added, new)
    return (scales[0], added) if cancels and same and found.step not in scales[0].free else None


def _is_one(term: Term) -> bool:
    return term.op in ("exp", "exp2") and _is_zero(term.args[0])


def _is_zero(term: Term) -> bool:
    if term.op == "mul":
        return any(map(_is_zero, term.args))
    return term.op == "sub" and term.args[0] is term.args[1]


def _without_unit_scales(term: Term) -> Term | None:
    match term:
        case Apply("mul", (total, scale)) if _is_one(unguarded(scale)):
            return total
        case Select(Apply("eq", (total, zero)), chosen, otherwise) if (chosen, otherwise) == (
            zero,
            total,
        ):
            return total if zero is constant(0, "float32") else None
    return None
