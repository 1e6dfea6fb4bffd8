"""Questions about the library's classes, answered on `ast`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tileops.port.source.library import Library
from tileops.port.source.module import Statement, dotted_name


def members(statement: Statement) -> list[ast.stmt]:
    return statement.node.body if isinstance(statement.node, ast.ClassDef) else []


def own_member(statement: Statement, name: str) -> ast.stmt | None:
    return statement.members_by_name.get(name)


def owner(library: Library, statement: Statement, name: str) -> Statement | None:
    """The nearest class, from this one up, that defines the member."""
    return next((base for base in library.mro(statement) if own_member(base, name)), None)


def attribute(library: Library, statement: Statement, name: str) -> ast.expr | None:
    """The value of a class attribute, own or inherited."""
    base = owner(library, statement, name)
    return getattr(own_member(base, name), "value", None) if base else None


def subclasses(library: Library, statement: Statement) -> Iterator[Statement]:
    """The classes that name this one as a base, among modules of the same role."""
    for module in library.modules(statement.module.role, mentioning=statement.name):
        for other in module.statements:
            for base in getattr(other.node, "bases", ()):
                if library.resolve(module, dotted_name(base) or "?") is statement:
                    yield other


def is_kernel_base(statement: Statement) -> bool:
    """The root of the kernel classes is the one that says which architectures mean any."""
    declared = own_member(statement, "supported_archs")
    value = getattr(declared, "value", None)
    is_none = isinstance(value, ast.Constant) and value.value is None
    return is_none and own_member(statement, "init_config") is not None


def constant(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def local_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Every name that one of these nodes binds, parameters included."""
    names = set()
    for node in nodes:
        if type(node) is ast.arg:
            names.add(node.arg)
        elif type(node) is ast.Name and type(node.ctx) is ast.Store:
            names.add(node.id)
    return names
