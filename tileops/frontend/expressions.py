"""Evaluates a kernel's expressions.

Python evaluates nearly all of them through the operators of `Value`. It cannot overload `and`,
`or`, `not`, chained comparisons and conditionals, which is why we read the syntax tree.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tileops import ir

from . import builder
from .dialect import Dialect
from .scope import Scope
from .values import BufferRef, Element, Value, apply, to_expr, unsupported

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda value: apply("not", value) if is_dynamic(value) else not value,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}


def is_dynamic(value: object) -> bool:
    return isinstance(value, Value) and not isinstance(value.expr, ir.Const)


def is_variable(value: object) -> bool:
    """Whether its bare name reads and writes it, as for the result of `T.alloc_var`."""
    is_var = isinstance(value, BufferRef) and value.buffer.scope == "var"
    return is_var or isinstance(value, Element)


class Evaluator:
    def __init__(self, dialect: Dialect, scope: Scope) -> None:
        self.dialect = dialect
        self.scope = scope

    def evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.read(name)
            case ast.Attribute(owner, name):
                return getattr(self.evaluate(owner), name)
            case ast.Subscript(owner, key):
                return self.container(owner)[self.evaluate(key)]
            case ast.Slice(lower, upper, step):
                return slice(*map(self.evaluate, (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(self.spread(items))
            case ast.List(items):
                return list(self.spread(items))
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, value):
                return OPERATORS[type(op)](self.evaluate(value))
            case ast.BoolOp(op, values):
                return self.connect(
                    "and" if isinstance(op, ast.And) else "or", map(self.evaluate, values)
                )
            case ast.Compare():
                return self.connect("and", self.comparisons(node))
            case ast.IfExp():
                return self.conditional(node)
            case ast.Call(function):
                return self.call(self.evaluate(function), node)
        return self.in_python(node)

    def read(self, name: str) -> Any:
        value = self.scope.read(name)
        return value[0] if is_variable(value) else value

    def container(self, node: ast.expr) -> Any:
        return self.scope.read(node.id) if isinstance(node, ast.Name) else self.evaluate(node)

    def spread(self, items: Sequence[ast.expr]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, ast.Starred):
                yield from self.evaluate(item.value)
            else:
                yield self.evaluate(item)

    def call(self, function: Callable[..., Any], node: ast.Call) -> Any:
        arguments = list(self.spread(node.args))
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        return function(*arguments, **keywords)

    def comparisons(self, node: ast.Compare) -> Iterator[Any]:
        left = self.evaluate(node.left)
        for op, right in zip(node.ops, map(self.evaluate, node.comparators), strict=True):
            yield OPERATORS[type(op)](left, right)
            left = right

    def connect(self, op: str, operands: Iterator[Any]) -> Any:
        """Short-circuit on what Python knows, and leave the rest to run time."""
        result = next(operands)
        while not is_dynamic(result):
            if bool(result) == (op == "or") or (following := next(operands, self)) is self:
                return result
            result = following
        for following in self.without_effects(lambda: list(operands)):
            result = apply(op, result, following)
        return result

    def conditional(self, node: ast.IfExp) -> Any:
        condition = self.evaluate(node.test)
        arms = node.body, node.orelse
        if is_dynamic(condition):
            values = self.without_effects(lambda: [self.evaluate(arm) for arm in arms])
            return Value(ir.select(condition.expr, *map(to_expr, values)))
        taken = 0 if condition else 1
        if self.dialect.eager_ternary:
            return [self.evaluate(arm) for arm in arms][taken]
        return self.evaluate(arms[taken])

    def without_effects(self, evaluate: Callable[[], Any]) -> Any:
        """For an operand that may be skipped at run time, whose statements could not be."""
        body = builder.current().bodies[-1]
        before = len(body)
        result = evaluate()
        if ir.written_buffers(body[before:]):
            unsupported("a write inside a conditional expression")
        return result

    def in_python(self, node: ast.expr) -> Any:
        """Comprehensions, lambdas, dictionaries and f-strings."""
        names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        visible = {name: self.read(name) for name in names if self.scope.has(name)}
        return eval(compile(ast.Expression(node), builder.location().file, "eval"), visible)
