"""Files that code finds beside itself through `__file__`, such as C headers."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tileops.diagnostics import BadInput
from tileops.port.link.section import MISSING_SOURCE, Section
from tileops.port.walk import reachable

_RELATIVE_PATH = re.compile(r"[\w.-]{1,100}(/[\w.-]{1,100}){0,8}")
_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
_HEADERS = (".h", ".cuh", ".hpp")


def assets(sections: Sequence[Section], folder: str) -> dict[str, str]:
    """The files that `sections` need once they stand in `folder` of a project."""
    found = {}
    for section in sections:
        if "__file__" not in section.text or section.module.role in ("test", "bench"):
            continue
        root = section.library.root.resolve()
        beside = (root / section.module.path).parent
        files = (
            file for name in _paths([section]) for file in _files(section, beside, name, sections)
        )
        for file in reachable(files, _included):
            # A symbolic link must not carry a file from elsewhere on the machine into a project.
            if file.resolve().is_relative_to(root):
                path = posixpath.join(folder, posixpath.relpath(file.as_posix(), beside.as_posix()))
                found[posixpath.normpath(path)] = file.read_text("utf-8-sig", "surrogateescape")
    return found


def _paths(sections: Iterable[Section]) -> list[str]:
    strings = (str(node.value) for section in sections for node in section.uses.strings)
    return [text for text in strings if _RELATIVE_PATH.fullmatch(text) and text.strip("./")]


def _files(section: Section, beside: Path, name: str, users: Sequence[Section]) -> list[Path]:
    path = beside / name
    if path.is_dir():
        # Of a folder, only what the code names, if it names anything.
        named = [path / other for other in _paths(users) if (path / other).is_file()]
        return named or sorted(f for f in path.iterdir() if f.is_file() and f.suffix != ".pyc")
    if (
        not path.is_file()
        and name.endswith(_HEADERS)
        and isinstance(section.source.node, ast.Assign)
    ):
        message = f"the header {name} does not exist."
        raise BadInput(MISSING_SOURCE.at(message, section.module.path, section.source.node.lineno))
    return [path] if path.is_file() else []


def _included(file: Path) -> Iterator[Path]:
    if file.suffix in _HEADERS:
        names = _INCLUDE.findall(file.read_text("utf-8-sig", "surrogateescape"))
        yield from filter(Path.is_file, (file.parent / name for name in names))
