"""Recorded results of checks, which go stale when their files or tileops-port change."""

from __future__ import annotations

import difflib
import functools
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tileops.catalog.ported import STATE, base_file, ported, reading, shares_file, to_json
from tileops.diagnostics import BadInput, Code, Diagnostic, Refused

STAGES = ("ported", "simulated", "lowered", "compiler-checked", "on-device")

OUTSIDE_PROJECT = Code(
    "J4",
    "outside-project",
    "Every file is written inside the project. A name with `..` in it, or a symbolic link that "
    "leads out of the project, stops the run before anything is written.",
    "Correct the name, or replace the link with a real file or folder.",
)
CANNOT_WRITE = Code(
    "J7",
    "cannot-write",
    "Files are staged inside the project and then moved into place. A run that stops while "
    "staging has changed nothing, and the next run completes one that stops while moving.",
    "Remove the cause and run the command again.",
)

# Licences and packaging are among an operator's files too, but no result depends on them.
_CODE_FOLDERS = ("tileops/", "tests/", "benchmarks/")


@dataclass(frozen=True)
class Result:
    # None when the check could not be run to a verdict.
    passed: bool | None
    stale: bool
    diagnostics: list[Diagnostic]
    details: dict[str, Any]
    # Whether each part of the check that ran has passed: smoke tests, say, or one chip.
    parts: Mapping[str, bool] = field(default_factory=dict)
    # The project's files that the run imported, beyond the operator's own.
    imported: Set[str] = frozenset()

    def after(self, earlier: Result) -> Result:
        """This result, with what an earlier one of the same files showed and it did not check."""
        unchecked = {part: held for part, held in earlier.parts.items() if part not in self.parts}
        both = replace(
            self, parts={**unchecked, **self.parts}, imported=self.imported | earlier.imported
        )
        if not all(unchecked.values()):
            found = list(dict.fromkeys([*earlier.diagnostics, *self.diagnostics]))
            return replace(both, passed=False, diagnostics=found, details=earlier.details)
        is_narrower = self.parts.keys() < earlier.parts.keys()
        return earlier if is_narrower and self.passed and earlier.passed else both

    @property
    def state(self) -> str:
        verdicts = {True: "passed", False: "failed", None: "not-run"}
        return "stale" if self.stale else verdicts[self.passed]


def results_folder(op: str) -> str:
    return f"{STATE}/results/{op}"


def contained(root: Path, path: str) -> Path:
    """The real file that a project's `path` names, which must be inside the real folder `root`."""
    file = Path(os.path.realpath(root / path))
    if (
        not file.is_relative_to(root)
        or ".." in Path(path).parts
        or file.is_relative_to(root / ".git")
    ):
        raise BadInput(OUTSIDE_PROJECT.at(f"leads out of the project's files, to {file}.", path))
    return file


