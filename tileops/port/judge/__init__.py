"""Lower ported operators at their manifest's workloads, and put the kernels to the compiler."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tileops.ascend.session import shared_court
from tileops.catalog.ported import Meta
from tileops.catalog.results import Results
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang import cache
from tileops.lang.calls import Serves
from tileops.lang.codes import CACHE_UNWRITABLE, EDITED, NO_WORKLOAD
from tileops.npuir.targets import DEFAULT_TARGET, TARGET_VARIABLE, TargetSoc
from tileops.ownership import contained, is_foreign, link_to, publish, read, sealed, unsealed
from tileops.port.judge.totals import totals
from tileops.port.outcome import Outcome, Status
from tileops.port.progress import progress
from tileops.port.verify.codes import NO_BASELINE
from tileops.port.verify.isolation import Finished, Pool, Task, available_cores, device_environment
from tileops.port.verify.machine import hiding_packages
from tileops.port.verify.operators import family_packages
from tileops.port.verify.verdict import status_of

DEFAULT_OUT = "build/lowered"
CASE_TIME_LIMIT_SECONDS = 300

_PRELOAD = ["torch", "torch._dynamo", f"{__name__}.capture"]
_LAUNCH = ("line", "unit", "cores", "launches", "estimated_us", "limited_by")
_FIGURES = ("ub_bytes", "l1_bytes", "l0c_bytes", "double_buffered", "scalar_loops")
_VERDICT = {"compiler": "not-run", **dict.fromkeys((*_LAUNCH, *_FIGURES))}
# It names the file, so that a copy under another name is the user's.
_SEAL = "\n# Written to {} by `tileops-port lower`, which leaves an edited file alone.\n# Checksum:"


def lower_operators(
    root: Path,
    names: Sequence[str],
    target: TargetSoc = DEFAULT_TARGET,
    out: Path | None = None,
    jobs: int | None = None,
) -> list[Outcome]:
    """Write each operator's kernels to a folder of its own under `out`, and record the verdicts."""
    results = Results(root, target)
    top = out.resolve() if out else results.root
    below = "." if out else DEFAULT_OUT + target.suffix
    contained(top, below)
    for name in names:
        results.fingerprint(name)  # An edit made during the run leaves the result stale.
    metas = [results.operators[name].meta for name in names]
    outcomes = {}
    for meta, finished in captured(root, metas, target, jobs, judged=True):
        folder = _Folder(top, f"{below}/{meta.op_slug}", results.root)
        outcome = outcome_of(meta, finished, target, folder)
        kernels = outcome.details["kernels"]
        passed: bool | None = outcome.status == "ok"
        if passed and any(kernel["compiler"] == "not-run" for kernel in kernels):
            passed = None
        results.record(
            meta.op_name,
            "compiler-checked",
            passed,
            outcome.diagnostics,
            imported=finished.imported,
            target=target.name,
            kernels=list(_recorded(kernels)),
            workloads=outcome.details["workloads"],
        )
        for kernel in kernels:
            del kernel["source"]
        outcome.details["target"] = target.name
        outcomes[meta.op_name] = outcome
    return [outcomes[name] for name in names]


def declared(source: str, serves: Serves) -> str:
    """A lowered kernel's text, with what it takes to run it in place of the GPU's."""
    comment = (
        "# The calls of the GPU function that this file serves, and how it takes their tensors."
    )
    return f"{source.rstrip()}\n\n\n{comment}\n{serves.text()}"


