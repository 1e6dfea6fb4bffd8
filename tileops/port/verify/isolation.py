"""Run tasks in a project, each in a process of its own.

Importing torch and loading the manifest cost far more than most checks. So one server process
pays for them once, and forks a child for each task (see `server`).
"""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tileops.catalog.ported import is_host
from tileops.diagnostics import Diagnostic
from tileops.port.verify.codes import CRASH, HANG

_SERVER = f"{__package__}.server"
# Python would take a host's package for `tileops`, and then not find the server.
_START_IN_HOST = f"""\
import importlib.machinery, importlib.util, runpy, sys
spec = importlib.machinery.ModuleSpec("tileops", None, is_package=True)
spec.submodule_search_locations.append({str(Path(__file__).parents[2])!r})
sys.modules["tileops"] = importlib.util.module_from_spec(spec)
runpy.run_module({_SERVER!r}, run_name="__main__", alter_sys=True)
"""


@dataclass(frozen=True)
class Task:
    """A call of `function` ("module:name") with an `emit` callback and these arguments."""

    function: str
    arguments: dict[str, Any]
    # Modules that it will import, and that tasks which name the same may import once between them.
    common: Sequence[str] = ()
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Finished:
    """What a task emitted, even if it never got to its end."""

    events: list[dict[str, Any]]
    exit_code: int | None  # None: stopped at the time limit.
    last_output: str = ""

    def of_kind(self, kind: str) -> list[Any]:
        return [event[kind] for event in self.events if kind in event]

    @property
    def imported(self) -> set[str]:
        """The project's files that the task imported."""
        return {path for paths in self.of_kind("imported") for path in paths}

    def diagnostics(self) -> list[Diagnostic]:
        """Those that the task emitted, and one for an abnormal end."""
        found = [Diagnostic(**fields) for fields in self.of_kind("diagnostic")]
        step = ["start-up", *self.of_kind("step")][-1]
        if self.exit_code is None:
            found.append(HANG.at(f"{step} ran past the time limit."))
        elif self.exit_code:
            ending = f"exit status {self.exit_code}"
            if self.exit_code < 0:
                ending = f"signal {-self.exit_code}, {signal.strsignal(-self.exit_code)}"
            found.append(CRASH.at(f"{step} ended its process ({ending}). {self.last_output}"))
        return found


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cap_memory() -> None:
    """A case sized for a GPU's memory must fail by itself, and not take the machine down."""
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (half, hard))


def device_environment(device: str | None) -> dict[str, str]:
    device = device or os.environ.get("TILEOPS_DEVICE", "")
    # Nothing promises that torch-npu survives a fork, and without CANN it breaks `import torch`.
    # So it is left to the device layer, in each child that needs it.
    return {"TILEOPS_DEVICE": device, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


class Pool:
    """A server in `root`, which stays warm from one `run` to the next."""

    def __init__(self, root: Path, environment: Mapping[str, str], preload: Sequence[str]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tileops-verify-")
        self._log = Path(self._scratch.name, "server.log")
        # An enclosing pytest run must not configure ours.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
        }
        start = ["-c", _START_IN_HOST] if is_host(root) else ["-m", _SERVER]
        with self._log.open("wb") as log:
            self._server = subprocess.Popen(
                [sys.executable, *start, self._scratch.name, *preload],
                cwd=root,
                env={**inherited, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._scratch, self._server:
            self._server.terminate()

    def run(
        self, tasks: Sequence[Task], jobs: int, timeout: float
    ) -> Iterator[tuple[int, Finished]]:
        """Yield each task's index and result as it ends.

        A task is stopped once it has emitted nothing for `timeout` seconds.
        """
        assert self._server.stdin and self._server.stdout
        request = {"tasks": [asdict(task) for task in tasks], "jobs": jobs, "timeout": timeout}
        pending = set(range(len(tasks)))
        try:
            with open(self._server.stdin.fileno(), "w", closefd=False) as requests:
                print(json.dumps(request), file=requests)
        except BrokenPipeError:
            pass  # The server has died, which is reported below.
        with open(self._server.stdout.fileno(), closefd=False) as replies:
            while pending and (line := replies.readline()):
                index, fields = json.loads(line)
                pending.remove(index)
                yield index, Finished(**fields)
        for index in sorted(pending):
            yield index, Finished([], self._server.wait() or 1, last_line(self._log))


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
