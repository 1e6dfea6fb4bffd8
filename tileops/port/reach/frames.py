"""One call of a function, run on sets of constants. It takes every branch that they allow."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tileops.port.link.scopes import Comprehension
from tileops.port.reach import values
from tileops.port.reach.facts import Facts, Function, Method, defaults, is_receiver, is_super
from tileops.port.reach.values import UNKNOWN, Value, being, either
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names

Variables = Mapping[str, Value]

# Members of a function through which it is not called.
_NOT_CALLS = ("register_fake", "cache_clear", "cache_info")
_SCOPES = Function | ast.ClassDef | Comprehension | ast.Lambda


@dataclass(frozen=True)
class Arguments:
    """If `is_open`, there may be others. Only those before a `*` are `ordered`."""

    ordered: tuple[Value, ...] = ()
    keywords: tuple[tuple[str, Value], ...] = ()
    is_open: bool = False

    @property
    def has_constants(self) -> bool:
        given = (*self.ordered, *(value for _, value in self.keywords))
        return any(each != UNKNOWN for each in given)


ANY_ARGUMENTS = Arguments(is_open=True)


class Receiver(Protocol):
    def read(self, name: str, after: Facts | None) -> Value: ...

    def call(self, name: str, after: Facts | None, arguments: Arguments) -> Value: ...

    def store(self, name: str, value: Value) -> None: ...


class World(Protocol):
    entered: set[ast.AST]

    def use(self, statement: Statement) -> Value: ...

    def call(self, statement: Statement, arguments: Arguments) -> Value: ...

    def is_data(self, owner: Statement | str, name: str) -> bool: ...

    def pass_by(self, call: ast.Call, arguments: Arguments) -> None: ...


class Frame:
    """`node` is a function, a member of a class or a top-level statement of `facts`."""

    def __init__(
        self, world: World, facts: Facts, node: ast.stmt, receiver: Receiver | None = None
    ) -> None:
        self._world, self._facts, self._receiver = world, facts, receiver
        self._method: Method = facts.methods[node]
        self._in_class_body = receiver is not None and not isinstance(node, Function)
        self._results: list[Value] = []

    def call(self, function: Function, arguments: Arguments) -> Value:
        skip = bool(self._method.receiver)
        given = bound(function, arguments, skip) or bound(function, ANY_ARGUMENTS, skip) or {}
        evaluated = (*function.decorator_list, *defaults(function.args).values())
        outside = {each: self.value(each, {}) for each in evaluated}
        variables = {
            name: values.named(outside[each]) if isinstance(each, ast.expr) else each
            for name, each in given.items()
        }
        return self.run(function.body, variables)

    def run(self, body: Sequence[ast.stmt], variables: Variables) -> Value:
        """What the body returns."""
        steady = {k: v for k, v in variables.items() if k not in self._method.volatile}
        if self._block(body, steady) is not None:
            self._results.append(values.of(None))
        return either(self._results)

    def _block(self, body: Sequence[ast.stmt], variables: Variables | None) -> Variables | None:
        """The variables at its end, or None if nothing gets there."""
        for node in body:
            if variables is None:
                break
            self._world.entered.add(node)
            variables = self._statement(node, variables)
        return variables

    def _statement(self, node: ast.stmt, variables: Variables) -> Variables | None:
        if isinstance(node, ast.If):
            taken, skipped = self._fork(node.test, variables)
            return _merged([self._block(node.body, taken), self._block(node.orelse, skipped)])
        if isinstance(node, ast.Return):
            self._results.append(self.value(node.value or ast.Constant(None), variables))
            return None
        if isinstance(node, ast.Raise):
            return None
        if isinstance(node, ast.Assign | ast.AnnAssign):
            pairs = [(target, self.value(value, variables)) for target, value in _pairs(node)]
            for target, value in pairs:
                variables = self._assign(target, values.named(value), variables)
            return variables
        if isinstance(node, ast.Expr):
            self.value(node.value, variables)
            return variables
        # A loop's or a handler's body may start with any of the values that it assigns.
        variables = _without(variables, bound_names(node))
        self._parts(node, variables)
        return variables

    def _assign(self, target: ast.expr, value: Value, variables: Variables) -> Variables:
        if isinstance(target, ast.Name):
            return self._with(variables, target.id, value)
        if isinstance(target, ast.Attribute) and (receiver := self._own(target.value)):
            receiver.store(target.attr, value)
        else:
            self.value(target, variables)
        return _without(variables, bound_names(target))

    def _with(self, variables: Variables, name: str, value: Value) -> Variables:
        return variables if name in self._method.volatile else {**variables, name: value}

    def _fork(
        self, test: ast.expr, variables: Variables | None
    ) -> tuple[Variables | None, Variables | None]:
        """The variables where a test holds and where it does not, or None for what cannot be."""
        if variables is None:
            return None, None
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            holds, fails = self._fork(test.operand, variables)
            return fails, holds
        if isinstance(test, ast.BoolOp):
            is_and, stopped = isinstance(test.op, ast.And), []
            for part in test.values:
                sides = self._fork(part, variables)
                variables = sides[not is_and]
                stopped.append(sides[is_and])
            return (variables, _merged(stopped)) if is_and else (_merged(stopped), variables)
        value = self.value(test, variables)
        holds, fails = (
            self._narrowed(test, truth, variables) if being(truth, value) else None
            for truth in (True, False)
        )
        return holds, fails

    def _narrowed(self, test: ast.expr, truth: bool, variables: Variables) -> Variables:
        match test:
            case ast.Compare(ast.Name(name), [op], [right]) if (
                test.left not in self._facts.meanings
            ):
                before, bound = variables.get(name, UNKNOWN), self.value(right, variables)
                return self._with(variables, name, values.satisfying(before, op, bound, truth))
        return variables

    def value(self, node: ast.AST, variables: Variables) -> Value:
        if isinstance(node, ast.Constant) and node not in self._facts.meanings:
            return values.of(node.value)
        if meaning := self._facts.meanings.get(node):
            found = [
                values.external(each) if isinstance(each, str) else self._world.use(each)
                for each in meaning
            ]
            return found[0] if len(found) == 1 else UNKNOWN
        if isinstance(node, ast.Name):
            if self._receiver and self._in_class_body and isinstance(node.ctx, ast.Load):
                self._receiver.read(node.id, None)
            return variables.get(node.id, UNKNOWN)
        if isinstance(node, ast.Attribute) and (receiver := self._own(node.value)):
            if isinstance(node.ctx, ast.Load):
                return receiver.read(node.attr, self._after(node.value))
            receiver.store(node.attr, UNKNOWN)
            return UNKNOWN
        if isinstance(node, ast.Attribute) and self._is_harmless(node):
            return UNKNOWN
        if isinstance(node, ast.Call):
            return self._call(node, variables)
        return self._operation(node, variables)

    def _operation(self, node: ast.AST, variables: Variables) -> Value:
        match node:
            case ast.Compare(left, [op], [right]):
                return values.compared(op, *self._all([left, right], variables))
            case ast.UnaryOp(ast.Not(), operand):
                sides = zip((False, True), self._fork(operand, variables), strict=True)
                return frozenset(result for result, side in sides if side is not None)
            case ast.BoolOp(op, [*firsts, last]):
                stops, results = isinstance(op, ast.Or), []
                for part in firsts:
                    value = self.value(part, variables)
                    # A comparison of unknown values is still false where it ends an `and`.
                    is_open = isinstance(part, ast.Compare) and value == UNKNOWN
                    results.append(values.of(stops) if is_open else being(stops, value))
                    if not being(not stops, value):
                        return either(results)
                return either([*results, self.value(last, variables)])
            case ast.IfExp(test, body, orelse):
                arms = zip((body, orelse), self._fork(test, variables), strict=True)
                return either(self.value(arm, side) for arm, side in arms if side is not None)
            case ast.Tuple(items):
                parts = map(values.named, self._all(items, variables))
                return values.applied(lambda *row: row, *parts)
            case ast.List(items) | ast.Set(items):
                parts = map(values.named, self._all(items, variables))
                return values.applied(lambda *row: values.Display(row), *parts)
            case ast.GeneratorExp(ast.Name(item), [ast.comprehension(ast.Name(name)) as loop]) if (
                item == name
            ):
                return self._filtered(name, loop, _without(variables, self._method.rebound))
            case ast.Dict(keys, given) if all(isinstance(key, ast.Constant) for key in keys):
                names = tuple(key.value for key in keys if isinstance(key, ast.Constant))
                self._all(filter(None, keys), variables)
                return values.of(values.Display(names, tuple(self._all(given, variables))))
            case ast.BinOp(left, ast.Add(), right):
                return values.applied(operator.concat, *self._all([left, right], variables))
        self._parts(node, variables)
        return UNKNOWN

    def _filtered(self, name: str, loop: ast.comprehension, variables: Variables) -> Value:
        """`(each for each in constants if test)`."""
        test = ast.BoolOp(ast.And(), loop.ifs)
        self._fork(test, _without(variables, [name]))

        def kept(items: object) -> object:
            if not isinstance(items, tuple):
                return values.ANY
            sides = [self._fork(test, {**variables, name: values.of(each)}) for each in items]
            if any(None not in pair for pair in sides):
                return values.ANY
            return values.Display(
                tuple(i for i, pair in zip(items, sides, strict=True) if pair[1] is None)
            )

        return values.applied(kept, self.value(loop.iter, variables))

    def _parts(self, node: ast.AST, variables: Variables) -> None:
        """Run all that is inside a node of which nothing more is known."""
        results = self._results
        if isinstance(node, _SCOPES):
            # It may run later, and have names of its own.
            variables, self._results = _without(variables, self._method.rebound), []
        if isinstance(node, ast.Yield | ast.YieldFrom):
            results.append(UNKNOWN)
        blocks = [] if isinstance(node, ast.expr) else _blocks(node)
        inside = {statement for block in blocks for statement in block}
        for child in trees.children(node):
            if child not in inside:
                self.value(child, variables)
        for block in blocks:
            self._block(block, variables)
        self._results = results

    def _all(self, nodes: Iterable[ast.AST], variables: Variables) -> list[Value]:
        return [self.value(node, variables) for node in nodes]

    def _call(self, node: ast.Call, variables: Variables) -> Value:
        callee, given = node.func, self._all(node.args, variables)
        named: list[tuple[str | None, Value]] = []
        for each in node.keywords:
            value = self.value(each.value, variables)
            named += [(each.arg, value)] if each.arg else values.keywords(value)
        stars = [at for at, each in enumerate(node.args) if isinstance(each, ast.Starred)]
        arguments = Arguments(
            tuple(map(values.named, given[: stars[0]] if stars else given)),
            tuple((name, values.named(value)) for name, value in named if name),
            bool(stars) or not all(name for name, _ in named),
        )
        self._world.pass_by(node, arguments)
        meaning = self._facts.meanings.get(callee, ())
        if len(meaning) == 1 and isinstance(meaning[0], Statement):
            return self._world.call(meaning[0], arguments)
        if isinstance(callee, ast.Attribute) and not meaning and callee.attr not in _NOT_CALLS:
            if receiver := self._own(callee.value):
                return receiver.call(callee.attr, self._after(callee.value), arguments)
            result = values.method_result(self.value(callee.value, variables), callee.attr, given)
            return UNKNOWN if named else result
        self.value(callee, variables)
        return _collected(node, given, named)

    def _is_harmless(self, node: ast.Attribute) -> bool:
        """Whether this takes from a function or a class what can neither call nor build it."""
        owners = self._facts.meanings.get(node.value, ())
        is_data = bool(owners) and all(self._world.is_data(each, node.attr) for each in owners)
        return is_data or node.attr in _NOT_CALLS

    def _own(self, node: ast.expr) -> Receiver | None:
        return self._receiver if is_receiver(node, self._method) or is_super(node) else None

    def _after(self, node: ast.expr) -> Facts | None:
        return self._facts if is_super(node) else None


def bound(
    function: Function, arguments: Arguments, skip: int
) -> dict[str, Value | ast.expr] | None:
    """Each parameter's value, or else its default. None if the call does not fit the function."""
    signature = function.args
    ordered = [*signature.posonlyargs, *signature.args][skip:]
    keywords, fallbacks = dict(arguments.keywords), defaults(signature)
    if len(arguments.ordered) > len(ordered) and not signature.vararg:
        return None
    found: dict[str, Value | ast.expr] = {}
    found |= zip((each.arg for each in ordered), arguments.ordered, strict=False)
    for each in (*ordered[len(arguments.ordered) :], *signature.kwonlyargs):
        if each.arg in keywords or arguments.is_open:
            found[each.arg] = keywords.pop(each.arg, UNKNOWN)
        elif each in fallbacks:
            found[each.arg] = fallbacks[each]
        else:
            return None
    return None if keywords and not signature.kwarg else found


