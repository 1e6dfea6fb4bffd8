"""Pass 3: cut axes and reductions where a condition on their index changes.

Each piece then has one arm of the select and no mask. A row that the GPU pads to a multiple of
its tile becomes the live columns, read by one exact copy, and a constant for the padding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from . import algebra, indices
from .algebra import rewriter, substitute, substitute_all
from .axes import as_digits, digit_pairs, divisions, merge, part, sequential, trim
from .program import Nest, Program
from .terms import FALSE, Term, derived, find, fold_parts, literal, make, states

_MOST_PIECES = 8


def remove_masks(program: Program) -> Program:
    pieces = (piece for nest in program.nests for piece in _pieces(nest, _MOST_PIECES))
    return program.having(merge(pieces)).mapped(rewriter(_fuse)).mapped(rewriter(_cut))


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
    return term.op in ("reduce", "fold") and term.args[1].op == "const"


def _fuse(term: Term) -> Term | None:
    """A reduction over tiles of a reduction over each is one reduction, to be tiled afresh."""
    if term.op != "reduce" or not _is_whole(term):
        return None
    outer, _, inner = term.args
    if inner.op != "reduce" or inner.data != term.data or not _is_whole(inner):
        return None
    body = inner.args[2]
    for upper, lower in digit_pairs(find("load", body), (outer, inner.args[0])):
        both, digits = as_digits(upper, lower)
        fused = substitute(body, digits)
        if divisions(fused) <= divisions(body):
            whole = algebra.reduce(term.data, both, fused)
            return _fuse(whole) or whole
    return None


def _cut(term: Term) -> Term | None:
    if not _is_whole(term):
        return None
    var, _, *inside = term.args
    ranges = _ranges(var, inside, peel=any(var in each.free for each in find("reduce", *inside)))
    if not 1 < len(ranges) <= _MOST_PIECES:
        return None
    steps = [(derived(var, stop - start, f"+{start}."), start) for start, stop in ranges]
    if term.op == "reduce":
        whole = algebra.identity(term.data, term.dtype)
        for step, start in steps:
            body = _shifted(inside, var, step, start)[0]
            whole = algebra.combine(term.data, whole, algebra.reduce(term.data, step, body))
        return whole
    _, values, updates = fold_parts(term)
    for step, start in steps:
        shifted = _shifted(updates, var, step, start)
        piece = algebra.fold(step, literal(step.extent), states(term), values, shifted)
        values = tuple(algebra.result(piece, position) for position in range(len(values)))
    return make("tuple", "tuple", values)


def _shifted(terms: Sequence[Term], var: Term, step: Term, start: int) -> list[Term]:
    """The terms on one range of `var`. That may leave inner conditions on one variable alone."""
    return list(map(rewriter(_cut), substitute_all(terms, {var: indices.plus(step, start)})))
