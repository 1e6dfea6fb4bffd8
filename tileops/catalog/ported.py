"""The operators of a project, and what was generated for them, read from its state."""

from __future__ import annotations

import difflib
import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tileops.catalog.format1 import Format1
from tileops.catalog.shares import Share, assemble, joined, shares_from
from tileops.catalog.stored import (
    FORMAT,
    FORMAT_FILE,
    JOURNAL,
    OPERATORS,
    ROSTERS,
    STATE,
    Damaged,
    Objects,
    key_of,
    stored_in,
    subject,
    to_json,
    unpacked,
)
from tileops.diagnostics import BadInput, Code, Diagnostic
from tileops.ownership import normalised, read

NOT_A_PROJECT = Code(
    "J1",
    "not-a-project",
    f"A project is a folder into which operators were ported. It has a `{STATE}` folder.",
    "Run the command in a project, or pass --project.",
)
NEWER_STATE = Code(
    "J16",
    "newer-state",
    f"`{FORMAT_FILE}` gives the format of a project's state. A later one is not guessed at.",
    "Use the tileops-port that wrote the project. If you changed this file, delete it.",
)

_META_FILE = ".migration_meta.json"
# With `merge.conflictStyle` set, git shows the ancestor's lines between the two sides.
_CONFLICT = re.compile(
    r"^<{7} [^\n]*\n(.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\n(.*?)^>{7} [^\n]*\n", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True)
