"""Cut axes and reductions where a condition on their index changes.

Each piece then has one arm of the select and no mask. A row that the GPU pads to a multiple of
its tile becomes the live columns, read by one exact copy, and a constant for the padding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations

from tileops.ir import NOWHERE

from . import algebra, indices
from .algebra import rewriter, substitute, substitute_all
from .axes import merge, part, regrouped, rejoined, sequential, trim
from .program import Nest, Program, Store
from .terms import FALSE, TRUE, ZERO, Term, derived, find, fold_parts, literal, make, states

_MOST_PIECES = 8
_IDEMPOTENT = ("max", "min", "and", "or", "bitwise_or")


def remove_masks(program: Program) -> Program:
    pieces = (piece for nest in program.nests for piece in _pieces(nest, _MOST_PIECES))
    program = before = program.having(merge(pieces))
    folds = find("fold", *program.terms)
    stepped = {fold.args[0] for fold in folds}

    def fuse(term: Term) -> Term | None:
        # A reduction that shares its loop with a fold shares its loads too, while it stays there.
        return None if term.op == "reduce" and term.args[0] in stepped else _fuse(term)

    # A first element must rejoin its reduction while the two still look alike. Fusing leaves
    # conditions on one variable, and cutting there leaves reductions that fuse.
    for rule in (_extended, fuse, cut, fuse, cut):
        program = program.mapped(rewriter(rule))
    # An axis may have been split only for a partial result that has now gone.
    return program.having(
        nest if nest in before.nests else rejoined(nest) for nest in program.nests
    )


def _ranges(var: Term, terms: Sequence[Term], peel: bool = False) -> list[tuple[int, int]]:
    """Ranges of `var` in which no condition on it alone changes.

    With `peel`, also separate the last value if a condition can fail only there.
    """
    cuts = {0, var.extent}
    for condition in find("negative", *terms):
        factors, constant = indices.linear(condition.args[0])
        if factors.keys() == {var}:
            cuts.add(-constant if factors[var] > 0 else constant + 1)
        elif peel and (step := indices.stride(condition.args[0], var)) and step > 0:
            only_last = indices.bounds(condition.args[0])[1] < step
            cuts.add(var.extent - only_last)
    return list(pairwise(sorted(cuts)))


def _pieces(nest: Nest, most: int) -> Iterator[Nest]:
    while shorter := trim(nest):
        nest = shorter
    if nest.guard is FALSE:
        return
    for axis in nest.axes:
        ranges = _ranges(axis, nest.terms)
        if 1 < len(ranges) <= most and axis not in sequential(nest):
            for start, stop in ranges:
                yield from _pieces(part(nest, axis, start, stop), most // len(ranges))
            return
    yield nest


def _is_whole(term: Term) -> bool:
    return term.op in ("reduce", "fold") and term.args[1].op == "const" and term.data != "chain"


def _fuse(term: Term) -> Term | None:
    """A reduction over tiles or threads of a reduction in each is one, to be tiled afresh."""
    if term.op in algebra.ASSOCIATIVE:
        return _absorbed(term) or _extended(term) or _interleaved(term)
    if term.op != "reduce" or not _is_whole(term):
        return None
    op, (outer, _, inner) = term.data, term.args
    parts = _operands(op, inner)
    if len(parts) > 1 and all(_reduces(op, each) or outer not in each.free for each in parts):
        wholes = (algebra.reduce(op, outer, each) for each in parts)
        return algebra.combined(op, [_fuse(each) or each for each in wholes])
    variables = [outer]
    while _reduces(op, inner):
        variables.append(inner.args[0])
        inner = inner.args[2]
    if not find("load", inner):
        return None
    # The variables of the reductions are regrouped as if they were the axes of a store.
    nest = regrouped(Nest(tuple(variables), TRUE, (Store(inner, inner, NOWHERE),)))
    whole = nest.stores[0].value
    for var in reversed(nest.axes):
        whole = algebra.reduce(op, var, whole)
    return whole


def _reduces(op: str, term: Term) -> bool:
    return term.op == "reduce" and term.data == op and _is_whole(term)


def _all_reduce(op: str, term: Term) -> bool:
    return all(_all_reduce(op, arg) for arg in term.args) if term.op == op else _reduces(op, term)


def _operands(op: str, term: Term) -> list[Term]:
    return [each for arg in term.args for each in _operands(op, arg)] if term.op == op else [term]


def _absorbed(term: Term) -> Term | None:
    """Drop a partial maximum beside the whole one. It would tie each element to its thread."""
    if term.op not in _IDEMPOTENT or not any(_reduces(term.op, arg) for arg in term.args):
        return None
    parts = _operands(term.op, term)
    for piece, whole in permutations(parts, 2):
        if _reduces(term.op, whole) and _covers(whole, piece):
            parts.remove(piece)
            rest = algebra.combined(term.op, parts)
            return _absorbed(rest) or rest
    return None


def _covers(whole: Term, piece: Term) -> bool:
    """Whether the reduction meets every value that `piece` is made of."""
    var, _, body = whole.args
    if piece.op == whole.data:
        return all(_covers(whole, arg) for arg in piece.args)
    if _reduces(whole.data, piece):
        return piece.args[0] not in whole.free and _covers(whole, piece.args[2])
    # The addresses suggest where in the reduction the piece lies, and substitution proves it.
    for walked, met in zip(find("load", body), find("load", piece), strict=False):
        address = indices.address(walked)
        if (step := indices.stride(address, var) or 0) > 0:
            offset = indices.plus(indices.address(met), substitute(address, {var: ZERO}), -1)
            place = indices.quotient(offset, step)
            return indices.within(place, var.extent) and substitute(body, {var: place}) is piece
    return False


def _extended(term: Term) -> Term | None:
    """Take the first element back into a reduction that began with the second."""
    near = (each for arg in term.args for each in (arg, *arg.args))
    if term.op not in algebra.ASSOCIATIVE or not any(_reduces(term.op, each) for each in near):
        return None
    parts = _operands(term.op, term)
    for first, rest in permutations(parts, 2):
        if _reduces(term.op, rest):
            var, _, body = rest.args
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
    if not _all_reduce(term.op, term):
        return None
    operands = _operands(term.op, term)
    for first in operands:
        var, _, body = first.args
        parts = [each for each in operands if each.args[0] is var]
        loads = [load for load in find("load", body) if var in load.free]
        steps = {indices.stride(indices.address(load), var) for load in loads}
        if len(parts) == 1 or steps != {len(parts)}:
            continue
        lane = derived(var, len(parts), "lane")
        moved = {
            load: algebra.build(
                "load", load.dtype, [*load.args[:-1], indices.plus(load.args[-1], lane)], load.data
            )
            for load in loads
        }
        body = rewriter(lambda _: None, moved)(body)
        bodies = (substitute(body, {lane: literal(at)}) for at in range(lane.extent))
        if Counter(algebra.reduce(term.op, var, each) for each in bodies) == Counter(parts):
            whole = algebra.reduce(term.op, var, algebra.reduce(term.op, lane, body))
            others = [each for each in operands if each not in parts]
            rest = algebra.combined(term.op, [*others, _fuse(whole) or whole])
            return (_interleaved(rest) if others else None) or rest
    return None


def cut(term: Term) -> Term | None:
    """A reduction or a fold as several in a row, with no condition on its own variable."""
    if not _is_whole(term):
        return None
    var, _, *inside = term.args
    tiled = term.op == "fold" and any(var in each.free for each in find("reduce", *inside))
    ranges = _ranges(var, inside, peel=tiled)
    if not 1 < len(ranges) <= _MOST_PIECES:
        return None
    steps = [(derived(var, stop - start, f"+{start}."), start) for start, stop in ranges]
    if term.op == "reduce":
        bodies = ((step, _shifted(inside, var, step, start)[0]) for step, start in steps)
        return algebra.combined(term.data, [algebra.reduce(term.data, *each) for each in bodies])
    _, values, updates = fold_parts(term)
    for step, start in steps:
        shifted = _shifted(updates, var, step, start)
        piece = algebra.fold(step, literal(step.extent), states(term), values, shifted)
        values = tuple(algebra.result(piece, position) for position in range(len(values)))
    return make("tuple", "tuple", values)


def _shifted(terms: Sequence[Term], var: Term, step: Term, start: int) -> list[Term]:
    """The terms on one range of `var`. That may leave inner conditions on one variable alone."""
    return list(map(rewriter(cut), substitute_all(terms, {var: indices.plus(step, start)})))
