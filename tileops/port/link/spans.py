"""Cuts in source text, at the positions that `ast` gives."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import accumulate

from tileops.port.source import trees

Located = ast.expr | ast.stmt
# Byte offsets of a start and an end, and what replaces the text between them.
Splice = tuple[int, int, str]


class Text:
    """`first_line` is the number that the nodes' positions give to the first line."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self._bytes, self._first_line = text.encode(), first_line
        self._starts = [0] * first_line
        self._starts += accumulate(len(line) + 1 for line in self._bytes.split(b"\n"))

    def span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def of(self, node: Located) -> str:
        return self.between(*self.span(node))

    def between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode()

    def line_start(self, number: int) -> int:
        return min(self._starts[number - 1], len(self._bytes))

    def line(self, number: int) -> str:
        return self.between(self.line_start(number), self.line_start(number + 1))

    def lines(self, first: int, last: int) -> tuple[int, int]:
        """The span of whole lines, with the comment lines right above them."""
        while first > self._first_line and self.line(first - 1).lstrip().startswith("#"):
            first -= 1
        return self.line_start(first), self.line_start(last + 1)

    def statement_span(self, node: ast.stmt) -> tuple[int, int]:
        """The lines of a statement, with its decorators and the comments above."""
        return self.lines(trees.first_line(node), node.end_lineno or node.lineno)

    def indent(self, node: ast.stmt) -> str:
        """What stands before a statement on its line."""
        return self.between(self.line_start(node.lineno), self.span(node)[0])

    def has_own_lines(self, node: ast.stmt) -> bool:
        after = self.between(self.span(node)[1], self.line_start((node.end_lineno or 0) + 1))
        return not self.indent(node).strip() and after.lstrip("; \t\n")[:1] in ("", "#")

    def lines_above(self, node: ast.stmt, previous: ast.stmt | None) -> range:
        """The blank lines and comments above a statement, up to any that ends a deeper block."""
        first = end = trees.first_line(node)
        while first > ((previous.end_lineno or 0) + 1 if previous else self._first_line):
            margin, mark, _ = self.line(first - 1).partition("#")
            if margin.strip() or (mark and len(margin) > node.col_offset):
                break
            first -= 1
        return range(first, end)

    def statement(self, node: ast.stmt) -> str:
        return self.between(*self.statement_span(node))

    def drop_row(self, first: ast.expr, last: ast.expr) -> Splice:
        """Remove an item of a display (for a dict, its key to its value) with its comma."""
        start, end = self.span(first)[0], self.span(last)[1]
        if comma := re.compile(rb"\s*,[ \t]*").match(self._bytes, end):
            end = comma.end()
        line = self._bytes.count(b"\n", 0, end) + self._first_line
        before = self._bytes[self._starts[first.lineno - 1] : start]
        after = self._bytes[end : self._starts[line]].strip()
        if not before.strip() and after[:1] in (b"", b"#"):
            start, end = self.lines(first.lineno, line)
        return start, end, ""

    def spliced(self, splices: Iterable[Splice]) -> str:
        """The text with the splices made. One that lies inside another is dropped."""
        parts, done = [], 0
        for start, end, new in sorted(set(splices), key=lambda cut: (cut[0], -cut[1])):
            if start >= done:
                parts += [self._bytes[done:start], new.encode()]
                done = end
        return b"".join([*parts, self._bytes[done:]]).decode()
