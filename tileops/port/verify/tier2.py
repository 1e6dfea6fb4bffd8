"""Tier 2: smoke tests, full tests and benchmarks, on a device or the simulator."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from tileops.catalog.ported import Meta, is_host
from tileops.catalog.results import Results
from tileops.diagnostics import BadInput
from tileops.npuir.targets import TARGET_VARIABLE, TargetSoc
from tileops.port.outcome import Outcome
from tileops.port.progress import progress
from tileops.port.verify.codes import NOT_IN_A_HOST, NOTHING_TO_PROFILE, STILL_FAILING
from tileops.port.verify.compare.stage import PRELOAD, compare
from tileops.port.verify.isolation import Finished, Pool, Task, available_cores, device_environment
from tileops.port.verify.machine import hiding_packages
from tileops.port.verify.operators import family_packages
from tileops.port.verify.order import most_informative_first
from tileops.port.verify.verdict import COMPARISON, Setup, Verdict
from tileops.port.verify.visit import Visit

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
    resume: bool = True


def tier2(root: Path, metas: Sequence[Meta], options: Options) -> list[Outcome]:
    """Run each operator's stages until one fails, and record the results in the project."""
    if hidden := hiding_packages(root):
        raise BadInput(hidden[0])
    if is_host(root):
        if (options.device or os.environ.get("TILEOPS_DEVICE") or "sim") != "sim":
            raise BadInput(NOT_IN_A_HOST.at("Tier 2 runs a host in the simulator only.", root))
        options = replace(options, device="sim")
    timeout = options.timeout or DEFAULT_TIMEOUT
    environment = _environment(options)
    if len(metas) > 1 and options.jobs != 1:
        # The operators already fill the cores.
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
    with Pool(root, environment, _preload(environment["TILEOPS_DEVICE"], options)) as pool:
        setup = find_setup(pool, timeout)
        results = Results(root, TargetSoc.parse(setup.target))
        for meta in metas:
            results.fingerprint(meta.op_name)  # An edit made during the run leaves it stale.
        if options.msprof and (setup.device != "npu" or "benchmarks" not in _stages(options)):
            raise BadInput(NOTHING_TO_PROFILE.at("this run has no benchmarks on an NPU."))
        if setup.device == "cuda":  # There the kernels are the originals, and the GPU their judge.
            options = replace(options, compare=False)
        verdicts = [Verdict(meta, setup) for meta in metas]
        run = _Run(results, pool, setup, options)
        if setup.device == "npu":
            run.on_npu(verdicts)
        else:
            run.in_order(verdicts)
    return [verdict.outcome() for verdict in verdicts]


@dataclass(frozen=True)
class _Run:
    """Every operator has a stage before any has the next, and each result is recorded at once."""

    results: Results
    pool: Pool
    setup: Setup
    options: Options

    def in_order(self, verdicts: Sequence[Verdict]) -> None:
        for stage in _stages(self.options):
            going = self._going(stage, verdicts)
            for verdict, tasks in progress(self._ending(stage, going), len(going), stage):
                verdict.add_tasks(stage, tasks)
                if self._is_over(stage, verdict):
                    self._record(stage, verdict)

    def on_npu(self, verdicts: Sequence[Verdict]) -> None:
        by_name = {verdict.meta.op_name: verdict for verdict in verdicts}
        metas = most_informative_first(self.results, [verdict.meta for verdict in verdicts])
        choices = asdict(replace(self.options, device="npu", jobs=None, timeout=None, resume=True))
        with Visit(self.results, self.setup, choices, self._timeout) as visit:
            if not self.options.resume:
                visit.journal.forget(by_name)
            for stage in _stages(self.options):
                going = self._going(stage, [by_name[meta.op_name] for meta in metas])
                known = [(each, visit.journal.recall(each.meta.op_name, stage)) for each in going]
                recalled = [(each, tasks) for each, tasks in known if tasks]
                waiting = [each for each, tasks in known if not tasks]
                ending = self._ending(stage, waiting, partial(visit.task, stage))
                for count, (verdict, tasks) in enumerate(chain(recalled, ending), 1):
                    if count > len(recalled):
                        visit.keep(stage, verdict, tasks)
                    verdict.add_tasks(stage, tasks)
                    # The later stages may never get their turn.
                    if self._is_over(stage, verdict) or verdict.outcome().status == "ok":
                        self._record(stage, verdict)
                    visit.tell(stage, verdict, f"{count}/{len(going)}", count <= len(recalled))
            visit.finish(verdicts)

    @property
    def _timeout(self) -> float:
        return self.options.timeout or DEFAULT_TIMEOUT

    def _own_stages(self, verdict: Verdict) -> list[str]:
        # A host's own operators have no GPU original here.
        return _stages(self.options, is_ported=verdict.meta.op_name in self.results.operators)

    def _going(self, stage: str, verdicts: Sequence[Verdict]) -> list[Verdict]:
        return [v for v in verdicts if v.status == "ok" and stage in self._own_stages(v)]

    def _is_over(self, stage: str, verdict: Verdict) -> bool:
        return verdict.status != "ok" or stage == self._own_stages(verdict)[-1]

    def _ending(
        self,
        stage: str,
        verdicts: Sequence[Verdict],
        prepared: Callable[[Meta, Task], Task] = lambda _, task: task,
    ) -> Iterator[tuple[Verdict, list[Finished]]]:
        root, metas = self.results.root, [verdict.meta for verdict in verdicts]
        jobs, timeout = _jobs(stage, self.setup, self.options), self._timeout
        if stage == COMPARISON:
            is_simulator = self.setup.device == "sim"
            for at, *both in compare(root, metas, self.pool, is_simulator, jobs, timeout, prepared):
                yield verdicts[at], both
            return
        # Only jobs that were asked for are worth starting a worker for. One that started in a host
        # would find the host's package, and not ours.
        workers = jobs // max(len(metas), 1) if self.options.jobs and not is_host(root) else 1
        tasks = [prepared(meta, _task(stage, meta, self.setup, workers)) for meta in metas]
        for at, finished in self.pool.run(tasks, jobs, timeout):
            yield verdicts[at], [finished]

    def _record(self, stage: str, verdict: Verdict) -> None:
        is_over = self._is_over(stage, verdict)
        outcome = verdict.outcome()
        details = verdict.record(smoke=self.options.smoke or (stage == "smoke" and not is_over))
        passed = outcome.status == "ok"
        details |= {"imported": verdict.imported, "parts": verdict.parts(passed)}
        kept = self.results.record(
            outcome.op, self.setup.stage, passed, outcome.diagnostics, **details
        )
        if is_over and passed and not kept.passed:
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
        environment[TARGET_VARIABLE] = options.target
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
