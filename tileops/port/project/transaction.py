"""Changes to many files that happen altogether or not at all.

New contents are staged in the state folder. Renaming the journal into place commits them, and
from then on whichever run holds the lock moves them to their files.
"""

from __future__ import annotations

import difflib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tileops.catalog.stored import JOURNAL, OBJECTS, PENDING, STATE, Damaged, reading, to_json
from tileops.diagnostics import BadInput, Refused
from tileops.ownership import CANNOT_WRITE, contained, digest, encoded, read, writable
from tileops.port.project.codes import DAMAGED_RUN
from tileops.port.project.entries import lines_of
from tileops.port.project.merge import merge


class Transaction:
    """A view of the project with changes laid over it. None stands for a file that is absent."""

    def __init__(self, root: Path, changes: Mapping[str, str | None] = {}) -> None:
        self.root = root
        self._found: dict[str, str | None] = {}
        self._wanted: dict[str, str | None] = {}
        self.update(changes)

    def __getitem__(self, path: str) -> str | None:
        return self._wanted[path] if path in self._wanted else self._original(path)

    def __setitem__(self, path: str, text: str | None) -> None:
        self._original(path)
        self._wanted[path] = text

    def update(self, changes: Mapping[str, str | None]) -> None:
        for path, text in changes.items():
            self[path] = text

    def _original(self, path: str) -> str | None:
        if path not in self._found:
            try:
                self._found[path] = read(contained(self.root, path))
            except OSError as error:
                raise BadInput(CANNOT_WRITE.at(f"{error.strerror}.", path)) from error
        return self._found[path]

    def changed(self) -> list[str]:
        """The paths that differ, in an order that shows a reader no name before what it names."""
        paths = (path for path, text in self._wanted.items() if text != self._found[path])
        return sorted(paths, key=self._turn)

    def _turn(self, path: str) -> tuple[bool, bool, bool, bool, str]:
        goes, existed = self._wanted[path] is None, self._found[path] is not None
        return is_state(path), goes, existed, path.startswith(OBJECTS) == goes, path

    def check(self) -> None:
        """Refuse a change that would be made through a link."""
        for path in self.changed():
            writable(self.root, path)

    def diff(self) -> str:
        lines: list[str] = []
        for path in sorted(self.changed()):
            if not is_state(path):
                old, new = self._found[path], self._wanted[path]
                lines.append(f"--- {'/dev/null' if old is None else f'a/{path}'}\n")
                lines.append(f"+++ {'/dev/null' if new is None else f'b/{path}'}\n")
                lines += list(difflib.unified_diff(lines_of(old or ""), lines_of(new or "")))[2:]
        unterminated = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + unterminated for line in lines)

    def commit(self) -> None:
        """Write the changes. The caller holds the project's lock."""
        paths = self.changed()
        if not paths:
            return
        self.check()
        pending = writable(self.root, PENDING)
        try:
            pending.mkdir()
            for number, path in enumerate(paths):
                _write(pending / f"{number}.new", self._wanted[path])
                _write(pending / f"{number}.old", None if is_state(path) else self._found[path])
            steps = [self._step(path) for path in paths]
            _write(pending / "journal.tmp", to_json({"steps": steps}))
            (pending / "journal.tmp").replace(self.root / JOURNAL)
        except OSError as error:
            shutil.rmtree(pending, ignore_errors=True)
            message = f"{error.strerror}. Nothing was changed."
            raise BadInput(CANNOT_WRITE.at(message, self.root)) from error
        finish_pending(self.root)

    def _step(self, path: str) -> dict[str, Any]:
        text = self._wanted[path]
        return {"path": path, "delete": text is None, "digest": digest(text or "")}


def is_state(path: str) -> bool:
    return path.startswith(f"{STATE}/")


def finish_pending(root: Path) -> None:
    """Complete a committed transaction, and discard one that was still being staged."""
    pending = writable(root, PENDING)
    if not pending.exists():
        return
    try:
        if (root / JOURNAL).exists():
            for path, delete, old, new in _steps(root):
                if delete:
                    _delete(root, path, old)
                elif new.exists():
                    _install(root, path, old, new)
            (root / JOURNAL).unlink()
        shutil.rmtree(pending)
    except OSError as error:
        message = f"{error.strerror}. The next run will finish this one's work."
        raise Refused(CANNOT_WRITE.at(message, error.filename2 or error.filename)) from error


def _steps(root: Path) -> list[tuple[str, bool, Path, Path]]:
    """The journal's steps, each checked against the file that was staged for it."""
    steps = []
    try:
        with reading(root / JOURNAL) as data:
            for number, step in enumerate(json.loads(data)["steps"]):
                path, delete = step["path"], step["delete"]
                old, new = (root / PENDING / f"{number}.{side}" for side in ("old", "new"))
                if not delete and not _is_as_staged(root / path, old, new, step.get("digest")):
                    raise Damaged(new, "is not as it was staged")
                steps.append((path, delete, old, new))
    except Damaged as fault:
        found = fault.diagnostic
        raise BadInput(DAMAGED_RUN.at(found.message, found.file)) from fault
    return steps


def _is_as_staged(file: Path, old: Path, new: Path, expected: str | None) -> bool:
    staged = read(new)
    if staged is None:  # Then it must have been moved into place.
        return read(file) != read(old)
    return expected in (None, digest(staged))  # A journal of format 1 has no digests.


def _install(root: Path, path: str, old: Path, new: Path) -> None:
    file, source = writable(root, path), new
    if not is_state(path):
        expected, current = read(old), read(file)
        if current != expected:
            # The user changed the file after the transaction read it.
            if current is None:
                return
            source = new.with_suffix(".tmp")
            _write(source, merge(path, expected or "", current, read(new) or ""))
        if current is not None:
            shutil.copymode(file, source)
    file.parent.mkdir(parents=True, exist_ok=True)
    source.replace(file)
    new.unlink(missing_ok=True)


def _delete(root: Path, path: str, old: Path) -> None:
    file = writable(root, path)
    if is_state(path) or read(file) == read(old):
        file.unlink(missing_ok=True)
    for folder in file.parents[: len(file.relative_to(root).parts) - 1]:
        with suppress(FileNotFoundError):
            # A folder that holds only bytecode would still import, as a namespace package.
            if any(child.name != "__pycache__" for child in folder.iterdir()):
                return
            shutil.rmtree(folder)


def _write(file: Path, text: str | None) -> None:
    if text is not None:
        file.write_bytes(encoded(text))
