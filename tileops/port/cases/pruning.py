"""Cuts out of test code what an operator's own cases never touch."""

from __future__ import annotations

import ast
import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from tileops.port.cases.mentions import Mentions, Subject, rows
from tileops.port.cases.suite import Table
from tileops.port.cases.tracing import Place, Trace, tested_classes
from tileops.port.link.rewrite import unbind_unread
from tileops.port.link.section import Section
from tileops.port.link.spans import Splice, Text
from tileops.port.source import trees
from tileops.port.source.module import dotted_name


class Pruner:
    """`promotes` is for files that an operator's smoke cases come from."""

    def __init__(
        self, mentions: Mentions, is_own: Callable[[Subject], bool], promotes: bool
    ) -> None:
        self._mentions, self._is_own, self._promotes = mentions, is_own, promotes
        self._splices: dict[Section, list[Splice]] = defaultdict(list)

    def result(self) -> dict[Section, str]:
        found = self._splices.items()
        return {section: section.spans.spliced(cuts) for section, cuts in found if cuts}

    def drop_statement(self, section: Section, node: ast.stmt) -> None:
        self._splices[section].append((*section.spans.statement_span(node), ""))

    def drop_foreign(self, section: Section, statements: Iterable[ast.stmt]) -> None:
        """Of statements that nothing depends on, drop those that are only about others."""
        for node in statements:
            if self._has_foreign(section, [node]) and not self._has_own(section, [node]):
                self.drop_statement(section, node)

    def drop_unused_functions(self, section: Section) -> None:
        """An inner function goes with the last row that named it."""
        for outer in (node for node in section.tree.body if isinstance(node, ast.FunctionDef)):
            inner = [node for node in outer.body if isinstance(node, ast.FunctionDef)]
            nodes = trees.walk(outer) if inner else ()
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            unused = (node for node in inner if node.name not in names and not node.decorator_list)
            self.drop_foreign(section, unused)

    def unbind_unused(self, section: Section, before: Section) -> None:
        if splices := list(unbind_unread(section, before)):
            self._splices[section] += splices

    def narrow_annotations(self, section: Section) -> None:
        """Leave only this operator in a union such as `type[Pool1dOp | Pool2dOp]`."""
        if "|" not in section.text or not self._has_foreign(section, [section.tree]):
            return
        text = section.spans
        for node in section.nodes:
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
                names = [n for n in trees.walk(node) if n in self._mentions.direct(section)]
                own = [n for n in names if isinstance(n, ast.Name) and self._has_own(section, [n])]
                if len(own) == 1 and len(names) == text.of(node).count("|") + 1:
                    self._splices[section].append((*text.span(node), own[0].id))

    def keep_paths(self, traces: list[Trace]) -> None:
        """Fold the choices that these cases all make alike, where other operators go with them."""
        outcomes: dict[Place, set[bool]] = defaultdict(set)
        picks: dict[Place, set[ast.expr]] = defaultdict(set)
        blocks: dict[Place, int] = defaultdict(int)
        for trace in traces:
            for place, values in trace.outcomes.items():
                outcomes[place] |= values
            for place, taken in trace.picks.items():
                picks[place] |= taken
            for place, count in trace.blocks.items():
                blocks[place] = max(blocks[place], count)
            # A roster with no row for this operator is a fixture that the test needs whole.
            is_listed = any(map(self._is_own, trace.listed))
            for section, roster in trace.rosters:
                own = [r for r in rows(roster) if self._has_own(section, [r.first, r.last])]
                picks[section, roster].update(r.last for r in (own if is_listed else rows(roster)))
        for (section, table), kept in picks.items():
            harmless = (r for r in rows(table) if not self._has_foreign(section, [r.first, r.last]))
            self.keep_rows(section, table, {*kept, *(row.last for row in harmless)})
        used = {subject for trace in traces for subject in trace.subjects}
        for (section, node), taken_arms in outcomes.items():
            assert isinstance(node, ast.If | ast.IfExp)
            classes = set(self._subjects(section, tested_classes(node.test)))
            if classes and not classes & used and not any(map(self._is_own, classes)):
                taken_arms = {False}  # Nothing here can make an instance of them.
            if len(taken_arms) == 1:
                self._fold(section, node, *taken_arms)
        for (section, first), count in blocks.items():
            unreached = _block_of(section, first)[count:]
            for node in unreached if self._has_foreign(section, unreached) else ():
                self.drop_statement(section, node)

    def keep_rows(self, section: Section, display: ast.AST, kept: Collection[ast.expr]) -> None:
        text, items = section.spans, rows(display)
        left = [row for row in items if row.last in kept]
        if len(left) == len(items):
            return
        assert isinstance(display, ast.expr)
        if isinstance(display, ast.Tuple | ast.Set) and len(left) < 2:
            # Too short to be written with these brackets.
            inside = "".join(f"{text.of(row.last)}," for row in left)
            self._splices[section].append((*text.span(display), f"({inside})"))
            return
        cuts = [text.drop_row(row.first, row.last) for row in items if row not in left]
        if left and display.lineno == display.end_lineno:
            # A trailing comma would make the formatter spread it over several lines.
            cuts.append((text.span(left[-1].last)[1], text.span(display)[1] - 1, ""))
        if self._promotes:
            cuts += _promotions(text, [row.last for row in items], kept)
        self._splices[section] += cuts

    def keep_cases(self, table: Table, kept: Collection[ast.expr]) -> None:
        self.keep_rows(table.section, table.rows, kept)
        if table.ids:
            section, ids = table.ids
            labels = zip(table.rows.elts, rows(ids), strict=False)
            self.keep_rows(section, ids, [label.last for row, label in labels if row in kept])

    def _fold(self, section: Section, node: ast.If | ast.IfExp, outcome: bool) -> None:
        live, dead = (node.body, node.orelse) if outcome else (node.orelse, node.body)
        if not self._has_foreign(
            section, [node.test, *(dead if isinstance(dead, list) else [dead])]
        ):
            return
        text = section.spans
        if isinstance(live, ast.expr):
            arm = text.of(live) if _is_atom(live) else f"({text.of(live)})"
            self._splices[section].append((*text.span(node), arm))
            return
        assert isinstance(node, ast.If)
        indent = " " * node.col_offset
        is_elif = text.of(node).startswith("elif")
        if not live:
            is_alone = not is_elif and len(_block_of(section, node)) == 1
            body = f"{indent}pass\n" if is_alone else ""
        elif text.of(live[0]).startswith("elif"):
            body = indent + text.of(live[0])[0 if is_elif else 2 :] + "\n"
        else:
            body = text.between(*text.lines(live[0].lineno, live[-1].end_lineno or 0))
            body = (
                f"{indent}else:\n{body}"
                if is_elif
                else textwrap.indent(textwrap.dedent(body), indent)
            )
        start = text.span(node)[0] - node.col_offset
        self._splices[section].append((start, text.statement_span(node)[1], body))

    def _has_own(self, section: Section, nodes: Iterable[ast.AST]) -> bool:
        return any(map(self._is_own, self._subjects(section, nodes)))

    def _has_foreign(self, section: Section, nodes: Iterable[ast.AST]) -> bool:
        return not all(map(self._is_own, self._subjects(section, nodes)))

    def _subjects(self, section: Section, nodes: Iterable[ast.AST]) -> Iterator[Subject]:
        return (subject for node in nodes for subject in self._mentions.under(section, node))


def _promotions(text: Text, items: list[ast.expr], kept: Collection[ast.expr]) -> Iterator[Splice]:
    """Where the smoke cases were all another operator's, the first own case becomes one."""
    smoke = [item for item in items if _marks(item, "smoke")]
    if smoke and not any(item in kept for item in smoke):
        for item in [item for item in items if item in kept][:1]:
            yield from ((*text.span(m), f"{text.of(m.value)}.smoke") for m in _marks(item, "full"))


def _marks(row: ast.expr, name: str) -> list[ast.Attribute]:
    attributes = (node for node in trees.walk(row) if isinstance(node, ast.Attribute))
    return [a for a in attributes if dotted_name(a) in (f"pytest.mark.{name}", f"mark.{name}")]


def _is_atom(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Constant | ast.Subscript)


def _block_of(section: Section, statement: ast.AST) -> list[ast.stmt]:
    return next(block for block in trees.blocks(section.tree) if statement in block)
