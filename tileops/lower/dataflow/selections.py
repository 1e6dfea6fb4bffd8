"""Keeping the best value with its index, as a reduction.

GPU kernels spell argmax as `if better: value, index = ...`, spread over threads and merged in a
tree. Seen as one associative operator on pairs, that tree fuses like any other reduction.
"""

from __future__ import annotations

import itertools
import math
from functools import cache

from tileops import ir
from tileops.ir.build import COMPARISONS, LOGICAL
from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import best, cast, constant, pair

from .execution import Execution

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
            verdicts[op] &= state.term(test) is constant(offered > held, "bool")
    return next((op for op, holds in verdicts.items() if holds), None)
