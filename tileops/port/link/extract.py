"""The extractor: which statements are an operator's TileLang code, and what they need."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache

from tileops.port.link.graph import Graph
from tileops.port.link.section import Section, Symbol
from tileops.port.link.spans import Text
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names, dotted_name
from tileops.port.walk import reachable

_EMPTY_CONTAINERS = {
    ast.dump(ast.parse(text, mode="eval").body)
    for text in ("{}", "[]", "dict()", "list()", "set()")
}


class Extractor:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._pending: set[Statement] = set()
        self.section = cache(self._section)
        self.is_kernel_function = cache(self._is_kernel_function)

    def _section(self, statement: Statement) -> Section:
        """A statement as the extracted file has it: verbatim, unless it asks CUDA something."""
        verbatim = self._graph.verbatim(statement)
        if self._graph.is_kernel_class(statement):
            return verbatim.with_text(self._helpers_of(statement))
        asks_cuda = any(use.chain.startswith("torch.cuda") for use in verbatim.uses.names)
        if asks_cuda and not self.is_kernel_function(statement):
            adapted = self._graph.adapted(statement)
            return adapted if adapted.tree.body else verbatim
        return verbatim

    def _helpers_of(self, statement: Statement) -> str:
        """A kernel class cut down to the members that functions take from it by its name.

        All of it would drag the base classes along, and the wrapper has that anyway.
        """
        library, name = self._graph.library, statement.name
        members = {
            member_name: member
            for base in reversed(library.mro(statement))
            if base.module is statement.module
            for member in base.members
            for member_name in bound_names(member)
        }

        def taken(node: ast.AST, *owners: str) -> Iterator[ast.stmt]:
            for inner in trees.walk(node):
                owner, _, attribute = (dotted_name(inner) or "").rpartition(".")
                if owner in owners and attribute in members:
                    yield members[attribute]

        modules = library.modules("kernel", mentioning=f"{name}.")
        users = (s for module in modules for s in module.statements if f"{name}." in s.text)
        roots = (
            m for s in users if not isinstance(s.node, ast.ClassDef) for m in taken(s.node, name)
        )
        needed = reachable(roots, lambda member: taken(member, name, "cls"))
        text = Text(statement.module.text)
        body = [text.statement(member) for member in sorted(needed, key=lambda m: m.lineno)]
        docstring = '    """The part of this kernel class that its TileLang functions use."""\n'
        return "\n".join([f"class {name}:\n{docstring}", *body])

    def must_import(self, symbol: Symbol) -> bool:
        """Whether a copy would not do: an enum, object or table that shared code also uses."""
        statement = symbol.statement
        if not self._graph.is_shared(statement.module):
            return False
        library, node = self._graph.library, statement.node
        if is_state(statement):
            return statement.module.role != "kernel"
        if isinstance(node, ast.ClassDef):
            bases = filter(None, map(dotted_name, node.bases))
            return any(library.qualified(statement.module, b).startswith("enum.") for b in bases)
        value = getattr(node, "value", None)
        callee = dotted_name(value.func) if isinstance(value, ast.Call) else None
        built = library.resolve(statement.module, callee) if callee else None
        return isinstance(built, Statement) and isinstance(built.node, ast.ClassDef)

    def _is_kernel_function(self, statement: Statement) -> bool:
        """Whether this is a jit factory, or a dispatcher: a function that only returns one."""
        if self._graph.is_factory(statement):
            return True
        node = statement.node
        if not isinstance(node, ast.FunctionDef) or statement.module.role != "kernel":
            return False
        if statement in self._pending:
            return False
        self._pending.add(statement)
        results = [self._returned_function(statement, value) for value in _returns(node)]
        self._pending.remove(statement)
        return bool(results) and all(results)

    def _returned_function(self, statement: Statement, value: ast.expr | None) -> bool:
        if isinstance(value, ast.IfExp):
            return all(self._returned_function(statement, v) for v in (value.body, value.orelse))
        name = dotted_name(value.func) if isinstance(value, ast.Call) else None
        target = self._graph.library.resolve(statement.module, name) if name else None
        return isinstance(target, Statement) and self.is_kernel_function(target)


def is_state(statement: Statement) -> bool:
    """Whether this makes an empty container, which can only be there for others to fill."""
    value = getattr(statement.node, "value", None) if statement.binds else None
    return value is not None and ast.dump(value) in _EMPTY_CONTAINERS


def has_identity(statement: Statement) -> bool:
    return is_state(statement) or isinstance(statement.node, ast.ClassDef)


def _returns(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in trees.children(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _returns(child)