class Results:
    """The results of one project. Each of its files is read once, so make one for each command."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.operators = ported(self.root)
        self._began = time.time()
        # The simulator, the lowering and the checks are part of what a result depends on.
        self._version = version("tileops-port")
        self.fingerprint = functools.cache(self._fingerprint)
        self._digest = functools.cache(lambda path: _digest(self._read(path)))
        self._shared = functools.cache(self._shared_digests)

    def record(
        self,
        op: str,
        stage: str,
        passed: bool | None,
        diagnostics: Iterable[Diagnostic] = (),
        *,
        imported: Iterable[str] = (),
        parts: Mapping[str, bool] | None = None,
        **details: Any,
    ) -> Result:
        """Keep a result, and return what now stands for the stage.

        It is tied to the files as they were at the first `fingerprint(op)`.
        """
        found = list(diagnostics)
        # A module that raises is not among the imported ones, but the diagnostic names it.
        named = {d.file for d in found if d.file and d.file.startswith(_CODE_FOLDERS)}
        operator = self.operators[op]
        others = {*imported, *named} - {*operator.files, *operator.shared}
        result = Result(passed, False, found, details, parts or _whole(passed, details), others)
        if (earlier := self.of(op).get(stage)) and not earlier.stale:
            result = result.after(earlier)
        is_settled = not any(self._changed_meanwhile(path) for path in result.imported)
        self._write(
            op,
            stage,
            {
                "passed": result.passed,
                "fingerprint": self._with(op, result.imported) if is_settled else "",
                "version": self._version,
                "diagnostics": [asdict(diagnostic) for diagnostic in result.diagnostics],
                "details": result.details,
                "parts": result.parts,
                "imported": sorted(result.imported),
            },
        )
        return result

    def _write(self, op: str, stage: str, fields: Mapping[str, Any]) -> None:
        file = contained(self.root, f"{results_folder(op)}/{stage}.json")
        draft = file.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(to_json(fields).encode())
            draft.replace(file)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            message = f"{error.strerror}. The result was not recorded."
            raise Refused(CANNOT_WRITE.at(message, file)) from error

    def of(self, op: str) -> dict[str, Result]:
        """The operator's results by stage."""
        results = {}
        for file in sorted((self.root / results_folder(op)).glob("*.json")):
            with reading(file) as fields:
                imported = set(fields.get("imported", ()))
                results[file.stem] = Result(
                    fields["passed"],
                    fields["fingerprint"] != self._with(op, imported)
                    or fields.get("version", self._version) != self._version,
                    [Diagnostic(**diagnostic) for diagnostic in fields["diagnostics"]],
                    fields["details"],
                    fields.get("parts") or _whole(fields["passed"], fields["details"]),
                    imported,
                )
        return results

    def _with(self, op: str, imported: Set[str]) -> str:
        """The operator's fingerprint, extended to these other files."""
        others = "".join(map(self._digest, sorted(imported)))
        return _digest(self.fingerprint(op) + others) if others else self.fingerprint(op)

    def _changed_meanwhile(self, path: str) -> bool:
        """What a run imports is known only after it, too late to take a digest first."""
        file = self.root / path
        return file.exists() and self._began < file.stat().st_mtime <= time.time()

    def _fingerprint(self, op: str) -> str:
        """A digest of everything in the project that the operator's behaviour depends on."""
        needed = [op]
        for name in needed:
            needed += sorted((self.operators.keys() & self.operators[name].requires) - {*needed})
        return _digest(json.dumps([sorted(self._digests(name)) for name in needed]))

    def _digests(self, op: str) -> Iterator[tuple[str, str]]:
        operator = self.operators[op]
        for path in {*operator.files, *files_under(self.root, operator.meta.package)}:
            if path.startswith(_CODE_FOLDERS) and path != operator.meta.meta_path:
                yield path, self._digest(path)
        for path in operator.shared:
            yield path, self._shared(path).get(op, "")

    def _shared_digests(self, path: str) -> dict[str, str]:
        """For each operator, its own entries and the user's edits: not its neighbours' entries."""
        if not (self.root / shares_file(path)).exists():  # A run is still moving files into place.
            return {}
        generated, current = self._read(base_file(path)), self._read(path)
        edits = []
        if generated != current:
            diff = difflib.unified_diff(generated.split("\n"), current.split("\n"), n=0)
            edits = [line for line in diff if not line.startswith("@@") and line[1:].strip()]
        with reading(self.root / shares_file(path)) as fields:
            return {
                op: _digest(
                    json.dumps([share, [fields["blocks"][k] for k in share["keys"]], edits])
                )
                for op, share in fields["operators"].items()
            }

    def _read(self, path: str) -> str:
        file = self.root / path
        return file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else "\0"


def _whole(passed: bool | None, details: Mapping[str, Any]) -> dict[str, bool]:
    """The parts of a check that has only one, which is named for its scope or its chip."""
    name = details.get("scope") or details.get("target") or "all"
    return {} if passed is None else {name: passed}


def files_under(root: Path, top: str) -> Iterator[str]:
    """Every file in a folder of the project, whoever put it there, bytecode aside."""
    for folder, folders, names in os.walk(root / top):
        folders[:] = [name for name in folders if name != "__pycache__"]
        prefix = Path(folder).relative_to(root).as_posix()
        yield from (f"{prefix}/{name}" for name in names)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
