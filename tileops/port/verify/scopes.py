"""Helper completeness: does the extracted file define everything that it uses?"""

from __future__ import annotations

import ast
import builtins
import symtable
from collections.abc import Iterator, Sequence

from tileops.diagnostics import Diagnostic
from tileops.port.verify.codes import MISSING_HELPER

_ALWAYS_BOUND = {*vars(builtins), "__file__", "__builtins__", "__conditional_annotations__"}
# What an extracted file may import from `tileops`: these are ours, not the GPU library's.
_RUNTIME = ("tileops.lang", "tileops.device", "tileops.support")


def missing_helpers(source: str, path: str, functions: Sequence[str]) -> Iterator[Diagnostic]:
    tree = ast.parse(source, path)
    module = symtable.symtable(source, path, "exec")
    scopes = list(_scopes(module))
    defined = {
        symbol.get_name()
        for scope in scopes
        for symbol in scope.get_symbols()
        if (scope is module or symbol.is_declared_global())
        and (symbol.is_assigned() or symbol.is_imported())
    }
    for function in functions:
        if function not in defined:
            yield MISSING_HELPER.at(f"kernel function `{function}` is not defined.", path)
    reported = defined | _ALWAYS_BOUND
    for scope in scopes:
        for symbol in scope.get_symbols():
            name = symbol.get_name()
            if symbol.is_global() and symbol.is_referenced() and name not in reported:
                reported.add(name)
                line = _first_use(tree, name, scope.get_lineno())
                yield MISSING_HELPER.at(f"`{name}` is used but not defined.", path, line)
    # Shared state, such as an enum, has to stay one object. A helper has no such excuse.
    called = {getattr(node.func, "id", "") for node in ast.walk(tree) if type(node) is ast.Call}
    called -= {getattr(n.value, "id", "") for n in ast.walk(tree) if type(n) is ast.Attribute}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and _is_from_project(node):
            for alias in node.names:
                if (alias.asname or alias.name) in called:
                    message = f"`{alias.name}` is imported from the project, not defined here."
                    yield MISSING_HELPER.at(message, path, node.lineno)


def _is_from_project(node: ast.ImportFrom) -> bool:
    module = node.module or ""
    return node.level > 0 or (module.startswith("tileops.") and not module.startswith(_RUNTIME))


def _scopes(scope: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield scope
    for child in scope.get_children():
        yield from _scopes(child)


def _first_use(tree: ast.Module, name: str, start: int) -> int:
    uses = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name)
    return min((use.lineno for use in uses if use.lineno >= start), default=start)
