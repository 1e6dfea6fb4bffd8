"""The fork server behind `isolation.Pool`. It reads requests and writes results as JSON lines.

The server imports what all tasks need, and forks a host for each job. A host imports what its
tasks have in common, and forks a child for each of them.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from tileops.catalog.ported import is_host
from tileops.port.verify.imports import newly_imported
from tileops.port.verify.isolation import Finished, Task, last_line

# Which of the concurrent jobs a child is. Tier 2 spreads jobs over devices by it.
SLOT = "TILEOPS_JOB_SLOT"

_POLL_SECONDS = 0.5
_FORK = multiprocessing.get_context("fork")


class _Child:
    def __init__(self, task: Task, scratch: str) -> None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._events, self._output = folder / "events", folder / "output"
        self._events.touch()
        self._output.touch()
        self.process = _FORK.Process(target=self._perform, args=(task,))
        self.process.start()

    def _perform(self, task: Task) -> None:
        os.setsid()  # So that a compiler or worker that it starts is stopped with it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(task.environment)
        with self._output.open("a") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        with self._events.open("a") as events:

            def emit(**event: Any) -> None:
                event["imported"] = [*event.get("imported", ()), *newly_imported()]
                print(json.dumps(event, default=str), file=events, flush=True)

            pkgutil.resolve_name(task.function)(emit, **task.arguments)
            emit()

    def wait(self, timeout: float) -> None:
        """Until it ends, or has been silent for `timeout` seconds."""
        while self.process.is_alive() and time.time() - self._events.stat().st_mtime <= timeout:
            self.process.join(_POLL_SECONDS)

    def stop(self) -> Finished:
        exit_code = self.process.exitcode
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.kill()
        self.process.join(_POLL_SECONDS * 10)  # One that is stuck in a driver may never end.
        # A kill can cut the last line short.
        lines = self._events.read_text().split("\n")[:-1]
        return Finished([json.loads(line) for line in lines], exit_code, last_line(self._output))


class _Host:
    """Takes one task at a time through `pipe`. It is a shortcut: no task depends on its imports."""

    def __init__(self, modules: Sequence[str], slot: int, timeout: float, scratch: str) -> None:
        self.modules, self._timeout, self._scratch = modules, timeout, scratch
        self.pipe, theirs = _FORK.Pipe()
        with theirs:
            self.process = _FORK.Process(target=self._serve, args=(theirs, slot))
            self.process.start()

    def _serve(self, pipe: Connection, slot: int) -> None:
        self.pipe.close()
        os.environ[SLOT] = str(slot)
        if self.modules:
            self._import()
        inherited = {"imported": newly_imported()}
        gc.freeze()
        while True:
            child = _Child(pipe.recv(), self._scratch)
            try:
                child.wait(self._timeout)
            finally:
                finished = child.stop()
            finished.events.append(inherited)
            pipe.send(finished)

    def _import(self) -> None:
        """End the process if the modules fail, hang, or start threads that a fork would lose."""
        signal.setitimer(signal.ITIMER_REAL, self._timeout)
        for module in self.modules:
            importlib.import_module(module)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if len(os.listdir("/proc/self/task")) > 1:
            os._exit(1)

    def stop(self) -> None:
        self.process.terminate()
        self.process.join(_POLL_SECONDS * 10)
        self.process.kill()
        self.pipe.close()


def _run(
    tasks: list[dict[str, Any]], jobs: int, timeout: float, scratch: str
) -> Generator[tuple[int, Finished], None, None]:
    waiting = {index: Task(**task) for index, task in enumerate(tasks)}
    hosts: dict[int, _Host] = {}
    running: dict[int, tuple[int, Task]] = {}
    # Imports that ended a host. Tasks then make them, and report what is wrong.
    unfit: list[Sequence[str]] = []

    def start(slot: int) -> None:
        host = hosts.get(slot)
        alike = (i for i, task in waiting.items() if host and task.common == host.modules)
        index = next(alike, min(waiting))
        task = waiting.pop(index)
        if not host or task.common != host.modules:
            if host:
                host.stop()
            is_shared = any(other.common == task.common for other in waiting.values())
            modules = task.common if is_shared and task.common not in unfit else []
            host = hosts[slot] = _Host(modules, slot, timeout, scratch)
        running[slot] = index, task
        with contextlib.suppress(OSError):  # A host that has ended is found below.
            host.pipe.send(task)

    try:
        while waiting or running:
            for slot in range(jobs):
                if waiting and slot not in running:
                    start(slot)
            ready = wait([sys.stdin.fileno(), *(hosts[slot].pipe for slot in running)])
            # No request comes during a run, so input means its end: the command was killed.
            if sys.stdin.fileno() in ready:
                return
            for slot in [slot for slot in running if hosts[slot].pipe in ready]:
                index, task = running.pop(slot)
                try:
                    yield index, hosts[slot].pipe.recv()
                except (EOFError, OSError):
                    (host := hosts.pop(slot)).stop()
                    if host.modules:
                        unfit.append(host.modules)
                        waiting[index] = task
                    else:
                        yield index, Finished([], host.process.exitcode or 1)
    finally:
        for host in hosts.values():
            host.stop()


def main(scratch: str, *preload: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Keep the replies apart from whatever an import prints.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in preload:
        importlib.import_module(module)
    sys.dont_write_bytecode = True  # From here on it would be written in the project.
    if is_host(root := Path.cwd()):
        from tileops.port.verify.hosting import Hosting

        Hosting(root).__enter__()
    with contextlib.suppress(Exception):  # Each task meets the same error, and reports it.
        importlib.import_module("tileops.manifest").load_manifest()
    inherited = newly_imported()
    gc.freeze()  # Otherwise every child's collections would walk, and so copy, all of torch.
    for line in sys.stdin:
        with contextlib.closing(_run(**json.loads(line), scratch=scratch)) as results:
            for index, finished in results:
                finished.events.append({"imported": inherited})
                print(json.dumps([index, asdict(finished)]), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
