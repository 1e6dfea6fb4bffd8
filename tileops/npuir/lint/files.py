"""Lints source files, by tracing the kernels that they define.

Only a file's imports, definitions and assignments run. Each factory is traced with the arguments
that were given for it, those of the file's own calls, or its defaults.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileops import ir
from tileops.diagnostics import BadInput, Diagnostic, DiagnosticError
from tileops.frontend import PrimFunc
from tileops.frontend.codes import INVALID_KERNEL, UNSUPPORTED_SYNTAX
from tileops.frontend.jit import Program
from tileops.npuir import codes
from tileops.npuir.findings import Findings, finding
from tileops.npuir.mode import MODE_VARIABLE, Mode
from tileops.npuir.parsing import declared_mode, has_kernel, implied_mode, parse, require_chip
from tileops.npuir.source import empty_module
from tileops.npuir.standin import Fork, SimulatedKernel
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

_DEFINITIONS = (
    ast.Import,
    ast.ImportFrom,
    ast.FunctionDef,
    ast.ClassDef,
    ast.Assign,
    ast.AnnAssign,
    ast.AugAssign,
)

# Stand-ins for arguments that nothing gives: a size, a dtype and an accumulator's dtype.
_Guess = tuple[int, str, str]
_GUESS, _SECOND_GUESS = (256, "float16", "float32"), (1, "float32", "float32")
# Findings of these kinds are reported only if both guesses give them.
_GUESS_DEPENDENT = {
    code.code
    for code in (
        *(codes.OUT_OF_BOUNDS, codes.UNEQUAL_COPY, codes.MISPLACED_SIZE, codes.ILLEGAL_SHAPE),
        *(codes.UNALIGNED_DESTINATION, codes.COLUMN_AS_ROW, codes.EMPTY_BROADCAST),
        *(codes.MEMORY_OVERFLOW, codes.NO_ROOM_TO_BUFFER, codes.BAD_LAUNCH),
        *(codes.TILED_ARGMAX, codes.NARROW_ARGMAX, codes.ARANGE_RACE, codes.HALF_CHAIN),
        *(codes.ILLEGAL_DTYPE, codes.IDENTITY_CAST, codes.REDUCE_DTYPE, codes.GEMM_FORM),
    )
}
# How a trace fails where a guess is not a value that the factory takes.
_PYTHON_FAILURES = (INVALID_KERNEL.code, UNSUPPORTED_SYNTAX.code)
_CACHED = type(functools.cache(len))
# A factory may return a function of tile sizes, which returns a function that launches.
_MAX_WRAPPERS = 3


class _Launched(BaseException):
    """The file has tried to run a kernel."""


class _Recorder(Fork):
    """Keeps the kernels that a file compiles, and runs none."""

    def __init__(self, target: TargetSoc) -> None:
        super().__init__(target=target)
        self.compiled: list[SimulatedKernel] = []

    def launcher(self, program: Program) -> SimulatedKernel:
        self.compiled.append(SimulatedKernel(program, Mode.current(), self))
        return self.compiled[-1]

    def before_launch(self, kernel: ir.Kernel, given: Mapping[Any, Any]) -> None:
        raise _Launched


def lint_file(
    path: Path,
    values: Mapping[str, Any] | None = None,
    mode: Mode | None = None,
    target: TargetSoc = DEFAULT_TARGET,
) -> list[Diagnostic]:
    """Everything that can be said about the file's kernels without running one.

    `values` gives factories' arguments by name. `mode` overrides the file's and the environment's.
    """
    tree = parse(path, codes.BAD_FILE)
    require_chip(tree, target, path)
    inherited = Mode.current() if MODE_VARIABLE in os.environ else None
    with _as_a_script(path):
        source = _File(path, tree, values or {}, mode or declared_mode(tree) or inherited, target)
        found = [*source.findings(), *_device_references(path, tree)]
    findings = Findings()
    for each in sorted(found, key=lambda each: each.line or 0):
        findings.add(each)
    return list(findings)


@contextlib.contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    """The file may set the mode's variable, parse its command line and print."""
    environment, arguments = dict(os.environ), sys.argv
    sys.argv = [str(path)]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        sys.argv = arguments
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _definitions(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Those that bind names. An `if` or a `try` keeps only such statements in its branches."""
    for node in statements:
        if isinstance(node, ast.If | ast.Try):
            yield _pruned(node)
        elif isinstance(node, _DEFINITIONS):
            yield node


def _pruned(node: Any) -> Any:
    node = copy.copy(node)
    for branch in ("body", "orelse", "finalbody"):
        if statements := getattr(node, branch, None):
            setattr(node, branch, [*_definitions(statements), ast.copy_location(ast.Pass(), node)])
    if isinstance(node, ast.Try):
        node.handlers = [*map(_pruned, node.handlers)]
    return node


def _bound_names(node: ast.stmt) -> Iterator[str]:
    for part in ast.walk(node):
        match part:
            case ast.Name(name, ast.Store()):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]


class _File:
    def __init__(
        self,
        path: Path,
        tree: ast.Module,
        values: Mapping[str, Any],
        mode: Mode | None,
        target: TargetSoc,
    ) -> None:
        self.path, self.tree, self.values = path, tree, values
        self.declared = mode
        self.mode = mode or implied_mode(tree)
        self.fork = _Recorder(target)
        self.names = vars(empty_module(path, self.fork))
        # Why each name that the file failed to bind is missing.
        self.unbound: dict[str, Diagnostic] = {}

    def findings(self) -> Iterator[Diagnostic]:
        holders = [node for node in self.tree.body if has_kernel(node)]
        if not holders:
            raise BadInput(codes.BAD_FILE.at("it defines no T.prim_func.", self.path))
        if self.declared is None and self.mode is Mode.DEVELOPER and self.fork.platform.has_modes:
            message = "the file sets no mode, and was judged in Developer mode."
            yield replace(codes.WRONG_MODE.at(message, self.path), severity="note")
        for node in _definitions(self.tree.body):
            yield from self._define(node, matters=node in holders)
        for node in holders:
            value = self.names.get(getattr(node, "name", ""))
            if isinstance(value, PrimFunc):
                yield from self._lint(value.kernel, self._outputs(value.kernel))
            elif isinstance(node, ast.FunctionDef) and callable(value):
                yield from self._trace(node, value)
            elif not isinstance(node, ast.FunctionDef):
                message = "a kernel that is not in a top-level function cannot be traced."
                yield codes.NOT_TRACED.at(message, self.path, node.lineno)

    def _define(self, node: ast.stmt, matters: bool) -> Iterator[Diagnostic]:
        """A statement that fails matters only if a kernel needs it, which tracing will show."""
        try:
            exec(compile(ast.Module([node], []), self.path, "exec", dont_inherit=True), self.names)
        except DiagnosticError as error:
            yield error.diagnostic
        except (Exception, SystemExit, _Launched) as error:
            message = f"{type(error).__name__}: {error}."
            failure = codes.NOT_TRACED.at(message, self.path, node.lineno)
            if matters:
                yield failure
            for name in _bound_names(node):
                self.unbound[name] = replace(failure, remedy=f"A kernel needs `{name}` from here.")

    def _outputs(self, kernel: ir.Kernel) -> tuple[int, ...]:
        same = (each for each in self.fork.compiled if each.kernel.params == kernel.params)
        return next((each.outputs for each in same), ())

    def _lint(self, kernel: ir.Kernel, outputs: tuple[int, ...]) -> list[Diagnostic]:
        if kernel.dialect == "gpu":
            message = f"{kernel.name} is a GPU kernel; `tileops-port lower` writes its NPU form."
            return [codes.BAD_FILE.at(message, self.path, kernel.location.line)]
        found = self.fork.platform.lint(kernel, self.mode, outputs)
        if self.declared is None and any(each.code == codes.WRONG_MODE.code for each in found):
            # The file's kernels need not share a mode, and nothing says that this one is wrong.
            other = next(mode for mode in Mode if mode is not self.mode)
            retried = self.fork.platform.lint(kernel, other, outputs)
            if all(each.code != codes.WRONG_MODE.code for each in retried):
                message = f"the file sets no mode, and {kernel.name} needs {other.value} mode."
                return [finding(codes.WRONG_MODE, message, kernel.location, "warning"), *retried]
        return found

    def _calls(self, name: str, signature: inspect.Signature) -> Iterator[dict[str, Any]]:
        """The arguments of each call to `name`, as far as they are literals or known globals."""
        for call in ast.walk(self.tree):
            match call:
                case ast.Call(ast.Name(called), args, keywords) if called == name:
                    given = dict(zip(signature.parameters, args, strict=False))
                    given |= {keyword.arg: keyword.value for keyword in keywords if keyword.arg}
                    yield dict(self._constants(given))

    def _constants(self, given: Mapping[str, ast.expr]) -> Iterator[tuple[str, Any]]:
        for name, node in given.items():
            if not any(isinstance(part, ast.Call) for part in ast.walk(node)):
                with contextlib.suppress(Exception):
                    yield name, eval(ast.unparse(node), self.names)

    def _trace(self, node: ast.FunctionDef, factory: Callable[..., Any]) -> Iterator[Diagnostic]:
        calls = {repr(call): call for call in self._calls(node.name, inspect.signature(factory))}
        for arguments in calls.values() or [{}]:
            assumed: dict[str, Any] = {}
            try:
                found = self._judged(factory, arguments, assumed, _GUESS)
            except (Exception, _Launched) as error:
                second = self._second_opinion(factory, arguments) if assumed else []
                yield self._failure(node, assumed, error, second)
                continue
            if assumed:
                message = f"assumed {_listed(assumed)}, so sizes and dtypes were not judged."
                yield replace(codes.NOT_TRACED.at(message, self.path, node.lineno), severity="note")
                confirmed = self._second_opinion(factory, arguments)
                found = [f for f in found if f.code not in _GUESS_DEPENDENT or f in confirmed]
            yield from found

    def _second_opinion(self, factory: Any, arguments: Mapping[str, Any]) -> list[Diagnostic]:
        try:
            return self._judged(factory, arguments, {}, _SECOND_GUESS)
        except DiagnosticError as error:
            return [error.diagnostic]
        except (Exception, _Launched):
            return []

    def _judged(
        self, built: Any, arguments: Mapping[str, Any], assumed: dict[str, Any], guess: _Guess
    ) -> list[Diagnostic]:
        """Call the factory, and then what it returns, until kernels have been built."""
        for value in self.names.values():
            if isinstance(value, _CACHED):
                value.cache_clear()
        earlier = len(self.fork.compiled)
        for _ in range(_MAX_WRAPPERS):
            try:
                built = self._call(built, arguments, assumed, guess)
            except (Exception, _Launched) as error:
                # What fails after the kernel is built, such as making its inputs, is no matter.
                if isinstance(error, DiagnosticError) or not self.fork.compiled[earlier:]:
                    raise
            if isinstance(built, PrimFunc):
                return self._lint(built.kernel, ())
            if compiled := self.fork.compiled[earlier:]:
                return [f for each in compiled for f in self._lint(each.kernel, each.outputs)]
            if isinstance(built, SimulatedKernel):
                return self._lint(built.kernel, built.outputs)
            if not callable(built):
                break
            arguments = {}
        raise TypeError(f"it gives {built!r}, and builds no kernel")

    def _failure(
        self,
        node: ast.FunctionDef,
        assumed: Mapping[str, Any],
        error: BaseException,
        second: list[Diagnostic],
    ) -> Diagnostic:
        # Python and the tracer both say so, of a name whose import or assignment failed earlier.
        undefined = re.search(r"(\w+)['`] is not defined", str(error))
        if undefined and undefined[1] in self.unbound:
            return self.unbound[undefined[1]]
        message = f"{node.name}({_listed(assumed)}) raised {error!r}."
        if isinstance(error, DiagnosticError):
            found = error.diagnostic
            again = any((each.code, each.line) == (found.code, found.line) for each in second)
            if not assumed or again and found.code not in _PYTHON_FAILURES:
                return found
            message = f"{node.name}({_listed(assumed)}) fails at {found}"
        return codes.NOT_TRACED.at(message, self.path, node.lineno)

    def _call(
        self,
        factory: Callable[..., Any],
        arguments: Mapping[str, Any],
        assumed: dict[str, Any],
        guess: _Guess,
    ) -> Any:
        """Call with the user's values, then `arguments`. What is still missing joins `assumed`."""
        keywords, known = {}, {**arguments, **self.values}
        for name, parameter in inspect.signature(factory).parameters.items():
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name in known:
                keywords[name] = known[name]
            elif parameter.default is parameter.empty and not variadic:
                size, dtype, accumulator = guess
                chosen = accumulator if "acc" in name else dtype
                keywords[name] = assumed[name] = chosen if "dtype" in name else size
        return factory(**keywords)


def _listed(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def _device_references(path: Path, tree: ast.Module) -> Iterator[Diagnostic]:
    """Exact GELUs of a name that was last bound to something on the NPU."""
    on_npu: set[str] = set()

    def is_on_npu(node: ast.expr) -> bool:
        parts = [getattr(n, "attr", None) or getattr(n, "value", None) for n in ast.walk(node)]
        names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)}
        return "cpu" not in parts and ("npu" in parts or bool(names & on_npu))

    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.Call | ast.arg))
    for node in sorted(nodes, key=lambda node: (node.lineno, isinstance(node, ast.Assign))):
        match node:
            case ast.arg(name):
                on_npu.discard(name)
            case ast.Assign([ast.Name(name)], value):
                (on_npu.add if is_on_npu(value) else on_npu.discard)(name)
            case ast.Call(ast.Attribute(_, "gelu"), [argument]) if is_on_npu(argument):
                if "tanh" not in ast.unparse(node):
                    yield codes.DEVICE_REFERENCE.at("this GELU runs on the NPU.", path, node.lineno)
