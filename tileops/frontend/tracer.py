"""Runs a kernel's statements: those that Python can decide now, and the rest into IR."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from tileops import ir
from tileops.diagnostics import DiagnosticError, Refused

from . import builder, exits
from .builder import Builder, christen, emit, refuse
from .codes import INVALID_KERNEL, UNSUPPORTED_SYNTAX
from .dialect import Dialect
from .expressions import OPERATORS, Evaluator, is_dynamic, is_variable
from .frames import Frame
from .interface import Declared, Handle, Interface
from .scope import Scope
from .values import BufferRef, Element, Value, to_expr, unsupported


@dataclass(frozen=True)
class Inline:
    """`T.meta_var(value)`: bind the expression itself, to be evaluated wherever it is used."""

    value: Any


@dataclass
class _Jump(Exception):
    """A `return`, `break` or `continue` that Python takes while tracing."""

    node: ast.stmt
    value: Any = None


def definition(function: FunctionType) -> ast.FunctionDef:
    return _definition(function.__code__, function.__code__.co_filename)


# Equal code objects may come from different files.
@functools.lru_cache(maxsize=1024)
def _definition(code: CodeType, file: str) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        message = f"the source of {code.co_name} cannot be read; define it in a file"
        raise Refused(INVALID_KERNEL.at(message, file, code.co_firstlineno)) from None
    # An enclosing statement accepts any indentation, where dedenting would trip on strings.
    header = "if True:" if lines[0][0].isspace() else ""
    module = ast.parse(header + "\n" * (first - 1) + "".join(lines))
    return next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))


def trace(
    function: FunctionType,
    dialect: Dialect,
    fixed: Mapping[str, Any],
    interface: Interface,
    outer: Mapping[str, Any] | None = None,
) -> tuple[ir.Kernel, tuple[int, ...], int]:
    """A kernel, the positions of the tensors that it returns, and how many more are scratch.

    `fixed` has the arguments that Python knows. `outer` resolves annotations that are strings.
    """
    file, node = function.__code__.co_filename, definition(function)
    start = ir.Location(file, node.lineno)
    tracer = Tracer(dialect, Scope.of(function), file)
    tracer.scope.visible.maps.insert(1, dict(outer or {}))
    tracer.scope.locals.update(fixed)
    with Builder(start, notes={"interface": interface}).active():
        try:
            with builder.current().collect() as body:
                tracer.parameters(function, node, interface)
                result = tracer.function_body(node, interface.stop_if_declared)
            params = interface.kernel_params()
            outputs = interface.positions(result) if interface.outputs else ()
        except (DiagnosticError, Declared):
            raise
        except Exception as error:
            refuse(INVALID_KERNEL, f"{type(error).__name__}: {error}")
        kernel = ir.Kernel(function.__name__, params, tuple(body), dialect.name, location=start)
        return dialect.finish(kernel), outputs, len(interface.scratch)


def macro(function: Any, dialect: Dialect) -> Callable[..., Any]:
    """A function whose body is traced into the kernel that calls it."""
    if not isinstance(function, FunctionType) or hasattr(function, "_is_macro"):
        return function
    file = function.__code__.co_filename

    @functools.wraps(function)
    def expand(*arguments: Any, **keywords: Any) -> Any:
        tracer = Tracer(dialect, Scope.of(function), file)
        call = inspect.signature(function).bind(*arguments, **keywords)
        return tracer.expand(definition(function), call)

    vars(expand)["_is_macro"] = True
    return expand


class Tracer(Evaluator):
    def __init__(self, dialect: Dialect, scope: Scope, file: str) -> None:
        super().__init__(dialect, scope)
        self.file = file
        # What encloses the current statement: "python loop", "loop" or "branch".
        self.enclosing: list[str] = []

    def parameters(
        self, function: FunctionType, node: ast.FunctionDef, interface: Interface
    ) -> None:
        in_body = {
            ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)
        }
        for parameter in (*node.args.args, *node.args.kwonlyargs):
            name = parameter.arg
            if name not in self.scope.locals:
                builder.current().location = ir.Location(self.file, parameter.lineno)
                declared = Handle() if name in in_body else function.__annotations__.get(name)
                if type(declared) is str:
                    declared = self.evaluate(parameter.annotation)
                self.scope.locals[name] = interface.declare(name, declared)

    def expand(self, node: ast.FunctionDef, call: inspect.BoundArguments) -> Any:
        caller = builder.location()
        call.apply_defaults()
        references = {each.arg for each in node.args.args if _is_reference(each.annotation)}
        for name, value in call.arguments.items():
            match value:
                case Value(expr=ir.Load(buffer, indices)) if name in references:
                    at = (to_expr(self.named("at", Value(index))) for index in indices)
                    value = Element(buffer, tuple(at))
            self.bind(name, value)
        result = self.function_body(node)
        builder.current().location = caller
        return result

    def function_body(
        self, node: ast.FunctionDef, before: Callable[[], None] = lambda: None
    ) -> Any:
        try:
            for statement in node.body:
                before()
                self.run([statement])
        except _Jump as jump:
            return jump.value
        return None

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            builder.current().location = ir.Location(self.file, node.lineno)
            self.dialect.statement(node)
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.dialect.discarded(self.evaluate(value))
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value))
            case ast.AnnAssign(target, annotation):
                if isinstance(self.scope.locals.get(name := ast.unparse(target)), Handle):
                    interface = builder.current().notes["interface"]
                    self.scope.locals[name] = interface.declare(name, self.evaluate(annotation))
            case ast.AugAssign():
                self.update(node)
            case ast.If():
                self.branch(node)
            case ast.For(orelse=[]):
                self.loop(node)
            case ast.While(test, body, []):
                self.repeat(test, body)
            case ast.With(items, body):
                self.enter(items, body)
            case ast.FunctionDef():
                self.define(node)
            case ast.Assert(test, message):
                self.require(test, message)
            case ast.Raise(ast.expr() as error) if "branch" not in self.enclosing:
                raise self.evaluate(error)
            case ast.Return() | ast.Break() | ast.Continue():
                self.jump(node)
            case ast.Pass():
                pass
            case _:
                text = ast.unparse(node).partition("\n")[0]
                refuse(UNSUPPORTED_SYNTAX, f"`{text}` is not supported in a kernel")

    def bind(self, name: str, value: Any) -> None:
        value = value.value if isinstance(value, Inline) else self.named(name, value)
        self.scope.locals[name] = value

    def named(self, name: str, value: Any) -> Any:
        value = self.dialect.bound(value)
        if isinstance(value, BufferRef):
            christen(value.buffer, name)
        elif isinstance(value, Value) and isinstance(value.expr, ir.Var):
            christen(value.expr, name)
        elif is_dynamic(value):
            # Before the launch, sizes stay expressions of the parameters.
            reads = (isinstance(node, ir.Load) for node in ir.walk(value.expr))
            if len(builder.current().bodies) > 1 or any(reads):
                var = ir.Var(name, value.expr.dtype)
                emit(ir.Let(var, value.expr))
                return Value(var)
        return value

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name) if self.is_store(target) and isinstance(value, Value | int | float):
                self.store(self.scope.read(name), 0, value)
            case ast.Name(name):
                self.bind(name, value)
            case ast.Subscript(owner, key):
                self.store(self.container(owner), self.evaluate(key), value)
            case ast.Tuple(targets) | ast.List(targets):
                if any(map(self.is_store, targets)):
                    # Read every value before the first store, as in `a[0], a[1] = a[1], a[0]`.
                    value = [self.named("old", item) for item in value]
                for item, part in zip(targets, value, strict=True):
                    self.assign(item, part)
            case _:
                refuse(UNSUPPORTED_SYNTAX, f"a kernel cannot assign to `{ast.unparse(target)}`")

    def is_store(self, target: ast.expr) -> bool:
        if isinstance(target, ast.Name):
            return is_variable(self.scope.visible.get(target.id))
        return isinstance(target, ast.Subscript)

    def update(self, node: ast.AugAssign) -> None:
        combine = OPERATORS[type(node.op)]
        if isinstance(node.target, ast.Subscript):
            owner, key = self.container(node.target.value), self.evaluate(node.target.slice)
            self.store(owner, key, combine(owner[key], self.evaluate(node.value)))
        else:
            self.assign(node.target, combine(self.evaluate(node.target), self.evaluate(node.value)))

    def store(self, owner: Any, key: Any, value: Any) -> None:
        if not isinstance(owner, BufferRef):
            owner[key] = value
            return
        match owner[key]:
            case Value(expr=ir.Load() as element):
                owner.store(element, self.dialect.stored(to_expr(value), element.buffer))
            case _:
                unsupported("assignment to a slice")

    @contextmanager
    def body(self, kind: str) -> Iterator[list[ir.Stmt]]:
        """A suite that runs on the device."""
        self.enclosing.append(kind)
        nested = self.scope.nested(restoring=self.dialect.branch_scopes)
        with builder.current().collect() as statements, nested:
            yield statements
        self.enclosing.pop()

    def suite(self, kind: str, statements: Sequence[ast.stmt]) -> ir.Body:
        with self.body(kind) as emitted:
            self.run(statements)
        return tuple(emitted)

    def branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if is_dynamic(condition):
            then, otherwise = self.suite("branch", node.body), self.suite("branch", node.orelse)
            emit(ir.If(ir.cast(condition.expr, "bool"), then, otherwise))
            return
        with self.scope.nested(restoring=True) if self.dialect.branch_scopes else nullcontext():
            self.run(node.body if condition else node.orelse)

    def loop(self, node: ast.For) -> None:
        if isinstance(node.iter, ast.Call) and self.evaluate(node.iter.func) is range:
            iterable = self.call(self.dialect.names["serial"], node.iter)
        else:
            iterable = self.evaluate(node.iter)
        if isinstance(iterable, range):
            iterable = self.dialect.names["serial"](iterable.start, iterable.stop, iterable.step)
        if isinstance(iterable, Frame):
            self.open(iterable, "loop", node.target, lambda: self.run(node.body))
        else:
            self.unroll(node, iterable)

    def unroll(self, node: ast.For, items: Iterable[Any]) -> None:
        self.enclosing.append("python loop")
        for item in items:
            self.declare(node.target, item)
            try:
                self.run(node.body)
            except _Jump as jump:
                if isinstance(jump.node, ast.Return):
                    raise
                if isinstance(jump.node, ast.Break):
                    break
        self.enclosing.pop()

    def repeat(self, test: ast.expr, body: Sequence[ast.stmt]) -> None:
        with builder.current().collect() as effects:
            condition = ir.cast(to_expr(self.evaluate(test)), "bool")
        if effects:
            unsupported("a macro or a warp operation in the condition of a `while`")
        emit(ir.While(condition, exits.resolved(self.suite("loop", body), "iteration")))

    def enter(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        if not items:
            self.run(body)
            return
        manager, target = self.evaluate(items[0].context_expr), items[0].optional_vars
        if isinstance(manager, Frame):
            self.open(manager, "branch", target, lambda: self.enter(items[1:], body))
        elif isinstance(manager, AbstractContextManager):
            with manager as value:
                if target is not None:
                    self.declare(target, value)
                self.enter(items[1:], body)
        else:
            raise TypeError(f"`{ast.unparse(items[0])}` cannot open a `with`")

    def open(
        self, frame: Frame, kind: str, target: ast.expr | None, run: Callable[[], None]
    ) -> None:
        with self.body(kind) as body:
            if target is not None:
                values = [Value(expr) for expr in frame.targets]
                bare = len(values) == 1 and isinstance(target, ast.Name)
                self.declare(target, values[0] if bare else values)
            run()
        frame.finish(exits.resolved(tuple(body), "iteration") if kind == "loop" else body)

    def declare(self, target: ast.expr, value: Any) -> None:
        """Bind the targets of a `for` or a `with`, which never store to a variable."""
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            values = list(value)
            if len(values) != len(target.elts):
                raise ValueError(f"`{ast.unparse(target)}` must unpack {len(values)} values")
            for item, part in zip(target.elts, values, strict=True):
                self.declare(item, part)
        else:
            refuse(UNSUPPORTED_SYNTAX, f"a kernel cannot bind `{ast.unparse(target)}`")

    def define(self, node: ast.FunctionDef) -> None:
        """A function defined inside a kernel is a macro, with or without the decorator."""
        stub = ast.parse(f"lambda {ast.unparse(_unannotated(node.args))}: None", mode="eval")
        signature = inspect.signature(self.in_python(stub.body))

        def expand(*arguments: Any, **keywords: Any) -> Any:
            tracer = Tracer(self.dialect, Scope(self.scope.visible), self.file)
            return tracer.expand(node, signature.bind(*arguments, **keywords))

        self.scope.locals[node.name] = expand

    def require(self, test: ast.expr, message: ast.expr | None) -> None:
        condition = self.evaluate(test)
        text = str(self.evaluate(message) or ast.unparse(test))
        if is_dynamic(condition):
            emit(ir.TileOp("assert", (ir.cast(condition.expr, "bool"),), {"message": text}))
        elif not condition:
            raise AssertionError(text)

    def jump(self, node: ast.Return | ast.Break | ast.Continue) -> None:
        loops = [kind for kind in self.enclosing if kind != "branch"]
        if isinstance(node, ast.Return):
            if all(kind == "python loop" for kind in self.enclosing):
                raise _Jump(node, self.evaluate(node.value))
        elif self.enclosing[-1] == "python loop":
            raise _Jump(node)
        elif loops[-1] == "loop" and isinstance(node, ast.Break):
            emit(ir.Break())
            return
        elif loops[-1] == "loop" and "continue_loop" in self.dialect.names:
            self.dialect.names["continue_loop"]()
            return
        word = type(node).__name__.lower()
        refuse(UNSUPPORTED_SYNTAX, f"`{word}` is not supported under run-time control flow")


def _is_reference(annotation: ast.expr | None) -> bool:
    return isinstance(annotation, ast.Attribute) and annotation.attr in ("Ref", "Var")


def _unannotated(arguments: ast.arguments) -> ast.arguments:
    arguments = copy.deepcopy(arguments)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return arguments
