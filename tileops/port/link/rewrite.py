"""The linker's own edits to a statement, made on libcst so that all other text is kept."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import GlobalScope, MetadataWrapper, ScopeProvider

# The lines that replace an import, or None to keep it.
Reimport = Callable[[ast.Import | ast.ImportFrom], list[str] | None]

_parse = lru_cache(maxsize=256)(cst.parse_module)


def substitute(text: str, names: Mapping[str, str]) -> str:
    """Put an expression in the place of each global name, where no local name hides it."""
    return _substitute(text, tuple(names.items()))


@lru_cache(maxsize=1024)  # A test that many operators take is renamed alike for each.
def _substitute(text: str, names: tuple[tuple[str, str], ...]) -> str:
    wrapper = MetadataWrapper(_parse(text))
    nodes: dict[cst.CSTNode, str] = {}
    for scope in set(wrapper.resolve(ScopeProvider).values()):
        for name, new in names if scope else ():
            assert scope is not None
            if all(isinstance(assignment.scope, GlobalScope) for assignment in scope[name]):
                nodes.update((access.node, new) for access in scope.accesses[name])
            if isinstance(scope, GlobalScope):
                bindings = (getattr(a, "node", None) for a in scope.assignments[name])
                nodes.update((getattr(node, "name", node), new) for node in bindings if node)
    return wrapper.module.visit(_Substitute(nodes)).code


def relink(text: str, reimport: Reimport, paths: Mapping[str, str]) -> str:
    """Replace imports, and the dotted `paths` where they stand as code or as a whole string."""
    return _parse(text).visit(_Relink(reimport, paths)).code


class _Substitute(cst.CSTTransformer):
    def __init__(self, nodes: Mapping[cst.CSTNode, str]) -> None:
        self._nodes = nodes

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        new = self._nodes.get(original_node)
        return cst.parse_expression(new) if new else updated_node


class _Relink(cst.CSTTransformer):
    def __init__(self, reimport: Reimport, paths: Mapping[str, str]) -> None:
        self._reimport, self._paths = reimport, paths
        self._removed: set[cst.CSTNode] = set()

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Import | cst.ImportFrom):
            return False
        return bool(self._paths) or not isinstance(node, cst.BaseExpression | cst.Parameters)

    def leave_Attribute(
        self, original_node: cst.Attribute, updated_node: cst.Attribute
    ) -> cst.BaseExpression:
        is_path = isinstance(original_node.value, cst.Name | cst.Attribute)
        new = is_path and self._paths.get(get_full_name_for_node(original_node) or "")
        return cst.parse_expression(new) if new else updated_node

    def leave_SimpleString(
        self, original_node: cst.SimpleString, updated_node: cst.SimpleString
    ) -> cst.SimpleString:
        old = original_node.raw_value
        new = self._paths.get(repr(old), old)
        return updated_node.with_changes(value=updated_node.value.replace(old, new))

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.BaseStatement | cst.FlattenSentinel[cst.BaseStatement]:
        first = updated_node.body[0]
        if len(updated_node.body) > 1 or not isinstance(first, cst.Import | cst.ImportFrom):
            return updated_node
        (node,) = ast.parse(cst.Module([]).code_for_node(first)).body
        assert isinstance(node, ast.Import | ast.ImportFrom)
        lines = self._reimport(node)
        if lines is None:
            return updated_node
        if not lines:
            self._removed.add(updated_node)
            return updated_node
        head, *rest = map(cst.parse_statement, lines)
        head = head.with_changes(leading_lines=updated_node.leading_lines)
        return cst.FlattenSentinel([head, *rest])

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        # What follows a removed import takes its place, without the blank line between them.
        body: list[cst.BaseStatement] = []
        gap: list[cst.EmptyLine] | None = None
        for statement in updated_node.body:
            above = list(getattr(statement, "leading_lines", ()))
            if statement in self._removed:
                gap = [line for line in above if not line.comment] if gap is None else gap
                continue
            if gap is not None:
                while above and not above[0].comment:
                    del above[0]
                statement, gap = statement.with_changes(leading_lines=[*gap, *above]), None
            body.append(statement)
        return updated_node.with_changes(body=body)
