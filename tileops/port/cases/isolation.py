"""Keeps what a file sets up for all its tests from reaching those that share their new file."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection

from tileops.port.cases.suite import Suite
from tileops.port.link.section import Section
from tileops.port.link.spans import Splice
from tileops.port.link.unit import alternatives
from tileops.port.rules.objections import is_test
from tileops.port.source import trees
from tileops.port.source.module import Statement


def with_explicit_setup(suite: Suite, statement: Statement) -> Section:
    """A statement with the file's marks and automatic fixtures asked for by each test."""
    section = suite.sections(statement)
    if not section.tree.body:
        return section
    text = section.spans
    if switch := suite.autouse(section):
        return section.with_text(text.spliced([text.drop_row(switch, switch.value)]))  # type: ignore[arg-type]
    if not is_test(statement.node):
        return section

    marks, imports = [], dict(section.imports)
    for given in map(suite.sections, suite.module.definitions.get("pytestmark", ())):
        values = filter(None, (getattr(node, "value", None) for node in given.tree.body))
        marks += [given.spans.of(m) for v in values for m in getattr(v, "elts", [v])]
        imports |= given.imports
    if automatic := [f.name for f in suite.all_fixtures if suite.autouse(suite.sections(f))]:
        marks.append(f"pytest.mark.usefixtures({', '.join(map(repr, automatic))})")
        imports["pytest"] = "pytest"
    if not marks:
        return section
    top = text.line_start(trees.first_line(section.tree.body[-1]))
    marked = text.spliced([(top, top, "".join(f"@{mark}\n" for mark in marks))])
    return Section(section.library, statement, marked, imports, section.edits, section.diagnostics)


def with_own_fixtures(
    suite: Suite, roots: Collection[Statement], is_taken: Callable[[str], bool]
) -> dict[Statement, Section]:
    """The tests and fixtures that change, so that no fixture has the name of another file's.

    The linker cannot see to this, as pytest finds a fixture by the name of a parameter.
    """
    names = {
        fixture.name: next(
            name for name in alternatives(fixture.name, suite.module.name) if not is_taken(name)
        )
        for fixture in suite.all_fixtures
        if fixture in roots and is_taken(fixture.name)
    }
    return {root: _renamed(suite.sections(root), names) for root in roots} if names else {}


def _renamed(section: Section, names: dict[str, str]) -> Section:
    text = section.spans
    splices: list[Splice] = []

    def rename(start: int, old: str) -> None:
        if old in names:
            splices.append((start, start + len(old.encode()), names[old]))

    for node in section.nodes:
        if isinstance(node, ast.Name):
            rename(text.span(node)[0], node.id)
        elif isinstance(node, ast.arg):
            rename(text.span(node)[0], node.arg)  # type: ignore[arg-type]
        elif isinstance(node, ast.FunctionDef):
            rename(text.span(node)[0] + len("def "), node.name)
        elif isinstance(node, ast.Call) and "fixture" in getattr(node.func, "attr", ""):
            quoted = (x for x in node.args if isinstance(x, ast.Constant) and x.value in names)
            splices += [(*text.span(x), repr(names[str(x.value)])) for x in quoted]
    return section.with_text(text.spliced(splices))
