"""Keeping the best value with its index, as a reduction.

GPU kernels spell argmax as `if better: value, index = ...`, spread over threads and merged in a
tree. Seen as one associative operator on pairs, that tree fuses like any other reduction. It is
then computed as an extreme, and the least index that has it.
"""

from __future__ import annotations

import itertools
import math
from functools import cache

from tileops import ir
from tileops.ir.build import COMPARISONS, LOGICAL

from . import algebra
from .algebra import (
    apply,
    best,
    cast,
    constant,
    either,
    identity,
    pair,
    rewriter,
    select,
)
from .execution import Execution
from .program import Program
from .terms import Term, variable

# A selection among no more than this many is not worth a tile's axis.
_SHORTEST_ROW = 8
_ROLES = (
    *(ir.Var(name, "float32") for name in ("held", "offered")),
    *(ir.Var(name, "int32") for name in ("held_index", "offered_index")),
)


def keep_best(state: Execution, statement: ir.If) -> bool:
    """Execute the statement as a step of argmax or argmin, if that is what it is."""
    match statement:
        case ir.If(condition, (ir.Store() as first, ir.Store() as second), ()):
            stores = sorted((first, second), key=lambda store: store.buffer.dtype)
        case _:
            return False
    if [store.buffer.dtype for store in stores] != ["float32", "int32"]:
        return False

    def definition(node: ir.Node) -> ir.Expr | None:
        named = isinstance(node, ir.Var) and state.definitions.get(node)
        return inlined(named) if named else None

    def inlined(expression: ir.Expr) -> ir.Expr:
        return ir.rewrite(expression, definition)

    parts = [
        part for store in stores for part in (ir.Load(store.buffer, store.indices), store.value)
    ]
    test = inlined(condition)
    roles = dict(zip(map(inlined, parts), _ROLES, strict=True))
    op = _ordering(_abstracted(test, roles))
    # A name may have been bound before its operands were overwritten.
    if op is None or any(
        state.term(inlined(part)) is not state.term(part) for part in (condition, *parts)
    ):
        return False
    held, offered, held_index, offered_index = (
        cast(state.term(part), part.dtype) for part in parts
    )
    values = state.partners.get((held, offered))
    places = state.partners.get((held_index, offered_index))
    if values and places and values[0] is places[0]:
        kept = algebra.reduce(op, values[0], pair(values[1], places[1]))
    else:
        kept = algebra.combine(op, pair(held, held_index), pair(offered, offered_index))
    for position, store in enumerate(stores):
        state.write(store.buffer, [*map(state.index, store.indices)], best(kept, position))
    return True


def _abstracted(test: ir.Expr, roles: dict[ir.Expr, ir.Var]) -> ir.Expr | None:
    """The test in terms of the roles, or None if it does anything but compare them."""
    if test in roles:
        return roles[test]
    if not (isinstance(test, ir.Call) and test.op in (*COMPARISONS, *LOGICAL, "isnan")):
        return None
    args = tuple(arg for each in test.args if (arg := _abstracted(each, roles)))
    return ir.Call(test.op, args, test.dtype) if len(args) == len(test.args) else None


@cache
def _ordering(test: ir.Expr | None) -> str | None:
    """Which selection a test makes. It only compares, so these few values cover every case."""
    if test is None:
        return None
    verdicts = {"argmax": True, "argmin": True}
    for values in itertools.product((0.0, 1.0, math.nan), (0.0, 1.0, math.nan), (0, 1), (0, 1)):
        state = Execution(ir.NOWHERE, {})
        state.values = {
            role: constant(v, role.dtype) for role, v in zip(_ROLES, values, strict=True)
        }
        for op, sign in (("argmax", 1), ("argmin", -1)):
            held, offered = (
                (math.inf if math.isnan(value) else sign * value, -index)
                for value, index in zip(values[:2], values[2:], strict=True)
            )
            verdicts[op] &= state.term(test).data == (offered > held)
    return next((op for op, holds in verdicts.items() if holds), None)


def expand_selections(program: Program) -> Program:
    """Compute the value of each selection by max or min, and its index by min."""
    program = program.mapped(rewriter(_stepwise))
    return program.mapped(rewriter(lambda term: _expanded(term) if term.op == "best" else None))


def _stepwise(term: Term) -> Term | None:
    """Selections that will be loops and not lanes keep pairs as they go, so as to read once."""
    if term.op != "reduce" or term.dtype != "pair":
        return None
    var, count, body = term.args
    if body.op == "reduce":
        return algebra.reduce(term.data, var, _as_fold(body), count)
    return _as_fold(term) if var.extent <= _SHORTEST_ROW else None


def _as_fold(selection: Term) -> Term:
    var, count, body = selection.args
    start = identity(selection.data, "pair").args
    held = [
        variable(name, var.identity, 0, part.dtype)
        for name, part in zip(("top", "place"), start, strict=True)
    ]
    kept = apply(selection.data, pair(*held), body)
    steps = algebra.fold(var, count, held, start, [best(kept, 0), best(kept, 1)])
    return pair(algebra.result(steps, 0), algebra.result(steps, 1))


def _expanded(term: Term) -> Term:
    extreme = _projected(term.args[0], None)
    return extreme if term.data == 0 else _projected(term.args[0], extreme)


def _projected(pairs: Term, extreme: Term | None) -> Term:
    """The best value of the pairs, or given that, its index. The device's max keeps a NaN."""
    if pairs.op == "pair":
        value, index = pairs.args
        if extreme is None:
            return value
        wins = either(apply("eq", value, extreme), apply("isnan", value))
        return select(wins, index, identity("min", index.dtype))
    if pairs.op == "select":
        return select(pairs.args[0], *(_projected(arm, extreme) for arm in pairs.args[1:]))
    op = (pairs.data or pairs.op).removeprefix("arg") if extreme is None else "min"
    if pairs.op == "reduce":
        var, count, body = pairs.args
        return algebra.reduce(op, var, _projected(body, extreme), count)
    return algebra.combine(op, *(_projected(arg, extreme) for arg in pairs.args))