class Meta:
    """The conductor's `.migration_meta.json`, field for field."""

    op_name: str
    op_slug: str
    family: str
    gpu_repo_root: str
    kernel_class_name: str
    op_class_name: str
    test_path: str
    test_slug: str
    bench_path: str
    bench_slug: str
    wrapper_path: str
    extracted_file: str
    extracted_functions: list[str]
    created_at: str

    @property
    def package(self) -> str:
        """The operator's kernel folder."""
        return self.wrapper_path.rpartition("/")[0]

    @property
    def op_path(self) -> str:
        return f"tileops/ops/{self.family}/{self.op_slug}.py"

    @property
    def meta_path(self) -> str:
        return f"{self.package}/{_META_FILE}"

    def text(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"


@dataclass(frozen=True)
class Ported:
    """One operator's record. Paths are POSIX strings relative to the project's root."""

    meta: Meta
    revision: str
    # Operators whose ports this one imports.
    requires: list[str]
    # Whole files, its own and the base files that it needs, each with the key of its generated
    # text. That is None for a file which was there first.
    bases: dict[str, str | None]
    # Files in which it has entries beside those of other operators.
    shared: list[str]
    diagnostics: list[Diagnostic]
    # The keys of its entries in those files, its rules' edits, and the library's operators.
    shares: str
    edits: str
    library: str
    # Whether its bases come from format 1, where a search and replace could change them unseen.
    unchecked: bool = False

    @property
    def files(self) -> list[str]:
        return list(self.bases)

    @property
    def keys(self) -> set[str]:
        return {self.shares, self.edits, self.library, *filter(None, self.bases.values())}

    def text(self) -> str:
        fields = asdict(self)
        del fields["meta"]["created_at"]
        return to_json(fields)


class State:
    """What a project's state says. If `repairing`, it is what can still be read of it."""

    def __init__(self, root: Path, repairing: bool = False) -> None:
        self.root, self.repairing = root, repairing
        self.objects = Objects(root)
        self.shares = functools.cache(self._shares)
        _check_format(root)
        while True:
            listing = self._listing()
            faults = self._load(*listing)
            # A run that is still moving its files into place has not damaged anything.
            if not faults or repairing or (root / JOURNAL).exists():
                break
            if listing == self._listing():
                raise faults[0]

    def _listing(self) -> tuple[list[str], list[str]]:
        return stored_in(self.root, OPERATORS), stored_in(self.root, ROSTERS)

    def _load(self, record_files: list[str], roster_files: list[str]) -> list[Damaged]:
        faults: list[Damaged] = []
        found: dict[str, Any] = {}
        for path in (*record_files, *roster_files):
            try:
                found[path] = json.loads(unpacked(self.root / path))
            except Damaged as fault:
                faults.append(fault)
        # An operator has several records if two merged branches both ported it.
        self.records = [self._record(**found[path]) for path in record_files if path in found]
        known = set(map(subject, record_files))
        # Files that were there before the port. Format 1 cannot tell them from lost bases.
        self.foreign = {path for r in self.records for path, key in r.bases.items() if not key}

        old_faults: list[Damaged] = []
        old = Format1(self.objects, old_faults)
        if unmigrated := old.operators() - known:
            self.records += old.records(unmigrated, self._record)
            faults += old_faults
            if self.repairing:
                old.offer_bases()

        # Each run leaves one roster, so a merge leaves one for each branch. They show which
        # operators a branch has ported anew, and which it has dropped.
        rosters = [set(found[path]) for path in roster_files if path in found]
        agreed = set.intersection(*rosters) if rosters else set(record_files)
        self.arrived = set(map(subject, {*record_files} - agreed))
        self.departed = set(map(subject, set().union(*rosters) - agreed)) - known
        expected = {subject(path): path for path in agreed}
        was_written = self.repairing or (self.root / FORMAT_FILE).exists()
        if was_written and not rosters and not unmigrated:
            expected |= {op: f"{OPERATORS}/{op}.*" for op in self.families_on_disk()}
        faults += [
            Damaged(self.root / expected[op], "is missing")
            for op in sorted(expected.keys() - known)
        ]
        # Operators that the project has, although their records cannot be read.
        self.lost = {*known, *unmigrated, *expected} - {r.meta.op_name for r in self.records}
        self._index()
        return faults

    def _record(self, meta: dict[str, Any], diagnostics: list[Any], **fields: Any) -> Ported:
        timeless = Meta(**meta, created_at="")
        created_at = str(_meta_fields(self.root / timeless.meta_path).get("created_at", ""))
        found = [Diagnostic(**diagnostic) for diagnostic in diagnostics]
        return Ported(replace(timeless, created_at=created_at), diagnostics=found, **fields)

    def _index(self) -> None:
        self.operators: dict[str, Ported] = {}
        for record in sorted(self.records, key=lambda record: record.meta.op_name):
            op, meta = record.meta.op_name, record.meta
            # Of several, the one that the conductor's file is from.
            if op not in self.operators or _meta_fields(self.root / meta.meta_path) == asdict(meta):
                self.operators[op] = record
        self._keys: dict[str, set[str]] = defaultdict(set)
        for record in self.records:
            for path, key in record.bases.items():
                if key:
                    self._keys[path].add(key)

    def adopt(self, records: Iterable[Ported]) -> None:
        """Take these in place of records that are lost."""
        self.records += records
        self._index()

    @property
    def revision(self) -> str:
        """The library's revision. There are several if only one of two merged branches updated."""
        return " and ".join(sorted({record.revision for record in self.records}))

    @property
    def is_unchecked(self) -> bool:
        return any(record.unchecked for record in self.records)

    def families_on_disk(self) -> dict[str, str]:
        """Operators and their families, by the conductor's files and not by the state."""
        files = sorted(self.root.glob(f"tileops/kernels/*/*/{_META_FILE}"))
        names = ((_meta_fields(file).get("op_name"), file.parents[1].name) for file in files)
        return {op: family for op, family in names if isinstance(op, str)}

    def base_key(self, path: str) -> str | None:
        """The key of the text last generated for a whole file."""
        keys = sorted(self._keys.get(path, ()))
        if len(keys) < 2:
            return keys[0] if keys else None
        # Merged branches generated it differently, and git has left one of the texts.
        current = read(self.root / path) or ""
        if key_of(current) in keys:
            return key_of(current)
        texts = [self.objects[key] for key in keys if key in self.objects]
        return key_of(_closest(texts, current)) if texts else keys[0]

    def as_ported(self, path: str) -> str | None:
        """The text last generated for a file, or None if it is not a generated file."""
        if key := self.base_key(path):
            current = read(self.root / path) or ""
            return normalised(current) if key_of(current) == key else self.objects[key]
        return self.assembled(path, self.operators)

    def assembled(self, path: str, operators: Collection[str]) -> str | None:
        """A shared file as it is generated for these operators, if any has a share in it."""
        shares = [self.shares(op)[path] for op in operators if path in self.shares(op)]
        return assemble(path, joined(shares)) if shares else None

    def _shares(self, op: str) -> dict[str, Share]:
        key = self.operators[op].shares
        return {} if self.repairing and key not in self.objects else shares_from(self.objects[key])


def is_host(root: Path) -> bool:
    """Whether this is someone else's NPU project. Neither ours nor a GPU library has this file."""
    return Path(root, "tileops/device.py").is_file()


def state_of(root: Path, repairing: bool = False) -> State:
    """The state of a folder that must be a project."""
    if not (root / STATE).is_dir() and not is_host(root):
        raise BadInput(NOT_A_PROJECT.at("no operator has been ported here.", root))
    return State(root, repairing)


def ported(root: Path) -> dict[str, Ported]:
    """The project's operators, in order of name."""
    return state_of(root).operators


def edited(state: State) -> dict[str, str]:
    """The generated files that the user has changed or deleted, each with its text as ported."""
    paths = {path for op in state.operators.values() for path in (*op.files, *op.shared)}
    return {
        path: text
        for path in sorted(paths)
        if (text := state.as_ported(path)) is not None
        if (current := read(state.root / path)) is None or normalised(current) != text
    }


def sides(text: str) -> tuple[str, str]:
    """The file with every conflict decided for the first branch, and for the second."""
    text = normalised(text)
    return _CONFLICT.sub(r"\1", text), _CONFLICT.sub(r"\2", text)


def _closest(texts: Iterable[str], current: str) -> str:
    """The text of which `current` is most likely an edit."""
    lines = normalised(current).split("\n")
    return max(texts, key=lambda t: difflib.SequenceMatcher(None, t.split("\n"), lines).ratio())


def _check_format(root: Path) -> None:
    # No other file depends on this one, so it matters only if it names a later format.
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (found := json.loads((root / FORMAT_FILE).read_bytes())["format"]) > FORMAT:
            message = f"the state has format {found}, and this version reads up to {FORMAT}."
            raise BadInput(NEWER_STATE.at(message, root / FORMAT_FILE))


def _meta_fields(file: Path) -> dict[str, Any]:
    """Of the conductor's file, which the user may have changed or deleted, or git merged."""
    try:
        return dict(json.loads(sides(read(file) or "")[0]))
    except (OSError, ValueError, TypeError):
        return {}
