"""Tier 2: smoke tests, full tests and benchmarks, on a device or the simulator."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tileops.catalog.ported import Meta, is_host
from tileops.catalog.results import Results
from tileops.diagnostics import BadInput
from tileops.port.outcome import Outcome
from tileops.port.progress import progress
from tileops.port.verify.codes import NOT_IN_A_HOST, NOTHING_TO_PROFILE, STILL_FAILING
from tileops.port.verify.compare.stage import PRELOAD, compare
from tileops.port.verify.isolation import Pool, Task, available_cores, device_environment
from tileops.port.verify.machine import hiding_packages
from tileops.port.verify.operators import family_packages
from tileops.port.verify.verdict import COMPARISON, Setup, Verdict

DEFAULT_TIMEOUT = 600

# torch imports dynamo at the first call of any custom op, which takes longer than most tests.
_PRELOAD = [
    "torch",
    "torch._dynamo",
    "tileops.lower",
    "tileops.port.verify.session",
    "tileops.port.verify.probe",
]


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the environment, or to what suits the device."""

    device: str | None = None
    kernels: str | None = None
    target: str | None = None
    smoke: bool = False
    benchmarks: bool = True
    compare: bool = True
    msprof: bool = False
    jobs: int | None = None
    timeout: float | None = None


def tier2(root: Path, metas: Sequence[Meta], options: Options) -> list[Outcome]:
    """Run each operator's stages until one fails, and record the results in the project."""
    if hidden := hiding_packages(root):
        raise BadInput(hidden[0])
    if in_host := is_host(root):
        if (options.device or os.environ.get("TILEOPS_DEVICE") or "sim") != "sim":
            raise BadInput(NOT_IN_A_HOST.at("Tier 2 runs a host in the simulator only.", root))
        options = replace(options, device="sim")
    results = Results(root)
    for meta in metas:
        results.fingerprint(meta.op_name)  # An edit made during the run leaves the result stale.
    timeout = options.timeout or DEFAULT_TIMEOUT
    environment = _environment(options)
    if len(metas) > 1 and options.jobs != 1:
        # The operators already fill the cores.
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
    with Pool(root, environment, _preload(environment["TILEOPS_DEVICE"], options)) as pool:
        setup = find_setup(pool, timeout)
        if options.msprof and (setup.device != "npu" or "benchmarks" not in _stages(options)):
            raise BadInput(NOTHING_TO_PROFILE.at("this run has no benchmarks on an NPU."))
        if setup.device == "cuda":  # There the kernels are the originals, and the GPU their judge.
            options = replace(options, compare=False)
        verdicts = [Verdict(meta, setup) for meta in metas]
        for stage in _stages(options):
            going = [verdict for verdict in verdicts if verdict.status == "ok"]
            jobs = _jobs(stage, setup, options)
            if stage == COMPARISON:
                # A host's own operators have no GPU original here.
                going = [each for each in going if each.meta.op_name in results.operators]
                ending = _compared(root, going, pool, jobs, timeout)
            else:
                # Only jobs that were asked for are worth starting a worker for. One that started
                # in a host would find the host's package, and not ours.
                workers = jobs // max(len(going), 1) if options.jobs and not in_host else 1
                ending = _tested(stage, going, pool, jobs, workers, timeout)
            for verdict in progress(ending, len(going), stage):
                # Recorded at once, so that an interrupted run keeps what it has finished.
                stages = _stages(options, is_ported=verdict.meta.op_name in results.operators)
                if verdict.status != "ok" or stage == stages[-1]:
                    _record(results, verdict, options)
    return [verdict.outcome() for verdict in verdicts]


def _tested(
    stage: str, verdicts: Sequence[Verdict], pool: Pool, jobs: int, workers: int, timeout: float
) -> Iterator[Verdict]:
    tasks = [_task(stage, verdict.meta, verdict.setup, workers) for verdict in verdicts]
    for index, finished in pool.run(tasks, jobs, timeout):
        verdicts[index].add(stage, finished)
        yield verdicts[index]


def _compared(
    root: Path, verdicts: Sequence[Verdict], pool: Pool, jobs: int, timeout: float
) -> Iterator[Verdict]:
    metas = [verdict.meta for verdict in verdicts]
    is_simulator = all(verdict.setup.device == "sim" for verdict in verdicts)
    for index, *tasks in compare(root, metas, pool, is_simulator, jobs, timeout):
        verdicts[index].add_comparison(*tasks)
        yield verdicts[index]


def _record(results: Results, verdict: Verdict, options: Options) -> None:
    outcome, details = verdict.outcome(), verdict.record(options.smoke)
    passed = outcome.status == "ok"
    details |= {"imported": verdict.imported, "parts": verdict.parts(passed)}
    kept = results.record(outcome.op, verdict.setup.stage, passed, outcome.diagnostics, **details)
    if passed and not kept.passed:
        failing = " and ".join(part for part, held in kept.parts.items() if not held)
        message = f"these files failed the `{failing}` stage before, and this run left it out."
        verdict.diagnostics.append(STILL_FAILING.at(message))


def _environment(options: Options) -> dict[str, str]:
    environment = device_environment(options.device)
    # So that no import in the server starts CUDA, which would then fail in every fork.
    environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if options.kernels:
        environment["TILEOPS_KERNELS"] = options.kernels
    if options.target:
        environment["TILEOPS_TARGET"] = options.target
    if options.msprof:
        environment["TILEOPS_PROF_MODE"] = "msprof"
    return environment


def _preload(device: str, options: Options) -> list[str]:
    uses_tilelang = device == "cuda" and importlib.util.find_spec("tilelang")
    modules = [*_PRELOAD, *PRELOAD] if COMPARISON in _stages(options) else _PRELOAD
    return [*modules, "tilelang"] if uses_tilelang else modules


def find_setup(pool: Pool, timeout: float) -> Setup:
    [(_, finished)] = pool.run([Task("tileops.port.verify.probe:describe", {})], 1, timeout)
    if problems := finished.diagnostics():
        raise BadInput(problems[0])
    return Setup(*finished.of_kind("setup")[0])


def _stages(options: Options, is_ported: bool = True) -> list[str]:
    if options.smoke:
        return ["smoke"]
    optional = {COMPARISON: options.compare and is_ported, "benchmarks": options.benchmarks}
    return ["smoke", "full", *(stage for stage, is_wanted in optional.items() if is_wanted)]


def _jobs(stage: str, setup: Setup, options: Options) -> int:
    if setup.device == "sim":
        return options.jobs or available_cores()
    jobs = options.jobs or setup.count
    # A benchmark has its device to itself.
    return min(jobs, setup.count) if stage == "benchmarks" else jobs


def _task(stage: str, meta: Meta, setup: Setup, workers: int) -> Task:
    options: list[str] = []
    if stage == "benchmarks":
        path = meta.bench_path
        options += ["--small-cases"] if setup.device == "sim" else []
    else:
        path = meta.test_path
        options += ["-m", "smoke" if stage == "smoke" else "not smoke"]
        if workers > 1:  # With jobs to spare, pytest-xdist shares out one operator's cases.
            options += ["-n", str(workers)]
    # An import may start a device, which would not survive a fork.
    common = family_packages(meta) if setup.device == "sim" else []
    return Task("tileops.port.verify.session:run_cases", {"path": path, "options": options}, common)
