"""Lints source files, by tracing the kernels that they define.

Only a file's imports, definitions and assignments run. Each factory is traced with the arguments
that were given for it, those of the file's own calls, or its defaults.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import io
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from tileops import ir
from tileops.diagnostics import BadInput, Diagnostic, DiagnosticError
from tileops.frontend import PrimFunc
from tileops.npuir import codes
from tileops.npuir.findings import Findings
from tileops.npuir.lint.kernel import lint
from tileops.npuir.mode import MODE_VARIABLE, Mode
from tileops.npuir.source import empty_module
from tileops.npuir.standin import Factory, Fork, SimulatedKernel
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

_DEFINITIONS = (
    ast.Import,
    ast.ImportFrom,
    ast.FunctionDef,
    ast.ClassDef,
    ast.Assign,
    ast.AnnAssign,
)
_EXPERT_NAMES = {"Scope", "alloc_ub", "alloc_L1", "alloc_L0C"}

# Stand-ins for arguments that nothing gives. What depends on sizes is then not reported.
_ASSUMED_SIZE, _ASSUMED_DTYPE = 64, "float32"
_SIZE_DEPENDENT = {
    code.code
    for code in (
        codes.OUT_OF_BOUNDS,
        codes.UNEQUAL_COPY,
        codes.MISPLACED_SIZE,
        codes.ILLEGAL_SHAPE,
        codes.ILLEGAL_DTYPE,
        codes.EMPTY_BROADCAST,
        codes.MEMORY_OVERFLOW,
        codes.NO_ROOM_TO_BUFFER,
    )
}


class _Launched(Exception):
    """The file has tried to run a kernel."""


class _Recorder(Fork):
    """Keeps the kernels that a file compiles, and runs none."""

    def __init__(self, target: TargetSoc) -> None:
        super().__init__(target=target)
        self.outputs: dict[ir.Kernel, tuple[int, ...]] = {}

    def compile(self, func: PrimFunc, *args: Any, **options: Any) -> SimulatedKernel:  # type: ignore[override]
        self.outputs[func.kernel] = super().compile(func, *args, **options).outputs
        return mock.Mock(side_effect=_Launched, prim_func=func)


def lint_file(
    path: Path,
    values: Mapping[str, Any] | None = None,
    mode: Mode | None = None,
    target: TargetSoc = DEFAULT_TARGET,
) -> list[Diagnostic]:
    """Everything that can be said about the file's kernels without running one.

    `values` gives factories' arguments by name. With no `mode`, the file's declared one is taken.
    """
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        message = f"cannot read it: {getattr(error, 'msg', error)}."
        raise BadInput(codes.BAD_FILE.at(message, path, getattr(error, "lineno", None))) from None
    # The file may set the mode's variable, and may print.
    with mock.patch.dict(os.environ), contextlib.redirect_stdout(io.StringIO()):
        source = _File(path, tree, values or {}, mode or declared_mode(tree), target)
        found = [*source.findings(), *_device_references(path, tree)]
    findings = Findings()
    for each in sorted(found, key=lambda each: each.line or 0):
        findings.add(each)
    return list(findings)


def declared_mode(tree: ast.Module) -> Mode | None:
    """The mode that a file sets or marks its tests with, if it names exactly one."""
    words = set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name("ASCEND_MODE")], ast.Constant(str(word))):
                words.add(word)
            case ast.Assign(
                [ast.Subscript(_, ast.Constant(key))], ast.Constant(str(word))
            ) | ast.Call(_, [ast.Constant(key), ast.Constant(str(word))]) if key == MODE_VARIABLE:
                words.add(word)
            case ast.Call(
                ast.Attribute(ast.Attribute(_, "mark"), "mode"), [ast.Constant(str(word))]
            ):
                words.add(word)
    modes = set(map(Mode.parse, words))
    return modes.pop() if len(modes) == 1 else None


def _is_kernel(node: ast.AST) -> bool:
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else ()
    return any("prim_func" in ast.unparse(decorator) for decorator in decorators)


class _File:
    def __init__(
        self,
        path: Path,
        tree: ast.Module,
        values: Mapping[str, Any],
        mode: Mode | None,
        target: TargetSoc,
    ) -> None:
        self.path, self.tree, self.values, self.target = path, tree, values, target
        # A file that declares no mode is judged in the one whose names it uses.
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        self.mode = mode or (Mode.EXPERT if used & _EXPERT_NAMES else Mode.DEVELOPER)
        self.fork = _Recorder(target)
        self.names = vars(empty_module(path, self.fork))

    def findings(self) -> Iterator[Diagnostic]:
        holders = [node for node in self.tree.body if any(map(_is_kernel, ast.walk(node)))]
        if not holders:
            raise BadInput(codes.BAD_FILE.at("it defines no T.prim_func.", self.path))
        for node in self.tree.body:
            if isinstance(node, _DEFINITIONS):
                yield from self._define(node, matters=node in holders)
        for node in holders:
            value = self.names.get(getattr(node, "name", ""))
            if isinstance(value, PrimFunc):
                yield from self._lint(value.kernel)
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
        except (Exception, SystemExit) as error:
            if matters:
                yield codes.NOT_TRACED.at(
                    f"{type(error).__name__}: {error}.", self.path, node.lineno
                )

    def _lint(self, kernel: ir.Kernel) -> list[Diagnostic]:
        return lint(kernel, self.mode, self.target, self.fork.outputs.get(kernel, ()))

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
        signature = (
            factory.signature if isinstance(factory, Factory) else inspect.signature(factory)
        )
        parameters = signature.parameters
        chosen = {name: value for name, value in self.values.items() if name in parameters}
        calls = {repr(call | chosen): call | chosen for call in self._calls(node.name, signature)}
        for arguments in calls.values() or [chosen]:
            assumed = {
                name: _ASSUMED_DTYPE if "dtype" in name.lower() else _ASSUMED_SIZE
                for name, each in parameters.items()
                if name not in arguments
                and each.default is each.empty
                and each.kind is not each.VAR_KEYWORD
                and each.kind is not each.VAR_POSITIONAL
            }
            listed = ", ".join(f"{name}={value!r}" for name, value in assumed.items())
            try:
                kernel = self._kernel(factory(**arguments, **assumed))
            except Exception as error:
                if isinstance(error, DiagnosticError):
                    yield error.diagnostic
                else:
                    message = f"{node.name}({listed}) raised {type(error).__name__}: {error}."
                    yield codes.NOT_TRACED.at(message, self.path, node.lineno)
                continue
            if assumed:
                message = f"{node.name} was traced with {listed}; sizes and dtypes were not judged."
                yield replace(codes.NOT_TRACED.at(message, self.path, node.lineno), severity="note")
            yield from (
                f for f in self._lint(kernel) if not assumed or f.code not in _SIZE_DEPENDENT
            )

    def _kernel(self, built: Any) -> ir.Kernel:
        """A factory may return a jit function, whose own arguments are tile sizes."""
        if isinstance(built, Factory):
            parameters = built.signature.parameters.values()
            required = (each.name for each in parameters if each.default is each.empty)
            given = {
                name: self.values[name]
                for name in built.signature.parameters
                if name in self.values
            }
            built = built(**dict.fromkeys(required, _ASSUMED_SIZE) | given)
        return getattr(built, "prim_func", built).kernel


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
