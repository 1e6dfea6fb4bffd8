"""Few long rows, each split among cores. One launch reduces the pieces, and a later one merges."""

from __future__ import annotations

from functools import cache
from math import prod

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import best, combine, labelled, pair, rebuilt, substitute
from tileops.lower.terms.nodes import Binder, Const, Reduce, Term, Var, age, derived, find
from tileops.lower.terms.program import Nest, Program, keeping

from .online import exp_below, exponential_sums, rescaled

# A piece must take longer than the launch that it costs.
_SHORTEST_PIECE = 4096


def split_rows(program: Program, cores: int) -> list[Program]:
    """The programs that take its place, if any of its reductions leaves most cores idle."""
    splitters = [_Splitter(nest, cores) for nest in program.nests]
    if not any(splitter.long for splitter in splitters):
        return []
    rest = program.having([each.nest.mapped(each.visit) for each in splitters])
    early = [nest for each in splitters for nest in each.early]
    merged = [nest for each in splitters for nest in each.merged]
    first = [program.having(nests) for nests in (early, merged) if nests]
    return [*first, *(split_rows(rest, cores) or [rest])]


class _Splitter:
    """One round, for the reductions that need no other long one."""

    def __init__(self, nest: Nest, cores: int) -> None:
        self.nest, self.cores = nest, cores
        self.long = [term for term in find(Reduce, *nest.terms) if self.pieces(term) > 1]
        # A sum of exponentials need not wait for the row's maximum: each piece has its own.
        self.sums = {
            total: (top, shift)
            for top, total, shift in exponential_sums(self.long)
            if self.inside(total) == [top, total] and total.dtype == "float32"
        }
        self.early: list[Nest] = []
        self.merged: list[Nest] = []
        self.visit, self.partial = cache(self._visit), cache(self._partial)
        self.whole = cache(self._whole)

    def pieces(self, term: Reduce) -> int:
        if not term.is_whole or term.by == "chain" or not term.free <= {*self.nest.axes}:
            return 1
        inner = (each.var.extent for each in find(Binder, term.body) if term.var in each.free)
        length = term.var.extent * max(inner, default=1)
        rows = prod(axis.extent for axis in term.free)
        most = min(self.cores // rows, length // _SHORTEST_PIECE, term.var.extent)
        return next((n for n in range(most, most * 3 // 4, -1) if term.var.extent % n == 0), most)

    def inside(self, term: Term) -> list[Reduce]:
        return [each for each in find(Reduce, term) if each in self.long]

    def _visit(self, term: Term) -> Term:
        if not (inside := self.inside(term)):
            return term
        if inside != [term] and term not in self.sums:
            return labelled(rebuilt(term, map(self.visit, term.args)), term.label)
        whole = labelled(self.whole(inside[-1]), term.label)
        # The cores that share a row's other work each need its result.
        spreads = len(self.nest.axes) > len(term.free)
        return self.kept(self.merged, whole, term.label or "row") if spreads else whole

    def _whole(self, term: Reduce) -> Term:
        """The reduction, from the results of its pieces and from what they leave over."""
        top, shift = self.sums.get(term, (term, term))
        piece, place, value = self.cut(top)
        partial, body = self.partial(top), term.body
        if top is not term:
            shifted = algebra.replacer({top: self.whole(top)})
            own = algebra.reduce(
                "add", place, exp_below(value, algebra.reduce("max", place, value))
            )
            partial = rescaled(self.kept(self.early, own, "partial"), partial, shifted(shift))
            body = shifted(body)
        left = term.var.extent % piece.extent
        step = derived(term.var, max(left, 1), "rest.")
        body = substitute(body, {term.var: indices.plus(step, term.var.extent - left)})
        rest = algebra.reduce(term.by, step, body, Const(left))
        return combine(term.by, algebra.reduce(term.by, piece, partial), rest)

    def _partial(self, term: Reduce) -> Term:
        _, place, body = self.cut(term)
        return self.kept(self.early, algebra.reduce(term.by, place, body), "partial")

    def cut(self, term: Reduce) -> tuple[Var, Var, Term]:
        """Variables for a piece and for a place in it, and the body there."""
        var, count = term.var, self.pieces(term)
        piece, place = derived(var, count, "piece."), derived(var, var.extent // count)
        return piece, place, substitute(term.body, {var: indices.plus(place, piece, place.extent)})

    def kept(self, nests: list[Nest], value: Term, name: str) -> Term:
        if value.dtype == "pair":
            return pair(*(self.kept(nests, best(value, part), name) for part in (0, 1)))
        nest, element = keeping(value, sorted(value.free, key=age), name, self.nest.location)
        nests.append(nest)
        return element