def _recorded(kernels: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The report shows one text for each function, and a sequence's is long."""
    shown = set()
    for kernel in kernels:
        yield {**kernel, "source": ""} if kernel["function"] in shown else kernel
        shown.add(kernel["function"])


def captured(
    root: Path, metas: Sequence[Meta], target: TargetSoc, jobs: int | None, judged: bool
) -> Iterator[tuple[Meta, Finished]]:
    """Run `capture` for each operator, in a process of its own."""
    function = f"{__name__}.capture:capture"
    tasks = [
        Task(function, {"meta": asdict(meta), "judged": judged}, common=family_packages(meta))
        for meta in metas
    ]
    jobs = jobs or available_cores()
    judges = shared_court(min(jobs, len(tasks)) if judged and target.dialect == "ascend" else 0)
    with judges as environment, lowering_pool(root, target, environment) as pool:
        finished = pool.run(tasks, jobs, CASE_TIME_LIMIT_SECONDS)
        for index, result in progress(finished, len(tasks), "lowering"):
            yield metas[index], result


def lowering_pool(root: Path, target: TargetSoc, more: Mapping[str, str] | None = None) -> Pool:
    if hidden := hiding_packages(root):
        raise BadInput(hidden[0])
    environment = device_environment("sim") | {
        "TILEOPS_KERNELS": "lowered",
        TARGET_VARIABLE: target.name,
        **(more or {}),
        "TILEOPS_CACHE_DIR": str(cache.directory()),
    }
    return Pool(root, environment, _PRELOAD)


class _Folder:
    """One operator's written kernels. Only files that still match their checksum are replaced."""

    def __init__(self, top: Path, folder: str, root: Path) -> None:
        # Links are followed as far as `top`, which the user named, and no further.
        self.top, self.path, self.root = top, top / folder, root
        # By a kernel's text and how it is called, its file and the calls that it serves.
        self.files: dict[tuple[str, str], tuple[Path, Serves]] = {}
        self.diagnostics: list[Diagnostic] = []

    def shown(self, file: Path) -> str:
        return (
            file.relative_to(self.root).as_posix() if file.is_relative_to(self.root) else str(file)
        )

    def place(self, kernel: dict[str, Any]) -> str:
        if kernel["provider"] == "integrated":
            return self.shown(Path(kernel["file"]))
        new = Serves.of(kernel["serves"])
        assert new is not None
        key = kernel["source"], replace(new, calls=[]).text()
        file, old = self.files.get(key) or (self._free_name(kernel), new)
        calls = [*old.calls, *(call for call in new.calls if call not in old.calls)]
        self.files[key] = file, replace(old, calls=calls)
        return self.shown(file)

    def write(self) -> None:
        """The placed kernels, in place of all that an earlier run wrote."""
        for (source, _), (file, serves) in self.files.items():
            self._write(file, sealed(declared(source, serves) + _SEAL.format(file.name)))
        for file in set(self.path.glob("*.py")) - {file for file, _ in self.files.values()}:
            if file.is_file() and not link_to(self.top, self._inside(file)):
                text = unsealed(read(file)) or ""
                if text.endswith(_SEAL.format(file.name)):
                    file.unlink()

    def _write(self, file: Path, text: str) -> None:
        path = self._inside(file)
        try:
            if file.is_symlink() or is_foreign(self.top, path, text):
                message = "this file is yours, so it is not the kernel that was judged."
                yours = EDITED.at(message, self.shown(file))
                self.diagnostics.append(replace(yours, severity="warning"))
            else:
                publish(self.top, {path: text}, EDITED)
        except OSError as error:
            message = f"cannot write a lowered kernel: {error.strerror}."
            raise BadInput(CACHE_UNWRITABLE.at(message, self.path)) from error

    def _inside(self, file: Path) -> str:
        return file.relative_to(self.top).as_posix()

    def _free_name(self, kernel: dict[str, Any]) -> Path:
        words = re.findall(r"[A-Za-z0-9]+", "{function} {label} {dtype}".format_map(kernel))
        stem, taken = "_".join(words).lower()[:120], {file for file, _ in self.files.values()}
        numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 2))
        return next(f for name in (stem, *numbered) if (f := self.path / f"{name}.py") not in taken)


def outcome_of(
    meta: Meta, finished: Finished, target: TargetSoc, folder: _Folder | None = None
) -> Outcome:
    kernels, workloads = [], []
    found = [each for each in finished.diagnostics() if each.code != NO_BASELINE.code]
    for workload in finished.of_kind("workload"):
        naming = {"label": workload["label"], "dtype": workload["dtype"]}
        workloads.append(naming | totals(workload, target))
        reported = workload["diagnostics"]
        for kernel in workload["kernels"]:
            kernel.pop("traffic", None)
            own = kernel.pop("diagnostics")
            if "file" in kernel:
                kernels.append(kernel := {**naming, **_VERDICT, **kernel})
                judged_file = kernel["file"]
                kernel["file"] = folder.place(kernel) if folder else judged_file
                own = [
                    {**d, "file": kernel["file"]} if d["file"] == judged_file else d for d in own
                ]
            kernel.pop("serves", None)
            reported += own
        found += [Diagnostic(**fields) for fields in reported]
    if not kernels and not any(each.severity == "error" for each in found):
        found.append(NO_WORKLOAD.at("no case launched a kernel.", meta.bench_path))
    if folder:
        folder.write()
        found += folder.diagnostics
    details = {"kernels": kernels, "workloads": workloads}
    distinct = {(kernel["file"], kernel["line"]) for kernel in kernels}
    summary = f"{_plural(len(distinct), 'kernel')} for {_plural(len(workloads), 'workload')}"
    return Outcome(
        meta.op_name, _status(found, kernels), summary, list(dict.fromkeys(found)), details
    )


def _status(found: Sequence[Diagnostic], kernels: Sequence[dict[str, Any]]) -> Status:
    errors = [each for each in found if each.severity == "error"]
    # An older compiler may not retry, so a kernel that needed it is not shown to fit.
    if any(kernel.get("retried") for kernel in kernels):
        return "failed"
    return status_of(errors) if errors else "ok"


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
