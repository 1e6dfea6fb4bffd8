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
from .nodes import (
    FALSE,
    INDEX,
    TRUE,
    ZERO,
    Apply,
    Best,
    Binder,
    Cast,
    Const,
    Fold,
    Kind,
    Load,
    Negative,
    Pair,
    Product,
    Quotient,
    Reduce,
    Remainder,
    Result,
    Results,
    Rounded,
    Select,
    Sum,
    Term,
    Undefined,
    Var,
    derived,
    remembered,
)

ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or", "bitwise_or", "argmax", "argmin")
# Narrow types round or wrap at each step, so their order matters to more than a last digit.
REDUCIBLE = ("float32", "int32", "int64", "uint32", "bool", "pair")
HALVES, FLOAT8 = ("float16", "bfloat16"), ("float8_e4m3fn", "float8_e5m2")
NARROW_FLOATS = (*HALVES, *FLOAT8)
# Their result is one of their operands, or its negation, so it needs no rounding of its own.
EXACT = ("min", "max", "neg", "abs")
# On halves, these are computed in float32 and left there for the next one.
INEXACT = ("add", "sub", "mul", "div", "floordiv", "floormod", "truncdiv", "truncmod", *MATH)

FLOATS: dict[str, Any] = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float32": np.float32,
    **{name: getattr(ml_dtypes, name) for name in FLOAT8},
}
_COMPARISONS = ("lt", "le", "eq")
_PREDICATES = (*_COMPARISONS, "isnan", "isinf", "isfinite")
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


def constant(value: Any, dtype: str) -> Const:
    """The value as `dtype` holds it."""
    if dtype == "bool":
        return Const(bool(value), dtype)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return Const(float(FLOATS[dtype](float(value))), dtype)
    return Const(int(value) if dtype == INDEX else dtypes.wrap(int(value), dtype), dtype)


def identity(op: str, dtype: str) -> Term:
    """The value that a reduction by `op` ignores."""
    if dtype == "pair":
        return pair(identity(op.removeprefix("arg"), "float32"), identity("min", "int32"))
    if op in ("min", "max"):
        limits = (-math.inf, math.inf) if dtype in FLOATS else dtypes.integer_range(dtype)
        return constant(limits[op == "min"], dtype)
    return constant(op in ("mul", "chain", "and"), dtype)


def apply(op: str, *args: Term) -> Term:
    """An operator on operands of one dtype."""
    op = "mul" if op == "chain" else op
    dtype = "bool" if op in _PREDICATES else args[-1].dtype
    numbers = [arg.value for arg in args if isinstance(arg, Const)]
    match op:
        case "not":
            return negate(*args)
        case "and" | "or":
            return _connect(op, args)
        case "min" | "max" if dtype == INDEX:
            return indices.extreme(op, *args)
        case "mul" if dtype == INDEX and numbers:
            return indices.times(args[isinstance(args[0], Const)], numbers[0])
        case "mul" if dtype == INDEX:
            return indices.multiplied(*args)
        case "shift_left" | "shift_right" if args[1] is Const(0, dtype):
            return args[0]
        case "bitwise_and" if (
            dtype not in FLOATS and len(numbers) == 1 and (found := _masked(*args))
        ):
            return found
    if len(numbers) == len(args):
        floating = args[0].dtype in FLOATS
        if function := (_FOLDED_FLOATS if floating else _FOLDED_INTEGERS).get(op):
            with np.errstate(all="ignore"):
                return constant(function(*map(np.float32 if floating else int, numbers)), dtype)
    return Apply(op, args, dtype)


def _masked(value: Term, mask: Term) -> Term | None:
    """A constant mask that clears nothing, or that follows another."""
    if not isinstance(mask, Const):
        return None
    if value.op == "bitwise_and" and isinstance(first := value.args[1], Const):
        return apply("bitwise_and", value.args[0], constant(first.value & mask.value, mask.dtype))
    ones = mask.value & (mask.value + 1) == 0
    return value if ones and (mask.value < 0 or indices.within(value, mask.value + 1)) else None


