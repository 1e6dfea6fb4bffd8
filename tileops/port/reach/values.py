"""What an expression may be: a set of constants, with `ANY` among them if it is not known."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

Value = frozenset[Any]

ANY = object()
UNKNOWN: Value = frozenset([ANY])
NEVER: Value = frozenset()

# More than this counts as any value, so that every analysis ends.
_MOST = 32
# No two of these are one object, as `torch.half` and `torch.float16` are.
_DTYPE = re.compile(r"torch\.(bool|u?int\d+|b?float\d+\w*|complex\d+)")
_STRING_METHODS = ("lower", "upper", "strip", "startswith", "endswith")
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


@dataclass(frozen=True)
class Dtype:
    name: str


@dataclass(frozen=True, eq=False)
class Display:
    """A list, a set, or a dict's keys with its `values`. Once it has a name, it may be changed."""

    items: tuple[Hashable, ...]
    values: tuple[Value, ...] = ()

    def __contains__(self, item: object) -> bool:
        return item in self.items

    def __bool__(self) -> bool:
        return bool(self.items)


def of(constant: Hashable) -> Value:
    return frozenset([constant])


def external(name: str) -> Value:
    return of(Dtype(name)) if _DTYPE.fullmatch(name) else UNKNOWN


def either(values: Iterable[Value]) -> Value:
    joined = NEVER.union(*values)
    return UNKNOWN if ANY in joined or len(joined) > _MOST else joined


def named(value: Value) -> Value:
    """The value as a variable holds it."""
    return UNKNOWN if any(isinstance(each, Display) for each in value) else value


def applied(function: Callable[..., Any], *operands: Value) -> Value:
    if any(ANY in operand for operand in operands):
        return UNKNOWN
    rows = list(itertools.islice(itertools.product(*operands), _MOST * _MOST))
    try:
        results = either(of(function(*row)) for row in rows)
    except TypeError:
        return UNKNOWN
    return results if len(rows) < _MOST * _MOST else UNKNOWN


def being(truth: bool, value: Value) -> Value:
    """The part of a value that is true, or false."""
    return frozenset(each for each in value if each is ANY or bool(each) == truth)


def compared(op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        if not any(
            all(each is None or isinstance(each, Dtype) for each in side) for side in (left, right)
        ):
            return UNKNOWN
        op = ast.Eq() if isinstance(op, ast.Is) else ast.NotEq()
    elif isinstance(op, ast.Eq | ast.NotEq):
        left, right = named(left), named(right)
    return applied(_COMPARISONS[type(op)], left, right)


def satisfying(value: Value, op: ast.cmpop, right: Value, truth: bool) -> Value:
    """What is left of `value` where its comparison with `right` has this outcome."""
    if ANY not in value:
        return frozenset(each for each in value if being(truth, compared(op, of(each), right)))
    if isinstance(op, ast.Eq if truth else ast.NotEq):
        allowed = right
    elif isinstance(op, ast.In if truth else ast.NotIn):
        allowed = either(map(_items, right))
    else:
        return value
    # A tensor may equal a number, but only a string equals a string.
    return allowed if all(isinstance(each, str | Dtype) for each in allowed) else value


def method_result(receiver: Value, name: str, arguments: list[Value]) -> Value:
    def call(each: Any, *given: Any) -> Any:
        if isinstance(each, str) and name in _STRING_METHODS:
            return getattr(each, name)(*given)
        return ANY

    if name == "get" and all(isinstance(each, Display) and not each for each in receiver):
        return arguments[1] if len(arguments) > 1 else of(None)
    return applied(call, receiver, *arguments)


def keywords(value: Value) -> list[tuple[str | None, Value]]:
    """What `**value` passes. None stands for names that are not known."""
    match list(value):
        case [Display(names, given)] if len(names) == len(given):
            return [(str(name), each) for name, each in zip(names, given, strict=True)]
    return [(None, UNKNOWN)]


def as_tuple(collection: Any) -> Any:
    items = collection.items if isinstance(collection, Display) else collection
    return items if isinstance(items, tuple) else ANY


def _items(collection: Any) -> Value:
    return UNKNOWN if (items := as_tuple(collection)) is ANY else frozenset(items)
