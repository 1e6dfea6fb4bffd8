"""Recorded results of checks, which go stale when their files or tileops-port change."""

from __future__ import annotations

import difflib
import functools
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tileops.catalog.host import own_operators
from tileops.catalog.ported import state_of
from tileops.catalog.stored import (
    RESULTS,
    Damaged,
    key_of,
    packed,
    reading,
    stored_in,
    subject,
    to_json,
    unpacked,
)
from tileops.diagnostics import Diagnostic, Refused
from tileops.npuir.targets import TargetSoc, named_target
from tileops.ownership import CANNOT_WRITE, digest, writable, write

STAGES = ("ported", "simulated", "lowered", "compiler-checked", "on-device")

# These are kept for each dialect, since one's kernels say nothing of another's.
_ON_A_CHIP = STAGES[2:]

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


def result_files(root: Path, op: str) -> list[str]:
    """Where an operator's results are. Format 1 has a plain `{stage}.json` for each."""
    folder = f"{RESULTS}/{op}"
    plain = (f"{folder}/{stage}.json" for stage in STAGES)
    return [*stored_in(root, folder), *(path for path in plain if (root / path).is_file())]


def result_file(op: str, stage: str, text: str) -> str:
    return f"{RESULTS}/{op}/{stage}.{key_of(text)}"


class Results:
    """The results of one project. Each of its files is read once, so make one for each command."""

    def __init__(self, root: Path, target: TargetSoc | None = None) -> None:
        self.root = root.resolve()
        self.target = target or named_target()
        self._state = state_of(self.root)
        self.operators = self._state.operators
        self.hosts_own = own_operators(self._state)
        self._began = time.time()
        # The simulator, the lowering and the checks are part of what a result depends on.
        self._version = version("tileops-port")
        self.fingerprint = functools.cache(self._fingerprint)
        self._digest = functools.cache(lambda path: digest(self._read(path)))
        self._edits = functools.cache(self._edited_lines)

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
        operator = self.operators.get(op)
        others = {*imported, *named} - ({*operator.files, *operator.shared} if operator else set())
        result = Result(passed, False, found, details, parts or _whole(passed, details), others)
        if (earlier := self.of(op).get(stage)) and not earlier.stale:
            result = result.after(earlier)
        is_settled = not any(self._changed_meanwhile(path) for path in result.imported)
        self._write(
            op,
            self._stored_as(stage),
            {
                "passed": result.passed,
                "fingerprint": self.fingerprint_with(op, result.imported) if is_settled else "",
                "version": self._version,
                "diagnostics": [asdict(diagnostic) for diagnostic in result.diagnostics],
                "details": result.details,
                "parts": result.parts,
                "imported": sorted(result.imported),
            },
        )
        return result

    def _stored_as(self, stage: str) -> str:
        return stage + self.target.suffix * (stage in _ON_A_CHIP)

    def _write(self, op: str, stage: str, fields: Mapping[str, Any]) -> None:
        text = to_json(fields)
        path = result_file(op, stage, text)
        earlier = {each for each in result_files(self.root, op) if subject(each) == stage} - {path}
        superseded = [writable(self.root, each) for each in earlier]
        try:
            write(self.root, path, packed(text))
            for file in superseded:
                file.unlink(missing_ok=True)
        except OSError as error:
            message = f"{error.strerror}. The result was not recorded."
            raise Refused(CANNOT_WRITE.at(message, self.root / path)) from error

    def of(self, op: str) -> dict[str, Result]:
        """The operator's results by stage, for the chips of the target's dialect."""
        stages = {self._stored_as(stage): stage for stage in (*STAGES, "cuda")}
        paths = ((stages.get(subject(path)), path) for path in result_files(self.root, op))
        found = [(stage, self._result(op, path)) for stage, path in paths if stage]
        # Merged branches may each have one. A current result counts, and of those a failure.
        found.sort(key=lambda each: (each[0], not each[1].stale, each[1].passed is False))
        return dict(found)

    def _result(self, op: str, path: str) -> Result:
        file = self.root / path
        try:
            with reading(file) as data:
                fields = json.loads(data if file.suffix == ".json" else unpacked(file))
                result = Result(
                    fields["passed"],
                    fields.get("version", self._version) != self._version,
                    [Diagnostic(**diagnostic) for diagnostic in fields["diagnostics"]],
                    fields["details"],
                    fields.get("parts") or _whole(fields["passed"], fields["details"]),
                    set(fields.get("imported", ())),
                )
                fingerprint = fields["fingerprint"]
        except Damaged:
            # It no longer shows anything, and running the check again replaces it.
            return Result(None, True, [], {})
        return replace(
            result, stale=result.stale or fingerprint != self.fingerprint_with(op, result.imported)
        )

    def fingerprint_with(self, op: str, imported: Set[str]) -> str:
        """The operator's fingerprint, extended to these other files."""
        others = "".join(map(self._digest, sorted(imported)))
        return digest(self.fingerprint(op) + others) if others else self.fingerprint(op)

    def _changed_meanwhile(self, path: str) -> bool:
        """What a run imports is known only after it, too late to take a digest first."""
        file = self.root / path
        return file.exists() and self._began < file.stat().st_mtime <= time.time()

    def _fingerprint(self, op: str) -> str:
        """A digest of everything in the project that the operator's behaviour depends on."""
        if meta := self.hosts_own.get(op):
            # The rest is among the files that its checks import.
            manifests = sorted(self.root.glob("tileops/manifest/*.yaml"))
            holding = (str(file) for file in manifests if f"{op}:" in self._read(str(file)))
            return digest("".join(map(self._digest, [meta.test_path, meta.bench_path, *holding])))
        needed = [op]
        for name in needed:
            needed += sorted((self.operators.keys() & self.operators[name].requires) - {*needed})
        return digest(json.dumps([sorted(self._digests(name)) for name in needed]))

    def _digests(self, op: str) -> Iterator[tuple[str, str]]:
        operator = self.operators[op]
        for path in {*operator.files, *files_under(self.root, operator.meta.package)}:
            if path.startswith(_CODE_FOLDERS) and path != operator.meta.meta_path:
                yield path, self._digest(path)
        yield from ((path, self._digest(path)) for path in self._stray_manifests)
        # Of a shared file, its own entries and the user's edits: not its neighbours' entries.
        for path, share in self._state.shares(op).items():
            names = {"exports": share.exports, "imports": share.imports, "keys": [*share.blocks]}
            yield path, digest(json.dumps([names, [*share.blocks.values()], self._edits(path)]))

    @functools.cached_property
    def _stray_manifests(self) -> set[str]:
        """Those that no operator has. Each operator loads them all the same."""
        files = self.root.glob("tileops/manifest/*.yaml")
        owned = (path for op in self.operators.values() for path in (*op.files, *op.shared))
        return {f"tileops/manifest/{file.name}" for file in files}.difference(owned)

    def _edited_lines(self, path: str) -> list[str]:
        generated, current = self._state.as_ported(path) or "", self._read(path)
        if generated == current:
            return []
        diff = difflib.unified_diff(generated.split("\n"), current.split("\n"), n=0)
        return [line for line in diff if not line.startswith("@@") and line[1:].strip()]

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
        links = [name for name in folders if Path(folder, name).is_symlink()]
        yield from (f"{prefix}/{name}" for name in (*names, *links))