def cast(value: Term, dtype: str) -> Term:
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and (dtype in FLOATS or _is_in_range(value, dtype)):
        return constant(value.value, dtype)
    if isinstance(value, Cast) and _holds(value.dtype, value.value):
        return rounded(cast(value.value, dtype))
    return Cast(value, dtype)


def _is_in_range(number: Const, dtype: str) -> bool:
    """A float beyond an integer type saturates, where an integer wraps."""
    if number.dtype not in FLOATS or dtype == "bool":
        return True
    least, most = dtypes.integer_range("int32" if dtype == INDEX else dtype)
    return least <= number.value <= most


def rounded(value: Term) -> Term:
    """A half that has been stored, named or cast. That ends its chain of arithmetic."""
    needed = value.dtype in NARROW_FLOATS and _is_unrounded(value)
    return Rounded(value, value.dtype) if needed else value


def is_exact(term: Term) -> bool:
    return isinstance(term, Select) or term.op in EXACT


def _is_unrounded(half: Term) -> bool:
    op = half.by if isinstance(half, Reduce) else half.op
    if op in EXACT or isinstance(half, Select):
        return any(_is_unrounded(arg) for arg in half.args if arg.dtype == half.dtype)
    return op in INEXACT


def _holds(dtype: str, value: Term) -> bool:
    """Whether `dtype` holds every value of the term exactly."""
    if value.dtype in FLOATS or dtype == "bool":
        return dtype == "float32"
    if dtype in FLOATS:
        return dtype == "float32" and max(map(abs, indices.bounds(value))) <= 2**24
    return dtype == INDEX or indices.fits(value, dtype)


def negate(condition: Term) -> Term:
    match condition:
        case Const(holds):
            return FALSE if holds else TRUE
        case Apply("not", (opposite,)):
            return opposite
        case Negative(index):
            return indices.negative(indices.total([(index, -1)], -1))
    return Apply("not", (condition,), "bool")


def conjuncts(condition: Term) -> tuple[Term, ...]:
    return condition.args if condition.op == "and" else () if condition is TRUE else (condition,)


def _connect(op: str, conditions: Iterable[Term]) -> Term:
    neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
    flat = (part for item in conditions for part in (item.args if item.op == op else (item,)))
    parts = dict.fromkeys(part for part in flat if part is not neutral)
    if decisive in parts or (len(parts) > 1 and any(negate(part) in parts for part in parts)):
        return decisive
    return Apply(op, tuple(parts), "bool") if len(parts) > 1 else next(iter(parts), neutral)


def every(*conditions: Term) -> Term:
    return _connect("and", conditions)


def either(*conditions: Term) -> Term:
    return _connect("or", conditions)


def in_range(index: Term, size: Term | int) -> Term:
    return every(negate(indices.negative(index)), indices.less(index, size))


def given(known: Term, condition: Term) -> Term:
    """The condition, simplified for use where `known` holds."""
    facts = conjuncts(known)
    if not facts or isinstance(condition, Const):
        return condition
    if any(_implies(fact, condition) for fact in facts):
        return TRUE
    if any(_implies(fact, negate(condition)) for fact in facts):
        return FALSE
    if condition.op in ("and", "or"):
        return _connect(condition.op, (given(known, part) for part in condition.args))
    if isinstance(condition, Select):
        return select(*(given(known, part) for part in condition.args))
    return condition


def _implies(fact: Term, condition: Term) -> bool:
    if isinstance(fact, Negative) and isinstance(condition, Negative):
        return indices.bounds(indices.plus(condition.index, fact.index, -1))[1] <= 0
    return fact is condition


def select(condition: Term, chosen: Term, otherwise: Term) -> Term:
    if condition.op == "not":
        return select(negate(condition), otherwise, chosen)
    if isinstance(chosen, Select):
        decided = given(condition, chosen.condition)
        if isinstance(decided, Const):
            chosen = chosen.chosen if decided is TRUE else chosen.otherwise
    if isinstance(otherwise, Select) and otherwise.condition is condition:
        otherwise = otherwise.otherwise
    if condition is TRUE or chosen is otherwise or isinstance(otherwise, Undefined):
        return chosen
    if condition is FALSE or isinstance(chosen, Undefined):
        return otherwise
    if chosen in (TRUE, FALSE):
        return (
            either(condition, otherwise) if chosen is TRUE else every(negate(condition), otherwise)
        )
    if otherwise in (TRUE, FALSE):
        return either(negate(condition), chosen) if otherwise is TRUE else every(condition, chosen)
    counts = isinstance(chosen, Const) and chosen.dtype != INDEX and chosen.value == 1
    if counts and otherwise is constant(0, chosen.dtype):
        return cast(condition, chosen.dtype)
    return Select(condition, chosen, otherwise, chosen.dtype)


