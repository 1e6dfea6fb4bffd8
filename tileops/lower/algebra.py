"""Constructors that simplify, and rewriting through them.

Nothing here changes a floating-point result, except that a reduction may take any order.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tileops.ir import dtypes
from tileops.ir.build import MATH

from . import indices
from .terms import (
    BINDERS,
    FALSE,
    INDEX,
    TRUE,
    ZERO,
    Term,
    derived,
    fold_parts,
    literal,
    make,
    states,
)

ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or", "bitwise_or", "argmax", "argmin")
# Narrow types round or wrap at each step, so their order matters to more than a last digit.
REDUCIBLE = ("float32", "int32", "int64", "uint32", "bool", "pair")
HALVES = ("float16", "bfloat16")
# Their result is one of their operands, or its negation, so it needs no rounding of its own.
EXACT = ("select", "min", "max", "neg", "abs")
# On halves, these are computed in float32 and left there for the next one.
INEXACT = ("add", "sub", "mul", "div", "floordiv", "floormod", "truncdiv", "truncmod", *MATH)

_FLOATS: dict[str, Any] = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float32": np.float32,
}
_COMPARISONS = ("lt", "le", "eq")
_FOLDED: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", *_COMPARISONS)},
    "min": np.minimum,
    "max": np.maximum,
}
_FOLDED_FLOATS: dict[str, Callable[..., Any]] = {
    **_FOLDED,
    "div": operator.truediv,
    "isnan": np.isnan,
    "floor": np.floor,
}
_FOLDED_INTEGERS: dict[str, Callable[..., Any]] = {
    **_FOLDED,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}


def constant(value: Any, dtype: str) -> Term:
    """The value as `dtype` holds it."""
    if dtype == "bool":
        return literal(bool(value), dtype)
    if dtype in _FLOATS:
        with np.errstate(over="ignore"):
            return literal(float(_FLOATS[dtype](float(value))), dtype)
    return literal(int(value) if dtype == INDEX else dtypes.wrap(int(value), dtype), dtype)


def identity(op: str, dtype: str) -> Term:
    """The value that a reduction by `op` ignores."""
    if dtype == "pair":
        return pair(identity(op.removeprefix("arg"), "float32"), identity("min", "int32"))
    if op in ("min", "max"):
        limits = (-math.inf, math.inf) if dtype in _FLOATS else dtypes.integer_range(dtype)
        return constant(limits[op == "min"], dtype)
    return constant(op in ("mul", "chain", "and"), dtype)


def apply(op: str, *args: Term) -> Term:
    """An operator on operands of one dtype."""
    dtype = "bool" if op in (*_COMPARISONS, "isnan", "isinf", "isfinite") else args[-1].dtype
    return build(op, dtype, args)


def cast(value: Term, dtype: str) -> Term:
    if value.dtype == dtype:
        return value
    if value.op == "const" and (dtype in _FLOATS or _is_in_range(value, dtype)):
        return constant(value.data, dtype)
    if value.op == "cast" and _holds(value.dtype, value.args[0]):
        return rounded(cast(value.args[0], dtype))
    return make("cast", dtype, (value,))


def _is_in_range(number: Term, dtype: str) -> bool:
    """A float beyond an integer type saturates, where an integer wraps."""
    if number.dtype not in _FLOATS or dtype == "bool":
        return True
    least, most = dtypes.integer_range("int32" if dtype == INDEX else dtype)
    return least <= number.data <= most


def rounded(value: Term) -> Term:
    """A half that has been stored, named or cast. That ends its chain of arithmetic."""
    needed = value.dtype in HALVES and _is_unrounded(value)
    return make("rounded", value.dtype, (value,)) if needed else value


def _is_unrounded(half: Term) -> bool:
    op = half.data if half.op == "reduce" else half.op
    if op in EXACT:
        return any(_is_unrounded(arg) for arg in half.args if arg.dtype == half.dtype)
    return op in INEXACT


def _holds(dtype: str, value: Term) -> bool:
    """Whether `dtype` holds every value of the term exactly."""
    if value.dtype in _FLOATS or dtype == "bool":
        return dtype == "float32"
    if dtype in _FLOATS:
        return dtype == "float32" and max(map(abs, indices.bounds(value))) <= 2**24
    return dtype == INDEX or indices.fits(value, dtype)


def negate(condition: Term) -> Term:
    match condition.op:
        case "const":
            return FALSE if condition.data else TRUE
        case "not":
            return condition.args[0]
        case "negative":
            return indices.negative(indices.total([(condition.args[0], -1)], -1))
    return make("not", "bool", (condition,))


def conjuncts(condition: Term) -> tuple[Term, ...]:
    return condition.args if condition.op == "and" else () if condition is TRUE else (condition,)


def _connect(op: str, conditions: Iterable[Term]) -> Term:
    neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
    flat = (part for item in conditions for part in (item.args if item.op == op else (item,)))
    parts = dict.fromkeys(part for part in flat if part is not neutral)
    if decisive in parts or (len(parts) > 1 and any(negate(part) in parts for part in parts)):
        return decisive
    return make(op, "bool", parts) if len(parts) > 1 else next(iter(parts), neutral)


def every(*conditions: Term) -> Term:
    return _connect("and", conditions)


def either(*conditions: Term) -> Term:
    return _connect("or", conditions)


def in_range(index: Term, size: int) -> Term:
    return every(negate(indices.negative(index)), indices.less(index, size))


def given(known: Term, condition: Term) -> Term:
    """The condition, simplified for use where `known` holds."""
    facts = conjuncts(known)
    if not facts or condition.op == "const":
        return condition
    if any(_implies(fact, condition) for fact in facts):
        return TRUE
    if any(_implies(fact, negate(condition)) for fact in facts):
        return FALSE
    if condition.op in ("and", "or"):
        return _connect(condition.op, (given(known, part) for part in condition.args))
    if condition.op == "select":
        return select(*(given(known, part) for part in condition.args))
    return condition


def _implies(fact: Term, condition: Term) -> bool:
    if fact.op == condition.op == "negative":
        return indices.bounds(indices.plus(condition.args[0], fact.args[0], -1))[1] <= 0
    return fact is condition


def select(condition: Term, chosen: Term, otherwise: Term) -> Term:
    if condition.op == "not":
        return select(condition.args[0], otherwise, chosen)
    if chosen.op == "select" and (decided := given(condition, chosen.args[0])).op == "const":
        chosen = chosen.args[1 if decided.data else 2]
    if otherwise.op == "select" and otherwise.args[0] is condition:
        otherwise = otherwise.args[2]
    if condition is TRUE or chosen is otherwise or otherwise.op == "undefined":
        return chosen
    if condition is FALSE or chosen.op == "undefined":
        return otherwise
    if chosen.op == "const" and chosen.dtype == "bool":
        return either(condition, otherwise) if chosen.data else every(negate(condition), otherwise)
    if otherwise.op == "const" and chosen.dtype == "bool":
        return either(negate(condition), chosen) if otherwise.data else every(condition, chosen)
    if (
        chosen.op == "const"
        and chosen.dtype != INDEX
        and chosen.data == 1
        and otherwise is constant(0, chosen.dtype)
    ):
        return cast(condition, chosen.dtype)
    return make("select", chosen.dtype, (condition, chosen, otherwise))


def pair(value: Term, index: Term) -> Term:
    if value.op == index.op == "best" and value.args == index.args:
        return value.args[0]
    if value.op == index.op == "select" and value.args[0] is index.args[0]:
        return select(value.args[0], *map(pair, value.args[1:], index.args[1:]))
    return make("pair", "pair", (value, index))


def best(pairs: Term, position: int) -> Term:
    if pairs.op == "pair":
        return pairs.args[position]
    return make("best", ("float32", "int32")[position], (pairs,), position)


def combine(op: str, left: Term, right: Term) -> Term:
    """Two partial results of a reduction as one."""
    neutral = identity(op, left.dtype)
    return left if right is neutral else right if left is neutral else apply(op, left, right)


def combined(op: str, parts: Iterable[Term]) -> Term:
    distinct = parts if op in ("add", "mul") else dict.fromkeys(parts)
    return functools.reduce(functools.partial(combine, op), distinct)


def _steps(var: Term, count: Term) -> Term:
    """A count that is known becomes its variable's extent, which is all that later passes read."""
    return indices.clamp(count, var.extent + 1) if count.op == "const" else count


