"""Three-way merges of the last generated text, the user's file and the new generated text."""

from __future__ import annotations

import ast
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tileops.catalog.shares import FENCE, export_list, from_import, origin
from tileops.diagnostics import BadInput
from tileops.ownership import BOM, decoded, encoded, normalised
from tileops.port.project.codes import CANNOT_MERGE
from tileops.port.project.entries import DOCSTRING, Entry, split, text_of

Entries = dict[str, Entry]
Labels = tuple[str, str]

_LABELS = "yours", "tileops-port"
_MARKER = re.compile(r"^<<<<<<< ", re.MULTILINE)
_FENCE = re.compile(rf"^{re.escape(FENCE.strip())}\r?$", re.MULTILINE)
_ABSENT = Entry(0, "", "")


def merge(path: str, base: str, yours: str, new: str, shared: bool = False) -> str:
    """The user's file with the changes from `base` to `new`, in the file's own line endings."""
    base, plain, new = normalised(base), normalised(yours), normalised(new)
    if new in (base, plain):
        return yours
    if shared and (new or base).startswith(FENCE):
        fence = _FENCE.search(yours)
        if fence.start() if fence else not base:
            return _merge_below(path, base, yours, new, fence.start() if fence else len(yours))
    with needing_git(path):
        merged = _merge_shared(path, base, plain, new) if shared else _merge_lines(base, plain, new)
    return styled_as(yours, merged)


def _merge_below(path: str, base: str, yours: str, new: str, fence: int) -> str:
    """A host's own lines, byte for byte, and then ours."""
    head, tail = yours[:fence], yours[fence:]
    newline = "\r\n" if "\r\n" in head else "\n"
    gap = newline * (2 if path.endswith(".py") else 1)
    if tail:
        tail = merge(path, base, tail, new, shared=True)
        return head + tail if tail else head.removesuffix(gap)
    if head:
        head += gap if head.endswith("\n") else newline + gap
    return head + new.replace("\n", newline)


@contextmanager
def needing_git(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"git could not merge your edits: {error}."
        raise BadInput(CANNOT_MERGE.at(message, path)) from error


def styled_as(yours: str, text: str) -> str:
    """The text with the byte order mark and the line endings of the user's file."""
    bom = BOM if yours.startswith(BOM) else ""
    return bom + (text.replace("\n", "\r\n") if "\r\n" in yours else text)


def conflict_line(text: str) -> int | None:
    """The line of the first unresolved conflict, ours or git's."""
    marker = _MARKER.search(text.removeprefix(BOM))
    return marker.string.count("\n", 0, marker.start()) + 1 if marker else None


def _merge_lines(base: str, yours: str, new: str, labels: Labels = _LABELS) -> str:
    if yours == base:
        return new
    if new in (base, yours):
        return yours
    # Git labels each side with the name of its file.
    sides = {labels[0]: yours, "base": base, labels[1]: new}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sides.items():
            Path(folder, name).write_bytes(encoded(text))
        command = ["git", "merge-file", "--stdout", *sides]
        merged = subprocess.run(command, cwd=folder, capture_output=True)
    # The status is the number of conflicts, up to 127.
    if merged.returncode not in range(128):
        raise OSError(merged.stderr.decode(errors="replace").strip())
    return decoded(merged.stdout)


def _merge_shared(path: str, base: str, yours: str, new: str) -> str:
    if yours != base and not conflict_line(yours):
        is_python = path.endswith(".py")
        # A file that the user has left unparsable can still be merged by lines.
        with suppress(SyntaxError, ValueError):
            old, mine, theirs = (split(text, is_python) for text in (base, yours, new))
            if DOCSTRING in mine and DOCSTRING not in old:
                theirs.pop(DOCSTRING, None)
            return text_of(merge_entries(old, mine, theirs, is_python))
    return _merge_lines(base, yours, new)


def merge_entries(
    base: Entries, yours: Entries, new: Entries, is_python: bool, labels: Labels = _LABELS
) -> Entries:
    """Merge each entry with its namesakes.

    By lines, neighbours would conflict, and since entries look alike an edit could land in the
    wrong one.
    """
    reordered = [key for key in yours if key in base] != [key for key in base if key in yours]
    merged = {}
    for key in _interleave(yours, new) if reordered else _interleave(new, yours):
        old, mine, theirs = (entries.get(key, _ABSENT) for entries in (base, yours, new))
        code = _merge_lines(old.code, mine.code, theirs.code, labels)
        if is_python and conflict_line(code) and not conflict_line(mine.code):
            names = _merge_names(old.code, mine.code, theirs.code)
            code = code if names is None else names
        comments = _merge_lines(old.comments, mine.comments, theirs.comments, labels)
        spaced = (
            mine if theirs is _ABSENT or mine.gap != old.gap and mine is not _ABSENT else theirs
        )
        if comments or code:
            merged[key] = Entry(spaced.gap, comments, code)
    return merged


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
    comments = dict.fromkeys(re.findall("#.*", "".join(versions[1:])))
    return "".join(f"{comment}\n" for comment in comments) + statement
