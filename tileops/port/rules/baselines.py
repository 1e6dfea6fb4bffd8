"""A third-party baseline that is not installed is skipped with a reason."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from typing import Any

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import Result
from tileops.port.source import trees
from tileops.port.source.layout import is_library_name
from tileops.port.source.module import Module, dotted_name, is_toolchain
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
B6 = Code(
    "B6",
    "nvidia-baseline",
    "A baseline that binds one of NVIDIA's libraries by hand, such as cuDNN, can never run on an "
    "NPU. Its factory gives a skipped row, and the bindings are not ported.",
    before="def pool():\n    import nvidia.cudnn\n\n    def run(x): ...\n\n    return run",
    after='def pool():\n    return MissingBaseline("baseline nvidia.cudnn is not ported")',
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


def _may_need_nvidia(site: Site) -> bool:
    return "import nvidia." in site.module.text and site.mentions(r"\n +def ")


def _helper(site: Site, name: str) -> cst.Name:
    return site.require(name, f"{_HOME}.{name}")


@rule(B4, cst.Name, when=_uses_baseline, roles=("bench", "test"))
def _imported_name(node: cst.Name, site: Site) -> Result | None:
    origin = site.module.imports.get(node.value, "")
    is_label = node in (getattr(site.parent, field, None) for field in ("attr", "keyword", "name"))
    if is_label or not origin or not _is_baseline(origin) or site.qualified(node) != origin:
        return None
    if origin in _IMPORTABLE:
        return site.require(node.value, f"{_HOME}.{_IMPORTABLE[origin]}")
    return cst.Call(_helper(site, "optional_baseline"), [cst.Arg(cst.SimpleString(f'"{origin}"'))])


@rule(B4, cst.ExceptHandler, when="except.*ImportError", roles=("bench",))
def _failed_import(node: cst.ExceptHandler, site: Site) -> Result | None:
    if not node.type or "ImportError" not in syntax.code(node.type):
        return None
    attempt = site.parent.body  # type: ignore[attr-defined]
    if not isinstance(node.body, cst.IndentedBlock):
        return None
    libraries = [name for name in _imported(attempt) if _is_baseline(name)]
    if not isinstance(syntax.only(node.body.body[-1]), cst.Raise):
        if not libraries or "pytest.skip" in syntax.code(node):
            return None
        _helper(site, "note_missing")
        note = syntax.statements(f'note_missing("{libraries[0]}")\n')
        rest = [line for line in node.body.body if not isinstance(syntax.only(line), cst.Pass)]
        return syntax.with_body(node, [*note, *rest])
    # A function that makes a baseline, and raised for want of its library.
    if not site.enclosing(cst.FunctionDef) or not node.name:
        return None
    if not libraries and "import_module(" not in syntax.code(attempt):
        return None
    reason = f'f"baseline is not installed: {{{syntax.code(node.name.name)}}}"'
    return syntax.with_body(node, _stand_in(site, reason))


def _stand_in(site: Site, reason: str) -> list[cst.BaseStatement]:
    _helper(site, "MissingBaseline")
    return syntax.statements(f"return MissingBaseline({reason})\n")


@rule(B6, cst.FunctionDef, when=_may_need_nvidia, roles=("bench",), phase="enter")
def _nvidia_baseline(node: cst.FunctionDef, site: Site) -> Result | None:
    function = site.statement.node
    if not isinstance(site.parent, cst.Module) or not isinstance(function, ast.FunctionDef):
        return None
    nested = {inner.name for inner in function.body if isinstance(inner, ast.FunctionDef)}
    last = function.body[-1]
    if not isinstance(last, ast.Return) or getattr(last.value, "id", None) not in nested:
        return None
    used = reachable([function], lambda inner: _definitions(inner, site.module))
    imports = (inner for part in used for inner in trees.walk(part) if type(inner) is ast.Import)
    names = [alias.name for inner in imports for alias in inner.names]
    for name in names:
        if name.startswith("nvidia."):
            return syntax.with_body(node, _stand_in(site, f'"baseline {name} is not ported"'))
    return None


def _imported(block: cst.CSTNode) -> list[str]:
    modules = [alias.name for node in syntax.find(block, cst.Import) for alias in node.names]
    modules += [node.module for node in syntax.find(block, cst.ImportFrom) if node.module]
    return [syntax.dotted(module).partition(".")[0] for module in modules]


@rule(B4, cst.FunctionDef, when="def _?assert_", roles=("bench",))
def _baseline_check(node: cst.FunctionDef, site: Site) -> Result | None:
    """A helper that asserts something about the callable that it is given first."""
    if not node.name.value.lstrip("_").startswith("assert_") or not node.params.params:
        return None
    called = {syntax.dotted(call.func) for call in syntax.find(node.body, cst.Call)}
    if node.params.params[0].name.value not in called:
        return None
    guard = cst.Decorator(_helper(site, "unless_missing"))
    return node.with_changes(decorators=[guard, *node.decorators])


@rule(B4, cst.SimpleStatementLine, when=r"assert_close\(", roles=("bench",))
def _inline_check(node: cst.SimpleStatementLine, site: Site) -> Result | None:
    """The same check written in place, on a baseline that a helper has just made."""
    call = getattr(syntax.only(node), "value", None)
    if not isinstance(call, cst.Call) or syntax.last_name(call.func) != "assert_close":
        return None
    called = {syntax.dotted(inner.func) for inner in syntax.find(call, cst.Call)}
    makers = [
        assignment.value
        for assignment in site.statement.nodes
        if isinstance(assignment, ast.Assign) and called & _names(assignment.targets[0])
    ]
    if not _reaches_baseline(makers, site):
        return None
    site.require("contextlib", "contextlib")
    _helper(site, "BaselineSkipped")
    guard = cst.WithItem(syntax.expression("contextlib.suppress(BaselineSkipped)"))
    body = cst.IndentedBlock([node.with_changes(leading_lines=())])
    return cst.With([guard], body, leading_lines=node.leading_lines)


@rule(B4, cst.FunctionDef, when=_uses_baseline, roles=("bench",), phase="enter")
def _prepared_baseline(node: cst.FunctionDef, site: Site) -> Result | None:
    """A backward baseline runs its forward pass before it joins the table of those to time."""
    body = list(node.body.body)
    values = [getattr(syntax.only(line), "value", None) for line in body]
    called = [site.qualified(value.func) if type(value) is cst.Call else "" for value in values]
    imported = {origin for origin in site.module.imports.values() if _is_baseline(origin)}
    start = next((index for index, name in enumerate(called) if name in imported), None)
    if start is None or not node.name.value.startswith("test"):
        return None
    for end in range(start, len(body)):
        targets = syntax.targets(syntax.only(body[end]))
        if targets and type(targets[0]) is cst.Subscript:
            break
    else:
        return None
    _helper(site, "BaselineSkipped")
    _helper(site, "MissingBaseline")
    [guard] = syntax.statements(
        "try:\n    pass\nexcept BaselineSkipped as skipped:\n"
        f"    {syntax.code(targets[0])} = MissingBaseline(skipped.msg)\n"
    )
    first, *rest = body[start : end + 1]
    guard = guard.with_changes(leading_lines=getattr(first, "leading_lines", ()))
    guard = syntax.with_body(guard, [first.with_changes(leading_lines=()), *rest])
    return syntax.with_body(node, [*body[:start], guard, *body[end + 1 :]])


def _calls_inner_function(site: Site) -> bool:
    """Whether it calls one of its own functions, and drops the result."""
    nodes = site.statement.nodes
    inner = {node.name for node in nodes if type(node) is ast.FunctionDef}
    dropped = (node.value for node in nodes if type(node) is ast.Expr)
    return any(type(call) is ast.Call and dotted_name(call.func) in inner for call in dropped)


@rule(B4, cst.Expr, when=_calls_inner_function, roles=("bench",))
def _warm_up(node: cst.Expr, site: Site) -> Result | None:
    """A benchmark that warms a baseline up by hand must still go on to measure the operator."""
    call = node.value
    if not isinstance(call, cst.Call) or not isinstance(call.func, cst.Name):
        return None
    nested = (inner for inner in site.statement.nodes if type(inner) is ast.FunctionDef)
    called = [function for function in nested if function.name == call.func.value]
    if not _reaches_baseline(called, site):
        return None
    guarded = cst.Call(_helper(site, "unless_missing"), [cst.Arg(call.func)])
    return node.with_changes(value=call.with_changes(func=guarded))


def _reaches_baseline(roots: Sequence[ast.AST], site: Site) -> bool:
    """Whether this code uses a third-party library, or the harness module that loads them."""
    used = reachable(roots, lambda node: _definitions(node, site.module))
    origins = {site.module.imports.get(name) for node in used for name in _names(node)}
    return any(
        _is_baseline(origin) or origin.startswith("benchmarks.baselines.")
        for origin in filter(None, origins)
    )


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in trees.walk(node) if type(inner) is ast.Name}


def _definitions(node: ast.AST, module: Module) -> list[Any]:
    return [found.node for name in _names(node) for found in module.definitions.get(name, ())]


@rule(B5, cst.Call, when=r"torch\.compile\(", roles=("bench",))
def _compiled(node: cst.Call, site: Site) -> Result | None:
    if site.qualified(node.func) != "torch.compile" or not syntax.positional(node):
        return None
    return node.with_changes(func=_helper(site, "compiled_baseline"))
