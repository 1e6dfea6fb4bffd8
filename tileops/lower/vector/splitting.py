"""Few long rows, each split among cores. One launch reduces the pieces, and a later one merges."""

from __future__ import annotations

from functools import cache
from math import prod

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import best, labelled, pair, rebuilt, substitute
from tileops.lower.terms.nodes import Binder, Reduce, Term, Var, age, derived, find
from tileops.lower.terms.program import Nest, Program, keeping

# A piece must take longer than the launch that it costs.
_SHORTEST_PIECE = 4096


def split_rows(program: Program, cores: int) -> list[Program]:
    """The programs that take its place, if any of its reductions leaves most cores idle."""
    early: list[Nest] = []
    merged: list[Nest] = []

    def kept(nests: list[Nest], value: Term, name: str) -> Term:
        if value.dtype == "pair":
            return pair(*(kept(nests, best(value, part), name) for part in (0, 1)))
        nest, element = keeping(value, sorted(value.free, key=age), name, program.location)
        nests.append(nest)
        return element

    def rewritten(nest: Nest) -> Nest:
        @cache
        def visit(term: Term) -> Term:
            # One that needs another such reduction waits for the next round.
            long = [each for each in find(Reduce, term) if _pieces(each, nest, cores) > 1]
            if long != [term]:
                return labelled(rebuilt(term, map(visit, term.args)), term.label) if long else term
            by, (piece, partial, rest) = long[0].by, _cut(long[0], _pieces(long[0], nest, cores))
            whole = algebra.reduce(by, piece, kept(early, partial, "partial"))
            whole = labelled(algebra.combine(by, whole, rest), term.label)
            # The cores that share a row's other work each need its result.
            spreads = len(nest.axes) > len(term.free)
            return kept(merged, whole, term.label or "row") if spreads else whole

        return nest.mapped(visit)

    if all(
        _pieces(r, nest, cores) < 2 for nest in program.nests for r in find(Reduce, *nest.terms)
    ):
        return []
    rest = program.having(map(rewritten, program.nests))
    first = [program.having(nests) for nests in (early, merged) if nests]
    return [*first, *(split_rows(rest, cores) or [rest])]


def _pieces(term: Reduce, nest: Nest, cores: int) -> int:
    if not term.is_whole or term.by == "chain" or not term.free <= {*nest.axes}:
        return 1
    inner = (each.var.extent for each in find(Binder, term.body) if term.var in each.free)
    length = term.var.extent * max(inner, default=1)
    rows = prod(axis.extent for axis in term.free)
    most = min(cores // rows, length // _SHORTEST_PIECE, term.var.extent)
    return next((n for n in range(most, most * 3 // 4, -1) if term.var.extent % n == 0), most)


def _cut(term: Reduce, count: int) -> tuple[Var, Term, Term]:
    """A variable that counts the pieces, the result of one, and that of what is left over."""
    var = term.var
    length, left = divmod(var.extent, count)
    piece, place = derived(var, count, "piece."), derived(var, length)

    def over(step: Var, start: Term) -> Term:
        return algebra.reduce(
            term.by, step, substitute(term.body, {var: indices.plus(step, start)})
        )

    rest = algebra.identity(term.by, term.dtype)
    if left:
        rest = over(derived(var, left, "rest."), algebra.constant(count * length, var.dtype))
    return piece, over(place, indices.times(piece, length)), rest
