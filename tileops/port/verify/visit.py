"""What a run needs to make the most of an NPU: it goes on after a kill, and keeps its failures."""

from __future__ import annotations

import hashlib
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tileops.catalog.ported import Meta
from tileops.catalog.results import Results
from tileops.npuir.targets import TARGET_VARIABLE
from tileops.npuir.toolchain import installed_version, versions
from tileops.ownership import writable
from tileops.port.verify.card import require_answer
from tileops.port.verify.isolation import Finished, Pool, Task, device_environment
from tileops.port.verify.journal import Journal
from tileops.port.verify.verdict import Setup, Verdict

# Names the folder in which a task records its cases' launches.
LAUNCHES = "TILEOPS_RECORD_LAUNCHES"
BUNDLES = "build/verify/bundles"

_REPLAY = "tileops.port.bundle.replay"


class Visit(ExitStack):
    """On leaving it, each failed operator has its bundle."""

    def __init__(
        self, results: Results, setup: Setup, choices: Mapping[str, object], timeout: float
    ) -> None:
        super().__init__()
        software = {**versions(), "tileops-port": installed_version("tileops-port")}
        self.journal = Journal(results, {**choices, **software, "chip": setup.model})
        self._root, self._timeout = results.root, timeout
        self._last_failure = ""
        self._simulator: Pool | None = None
        self._pools = self.enter_context(ExitStack())
        # Results go on coming in, and must be kept, while the simulator works on a bundle.
        self._bundler = self.enter_context(ThreadPoolExecutor(1))
        self._bundles: list[tuple[Verdict, Future[str | None]]] = []

    def task(self, stage: str, meta: Meta, task: Task) -> Task:
        folder = self.journal.launches(meta.op_name, stage)
        shutil.rmtree(folder, ignore_errors=True)  # Those of an attempt that was cut short.
        return replace(task, environment={LAUNCHES: str(folder)})

    def keep(self, stage: str, verdict: Verdict, tasks: Sequence[Finished]) -> None:
        """Raises if the last task found its card silent, and so has no result."""
        require_answer(tasks[-1], self._last_failure)
        self.journal.keep(verdict.meta.op_name, stage, tasks)

    def tell(self, stage: str, verdict: Verdict, count: str, is_recalled: bool) -> None:
        name, remark = verdict.meta.op_name, " (from before)" * is_recalled
        print(f"{stage} {count}: [{verdict.status}] {name}{remark}", file=sys.stderr, flush=True)
        if verdict.status == "failed":
            self._last_failure = name
            self._bundles.append((verdict, self._bundler.submit(self._bundle, stage, verdict)))

    def finish(self, verdicts: Sequence[Verdict]) -> None:
        for verdict, bundle in self._bundles:
            verdict.bundle = bundle.result()
        self.journal.forget(verdict.meta.op_name for verdict in verdicts)

    def _bundle(self, stage: str, verdict: Verdict) -> str | None:
        name = verdict.meta.op_name
        launches = sorted(self.journal.launches(name, stage).glob("*/*.zip"))
        if not launches:
            return None
        if self._simulator is None:
            environment = device_environment("sim") | {TARGET_VARIABLE: verdict.setup.model}
            self._simulator = self._pools.enter_context(Pool(self._root, environment, [_REPLAY]))
        failure = next(each for each in verdict.diagnostics if each.severity == "error")
        facts = {"op": name, "failure": f"{failure.code}: {failure.message}"}
        task = Task(f"{_REPLAY}:choose", {"folder": str(launches[0].parent), "facts": facts})
        [(_, finished)] = self._simulator.run([task], 1, self._timeout)
        if not (made := finished.of_kind("bundle")):
            return None
        # Named for its contents, it can only ever replace its own copy.
        path = (
            f"{BUNDLES}/{name}-{hashlib.sha256(Path(made[-1]).read_bytes()).hexdigest()[:12]}.zip"
        )
        file = writable(self._root, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(made[-1], file)
        return path
