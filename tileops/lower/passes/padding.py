"""A sum over a padded row, less the padding's share, as the sum over the row.

A GPU kernel adds (0 - mean)^2 for each padded column and subtracts all of that afterwards. At a
large mean the share swamps the sum, and what is left is rounding error.
"""

from __future__ import annotations

from collections import Counter
from math import prod

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, constant, replacer, rewriter, substitute
from tileops.lower.terms.nodes import Const, Load, Reduce, Term, Var, derived, find
from tileops.lower.terms.program import Program


def drop_padding(program: Program) -> Program:
    def rule(term: Term) -> Term | None:
        return _unpadded(*term.args) if (term.op, term.dtype) == ("sub", "float32") else None

    return program.mapped(rewriter(rule))


def _unpadded(total: Term, share: Term) -> Term | None:
    if total.op == "add":
        # The padding is in the last tile.
        last = _unpadded(total.args[1], share)
        return last and apply("add", total.args[0], last)
    if not (row := _as_row(total)):
        return None
    column, body = row
    zeros = {load: constant(0, load.dtype) for load in find(Load, body) if column in load.free}
    padding = substitute(replacer(zeros)(body), {column: Const(column.extent - 1)})
    padded = _multiple(share, padding)
    if not 0 < padded < column.extent:
        return None
    live = column.extent - padded
    tail = indices.plus(derived(column, padded, "tail"), live)
    if substitute(body, {column: tail}) is padding:
        head = derived(column, live)
        return algebra.reduce("add", head, substitute(body, {column: indices.plus(head, 0)}))
    # The caller pads, so the columns may hold anything. Each of the last gives up its own share.
    is_padding = cast(indices.clamp(indices.plus(column, 1 - live), 2), body.dtype)
    return algebra.reduce("add", column, apply("sub", body, apply("mul", is_padding, padding)))


def _as_row(total: Term) -> tuple[Var, Term] | None:
    """Nested sums as one variable, in the order of memory, and the term that is summed."""
    variables, body = [], total
    while isinstance(body, Reduce) and body.by == "add" and body.is_whole:
        variables.append(body.var)
        body = body.body
    walked = [load for load in find(Load, body) if load.free >= set(variables)]
    if not variables or not walked:
        return None
    address = indices.address(walked[0])
    variables.sort(key=lambda var: -(indices.stride(address, var) or 0))
    shape = [var.extent for var in variables]
    column = derived(variables[-1], prod(shape))
    digits = indices.unflatten(column, shape)
    return column, substitute(body, dict(zip(variables, digits, strict=True)))


def _multiple(whole: Term, part: Term) -> int:
    """How many times `whole` is `part`, or 0 if it is no multiple of it."""
    signed = rewriter(_as_negation)
    (scale, factors), (unit, others) = _factors(signed(whole)), _factors(signed(part))
    alike = factors and factors == others and unit and (scale / unit).is_integer()
    return int(scale / unit) if alike else 0


def _as_negation(term: Term) -> Term | None:
    from_zero = term.op == "sub" and term.args[0] is constant(0, term.dtype)
    return apply("neg", term.args[1]) if from_zero else None


def _factors(product: Term) -> tuple[float, Counter[Term]]:
    """A product's constant, and its other factors."""
    if isinstance(product, Const):
        return product.value, Counter()
    if product.op not in ("mul", "neg"):
        return 1.0, Counter([product])
    scales, factors = zip(*map(_factors, product.args), strict=True)
    return prod(scales) * (-1 if product.op == "neg" else 1), sum(factors, Counter())
