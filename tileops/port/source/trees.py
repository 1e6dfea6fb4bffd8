"""Walks over `ast` trees.

The walks of `ast` itself chain three generators, and look at every field. A port walks millions
of nodes, so these build lists, and pass over operators and load and store marks.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from tileops.port.walk import reachable

# The fields of a compound statement that lead to other statements, in source order.
BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")

_WITHOUT_CODE = frozenset(["attr", "arg", "ctx", "op", "ops", "type_comment"])
_LEAVES = frozenset([ast.Name, ast.Constant])
_CODE_FIELDS = {
    kind: () if kind in _LEAVES else [name for name in kind._fields if name not in _WITHOUT_CODE]
    for kind in reachable([ast.AST], type.__subclasses__)
}


def children(node: ast.AST) -> list[ast.AST]:
    found: list[Any] = []
    for name in _CODE_FIELDS[type(node)]:
        value = getattr(node, name, None)
        if type(value) is list:
            for item in value:
                if type(item) in _CODE_FIELDS:
                    found.append(item)
        elif type(value) in _CODE_FIELDS:
            found.append(value)
    return found


def walk(node: ast.AST) -> list[ast.AST]:
    """`node` and the code under it, nearest first."""
    found = [node]
    for current in found:
        if type(current) not in _LEAVES:
            found += children(current)
    return found


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """Each list of statements in or under `node`."""
    for name in BLOCKS:
        block = getattr(node, name, [])
        if block and isinstance(block[0], ast.stmt):
            yield block
        for inner in block:
            yield from blocks(inner)


def first_line(node: ast.stmt) -> int:
    """Where a statement starts, with its decorators."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
