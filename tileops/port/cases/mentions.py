"""The places where test code names an operator or one of its kernels."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cache

from tileops.port.cases.suite import Suite
from tileops.port.link.graph import Graph
from tileops.port.link.section import Section, Symbol
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names, dotted_name

# An operator's name, or a kernel class or other statement that some operators carry.
Subject = str | Statement
Display = ast.List | ast.Tuple | ast.Set | ast.Dict

_NOTHING: frozenset[Subject] = frozenset()


@dataclass(frozen=True)
class Row:
    """An item of a display. For a dict, `first` is its key and `last` its value."""

    first: ast.expr
    last: ast.expr


class Mentions:
    def __init__(self, graph: Graph, suite: Suite) -> None:
        self._graph, self._suite = graph, suite
        self.direct = cache(self._direct)
        self.of = cache(self._of)
        self._by_node = cache(self._subjects_by_node)
        self.rosters = cache(self._rosters)
        self.bound = cache(bound_names)
        self.inner_functions = cache(_inner_functions)

    def _direct(self, section: Section) -> dict[ast.AST, Subject]:
        # To the tests of the library's own machinery, an operator's name is just a word.
        is_about_operators = section.module.name.count(".") > 1
        quoted = self._quoted_operators(section) if is_about_operators else {}
        found: dict[ast.AST, Subject] = {**quoted}
        for link in section.links:
            if isinstance(link.target, Symbol):
                statement = link.target.statement
                if self._graph.is_operator(statement):
                    found[link.node] = statement.name
                elif self._graph.is_operator_code(statement):
                    found[link.node] = statement
        return found

    def _quoted_operators(self, section: Section) -> dict[ast.AST, str]:
        """Operators' names in strings. One that is compared, or looked up, only offers a choice."""
        names = {n: str(n.value) for n in section.uses.strings if n.value in self._graph.operators}
        choices: set[ast.AST | None] = set()
        for node in section.nodes if names else ():
            if isinstance(node, ast.Compare):
                choices.update(trees.walk(node))
            elif isinstance(node, ast.Dict) and not self._suite.parametrises(section.source):
                choices.update(node.keys)
        return {node: name for node, name in names.items() if node not in choices}

    def _of(self, section: Section) -> frozenset[Subject]:
        """What a section mentions, by itself or through helpers."""
        helpers = self._suite.with_helpers([section])
        return frozenset(subject for helper in helpers for subject in self.direct(helper).values())

    def under(self, section: Section, node: ast.AST) -> frozenset[Subject]:
        """The same, for one node of a section."""
        return self._by_node(section).get(node, _NOTHING)

    def _subjects_by_node(self, section: Section) -> dict[ast.AST, frozenset[Subject]]:
        """It holds only the nodes that mention something, which are few."""
        found = {node: frozenset([subject]) for node, subject in self.direct(section).items()}
        for name in section.links_at.keys() - found.keys():
            if helper := self._suite.helper(section, name):
                found[name] = self.of(helper)
        functions = self.inner_functions(section)

        def gather(node: ast.AST) -> frozenset[Subject]:
            if node in found:
                return found[node]
            subjects = _NOTHING
            for part in [functions[node]] if node in functions else trees.children(node):
                if more := gather(part):
                    found[node] = subjects = subjects | more
            return subjects

        if any(found.values()):
            gather(section.tree)
        return found

    def in_row(self, section: Section, row: Row) -> frozenset[Subject]:
        return self.under(section, row.first) | self.under(section, row.last)

    def _rosters(self, section: Section) -> set[ast.AST]:
        """The displays in which each item is about some operator, so that items can be cut."""
        found: set[ast.AST] = set()
        for parent in self._by_node(section):
            for node in trees.children(parent):
                if isinstance(node, Display) and not _is_record(node, parent):
                    subjects = [self.in_row(section, row) for row in rows(node)]
                    if subjects and all(subjects):
                        found.add(node)
        # Of nested ones the innermost counts: the outer one only groups tables.
        return {node for node in found if not any(x in found for x in trees.walk(node)[1:])}


def _inner_functions(section: Section) -> dict[ast.AST, ast.FunctionDef]:
    """For the names by which a function's own statements refer to its inner functions, those."""
    found: dict[ast.AST, ast.FunctionDef] = {}
    for outer in (node for node in section.tree.body if isinstance(node, ast.FunctionDef)):
        inner = {node.name: node for node in outer.body if isinstance(node, ast.FunctionDef)}
        others = [node for node in outer.body if not isinstance(node, ast.FunctionDef)]
        for name in (n for node in others for n in trees.walk(node)) if inner else ():
            if isinstance(name, ast.Name) and name.id in inner:
                found[name] = inner[name.id]
    return found


def rows(node: ast.AST) -> list[Row]:
    if isinstance(node, ast.Dict):
        return [Row(key or value, value) for key, value in zip(node.keys, node.values, strict=True)]
    return [Row(item, item) for item in getattr(node, "elts", ())]


def _is_record(node: Display, parent: ast.AST) -> bool:
    """Whether a tuple's items are fields of one thing, or the classes of a type test."""
    if isinstance(parent, ast.Compare | ast.Return | ast.Subscript):
        return True
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple):
        return True
    callee = dotted_name(parent.func) if isinstance(parent, ast.Call) else None
    is_type_test = callee in ("isinstance", "issubclass")
    return isinstance(node, ast.Tuple) and (isinstance(parent, Display) or is_type_test)
