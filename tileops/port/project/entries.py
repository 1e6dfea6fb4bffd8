"""A shared Python or YAML file as a sequence of named top-level entries."""

from __future__ import annotations

import ast
import io
import re
from collections.abc import Mapping
from typing import NamedTuple

from tileops.catalog.shares import origin

DOCSTRING = "__doc__"
# It is added to a name that an earlier entry has.
REPEAT = "'"

_YAML_KEY = re.compile(r"""["']?([^\s#"'-][^:"']*)["']?\s*:""")


class Entry(NamedTuple):
    # Blank lines above it.
    gap: int
    comments: str
    code: str


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def split(text: str, is_python: bool) -> dict[str, Entry]:
    """The entries by name. A comment that stands apart is an entry too, named by its text."""
    lines = lines_of(text)
    if is_python:
        starts = _python_starts(text)
    else:
        matches = enumerate(map(_YAML_KEY.match, lines))
        starts = {index: match[1] for index, match in matches if match}

    entries: dict[str, Entry] = {}

    def add(key: str, entry: Entry) -> None:
        while key in entries:
            key += REPEAT
        entries[key] = entry

    key, gap, comments, start = "", 0, "", 0
    for end in [*starts, len(lines)]:
        stop = end
        while stop > start and (lines[stop - 1].startswith("#") or lines[stop - 1] == "\n"):
            stop -= 1
        if stop > start:
            add(key, Entry(gap, comments, "".join(lines[start:stop])))
        gap, comments = 0, ""
        for line in lines[stop:end]:
            if line != "\n":
                comments += line
            elif comments:
                add(comments, Entry(gap, comments, ""))
                gap, comments = 1, ""
            else:
                gap += 1
        key, start = starts.get(end, ""), end
    if comments:
        add(comments, Entry(gap, comments, ""))
    return entries


def text_of(entries: Mapping[str, Entry]) -> str:
    return "".join("\n" * e.gap + e.comments + e.code for e in entries.values()).lstrip("\n")


def _python_starts(text: str) -> dict[int, str]:
    starts: dict[int, str] = {}
    for node in ast.parse(text).body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        starts.setdefault(first - 1, _name(node))
    return starts


def _name(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name != "_":
            return name
        case ast.Assign([target, *_]) | ast.AnnAssign(target):
            return ast.unparse(target)
        case ast.ImportFrom(names=[alias, *_]):
            return f"from {origin(node)} {alias.asname or ''}"
        case ast.Expr(ast.Constant(str())):
            return DOCSTRING
    return ast.unparse(node).partition("\n")[0]
