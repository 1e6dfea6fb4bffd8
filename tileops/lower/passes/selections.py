"""Argmax and argmin, computed as an extreme and then the least index that has it."""

from __future__ import annotations

from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import apply, best, either, identity, pair, rewriter, select
from tileops.lower.terms.nodes import Best, Pair, Reduce, Select, Term, variable
from tileops.lower.terms.program import Program

# A selection among no more than this many is not worth a tile's axis.
_SHORTEST_ROW = 8


def expand_selections(program: Program) -> Program:
    """Compute the value of each selection by max or min, and its index by min."""
    program = program.mapped(rewriter(_stepwise))
    return program.mapped(rewriter(_expanded))


def _stepwise(term: Term) -> Term | None:
    """Selections that will be loops and not lanes keep pairs as they go, so as to read once."""
    if not isinstance(term, Reduce) or term.dtype != "pair":
        return None
    if isinstance(term.body, Reduce):
        return algebra.reduce(term.by, term.var, _as_fold(term.body), term.count)
    return _as_fold(term) if term.var.extent <= _SHORTEST_ROW else None


def _as_fold(selection: Reduce) -> Term:
    var, count, body = selection.var, selection.count, selection.body
    start = identity(selection.by, "pair").args
    held = [
        variable(name, var.identity, 0, part.dtype)
        for name, part in zip(("top", "place"), start, strict=True)
    ]
    kept = apply(selection.by, pair(*held), body)
    steps = algebra.fold(var, count, held, start, [best(kept, 0), best(kept, 1)])
    return pair(algebra.result(steps, 0), algebra.result(steps, 1))


def _expanded(term: Term) -> Term | None:
    if not isinstance(term, Best):
        return None
    extreme = _projected(term.pair, None)
    return extreme if term.position == 0 else _projected(term.pair, extreme)


def _projected(pairs: Term, extreme: Term | None) -> Term:
    """The best value of the pairs, or given that, its index. The device's max keeps a NaN."""
    if isinstance(pairs, Pair):
        value, index = pairs.value, pairs.index
        if extreme is None:
            return value
        wins = either(apply("eq", value, extreme), apply("isnan", value))
        return select(wins, index, identity("min", index.dtype))
    if isinstance(pairs, Select):
        return select(pairs.condition, *(_projected(arm, extreme) for arm in pairs.args[1:]))
    by = pairs.by if isinstance(pairs, Reduce) else pairs.op
    op = by.removeprefix("arg") if extreme is None else "min"
    if isinstance(pairs, Reduce):
        return algebra.reduce(op, pairs.var, _projected(pairs.body, extreme), pairs.count)
    return algebra.combine(op, *(_projected(arg, extreme) for arg in pairs.args))
