"""Remove the `tune` column from parametrisation tables, and the rows that it alone told apart."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

import libcst as cst

from tileops.port.rules import syntax
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.rules.tuning import T3
from tileops.port.source import trees
from tileops.port.source.module import Module, Role, Statement

_ROLES: tuple[Role, ...] = ("test", "bench", "workload")
_HEADING = re.compile(r"\s*\w+(\s*,\s*\w+)*\s*,?\s*")


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]

    def position(self, cells: list[cst.CSTNode]) -> int | None:
        """Where `tune` is in a row, if this is one. A starred cell stands for several."""
        index = self.columns.index("tune")
        stars = [n for n, cell in enumerate(cells) if _is_starred(cell)]
        if not stars and len(cells) != len(self.columns):
            return None
        if stars and index >= stars[0]:
            index += len(cells) - len(self.columns)
            if index <= stars[-1]:
                return None
        value = cells[index].value  # type: ignore[attr-defined]
        return index if syntax.dotted(value) in ("True", "False") else None


class Tables:
    """The tables with a `tune` column that each statement holds rows for."""

    def __init__(self, adapter: Adapter) -> None:
        self._modules: dict[Module, dict[Statement, list[Table]]] = {}

    def fed_by(self, statement: Statement) -> list[Table]:
        module = statement.module
        if module not in self._modules:
            found = self._modules[module] = {}
            for holder in module.statements:
                for table, rows in _tables(holder) if "tune" in holder.text else ():
                    for source in {holder, *_sources(rows, module)}:
                        found.setdefault(source, []).append(table)
        return self._modules[module].get(statement, [])


def _tables(statement: Statement) -> list[tuple[Table, ast.expr]]:
    """Each `(names, rows)` pair, as a tuple or as the arguments of `parametrize`."""
    found = []
    for node in statement.nodes:
        pair = node.args if isinstance(node, ast.Call) else list(getattr(node, "elts", ()))
        if len(pair) == 2 and not isinstance(pair[1], ast.Constant):
            names = [getattr(name, "value", None) for name in getattr(pair[0], "elts", [pair[0]])]
            heading = ",".join(name for name in names if isinstance(name, str))
            if _HEADING.fullmatch(heading) and "tune" in (columns := re.findall(r"\w+", heading)):
                found.append((Table(tuple(columns)), pair[1]))
    return found


def _sources(rows: ast.AST, module: Module) -> set[Statement]:
    """The constants and functions of the module that `rows` is computed from."""
    found: set[Statement] = set()
    pending = [rows]
    while pending:
        for node in trees.walk(pending.pop()):
            for source in module.definitions.get(getattr(node, "id", ""), ()):
                if source not in found and not isinstance(source.node, ast.ClassDef):
                    found.add(source)
                    pending.append(source.node)
    return found


def _fed(site: Site) -> list[Table]:
    return site.adapter.analysis(Tables).fed_by(site.statement)


def _is_starred(cell: cst.CSTNode) -> bool:
    return isinstance(cell, cst.StarredElement) or bool(getattr(cell, "star", ""))


def _cells(row: cst.CSTNode) -> list[cst.CSTNode]:
    if isinstance(row, cst.Call):
        return list(syntax.positional(row)) if syntax.last_name(row.func) == "param" else []
    return list(row.elements) if isinstance(row, cst.Tuple) else []


def _column(row: cst.CSTNode, site: Site) -> tuple[Table, int] | None:
    cells = _cells(row)
    for table in _fed(site) if cells else ():
        if (index := table.position(cells)) is not None:
            return table, index
    return None


@rule(T3, cst.Decorator, cst.Element, when=_fed, roles=_ROLES, phase="enter")
def _whole_table(node: cst.Decorator | cst.Element, site: Site) -> Result | None:
    """A table of nothing but `tune` only repeated each case."""
    table = node.decorator if isinstance(node, cst.Decorator) else node.value
    pair = table.args if isinstance(table, cst.Call) else getattr(table, "elements", ())
    return REMOVE if len(pair) >= 2 and syntax.string(pair[0].value) == "tune" else None


@rule(T3, cst.SimpleString, when=_fed, roles=_ROLES)
def _heading(node: cst.SimpleString, site: Site) -> Result | None:
    text = node.raw_value
    if "tune" not in text or "," not in text or not _HEADING.fullmatch(text.lstrip(", ")):
        return None
    new = re.sub(r"\btune\s*,\s*|\s*,\s*tune\b", "", node.value, count=1)
    return node.with_changes(value=new) if new != node.value else None


@rule(T3, cst.Call, cst.Tuple, when=_fed, roles=_ROLES)
def _row(node: cst.Call | cst.Tuple, site: Site) -> Result | None:
    if (column := _column(site.original, site)) is None:
        return None
    cell = _cells(site.original)[column[1]]
    site.record(T3, f"{syntax.code(cell.value)} in column tune", "")  # type: ignore[attr-defined]
    if isinstance(node, cst.Tuple):
        elements = syntax.without(node.elements, [cell])
        return (
            elements[0].value
            if len(column[0].columns) == 2
            else node.with_changes(elements=elements)
        )
    arguments = syntax.without(node.args, [cell])
    return node.with_changes(args=[_untuned_id(argument) for argument in arguments])


def _untuned_id(argument: cst.Arg) -> cst.Arg:
    if syntax.last_name(argument.keyword) != "id" or type(argument.value) is not cst.SimpleString:
        return argument
    name = re.sub(r"[-_](un|auto|no-?)?tuned?\b|\b(un|auto)?tuned?[-_]", "", argument.value.value)
    return argument.with_changes(value=cst.SimpleString(name))


@rule(T3, cst.List, cst.Tuple, when=_fed, roles=_ROLES)
def _repeated_rows(node: cst.List | cst.Tuple, site: Site) -> Result | None:
    written = getattr(site.original, "elements", ())
    columns = [_column(row.value, site) for row in written]
    if len(written) != len(node.elements) or not any(columns):
        return None
    seen, repeats = set(), []
    for old, new, column in zip(written, node.elements, columns, strict=True):
        if column is None:
            continue
        cells = [syntax.code(cell.value) for cell in _cells(old.value)]  # type: ignore[attr-defined]
        tuned = cells.pop(column[1]) == "True"
        key = re.sub(r"\s", "", ",".join(cells))
        if (key, not tuned) in seen:
            site.record(T3, old.value)
            message = "is left out: it repeats another but for `tune`."
            site.report(T3, f"a row of {site.statement.name} {message}", old.value)
            repeats.append(new)
        seen.add((key, tuned))
    return node.with_changes(elements=syntax.without(node.elements, repeats)) if repeats else None
