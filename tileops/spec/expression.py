"""An interpreter for the expressions in a manifest.

They look like Python, but come from a file that we must not run, so nothing here calls `eval`.
All sequences are tuples, since the manifest does not tell lists from them.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tileops.diagnostics import Refused
from tileops.spec.budget import TOO_COSTLY, Budget, Exhausted, product

Shape = tuple[int, ...]

MAX_CHARACTERS = 2000
MAX_DEPTH = 40


class Invalid(Exception):
    """The call breaks the operator's signature."""


class Unknown(Exception):
    """The expression needs a name that has no value yet, or a form that we do not model."""


_CONSTANTS = {
    "inf": math.inf,
    "int": int,
    "float": float,
    "str": str,
    "tuple": tuple,
    "list": tuple,
}

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: lambda left, right: (+left) * (+right),  # `+` refuses sequences, which could explode
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda left, right: (+left) % right,
    ast.BitAnd: operator.and_,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}

_OF_SHAPE: dict[str, Callable[[Shape], Any]] = {"shape": tuple, "ndim": len, "numel": product}


@functools.cache
def parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise Unknown(f"an expression of over {MAX_CHARACTERS} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unknown(text) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise Unknown(f"an expression nested over {MAX_DEPTH} deep")
    return tree


def frozen(value: Any) -> Any:
    """A value from YAML as expressions read it."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


@dataclass
class Scope:
    """What is known so far. Tensors stand apart, since one may share its name with an axis."""

    functions: Mapping[str, Callable[..., Any]]
    values: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    present: dict[str, bool] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)

    def extended(self, values: Mapping[str, Any]) -> Scope:
        return replace(self, values={**self.values, **values})

    def evaluate(self, node: ast.expr) -> Any:
        try:
            return self._value(node)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise Invalid(f"{ast.unparse(node)}: {error}") from None
        except Exhausted as error:
            raise Refused(TOO_COSTLY.at(f"`{ast.unparse(node)}` {error}.")) from None

    def _value(self, node: ast.expr) -> Any:
        self.budget.charge(value := self._computed(node))
        return value

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._named(name)
            case ast.Constant(value):
                return value
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](self._value(left), self._value(right))
            case ast.Compare(left, kinds, others):
                return self._compared(left, kinds, others)
            case ast.BoolOp(kind, operands):
                combine = all if isinstance(kind, ast.And) else any
                return combine(map(self._value, operands))
            case ast.IfExp(test, body, other):
                return self._value(body if self._value(test) else other)
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._spliced(items))
            case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](self._value(operand))
            case ast.Attribute(ast.Name(name), fact) | ast.Call(
                ast.Attribute(ast.Name(name), fact)
            ) if fact in _OF_SHAPE:
                if name not in self.shapes:
                    raise Unknown(f"{name}.shape")
                return _OF_SHAPE[fact](self.shapes[name])
            case ast.Attribute(owner, "value"):  # the payload of an optional parameter
                return self._value(owner)
            case ast.Attribute(owner, name):  # a variant, written {kind: {field: value}}
                ((kind, fields),) = dict(self._value(owner)).items()
                return kind if name == "kind" else fields[name]
            case ast.Call(ast.Name("present"), [ast.Name(name)]):
                return self.present[name] if name in self.present else self._named(name) is not None
            case ast.Call(function, arguments, keywords) if callee(function) in self.functions:
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self.functions[callee(function)](*self._spliced(arguments), **named)
            case ast.Subscript(owner, index):
                return self._value(owner)[self._value(index)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self._value(part) for part in (lower, upper, step)))
            case ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]):
                return tuple(self._comprehension(item, loop))
            case ast.SetComp(item, [loop]):
                return frozenset(self._comprehension(item, loop))
        raise Unknown(ast.unparse(node))

    def _named(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if name in self.present:  # as in `bias is None`
            return self.present[name] or None
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        raise Unknown(name)

    def _compared(self, first: ast.expr, kinds: list[ast.cmpop], others: list[ast.expr]) -> bool:
        left = self._value(first)
        for kind, other in zip(kinds, others, strict=True):
            right = self._value(other)
            if not _OPERATORS[type(kind)](left, right):
                return False
            left = right
        return True

    def _spliced(self, items: Iterable[ast.expr]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, ast.Starred):
                yield from self._value(item.value)
            else:
                yield self._value(item)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> Iterator[Any]:
        if not isinstance(loop.target, ast.Name):
            raise Unknown(ast.unparse(loop.target))
        for value in self._value(loop.iter):
            inner = self.extended({loop.target.id: value})
            if all(map(inner._value, loop.ifs)):
                yield inner._value(item)


def callee(node: ast.expr) -> str:
    """The name in a call such as `prod(...)` or `pool.out(...)`."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(group), name):
            return f"{group}.{name}"
    return ""
