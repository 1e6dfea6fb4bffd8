"""Put an operator's lowered kernels in a host, as files that run there without us."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath

from tileops.catalog.ported import Meta, State
from tileops.diagnostics import Diagnostic
from tileops.lang.codes import EDITED
from tileops.npuir.targets import TargetSoc
from tileops.ownership import is_foreign, normalised, sealed, unsealed
from tileops.port.formatting import restyled
from tileops.port.host.codes import NOT_INSTALLED
from tileops.port.host.support.lowered import FOLDER, source_digest
from tileops.port.judge import CASE_TIME_LIMIT_SECONDS, lowering_pool
from tileops.port.outcome import Outcome
from tileops.port.project import Project
from tileops.port.project.transaction import Transaction
from tileops.port.verify.isolation import Finished, Task, available_cores
from tileops.port.verify.verdict import Setup, Verdict

_TASKS = [f"{__package__}.recording:{name}" for name in ("of_tests", "of_workloads")]
SEAL = (
    "\n# Written by `tileops-port lower --install`, which leaves an edited file alone.\n# Checksum:"
)


def install_kernels(
    root: Path, outcomes: Sequence[Outcome], target: TargetSoc, jobs: int | None
) -> None:
    """Add to each outcome of `lower` that passed. An operator whose tests fail gets no file."""
    project, operators = Project(root), State(root).operators
    with lowering_pool(root, target) as pool:
        for outcome in (each for each in outcomes if each.status == "ok"):
            meta = operators[outcome.op].meta
            tasks = [Task(function, {"meta": asdict(meta)}) for function in _TASKS]
            ended = dict(pool.run(tasks, jobs or available_cores(), CASE_TIME_LIMIT_SECONDS))
            verdict = Verdict(meta, Setup("sim", target.name, 1, "lowered", target.name))
            verdict.add("tests", ended[0])
            found = [*verdict.diagnostics, *ended[1].diagnostics()]
            if errors := [each for each in found if each.severity == "error"]:
                outcome.status = "failed" if verdict.status == "ok" else verdict.status
                outcome.diagnostics += errors
                outcome.summary += "; none installed"
            else:
                metas = [operator.meta for operator in operators.values()]
                _install(project, metas, list(ended.values()), outcome)


def _install(
    project: Project, metas: Sequence[Meta], ended: Sequence[Finished], outcome: Outcome
) -> None:
    recorded = {path: text for each in ended for path, text in each.of_kind("file")}
    # An operator that is built from others launches their kernels, and the files go with those.
    packages = {str(PurePosixPath(path).parents[1]) for path in recorded}
    served = [meta for meta in metas if meta.package in packages]
    kernels = {
        path: text for path, text in recorded.items() if any(_is_for(path, m) for m in served)
    }
    reasons = dict.fromkeys(reason for each in ended for reason in each.of_kind("left_out"))
    outcome.diagnostics += map(NOT_INSTALLED.at, reasons)
    with project.locked():
        files = Transaction(project.root)
        outcome.diagnostics += _stage(files, restyled(kernels, project.root))
        for meta in served:
            _sweep(files, meta)
        files.commit()
    outcome.summary += f"; {len(kernels)} installed"
    outcome.details["installed"] = sorted(kernels)


def _is_for(path: str, meta: Meta) -> bool:
    return path.startswith(f"{meta.package}/{FOLDER}/")


def _stage(files: Transaction, texts: Mapping[str, str]) -> list[Diagnostic]:
    kept = []
    for path, text in texts.items():
        if is_foreign(files.root, path, text := sealed(text + SEAL)):
            yours = EDITED.at("this file has your edits, so it stays as it is.", path)
            kept.append(replace(yours, severity="warning", remedy=""))
        elif normalised(files[path] or "") != text:
            files[path] = text
    return kept


def _sweep(files: Transaction, meta: Meta) -> None:
    """Files made from an earlier text of the package can never be chosen again."""
    package = files.root / meta.package
    current = source_digest.__wrapped__(package)
    for file in (package / FOLDER).glob("*.py"):
        path = file.relative_to(files.root).as_posix()
        is_ours = not file.is_symlink() and (unsealed(files[path]) or "").endswith(SEAL)
        if is_ours and f"_{current}_" not in file.name:
            files[path] = None
