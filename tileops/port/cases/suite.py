"""The tests of one file, and the tables that parametrise them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from tileops.port.link.section import Section, Symbol
from tileops.port.rules.classes import constant
from tileops.port.rules.objections import is_test
from tileops.port.source import trees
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
        if isinstance(row, ast.Call) and dotted_name(row.func) in ("pytest.param", "param"):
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
    def line(self) -> int:
        """Where the library defines it, if the section is as written. So for `lines`."""
        return self.section.source.line + self.node.lineno - self.section.first_line

    @property
    def lines(self) -> range:
        first = trees.first_line(self.node)
        offset = self.line - self.node.lineno
        return range(first + offset, (self.node.end_lineno or first) + offset + 1)

    @property
    def decorators(self) -> list[ast.expr]:
        return [*(self.group.decorator_list if self.group else []), *self.node.decorator_list]


class Suite:
    """`sections` gives the present text of each statement, which pruning changes."""

    def __init__(self, module: Module, sections: Sections) -> None:
        self.module, self.sections = module, sections
        self.fixtures = cache(self._fixtures)
        self.tables = cache(self._tables)

    @cached_property
    def test_statements(self) -> list[Statement]:
        return [statement for statement in self.module.statements if is_test(statement.node)]

    def tests(self, statements: Iterable[Statement]) -> list[Test]:
        return [test for s in statements if is_test(s.node) for test in tests_in(self.sections(s))]

    def helper(self, section: Section, node: ast.AST) -> Section | None:
        """The statement of test code that a name refers to."""
        for link in section.links_at.get(node, ()):
            if isinstance(link.target, Symbol) and is_test_code(link.target.statement):
                return self.sections(link.target.statement)
        return None

    def with_helpers(self, sections: list[Section]) -> Iterator[Section]:
        def helpers(section: Section) -> Iterator[Section]:
            statements = (symbol.statement for symbol in section.symbols)
            return map(self.sections, [*filter(is_test_code, statements), *self.fixtures(section)])

        return reachable(sections, helpers)

    def value(self, section: Section, node: ast.expr) -> tuple[Section, ast.expr]:
        """An expression, or for the name of a module's constant, the expression it was given."""
        helper = self.helper(section, node) if isinstance(node, ast.Name) else None
        assignment = helper.tree.body[-1] if helper and helper.tree.body else None
        if not helper or not isinstance(assignment, ast.Assign | ast.AnnAssign):
            return section, node
        is_sole = len(helper.binds) == len(helper.module.definitions[helper.source.name]) == 1
        return (helper, assignment.value) if is_sole and assignment.value else (section, node)

    def _tables(self, section: Section, decorator: ast.expr) -> list[Table] | None:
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
        cells = [cell.value for cell in trees.walk(heading) if isinstance(cell, ast.Constant)]
        names = tuple(",".join(map(str, cells)).replace(",", " ").split())
        section, rows = self.value(section, pair[1])
        if not isinstance(rows, ast.List | ast.Tuple):
            return None
        is_literal = not any(isinstance(row, ast.Starred) for row in rows.elts)
        return Table(names, rows, section, ids) if is_literal else None

    def parametrises(self, statement: Statement) -> bool:
        """Whether a statement is a dict that a test's decorator takes its rows from."""
        if not isinstance(getattr(statement.node, "value", None), ast.Dict):
            return False
        calls = (node for node in trees.walk(self.module.tree) if isinstance(node, ast.Call))
        tables = (c.args[1:2] for c in calls if (dotted_name(c.func) or "").endswith("parametrize"))
        names = (dotted_name(n) for table in tables for rows in table for n in trees.walk(rows))
        return statement.name in names

    def _fixtures(self, section: Section, node: ast.AST | None = None) -> list[Statement]:
        """The file's pytest fixtures that a test or fixture asks for by name."""
        if not self.all_fixtures:
            return []
        nodes = trees.walk(node) if node else section.nodes
        names = {inner.arg for inner in nodes if isinstance(inner, ast.arg)}
        names.update(str(string.value) for string in section.uses.strings)
        return [fixture for fixture in self.all_fixtures if fixture.name in names]

    @cached_property
    def all_fixtures(self) -> list[Statement]:
        return [s for s in self.module.statements if self._fixture_decorator(s.node)]

    def autouse(self, section: Section) -> ast.keyword | None:
        """The argument that has pytest apply a fixture to every test of the file."""
        decorators = (self._fixture_decorator(node) for node in section.tree.body)
        keywords = (keyword for d in decorators for keyword in getattr(d, "keywords", ()))
        return next((k for k in keywords if k.arg == "autouse" and constant(k.value)), None)

    def _fixture_decorator(self, node: ast.stmt) -> ast.expr | None:
        for decorator in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            name = dotted_name(getattr(decorator, "func", decorator)) or ""
            head, dot, rest = name.partition(".")
            if f"{self.module.imports.get(head)}{dot}{rest}" == "pytest.fixture":
                return decorator
        return None


def is_test_code(statement: Statement) -> bool:
    return is_case_module(statement.module.name)


def tests_in(section: Section) -> Iterator[Test]:
    for node in filter(is_test, section.tree.body):
        group = node if isinstance(node, ast.ClassDef) else None
        for function in filter(is_test, group.body) if group else [node]:
            if isinstance(function, ast.FunctionDef):
                yield Test(section, function, group)


def hidden_tests(module: Module) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """What pytest may collect and `tests_in` does not see: under an `if`, in a mixin, async."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    tests = list(filter(is_test, module.tree.body))
    seen = {*tests, *(member for test in tests for member in getattr(test, "body", ()))}
    root: ast.AST = module.tree
    nodes = reachable([root], lambda n: () if isinstance(n, functions) else trees.children(n))
    found = (node for node in nodes if isinstance(node, functions) and node.name.startswith("test"))
    return [node for node in found if not (node in seen and is_test(node))]


def _class_params(section: Section) -> list[ast.expr]:
    classes = (node for node in section.tree.body if isinstance(node, ast.ClassDef))
    for node in (statement for fixture in classes for statement in fixture.body):
        if isinstance(node, ast.Assign) and dotted_name(node.targets[0]) == "PARAMS":
            return getattr(node.value, "elts", [])
    return []