def reduce(op: str, var: Term, body: Term, count: Term | None = None) -> Term:
    count = _steps(var, literal(var.extent) if count is None else count)
    if count is ZERO or body is identity(op, body.dtype):
        return identity(op, body.dtype)
    if count.op == "const" and count.data == 1:
        return substitute(body, {var: ZERO})
    if count.op == "const" and count.data < var.extent:
        shorter = derived(var, count.data)
        return reduce(op, shorter, substitute(body, {var: shorter}))
    # A half cannot hold every count.
    counted = op in ("mul", "chain") or (op == "add" and body.dtype in HALVES)
    if count.op == "const" and var not in body.free and not counted:
        return apply("mul", body, cast(count, body.dtype)) if op == "add" else body
    return make("reduce", body.dtype, (var, count, body), op)


def fold(
    var: Term, count: Term, held: Sequence[Term], initial: Sequence[Term], updates: Sequence[Term]
) -> Term:
    count = _steps(var, count)
    if count is ZERO:
        return make("tuple", "tuple", initial)
    if count.op == "const" and count.data == 1:
        first = {var: ZERO, **dict(zip(held, initial, strict=True))}
        return make("tuple", "tuple", substitute_all(updates, first))
    if count.op == "const" and count.data < var.extent:
        shorter = derived(var, count.data)
        return fold(shorter, count, held, initial, substitute_all(updates, {var: shorter}))
    return make("fold", "tuple", (var, count, *held, *initial, *updates))


