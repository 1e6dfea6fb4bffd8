"""Times the cost model's best schedules on an NPU, and keeps the fastest that is right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tileops.catalog.ported import Meta, is_host
from tileops.diagnostics import BadInput
from tileops.lang import tuned
from tileops.npuir.targets import TARGET_VARIABLE
from tileops.ownership import writable, write
from tileops.port.outcome import Outcome
from tileops.port.verify.card import require_answer
from tileops.port.verify.codes import NOT_IN_A_HOST, NOTHING_RAN
from tileops.port.verify.isolation import Finished, Pool, Task, device_environment
from tileops.port.verify.machine import hiding_packages
from tileops.port.verify.tier2 import find_setup
from tileops.port.verify.verdict import Setup, Verdict

DEFAULT_CANDIDATES = 4

_PRELOAD = ["torch", "torch._dynamo", f"{__name__}.trials"]


@dataclass(frozen=True)
class Options:
    candidates: int
    # A pytest expression that chooses among the benchmarks' cases.
    workloads: str | None
    timeout: float
    target: str | None = None


def tune(root: Path, metas: Sequence[Meta], options: Options) -> Iterator[Outcome]:
    """One operator at a time, so that each has the card to itself."""
    if hidden := hiding_packages(root):
        raise BadInput(hidden[0])
    if is_host(root):
        raise BadInput(NOT_IN_A_HOST.at("a host's kernels are files, which are not tuned.", root))
    chosen = {"TILEOPS_PROF_MODE": "", TARGET_VARIABLE: options.target or ""}
    with Pool(root, device_environment("npu") | chosen, _PRELOAD) as pool:
        setup = find_setup(pool, options.timeout)
        for meta in metas:
            yield _tuned(root, pool, setup, meta, options)


def _tuned(root: Path, pool: Pool, setup: Setup, meta: Meta, options: Options) -> Outcome:
    """A schedule that hangs or faults ends its process. The next goes on without that one."""
    kernels: list[dict[str, Any]] = []
    barred: dict[str, str] = {}
    chosen = ["-k", options.workloads] if options.workloads else []
    while True:
        done = [kernel["key"] for kernel in kernels if kernel["winner"] is not None]
        arguments = {"path": meta.bench_path, "options": chosen, "count": options.candidates}
        task = Task(f"{__name__}.trials:tune", arguments | {"barred": barred, "done": done})
        [(_, finished)] = pool.run([task], 1, options.timeout)
        require_answer(finished, f"a schedule of {meta.op_name}" if barred else "")
        kernels = [kernel for kernel in kernels if kernel["key"] in done]
        kernels += [_stored(root, kernel) for kernel in finished.of_kind("kernel")]
        trying = [None, *finished.of_kind("trying")][-1]
        if trying is None or finished.exit_code == 0:
            return _outcome(meta, setup, finished, kernels)
        barred[trying] = (finished.of_kind("fault") or [finished.diagnostics()[-1].message])[0]


def _stored(root: Path, kernel: dict[str, Any]) -> dict[str, Any]:
    if kernel["winner"] is None:
        return kernel | {"file": None}
    entry, folder = tuned.Tuned(**kernel.pop("entry")), Path(kernel.pop("folder"))
    path = (folder / entry.name).relative_to(root).as_posix()
    write(root, path, entry.text)
    for earlier in list(tuned.superseded(folder, entry)):
        writable(root, earlier.relative_to(root).as_posix()).unlink()
    return kernel | {"file": path}


def _outcome(
    meta: Meta, setup: Setup, finished: Finished, kernels: Sequence[dict[str, Any]]
) -> Outcome:
    verdict = Verdict(meta, setup)
    verdict.add("benchmarks", finished)
    status, diagnostics = verdict.status, list(dict.fromkeys(verdict.diagnostics))
    if status == "ok" and not kernels:
        found = NOTHING_RAN.at("no benchmark case launched a lowered kernel.", meta.bench_path)
        status = "failed"
        diagnostics.append(replace(found, remedy="Choose other --workloads, or add a benchmark."))
    rows = {case["id"]: case.get("rows", ()) for case in finished.of_kind("case")}
    workloads = [
        {
            "case": case.rpartition("::")[2],
            "kernels": [_shown(kernel) for kernel in kernels if kernel["case"] == case],
            # The whole operator on its tuned kernels, and each baseline.
            "times_us": {
                row["tag"]: round(row["latency_ms"] * 1e3, 3)
                for row in rows.get(case, ())
                if "latency_ms" in row
            },
        }
        for case in dict.fromkeys(kernel["case"] for kernel in kernels)
    ]
    ranks = [kernel["winner"] for kernel in kernels if kernel["winner"] is not None]
    summary = f"{len(ranks)} tuned on {setup.model}; the model's first choice won {ranks.count(0)}"
    details = {"device_name": setup.model, "workloads": workloads}
    return Outcome(meta.op_name, status, summary, diagnostics, details)


def _shown(kernel: dict[str, Any]) -> dict[str, Any]:
    return {name: kernel[name] for name in ("function", "candidates", "winner", "file")}
