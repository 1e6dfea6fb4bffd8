"""The comments and docstring at the top of a file that gathers code from several modules."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable
from functools import lru_cache

from tileops.port.link.graph import Graph
from tileops.port.link.unit import Unit
from tileops.port.source.module import Module

_NOTICE = re.compile(r"copyright|licen[sc]e|adapted from", re.IGNORECASE)


def header(graph: Graph, unit: Unit, title: str, notes: Iterable[str] = ()) -> str:
    """A title, where the code is from, and the docstrings that still describe it."""
    modules = list(dict.fromkeys(section.module for section in unit.ordered()))
    texts = {m: m.header if unit.verbatim else graph.adapter.header(m) for m in modules}
    paragraphs = [title, *notes]
    if modules:
        paths = "".join(f"\n  {path}" for path in sorted(module.path for module in modules))
        paragraphs.append(f"{'Extracted' if unit.verbatim else 'Ported'} from TileOPs:{paths}")
    for module, text in texts.items():
        if _is_described_by(graph, unit, module) or _NOTICE.search(_docstring(text)):
            paragraphs.append(_docstring(text))
    body = "\n\n".join(filter(None, paragraphs)).replace("\\", "\\\\").replace('"""', '\\"""')
    notices = dict.fromkeys(filter(_NOTICE.search, map(_comments, texts.values())))
    return "\n".join([*notices, f'"""{body}\n"""'])


def wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, 96)


def _is_described_by(graph: Graph, unit: Unit, module: Module) -> bool:
    """Whether all that a module's docstring can be about is in this file."""
    if unit.verbatim:
        subjects = list(filter(graph.is_factory, module.statements))
    else:
        subjects = [
            statement
            for statement in module.statements
            if isinstance(statement.node, ast.ClassDef) or statement.name.startswith("test")
        ]
        if any(map(graph.is_factory, module.statements)):
            return False  # It went with the kernels.
        if module.role == "test" and any(s.module is not module for s in unit.sections):
            return False  # It would seem to be about the other files' tests too.
    return bool(subjects) and all(statement in unit.provided for statement in subjects)


@lru_cache(maxsize=1024)  # Many operators take from one module.
def _docstring(text: str) -> str:
    return ast.get_docstring(ast.parse(text)) or ""


@lru_cache(maxsize=1024)
def _comments(text: str) -> str:
    lines = text.split("\n")
    body = ast.parse(text).body
    return "\n".join(lines[: body[0].lineno - 1] if body else lines).strip()
