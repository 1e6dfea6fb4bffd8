"""A third-party baseline that is not installed is skipped with a reason."""

from __future__ import annotations

import ast
import sys
from typing import Any

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import Result
from tileops.port.rules.timing import is_harness
from tileops.port.source.layout import is_library_name
from tileops.port.source.module import Module, is_toolchain
from tileops.port.walk import reachable

B4 = Code(
    "B4",
    "optional-baseline",
    "A benchmark or test looks a third-party baseline up when it needs it. If the library is "
    "missing, the baseline's row (in a test, the case) is skipped with that reason, and the "
    "operator is still measured.",
    before="from fla.ops.gla import chunk_gla\n\ndef baseline(q):\n    return chunk_gla(q)",
    after='def baseline(q):\n    return optional_baseline("fla.ops.gla.chunk_gla")(q)',
    severity="note",
)
B5 = Code(
    "B5",
    "compiled-baseline",
    "A `torch.compile` baseline needs a build of triton for the device, and is skipped with "
    "that reason where there is none.",
    before="baseline = torch.compile(reference, dynamic=False)",
    after="baseline = compiled_baseline(reference, dynamic=False)",
    severity="note",
)

_HOME = "tileops.device.baselines"
# What every project has, as this distribution depends on it.
_INSTALLED = {*sys.stdlib_module_names, "einops", "ml_dtypes", "numpy", "pytest", "torch", "yaml"}
# Triton reads a kernel's source and looks its names up as globals, so these stay imports.
_IMPORTABLE = {"triton": "triton", "triton.language": "triton_language"}


def _is_baseline(origin: str) -> bool:
    top = origin.partition(".")[0]
    return top not in _INSTALLED and not is_library_name(top) and not is_toolchain(top)


def _uses_baseline(site: Site) -> bool:
    imports = site.module.imports.items()
    return any(_is_baseline(origin) and site.mentions(rf"\b{name}\b") for name, origin in imports)


def _helper(site: Site, name: str) -> cst.Name:
    return site.require(name, f"{_HOME}.{name}")


def _lookup(site: Site, name: cst.BaseExpression) -> cst.Call:
    return cst.Call(_helper(site, "optional_baseline"), [cst.Arg(name)])


@rule(B4, cst.Name, when=_uses_baseline, roles=("bench", "test"))
def _imported_name(node: cst.Name, site: Site) -> Result | None:
    origin = site.module.imports.get(node.value, "")
    is_label = node in (getattr(site.parent, field, None) for field in ("attr", "keyword", "name"))
    if is_label or not origin or not _is_baseline(origin) or site.qualified(node) != origin:
        return None
    if origin in _IMPORTABLE:
        return site.require(node.value, f"{_HOME}.{_IMPORTABLE[origin]}")
    return _lookup(site, cst.SimpleString(f'"{origin}"'))


@rule(B4, cst.ExceptHandler, when="except.*ImportError", roles=("bench",))
def _failed_import(node: cst.ExceptHandler, site: Site) -> Result | None:
    if not node.type or "ImportError" not in syntax.code(node.type):
        return None
    attempt = site.parent.body  # type: ignore[attr-defined]
    if not isinstance(node.body, cst.IndentedBlock):
        return None
    if not isinstance(syntax.only(node.body.body[-1]), cst.Raise):
        libraries = [name for name in _imported(attempt) if _is_baseline(name)]
        if not libraries or "pytest.skip" in syntax.code(node):
            return None
        _helper(site, "note_missing")
        note = syntax.statements(f'note_missing("{libraries[0]}")\n')
        rest = [line for line in node.body.body if not isinstance(syntax.only(line), cst.Pass)]
        return syntax.with_body(node, [*note, *rest])
    # A resolver that imports by name, and raised for a missing library.
    for call in syntax.find(attempt, cst.Call):
        if site.qualified(call.func) == "importlib.import_module" and is_harness(site.module):
            answer = cst.SimpleStatementLine([cst.Return(_lookup(site, call.args[0].value))])
            new = node.with_changes(name=None)
            return syntax.with_body(new, [answer])
    return None


def _imported(block: cst.CSTNode) -> list[str]:
    modules = [alias.name for node in syntax.find(block, cst.Import) for alias in node.names]
    modules += [node.module for node in syntax.find(block, cst.ImportFrom) if node.module]
    return [syntax.dotted(module).partition(".")[0] for module in modules]


@rule(B4, cst.FunctionDef, when="def assert_", roles=("bench",))
def _baseline_check(node: cst.FunctionDef, site: Site) -> Result | None:
    if not is_harness(site.module) or not node.name.value.startswith("assert_"):
        return None
    guard = cst.Decorator(_helper(site, "unless_missing"))
    return node.with_changes(decorators=[guard, *node.decorators])


@rule(B4, cst.Expr, when=r"\n +def ", roles=("bench",))
def _warm_up(node: cst.Expr, site: Site) -> Result | None:
    """A benchmark that warms a baseline up by hand must still go on to measure the operator."""
    call = node.value
    if not isinstance(call, cst.Call) or not isinstance(call.func, cst.Name):
        return None
    nested = (inner for inner in ast.walk(site.statement.node) if type(inner) is ast.FunctionDef)
    called = [function for function in nested if function.name == call.func.value]
    used = reachable(called, lambda function: _definitions(function, site.module))
    origins = (site.module.imports.get(name, "") for inner in used for name in _names(inner))
    if not any(origin and _is_baseline(origin) for origin in origins):
        return None
    guarded = cst.Call(_helper(site, "unless_missing"), [cst.Arg(call.func)])
    return node.with_changes(value=call.with_changes(func=guarded))


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if type(inner) is ast.Name}


def _definitions(node: ast.AST, module: Module) -> list[Any]:
    return [found.node for name in _names(node) for found in module.definitions.get(name, ())]


@rule(B5, cst.Call, when=r"torch\.compile\(", roles=("bench",))
def _compiled(node: cst.Call, site: Site) -> Result | None:
    if site.qualified(node.func) != "torch.compile" or not syntax.positional(node):
        return None
    return node.with_changes(func=_helper(site, "compiled_baseline"))
