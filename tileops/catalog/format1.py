"""The state of format 1, which was plain files by path, read as that of format 2."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tileops.catalog.shares import Share, assemble, joined, shares_text
from tileops.catalog.stored import (
    FORMAT_FILE,
    STATE,
    UNKNOWN,
    Damaged,
    Objects,
    reading,
    to_json,
)
from tileops.ownership import decoded, normalised

_SUFFIXES = {"base": ".base", "edits": ".json", "operators": ".json", "shares": ".json"}


def old_files(root: Path, *folders: str) -> Iterator[Path]:
    """The files of format 1 in these folders of the state, or in all. Results are not included."""
    for folder in folders or _SUFFIXES:
        yield from sorted((root / STATE / folder).rglob(f"*{_SUFFIXES[folder]}"))


class Format1:
    """Its texts go into `objects`. What cannot be read is noted in `faults`, and is `UNKNOWN`."""

    def __init__(self, objects: Objects, faults: list[Damaged]) -> None:
        self._objects, self._faults = objects, faults
        self._state = objects.root / STATE
        self._base = functools.cache(self._read_base)
        self._shares: dict[str, dict[str, Share]] = defaultdict(dict)
        for file in old_files(objects.root, "shares"):
            with self._noting():
                self._read_shares(file)

    def operators(self) -> set[str]:
        """Every operator of which there is a trace."""
        files = old_files(self._objects.root, "operators", "edits")
        return {*self._shares, *(file.stem for file in files)}

    def records(self, names: Collection[str], make: Callable[..., Any]) -> Iterator[Any]:
        """What `make` gives for the fields of each operator's record."""
        revision, library = "", UNKNOWN
        with self._noting(), self._fields(self._objects.root / FORMAT_FILE) as source:
            revision, library = source["revision"], self._objects.add(to_json(source["operators"]))
        for op in sorted(names):
            edits = UNKNOWN
            with self._noting(), self._fields(self._state / f"edits/{op}.json") as fields:
                edits = self._objects.add(to_json(fields["edits"]))
            with self._noting(), self._fields(self._state / f"operators/{op}.json") as fields:
                fields["bases"] = {path: self._base(path) for path in fields.pop("files")}
                fields["shares"] = self._shares_of(op, fields["shared"])
                fields |= {"revision": revision, "library": library, "edits": edits}
                yield make(**fields, unchecked=True)

    def offer_bases(self) -> None:
        """Take in hand the texts of operators whose records are lost, too."""
        for file in old_files(self._objects.root, "base"):
            self._objects.add(decoded(file.read_bytes()))

    def _read_base(self, path: str) -> str | None:
        file = self._state / f"base/{path}.base"
        # A file that was there before the port has no base. Few such files are under `tileops`.
        if not file.exists() and not path.startswith("tileops/"):
            return None
        with self._noting(), reading(file) as data:
            return self._objects.add(decoded(data))
        return UNKNOWN

    def _read_shares(self, file: Path) -> None:
        path = file.relative_to(self._state / "shares").as_posix().removesuffix(".json")
        with self._fields(file) as fields:
            shares = {
                op: Share(s["imports"], {k: fields["blocks"][k] for k in s["keys"]}, s["exports"])
                for op, s in fields["operators"].items()
            }
        # There are no checksums, but this one text was kept twice.
        with reading(self._state / f"base/{path}.base") as data:
            if normalised(decoded(data)) != assemble(path, joined(shares.values())):
                raise ValueError(f"it disagrees with {file}")
        for op, share in shares.items():
            self._shares[op][path] = share

    def _shares_of(self, op: str, paths: list[str]) -> str:
        for path in set(paths) - self._shares[op].keys():
            self._faults.append(Damaged(self._state / f"shares/{path}.json", f"lacks {op}"))
        return self._objects.add(shares_text(self._shares[op]))

    @contextmanager
    def _fields(self, file: Path) -> Iterator[dict[str, Any]]:
        with reading(file) as data:
            fields = json.loads(data)
            if (found := fields.pop("format")) != 1:
                raise ValueError(f"its format is {found}, not 1")
            yield fields

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Damaged as fault:
            self._faults.append(fault)
