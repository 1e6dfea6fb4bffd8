"""The faults that can be planted in a file: small edits, of the kinds that a porter makes."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

KINDS = ("constant", "operator", "bound", "dropped tail", "ignored parameter")

_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}
_BOUNDS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_FUNCTIONS = {"max": "min", "min": "max", "reduce_max": "reduce_min", "reduce_min": "reduce_max"}


@dataclass(frozen=True)
class Fault:
    kind: str
    path: str
    node: ast.expr
    replacement: str

    def planted(self, text: str) -> str:
        lines, node = text.encode().splitlines(keepends=True), self.node
        before = [*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]
        assert node.end_lineno
        after = [lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]
        return b"".join([*before, f"({self.replacement})".encode(), *after]).decode()

    def __str__(self) -> str:
        change = f"`{ast.unparse(self.node)}` -> `{self.replacement}`"
        return f"{self.kind} at {self.path}:{self.node.lineno}: {change}"


def faults_in(
    path: str, text: str, lines: Collection[int], defaults: Mapping[str, Any]
) -> Iterator[Fault]:
    """Those on these lines. An ignored parameter is one that keeps its value in `defaults`."""
    tree, lines = ast.parse(text), set(lines)
    for node in ast.walk(tree):
        match node:
            # A kernel's body is interpreted and not run, so only its first line is ever seen.
            case ast.FunctionDef(decorator_list=[ast.Attribute(_, "prim_func") as first]):
                if first.lineno in lines:
                    lines.update(range(node.body[0].lineno, (node.end_lineno or 0) + 1))
    for node in ast.walk(tree):
        if isinstance(node, ast.expr) and node.lineno in lines:
            for kind, replacement in _changes(node, defaults):
                yield Fault(kind, path, node, replacement)


def _changes(node: ast.expr, defaults: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    show = ast.unparse
    match node:
        case ast.Constant(float(value)):
            yield "constant", repr(value * 1.02 or 0.02)
        case ast.Constant(int(value)) if not isinstance(value, bool):
            yield "constant", repr(value + 1)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            yield "operator", show(ast.BinOp(left, _OPERATORS[type(op)](), right))
        case ast.Compare(left, [op], rights) if type(op) in _BOUNDS:
            yield "bound", show(ast.Compare(left, [_BOUNDS[type(op)]()], rights))
        case ast.Attribute(ast.Name("T"), name) if name in _FUNCTIONS:
            yield "operator", f"T.{_FUNCTIONS[name]}"
        case ast.Call(ast.Attribute(ast.Name("T"), "ceildiv"), [size, tile]):
            yield "dropped tail", f"T.max(({show(size)}) // ({show(tile)}), 1)"
        case ast.Call(ast.Attribute(ast.Name("T"), "serial" | "Parallel") as loop, [*outer, last]):
            extents = [*map(show, outer), f"({show(last)}) - 1"]
            yield "bound", f"{show(loop)}({', '.join(extents)})"
        case ast.Name(name, ast.Load()) | ast.Attribute(ast.Name("self"), name, ast.Load()):
            if name in defaults:
                yield "ignored parameter", repr(defaults[name])
