"""Cut axes and reductions where a condition on their index changes.

Each piece then has one arm of the select and no mask. A row that the GPU pads to a multiple of
its tile becomes the live columns, read by one exact copy, and a constant for the padding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from operator import attrgetter
from typing import TypeGuard

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import operands, replacer, rewriter, substitute, substitute_all
from tileops.lower.terms.axes import MOST_PIECES, merge, pieces, ranges_of, regrouped, rejoined
from tileops.lower.terms.nodes import (
    ZERO,
    Binder,
    Const,
    Fold,
    Load,
    Reduce,
    Results,
    Term,
    Var,
    derived,
    find,
)
from tileops.lower.terms.program import Nest, Program

from .stretches import one_reduction

_IDEMPOTENT = ("max", "min", "and", "or", "bitwise_or")


def remove_masks(program: Program) -> Program:
    program = before = program.having(_cut_nests(program.nests))
    folds = find(Fold, *program.terms)
    stepped = {fold.var for fold in folds}

    def fuse(term: Term) -> Term | None:
        # A reduction that shares its loop with a fold shares its loads too, while it stays there.
        return None if isinstance(term, Reduce) and term.var in stepped else _fuse(term)

    # A first element must rejoin its reduction while the two still look alike. Fusing leaves
    # conditions on one variable, and cutting there leaves reductions that fuse.
    for rule in (_extended, fuse, cut, fuse, cut):
        program = program.mapped(rewriter(rule))
    # An axis may have been split only for a partial result that has now gone.
    return program.having(
        nest if nest in before.nests else rejoined(nest) for nest in program.nests
    )


def _cut_nests(nests: Sequence[Nest]) -> list[Nest]:
    parts = [(nest, each) for nest in nests for each in pieces(nest, attrgetter("terms"))]
    # The digits of an axis that was split for a condition, such as parity, can join again.
    thinned = [each.shape for nest, each in parts if len(each.axes) < len(nest.axes)]
    merged = merge(each for _, each in parts)
    return [rejoined(nest) if nest.shape in thinned else nest for nest in merged]


def _is_whole(term: Term) -> bool:
    in_order = isinstance(term, Reduce) and term.by == "chain"
    return isinstance(term, Binder) and term.is_whole and not in_order


def _fuse(term: Term) -> Term | None:
    """A reduction over tiles or threads of a reduction in each is one, to be tiled afresh."""
    if term.op in algebra.ASSOCIATIVE:
        return _absorbed(term) or _extended(term) or _interleaved(term) or one_reduction(term)
    if not isinstance(term, Reduce) or not _is_whole(term):
        return None
    op, outer, inner = term.by, term.var, term.body
    parts = operands(op, inner)
    if len(parts) > 1 and all(_reduces(each, op) or outer not in each.free for each in parts):
        wholes = (algebra.reduce(op, outer, each) for each in parts)
        return algebra.combined(op, [_fuse(each) or each for each in wholes])
    variables = [outer]
    while _reduces(inner, op):
        variables.append(inner.var)
        inner = inner.body
    if not find(Load, inner):
        return None
    axes, (whole,) = regrouped(variables, [inner])
    for var in reversed(axes):
        whole = algebra.reduce(op, var, whole)
    return whole


def _reduces(term: Term, op: str) -> TypeGuard[Reduce]:
    return isinstance(term, Reduce) and term.by == op and _is_whole(term)


def _absorbed(term: Term) -> Term | None:
    """Drop a partial maximum beside the whole one. It would tie each element to its thread."""
    if term.op not in _IDEMPOTENT or not any(_reduces(arg, term.op) for arg in term.args):
        return None
    parts = operands(term.op, term)
    for piece, whole in permutations(parts, 2):
        if _reduces(whole, term.op) and _covers(whole, piece):
            parts.remove(piece)
            rest = algebra.combined(term.op, parts)
            return _absorbed(rest) or rest
    return None


def _covers(whole: Reduce, piece: Term) -> bool:
    """Whether the reduction meets every value that `piece` is made of."""
    var, body = whole.var, whole.body
    if piece.op == whole.by:
        return all(_covers(whole, arg) for arg in piece.args)
    if _reduces(piece, whole.by):
        return piece.var not in whole.free and _covers(whole, piece.body)
    # The addresses suggest where in the reduction the piece lies, and substitution proves it.
    for walked, met in zip(find(Load, body), find(Load, piece), strict=False):
        address = indices.address(walked)
        if (step := indices.stride(address, var) or 0) > 0:
            offset = indices.plus(indices.address(met), substitute(address, {var: ZERO}), -1)
            place = indices.quotient(offset, step)
            return indices.within(place, var.extent) and substitute(body, {var: place}) is piece
    return False


def _extended(term: Term) -> Term | None:
    """Take the first element back into a reduction that began with the second."""
    near = (each for arg in term.args for each in (arg, *arg.args))
    if term.op not in algebra.ASSOCIATIVE or not any(_reduces(each, term.op) for each in near):
        return None
    parts = operands(term.op, term)
    for first, rest in permutations(parts, 2):
        if _reduces(rest, term.op):
            var, body = rest.var, rest.body
            longer = derived(var, var.extent + 1)
            body = substitute(body, {var: indices.plus(longer, -1)})
            if substitute(body, {longer: ZERO}) is first:
                parts.remove(first)
                whole = algebra.reduce(term.op, longer, body)
                parts[parts.index(rest)] = _fuse(whole) or whole
                return algebra.combined(term.op, parts)
    return None


def _interleaved(term: Term) -> Term | None:
    """Accumulators that each take every n-th element are one reduction."""
    reductions = [each for each in operands(term.op, term) if _reduces(each, term.op)]
    if reductions != operands(term.op, term):
        return None
    for first in reductions:
        var, body = first.var, first.body
        parts = [each for each in reductions if each.var is var]
        loads = [load for load in find(Load, body) if var in load.free]
        steps = {indices.stride(indices.address(load), var) for load in loads}
        if len(parts) == 1 or steps != {len(parts)}:
            continue
        lane = derived(var, len(parts), "lane")
        moved = {
            load: indices.moved(load, [*load.at[:-1], indices.plus(load.at[-1], lane)])
            for load in loads
        }
        body = replacer(moved)(body)
        bodies = (substitute(body, {lane: Const(at)}) for at in range(lane.extent))
        if Counter(algebra.reduce(term.op, var, each) for each in bodies) == Counter(parts):
            whole = algebra.reduce(term.op, var, algebra.reduce(term.op, lane, body))
            others = [each for each in reductions if each not in parts]
            rest = algebra.combined(term.op, [*others, _fuse(whole) or whole])
            return (_interleaved(rest) if others else None) or rest
    return None


def cut(term: Term) -> Term | None:
    """A reduction or a fold as several in a row, with no condition on its own variable."""
    if not isinstance(term, Binder) or not _is_whole(term):
        return None
    var, inside = term.var, term.inside
    tiled = isinstance(term, Fold) and any(var in each.free for each in find(Reduce, *inside))
    ranges = ranges_of(var, inside, peel=tiled)
    if not 1 < len(ranges) <= MOST_PIECES:
        return None
    steps = [(derived(var, stop - start, f"+{start}."), start) for start, stop in ranges]
    if isinstance(term, Reduce):
        bodies = ((step, _shifted(inside, var, step, start)[0]) for step, start in steps)
        return algebra.combined(term.by, [algebra.reduce(term.by, *each) for each in bodies])
    assert isinstance(term, Fold)
    values, updates = term.initial, term.updates
    for step, start in steps:
        shifted = _shifted(updates, var, step, start)
        piece = algebra.fold(step, Const(step.extent), term.states, values, shifted)
        values = tuple(algebra.result(piece, position) for position in range(len(values)))
    return Results(values)


def _shifted(terms: Sequence[Term], var: Var, step: Var, start: int) -> list[Term]:
    """The terms on one range of `var`. That may leave inner conditions on one variable alone."""
    return list(map(rewriter(cut), substitute_all(terms, {var: indices.plus(step, start)})))