def result(recurrence: Term, position: int) -> Term:
    if recurrence.op == "tuple":
        return recurrence.args[position]
    return make("result", states(recurrence)[position].dtype, (recurrence,), position)


def build(op: str, dtype: str, args: Sequence[Term], data: Any = None) -> Term:
    """Any term, in its simplest form."""
    match op:
        case "chain":
            return build("mul", dtype, args)
        case "sum":
            return indices.total(zip(args, data[0], strict=True), data[1])
        case "quotient":
            return indices.quotient(args[0], data)
        case "remainder":
            return indices.remainder(args[0], data)
        case "negative":
            return indices.negative(args[0])
        case "min" | "max" if dtype == INDEX:
            return indices.extreme(op, *args)
        case "mul" if dtype == INDEX and any(arg.op == "const" for arg in args):
            factor, other = args if args[0].op == "const" else reversed(args)
            return indices.times(other, factor.data)
        case "load":
            return indices.load(data[0], dtype, args, data[1])
        case "cast":
            return cast(args[0], dtype)
        case "rounded":
            return rounded(args[0])
        case "not":
            return negate(args[0])
        case "and" | "or":
            return _connect(op, args)
        case "select":
            return select(*args)
        case "reduce":
            return reduce(data, args[0], args[2], args[1])
        case "fold":
            return fold(args[0], args[1], *fold_parts(make(op, dtype, args)))
        case "result":
            return result(args[0], data)
        case "pair":
            return pair(*args)
        case "best":
            return best(args[0], data)
    if args and all(arg.op == "const" for arg in args):
        floating = args[0].dtype in _FLOATS
        if function := (_FOLDED_FLOATS if floating else _FOLDED_INTEGERS).get(op):
            with np.errstate(all="ignore"):
                values = (np.float32(arg.data) if floating else int(arg.data) for arg in args)
                return constant(function(*values), dtype)
    return make(op, dtype, args, data)


def _rebuilt(term: Term, args: Sequence[Term]) -> Term:
    return term if tuple(args) == term.args else build(term.op, term.dtype, args, term.data)


def labelled(term: Term, label: str | None) -> Term:
    """Give a term the source's name for it, unless it has one."""
    if term.label is None and term.op != "const":
        term.label = label
    return term


def _renamed(binder: Term) -> Term:
    var, count, *inside = binder.args
    other = derived(var, var.extent, "'")
    return make(
        binder.op, binder.dtype, (other, count, *substitute_all(inside, {var: other})), binder.data
    )


def substitute_all(terms: Iterable[Term], values: Mapping[Term, Term]) -> list[Term]:
    """Replace free variables, all at once."""
    done = dict(values)

    def visit(term: Term) -> Term:
        if term.free.isdisjoint(values):
            return term
        if term not in done:
            bound = {term.args[0], *states(term)} if term.op in BINDERS else set()
            arriving = (values[var].free for var in term.free if bound and var in values)
            if term.op in BINDERS and any(term.args[0] in free for free in arriving):
                done[term] = visit(_renamed(term))
                return done[term]
            if bound.isdisjoint(values):
                args = [visit(arg) for arg in term.args]
            else:
                outer = {var: value for var, value in values.items() if var not in bound}
                args = [term.args[0], visit(term.args[1]), *substitute_all(term.args[2:], outer)]
            done[term] = labelled(_rebuilt(term, args), term.label)
        return done[term]

    return [visit(term) for term in terms]


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    return substitute_all((term,), values)[0]


def rewriter(
    rule: Callable[[Term], Term | None], known: Mapping[Term, Term] | None = None
) -> Callable[[Term], Term]:
    """A function that applies `rule` to every term, operands first. `known` terms go directly."""
    done = dict(known or {})

    def visit(term: Term) -> Term:
        if term not in done:
            new = _rebuilt(term, [visit(arg) for arg in term.args])
            done[term] = labelled(rule(new) or new, term.label)
        return done[term]

    return visit