def _collected(call: ast.Call, given: list[Value], named: list[tuple[str | None, Value]]) -> Value:
    """The result of a call, if it is a builtin's that makes a collection."""
    match call:
        case ast.Call(ast.Name("dict"), []) if all(name for name, _ in named):
            names, contents = tuple(name for name, _ in named), tuple(each for _, each in named)
            return values.of(values.Display(names, contents))
        case ast.Call(ast.Name("tuple"), [argument]) if not isinstance(argument, ast.Set):
            return values.applied(values.as_tuple, *given)
        case ast.Call(ast.Name("frozenset"), [_]):
            return values.applied(values.Display, values.applied(values.as_tuple, *given))
    return UNKNOWN


def _pairs(node: ast.Assign | ast.AnnAssign) -> list[tuple[ast.expr, ast.expr]]:
    """Each target with its value. `a, b = c, d` has two."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(given)) if len(targets) == len(given):
            if not any(isinstance(each, ast.Starred) for each in (*targets, *given)):
                return list(zip(targets, given, strict=True))
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [(target, node.value) for target in targets if node.value]


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    found = (getattr(node, name, None) for name in trees.BLOCKS)
    return [block for block in found if block and isinstance(block[0], ast.stmt)]


def _without(variables: Variables, names: Iterable[str]) -> Variables:
    gone = variables.keys() & names
    return {k: v for k, v in variables.items() if k not in gone} if gone else variables


def _merged(branches: Iterable[Variables | None]) -> Variables | None:
    live = [each for each in branches if each is not None]
    if all(each is live[0] for each in live):
        return live[0] if live else None
    return {name: either(each.get(name, UNKNOWN) for each in live) for name in live[0]}
