"""Three-way merges of the last generated text, the user's file and the new generated text."""

from __future__ import annotations

import ast
import re
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tileops.diagnostics import BadInput
from tileops.port.project.assemble import export_list, from_import, origin
from tileops.port.project.codes import CANNOT_MERGE
from tileops.port.project.entries import DOCSTRING, Entry, split

_YOURS, _GENERATED = "yours", "tileops-port"
_MARKER = re.compile(rf"^<<<<<<< {_YOURS}\r?$", re.MULTILINE)
_BOM = "\ufeff"
_ABSENT = Entry(0, "", "")


def merge(path: str, base: str, yours: str, new: str, shared: bool = False) -> str:
    """The user's file with the changes from `base` to `new`, in the file's own line endings."""
    base, plain, new = normalised(base), normalised(yours), normalised(new)
    if new in (base, plain):
        return yours
    try:
        merged = _merge_shared(path, base, plain, new) if shared else _merge_lines(base, plain, new)
    except OSError as error:
        raise BadInput(
            CANNOT_MERGE.at(f"git could not merge your edits: {error}.", path)
        ) from error
    bom = _BOM if yours.startswith(_BOM) else ""
    return bom + (merged.replace("\n", "\r\n") if "\r\n" in yours else merged)


def normalised(text: str) -> str:
    """Without what an editor or git may change unasked: the byte order mark and line endings."""
    text = text.removeprefix(_BOM).replace("\r\n", "\n")
    return text if text.endswith("\n") or not text else text + "\n"


def conflict_line(text: str) -> int | None:
    """The line of the first unresolved conflict."""
    marker = _MARKER.search(text.removeprefix(_BOM))
    return marker.string.count("\n", 0, marker.start()) + 1 if marker else None


def _merge_lines(base: str, yours: str, new: str) -> str:
    if yours == base:
        return new
    if new in (base, yours):
        return yours
    # Git labels each side with the name of its file.
    sides = {_YOURS: yours, "base": base, _GENERATED: new}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sides.items():
            Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))
        command = ["git", "merge-file", "--stdout", *sides]
        merged = subprocess.run(command, cwd=folder, capture_output=True)
    # The status is the number of conflicts, up to 127.
    if merged.returncode not in range(128):
        raise OSError(merged.stderr.decode(errors="replace").strip())
    return merged.stdout.decode(errors="surrogateescape")


def _merge_shared(path: str, base: str, yours: str, new: str) -> str:
    if yours != base and not conflict_line(yours):
        is_python = path.endswith(".py")
        # A file that the user has left unparsable can still be merged by lines.
        with suppress(SyntaxError, ValueError):
            old, mine, theirs = (split(text, is_python) for text in (base, yours, new))
            return _merge_entries(old, mine, theirs, is_python)
    return _merge_lines(base, yours, new)


def _merge_entries(
    base: dict[str, Entry], yours: dict[str, Entry], new: dict[str, Entry], is_python: bool
) -> str:
    """Merge each entry with its namesakes.

    By lines, neighbours would conflict, and since entries look alike an edit could land in the
    wrong one.
    """
    reordered = [key for key in yours if key in base] != [key for key in base if key in yours]
    merged = []
    for key in _interleave(yours, new) if reordered else _interleave(new, yours):
        old, mine, theirs = (entries.get(key, _ABSENT) for entries in (base, yours, new))
        if key == DOCSTRING and old is _ABSENT and mine is not _ABSENT:
            theirs = _ABSENT
        code = _merge_lines(old.code, mine.code, theirs.code)
        if is_python and conflict_line(code):
            names = _merge_names(old.code, mine.code, theirs.code)
            code = code if names is None else names
        text = _merge_lines(old.comments, mine.comments, theirs.comments) + code
        spaced = (
            mine if theirs is _ABSENT or mine.gap != old.gap and mine is not _ABSENT else theirs
        )
        if text:
            merged.append("\n" * spaced.gap + text)
    return "".join(merged).lstrip("\n")


def _interleave(leading: Iterable[str], other: Iterable[str]) -> list[str]:
    """The keys of `leading`, with each further key of `other` after all that preceded it there."""
    order = list(leading)
    position = 0
    for key in other:
        if key not in order:
            order.insert(position, key)
        position = max(position, order.index(key) + 1)
    return order


def _merge_names(*versions: str) -> str | None:
    """Merge a `from` import or an `__all__` as a set of names, if that is what the code is."""
    names: list[set[str]] = []
    module = None
    for code in versions:
        match ast.parse(code).body:
            case []:
                names.append(set())
            case [ast.ImportFrom() as node]:
                module = origin(node)
                names.append({ast.unparse(alias) for alias in node.names})
            case [ast.Assign([ast.Name("__all__")], ast.List(items))] if all(
                isinstance(item, ast.Constant) for item in items
            ):
                names.append({str(ast.literal_eval(item)) for item in items})
            case _:
                return None
    base, yours, new = names
    kept = (yours | new) - (base - (yours & new))
    statement = (from_import(module, kept) if module else export_list(kept)) if kept else ""
    # The statement is written afresh, so the user's comments in it move to the lines above.
    return "".join(f"{comment}\n" for comment in re.findall("#.*", versions[1])) + statement
