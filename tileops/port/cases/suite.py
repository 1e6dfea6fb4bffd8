"""The tests of one file, and the tables that parametrise them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tileops.port.link.section import Section, Symbol
from tileops.port.source.layout import is_case_module
from tileops.port.source.module import Module, Statement, dotted_name
from tileops.port.walk import reachable

Sections = Callable[[Statement], Section]


@dataclass(frozen=True)
class Table:
    """A `parametrize` call, or an entry of a fixture class's `PARAMS`, with literal rows."""

    names: tuple[str, ...]
    rows: ast.List | ast.Tuple
    section: Section
    # The expression that names the rows, if it is given apart from them.
    ids: tuple[Section, ast.expr] | None = None

    def values(self, row: ast.expr) -> list[ast.expr]:
        if isinstance(row, ast.Call) and (dotted_name(row.func) or "").endswith("param"):
            return row.args
        return [row] if len(self.names) == 1 else getattr(row, "elts", [])


@dataclass(frozen=True)
class Test:
    section: Section
    node: ast.FunctionDef
    # The class that it is a method of.
    group: ast.ClassDef | None = None

    @property
    def name(self) -> str:
        return f"{self.group.name}::{self.node.name}" if self.group else self.node.name

    @property
    def decorators(self) -> list[ast.expr]:
        return [*(self.group.decorator_list if self.group else []), *self.node.decorator_list]


class Suite:
    """`sections` gives the present text of each statement, which pruning changes."""

    def __init__(self, module: Module, sections: Sections) -> None:
        self.module, self.sections = module, sections

    @cached_property
    def tests(self) -> list[Test]:
        statements = (s for s in self.module.statements if is_test(s.node))
        return [test for statement in statements for test in tests_in(self.sections(statement))]

    def helper(self, section: Section, node: ast.AST) -> Section | None:
        """The statement of test code that a name refers to."""
        for link in section.links_at.get(node, ()):
            if isinstance(link.target, Symbol) and is_test_code(link.target.statement):
                return self.sections(link.target.statement)
        return None

    def with_helpers(self, sections: list[Section]) -> Iterator[Section]:
        def helpers(section: Section) -> Iterator[Section]:
            statements = (symbol.statement for symbol in section.symbols)
            return map(self.sections, filter(is_test_code, statements))

        return reachable(sections, helpers)

    def value(self, section: Section, node: ast.expr) -> tuple[Section, ast.expr]:
        """An expression, or for the name of a module's constant, the expression it was given."""
        helper = self.helper(section, node) if isinstance(node, ast.Name) else None
        assignment = helper.tree.body[-1] if helper and helper.tree.body else None
        if not helper or not isinstance(assignment, ast.Assign | ast.AnnAssign):
            return section, node
        is_sole = len(helper.binds) == len(helper.module.definitions[helper.source.name]) == 1
        return (helper, assignment.value) if is_sole and assignment.value else (section, node)

    def tables(self, section: Section, decorator: ast.expr) -> list[Table] | None:
        """The tables that a decorator applies, or None unless they are all literal."""
        pairs: list[list[ast.expr]] = []
        ids = None
        if isinstance(decorator, ast.Call):
            if (dotted_name(decorator.func) or "").endswith("parametrize"):
                pairs = [decorator.args[:2]]
                given = (keyword.value for keyword in decorator.keywords if keyword.arg == "ids")
                ids = next((self.value(section, value) for value in given), None)
        elif fixture := self.helper(section, decorator):
            section = fixture
            pairs = [getattr(entry, "elts", []) for entry in _class_params(fixture)]
        tables = [self._table(section, pair, ids) for pair in pairs]
        return list(filter(None, tables)) if tables and all(tables) else None

    def _table(
        self, section: Section, pair: list[ast.expr], ids: tuple[Section, ast.expr] | None
    ) -> Table | None:
        if len(pair) != 2:
            return None
        heading = self.value(section, pair[0])[1]
        cells = [cell.value for cell in ast.walk(heading) if isinstance(cell, ast.Constant)]
        names = tuple(",".join(map(str, cells)).replace(",", " ").split())
        section, rows = self.value(section, pair[1])
        if not isinstance(rows, ast.List | ast.Tuple):
            return None
        is_literal = not any(isinstance(row, ast.Starred) for row in rows.elts)
        return Table(names, rows, section, ids) if is_literal else None

    def fixtures(self, section: Section) -> list[Statement]:
        """The file's pytest fixtures that a test or fixture asks for by name."""
        names = {node.arg for node in ast.walk(section.tree) if isinstance(node, ast.arg)}
        names.update(str(node.value) for node in section.uses.strings)
        return [fixture for fixture in self._fixtures if fixture.name in names]

    @property
    def implicit(self) -> list[Statement]:
        """What pytest applies to every test of the file."""
        automatic = [fixture for fixture in self._fixtures if "autouse=True" in fixture.text]
        return [*self.module.definitions.get("pytestmark", ()), *automatic]

    @cached_property
    def _fixtures(self) -> list[Statement]:
        return [
            statement
            for statement in self.module.statements
            if any("fixture" in ast.unparse(d)[:20] for d in _decorators(statement.node))
        ]


def is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") and any(map(is_test, node.body))
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def is_test_code(statement: Statement) -> bool:
    return is_case_module(statement.module.name)


def tests_in(section: Section) -> Iterator[Test]:
    for node in filter(is_test, section.tree.body):
        group = node if isinstance(node, ast.ClassDef) else None
        for function in filter(is_test, group.body) if group else [node]:
            if isinstance(function, ast.FunctionDef):
                yield Test(section, function, group)


def _decorators(node: ast.stmt) -> list[ast.expr]:
    return node.decorator_list if isinstance(node, ast.FunctionDef) else []


def _class_params(section: Section) -> list[ast.expr]:
    classes = (node for node in section.tree.body if isinstance(node, ast.ClassDef))
    for node in (statement for fixture in classes for statement in fixture.body):
        if isinstance(node, ast.Assign) and dotted_name(node.targets[0]) == "PARAMS":
            return getattr(node.value, "elts", [])
    return []