def product(left: Term, right: Term, dtype: str) -> Term:
    nothing = constant(0, left.dtype) in (left, right)
    return constant(0, dtype) if nothing else Product(left, right, dtype)


def pair(value: Term, index: Term) -> Term:
    match value, index:
        case Best(first), Best(second) if first is second:
            return first
        case Select(first), Select(second) if first is second:
            return select(first, *map(pair, value.args[1:], index.args[1:]))
    return Pair(value, index)


def best(pairs: Term, position: int) -> Term:
    if isinstance(pairs, Pair):
        return pairs.args[position]
    return Best(pairs, position, ("float32", "int32")[position])


def combine(op: str, left: Term, right: Term) -> Term:
    """Two partial results of a reduction as one."""
    neutral = identity(op, left.dtype)
    return left if right is neutral else right if left is neutral else apply(op, left, right)


def operands(op: str, term: Term) -> list[Term]:
    """What a tree of one operator combines."""
    return [each for arg in term.args for each in operands(op, arg)] if term.op == op else [term]


def combined(op: str, parts: Iterable[Term]) -> Term:
    distinct = parts if op in ("add", "mul") else dict.fromkeys(parts)
    return functools.reduce(functools.partial(combine, op), distinct)


def contribution(update: Term, state: Term) -> tuple[str | None, Term] | None:
    """(op, x) if the update is `state op x`. The op is None if the state is left as it is."""
    if update is state:
        return None, state
    if isinstance(update, Select) and state.free.isdisjoint(update.condition.free):
        arms = [arm for arg in update.args[1:] if (arm := contribution(arg, state))]
        ops = {op for op, _ in arms if op}
        if len(arms) == 2 and len(ops) == 1:
            op = ops.pop()
            values = (part if used else identity(op, state.dtype) for used, part in arms)
            return op, select(update.condition, *values)
    inside = [arg for arg in update.args if state.free & arg.free]
    if update.op in ASSOCIATIVE and update.dtype != INDEX and len(inside) == 1:
        found = contribution(inside[0], state)
        parts = [arg for arg in update.args if arg is not inside[0]]
        if found and found[0] in (None, update.op) and len(parts) == len(update.args) - 1:
            parts += [found[1]] if found[0] else []
            return update.op, parts[0] if len(parts) == 1 else apply(update.op, *parts)
    return None


def _steps(var: Var, count: Term) -> int | None:
    """A count that is known becomes its variable's extent, which is all that later passes read."""
    return min(max(count.value, 0), var.extent) if isinstance(count, Const) else None


def reduce(op: str, var: Var, body: Term, count: Term | None = None) -> Term:
    count = count or Const(var.extent)
    steps = _steps(var, count)
    if steps == 0 or body is identity(op, body.dtype):
        return identity(op, body.dtype)
    if steps is None:
        return Reduce(var, count, body, op, body.dtype)
    if steps == 1:
        return substitute(body, {var: ZERO})
    if steps < var.extent:
        shorter = derived(var, steps)
        return reduce(op, shorter, substitute(body, {var: shorter}))
    # A half cannot hold every count.
    counted = op in ("mul", "chain") or (op == "add" and body.dtype in HALVES)
    if var not in body.free and not counted:
        return apply("mul", body, constant(steps, body.dtype)) if op == "add" else body
    return Reduce(var, Const(steps), body, op, body.dtype)


def fold(
    var: Var, count: Term, held: Sequence[Var], initial: Sequence[Term], updates: Sequence[Term]
) -> Term:
    steps = _steps(var, count)
    if steps == 0:
        return Results(tuple(initial))
    if steps == 1:
        first = {var: ZERO, **dict(zip(held, initial, strict=True))}
        return Results(tuple(substitute_all(updates, first)))
    if steps and steps < var.extent:
        shorter = derived(var, steps)
        return fold(shorter, count, held, initial, substitute_all(updates, {var: shorter}))
    return Fold(var, Const(steps) if steps else count, tuple(held), tuple(initial), tuple(updates))


