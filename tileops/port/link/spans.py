"""Cuts in source text, at the positions that `ast` gives."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import accumulate

Located = ast.expr | ast.stmt
# Byte offsets of a start and an end, and what replaces the text between them.
Splice = tuple[int, int, str]


class Text:
    def __init__(self, text: str) -> None:
        self._bytes = text.encode()
        self._starts = [0, *accumulate(len(line) + 1 for line in self._bytes.split(b"\n"))]

    def span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def of(self, node: Located) -> str:
        return self.between(*self.span(node))

    def between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode()

    def lines(self, first: int, last: int) -> tuple[int, int]:
        """The span of whole lines, with the comment lines right above them."""
        while first > 1 and self._line(first - 1).lstrip().startswith(b"#"):
            first -= 1
        return self._starts[first - 1], min(self._starts[last], len(self._bytes))

    def statement_span(self, node: ast.stmt) -> tuple[int, int]:
        """The lines of a statement, with its decorators and the comments above."""
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return self.lines(first, node.end_lineno or first)

    def statement(self, node: ast.stmt) -> str:
        return self.between(*self.statement_span(node))

    def drop_row(self, first: ast.expr, last: ast.expr) -> Splice:
        """Remove an item of a display (for a dict, its key to its value) with its comma."""
        start, end = self.span(first)[0], self.span(last)[1]
        if comma := re.compile(rb"\s*,[ \t]*").match(self._bytes, end):
            end = comma.end()
        line = self._bytes.count(b"\n", 0, end) + 1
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

    def _line(self, number: int) -> bytes:
        return self._bytes[self._starts[number - 1] : self._starts[number]]
