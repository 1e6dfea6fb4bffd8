"""Install npuir kernels in place of an operator's extracted functions, or take them out."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tileops.catalog.ported import Meta, State
from tileops.catalog.results import result_files
from tileops.catalog.stored import STATE, subject
from tileops.diagnostics import BadInput
from tileops.lang import codes
from tileops.npuir.targets import TargetSoc
from tileops.ownership import read
from tileops.port.integrate import files
from tileops.port.integrate.candidates import Candidate, objections
from tileops.port.judge import lowering_pool
from tileops.port.outcome import Outcome
from tileops.port.project.originals import integrated_folder
from tileops.port.project.store import Project
from tileops.port.project.transaction import Transaction
from tileops.port.verify.isolation import Task
from tileops.port.verify.tier2 import DEFAULT_TIMEOUT, Options, tier2

# All that the operator's tests need of a project.
_TRIAL_PARTS = ("tileops", "tests", "benchmarks", STATE, "pyproject.toml", "conftest.py")
_UNCHANGED = "the project is unchanged"


def integrate(
    project: Project,
    meta: Meta,
    candidates: Sequence[Candidate],
    target: TargetSoc,
    options: Options | None,
    skips_unused: bool = False,
) -> Outcome:
    """Check the kernels, run them in a copy of the project unless `options` is None, and switch.

    A file that nothing runs is refused with all the rest or, if `skips_unused`, left out alone.
    """
    if len({each.place for each in candidates}) < len(candidates):
        message = "two of the files are for the same function, or have the same name."
        raise BadInput(codes.BAD_KERNEL_FILE.at(message))
    with project.locked():
        state = State(project.root)
        found = [
            diagnostic
            for each in candidates
            for diagnostic in files.in_the_way(state.root, each, target)
            or objections(state, each, target)
        ]
        if any(each.severity == "error" for each in found):
            return Outcome(meta.op_name, "refused", _UNCHANGED, found)
        changes = files.installation(state, candidates, target)
        # Staged now, so that a file which the user edits during the tests is merged and not lost.
        staged = Transaction(project.root, changes)
        trial = _Trial(meta, candidates, target)
        if options:
            trial.run(project.root, changes, options)
        outcome, used = trial.outcome, [each for each in candidates if each not in trial.unused]
        sources = {each.place: str(each.path) for each in candidates}
        found += [replace(d, file=sources.get(d.file or "", d.file)) for d in outcome.diagnostics]
        outcome.details["functions"] = list(dict.fromkeys(each.function for each in used))
        problem = trial.problem
        if trial.unused and not (skips_unused and used):
            problem = problem or _why_unused(trial.unused[0])
        if problem:
            found.append(codes.TESTS_FAIL.at(problem, meta.test_path))
            return Outcome(meta.op_name, "refused", _UNCHANGED, _once(found), outcome.details)
        if trial.unused:
            skipped = (codes.TESTS_FAIL.at(_why_unused(each), each.path) for each in trial.unused)
            found += [replace(d, severity="warning", remedy="It was left out.") for d in skipped]
            staged = Transaction(project.root, files.installation(state, used, target))
        else:
            staged.update(trial.results)
        staged.commit()
    folders = " and ".join(_once([integrated_folder(each.owner) for each in used]))
    installed = f"{', '.join(outcome.details['functions'])} installed in {folders}"
    summary = "; ".join(filter(None, [installed, outcome.summary]))
    return Outcome(meta.op_name, "ok", summary, _once(found), outcome.details)


def undo(project: Project, meta: Meta, function: str | None) -> Outcome:
    """Go back to the lowered kernel, for one function or file, or for all."""
    with project.locked():
        changes, names, notes = files.removal(project.root, meta, function)
        project.commit(changes)
    return Outcome(meta.op_name, "ok", f"{', '.join(names)} taken out", notes, {"functions": names})


class _Trial:
    """What a copy of the project shows, once it has the kernels."""

    def __init__(self, meta: Meta, candidates: Sequence[Candidate], target: TargetSoc) -> None:
        self._meta, self._candidates, self._target = meta, candidates, target
        self.outcome = Outcome(meta.op_name, details={"launched": []})
        self.problem: str | None = None
        self.unused: list[Candidate] = []
        self.results: files.Changes = {}

    def run(self, root: Path, changes: files.Changes, options: Options) -> None:
        with tempfile.TemporaryDirectory(prefix="tileops-integrate-") as name:
            copy = _copy(root, Path(name))
            Project(copy).commit(changes)
            # Files that are as `lower` wrote them change nothing that a test could see.
            if not all(each.is_as_lowered for each in self._candidates):
                self._test(root, copy, options)
            if not self.problem:
                self._serve(copy, options)

    def _test(self, root: Path, copy: Path, options: Options) -> None:
        op = self._meta.op_name
        [self.outcome] = tier2(copy, [self._meta], options)
        # They are tied to the files' contents, so they hold for the project too.
        self.results = {path: read(copy / path) for path in result_files(copy, op)}
        for path in result_files(root, op):
            if subject(path) in map(subject, self.results):
                self.results.setdefault(path, None)
        self.problem = {
            "refused": "a kernel that the tests need was refused; give the files for all of them "
            "together.",
            "failed": "the tests fail with this kernel.",
        }.get(self.outcome.status)
        launched = self.outcome.details["launched"]
        ran = {each["name"] for each in launched if each["kernels"] == "integrated"}
        self.unused = [
            each for each in self._candidates if each.definition and each.name not in ran
        ]

    def _serve(self, copy: Path, options: Options) -> None:
        """No test has the shapes of a file that `lower` wrote, so its own workload is run."""
        exact = [each for each in self._candidates if not each.definition]
        if not exact:
            return
        required = {each.place: options.compare and not each.is_as_lowered for each in exact}
        task = Task(
            "tileops.port.judge.serving:check", {"meta": asdict(self._meta), "files": required}
        )
        with lowering_pool(copy, self._target) as pool:
            [(_, ended)] = pool.run([task], 1, options.timeout or DEFAULT_TIMEOUT)
        errors = [each for each in ended.diagnostics() if each.severity == "error"]
        self.outcome.diagnostics += errors
        if errors:
            self.problem = "a file's own workload fails with it."
        reached, compared = ({*ended.of_kind(kind)} for kind in ("reached", "compared"))
        self.unused += [each for each in exact if each.place not in reached]
        details = self.outcome.details
        launched = [{"name": name, "kernels": kind} for name, kind in ended.of_kind("launched")]
        details["launched"] += [each for each in _once(launched) if each not in details["launched"]]
        details["exact"] = [{"file": e.place, "compared": e.place in compared} for e in exact]
        counts = f"{len(exact)} serve their workloads, {len(compared)} run against the original"
        self.outcome.summary = "; ".join(
            filter(None, [self.outcome.summary, f"of the files, {counts}"])
        )


def _why_unused(unused: Candidate) -> str:
    if unused.definition:
        return f"no test runs `{unused.function}`; add a case that does."
    return (
        f"no workload reaches {unused.path.name}; lower the operator again, or undo another file "
        "for the same call."
    )


def _once(items: list[Any]) -> list[Any]:
    return [each for at, each in enumerate(items) if each not in items[:at]]


def _copy(root: Path, folder: Path) -> Path:
    for source in (root / part for part in _TRIAL_PARTS):
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "lock", "results")
            shutil.copytree(source, folder / source.name, ignore=ignored)
        elif source.is_file():
            shutil.copy(source, folder)
    return folder.resolve()