def result(recurrence: Term, position: int) -> Term:
    if isinstance(recurrence, Fold):
        return Result(recurrence, position, recurrence.states[position].dtype)
    return recurrence.args[position]


def _refolded(term: Fold, *args: Term) -> Term:
    new = term.having(args)
    return fold(new.var, new.count, new.states, new.initial, new.updates)


# For each kind of term, its simplest form with other operands.
_SIMPLIFIED: dict[type[Term], Callable[..., Term]] = {
    Sum: lambda term, *atoms: indices.total(zip(atoms, term.factors, strict=True), term.constant),
    Quotient: lambda term, dividend: indices.quotient(dividend, term.divisor),
    Remainder: lambda term, dividend: indices.remainder(dividend, term.divisor),
    Negative: lambda _, index: indices.negative(index),
    Load: lambda term, *at: indices.moved(term, at),
    Apply: lambda term, *args: apply(term.op, *args),
    Cast: lambda term, value: cast(value, term.dtype),
    Rounded: lambda _, value: rounded(value),
    Select: lambda _, *args: select(*args),
    Reduce: lambda term, var, count, body: reduce(term.by, var, body, count),
    Fold: _refolded,
    Result: lambda term, recurrence: result(recurrence, term.position),
    Product: lambda term, left, right: product(left, right, term.dtype),
    Pair: lambda _, *parts: pair(*parts),
    Best: lambda term, pairs: best(pairs, term.position),
}


def rebuilt(term: Term, args: Iterable[Term]) -> Term:
    """The term with other operands, in its simplest form."""
    args = tuple(args)
    return term if args == term.args else _simplified(term, args)


@remembered
def _simplified(term: Term, args: tuple[Term, ...]) -> Term:
    simplified = _SIMPLIFIED.get(type(term))
    return simplified(term, *args) if simplified else term.having(args)


def labelled(term: Kind, label: str | None) -> Kind:
    """Give a term the source's name for it, unless it has one."""
    if term.label is None and not isinstance(term, Const):
        term.label = label
    return term


def _renamed(binder: Binder) -> Term:
    other = derived(binder.var, binder.var.extent, "'")
    return binder.having((other, binder.count, *substitute_all(binder.inside, {binder.var: other})))


def substitute_all(terms: Iterable[Term], values: Mapping[Var, Term]) -> list[Term]:
    """Replace free variables, all at once."""
    done: dict[Term, Term] = {**values}  # type: ignore[dict-item]

    def visit(term: Term) -> Term:
        if term.free.isdisjoint(values):
            return term
        if term not in done:
            done[term] = labelled(replaced(term), term.label)
        return done[term]

    def replaced(term: Term) -> Term:
        if isinstance(term, Binder):
            if any(term.var in values[var].free for var in term.free if var in values):
                return visit(_renamed(term))
            if any(var in values for var in term.bound):
                outer = {var: value for var, value in values.items() if var not in term.bound}
                inside = substitute_all(term.inside, outer)
                return rebuilt(term, (term.var, visit(term.count), *inside))
        return rebuilt(term, map(visit, term.args))

    return [visit(term) for term in terms]


def substitute(term: Term, values: Mapping[Var, Term]) -> Term:
    return substitute_all((term,), values)[0]


def replacer(values: Mapping[Any, Term]) -> Callable[[Term], Term]:
    """A function that replaces whole terms, wherever they stand."""
    return rewriter(lambda _: None, values)


def rewriter(
    rule: Callable[[Term], Term | None], known: Mapping[Any, Term] | None = None
) -> Callable[[Term], Term]:
    """A function that applies `rule` to every term, operands first. `known` terms go directly."""
    done = dict(known or {})

    def visit(term: Term) -> Term:
        if term not in done:
            new = rebuilt(term, map(visit, term.args))
            done[term] = labelled(rule(new) or new, term.label)
        return done[term]

    return visit
