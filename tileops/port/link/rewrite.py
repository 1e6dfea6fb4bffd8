"""The linker's own edits to a statement, which keep all other text."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import GlobalScope, MetadataWrapper, ScopeProvider

from tileops.port.link.section import Section
from tileops.port.link.spans import Splice, Text
from tileops.port.source import trees
from tileops.port.source.module import IMPORTS

# The lines that replace an import, or None to keep it.
Reimport = Callable[[ast.Import | ast.ImportFrom], list[str] | None]


def substitute(text: str, names: Mapping[str, str]) -> str:
    """Put an expression in the place of each global name, where no local name hides it."""
    return _substitute(text, tuple(names.items()))


@lru_cache(maxsize=256)  # The body of a loop is filled in for each of its rows.
def _analysed(text: str) -> MetadataWrapper:
    return MetadataWrapper(cst.parse_module(text), unsafe_skip_copy=True)


@lru_cache(maxsize=1024)  # A test that many operators take is renamed alike for each.
def _substitute(text: str, names: tuple[tuple[str, str], ...]) -> str:
    wrapper = _analysed(text)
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


def relink(section: Section, reimport: Reimport, paths: Mapping[str, str]) -> str:
    """Replace imports, and the dotted `paths` where they stand as code or as a whole string."""
    text = section.text
    if section.uses.has_moved_imports:
        spans, blocks = section.spans, trees.blocks(section.tree)
        text = spans.spliced(cut for block in blocks for cut in _reimports(block, spans, reimport))
    return cst.parse_module(text).visit(_Repath(paths)).code if paths else text


def _reimports(block: list[ast.stmt], text: Text, reimport: Reimport) -> Iterator[Splice]:
    """What follows a removed import takes its place, without the blank line between them."""
    gap: str | None = None  # The blank lines above the first of a run of removed imports.
    is_empty = True
    for previous, node in zip([None, *block], block, strict=False):
        is_alone = isinstance(node, IMPORTS) and text.has_own_lines(node)
        lines = reimport(node) if is_alone else None  # type: ignore[arg-type]
        if lines is None and gap is None:
            is_empty = False
            continue
        above, indent = text.lines_above(node, previous), text.indent(node)
        start, end = text.line_start(above.start), text.line_start((node.end_lineno or 0) + 1)
        if lines == []:
            if gap is None:
                gap = "".join(line for line in map(text.line, above) if line.isspace())
            yield start, end, f"{indent}pass\n" if is_empty and node is block[-1] else ""
            continue
        if gap is not None:
            first = next((n for n in above if not text.line(n).isspace()), above.stop)
            yield start, text.line_start(first), gap
        if lines:
            yield text.line_start(node.lineno), end, "".join(f"{indent}{x}\n" for x in lines)
        gap, is_empty = None, False


class _Substitute(cst.CSTTransformer):
    def __init__(self, nodes: Mapping[cst.CSTNode, str]) -> None:
        self._nodes = nodes

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        new = self._nodes.get(original_node)
        return cst.parse_expression(new) if new else updated_node


class _Repath(cst.CSTTransformer):
    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = paths

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, cst.Import | cst.ImportFrom)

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


def unbind_unread(section: Section, before: Section) -> Iterator[Splice]:
    """A local that only a branch now gone read keeps its value's effect, and loses its name."""
    text, unread = section.spans, _names_read(before) - _names_read(section)
    for node in section.nodes if unread else ():
        match node:
            case ast.Assign(targets=[ast.Name(name)]) if name in unread and node.col_offset:
                yield *text.span(node), f"({text.of(node.value)})"


def _names_read(section: Section) -> set[str]:
    names = (node for node in section.nodes if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}
