"""The fork server behind `isolation.Pool`. It reads requests and writes results as JSON lines."""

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
from collections.abc import Generator
from dataclasses import asdict
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from tileops.port.verify.imports import newly_imported
from tileops.port.verify.isolation import Finished, Task, last_line

# Which of the concurrent jobs a child is. Tier 2 spreads jobs over devices by it.
SLOT = "TILEOPS_JOB_SLOT"

_POLL_SECONDS = 0.5


class _Child:
    def __init__(self, index: int, task: Task, slot: int, scratch: str) -> None:
        self.index = index
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._events, self._output = folder / "events", folder / "output"
        self._events.touch()
        self._output.touch()
        self.process = multiprocessing.get_context("fork").Process(
            target=self._perform, args=(task, slot)
        )
        self.process.start()

    def _perform(self, task: Task, slot: int) -> None:
        os.setsid()  # So that a compiler or worker that it starts is stopped with it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ[SLOT] = str(slot)
        with self._output.open("a") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        with self._events.open("a") as events:

            def emit(**event: Any) -> None:
                event["imported"] = [*event.get("imported", ()), *newly_imported()]
                print(json.dumps(event, default=str), file=events, flush=True)

            pkgutil.resolve_name(task.function)(emit, **task.arguments)
            emit()

    def silent_for(self) -> float:
        return time.time() - self._events.stat().st_mtime

    def stop(self) -> Finished:
        exit_code = self.process.exitcode
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        # A kill can cut the last line short.
        lines = self._events.read_text().split("\n")[:-1]
        return Finished([json.loads(line) for line in lines], exit_code, last_line(self._output))


def _run(
    tasks: list[dict[str, Any]], jobs: int, timeout: float, scratch: str
) -> Generator[tuple[int, Finished], None, None]:
    waiting = list(enumerate(tasks))
    running: dict[int, _Child] = {}
    try:
        while waiting or running:
            for slot in range(jobs):
                if waiting and slot not in running:
                    index, task = waiting.pop(0)
                    running[slot] = _Child(index, Task(**task), slot, scratch)
            sentinels = [child.process.sentinel for child in running.values()]
            # No request comes during a run, so input means its end: the command was killed.
            if sys.stdin.fileno() in wait([sys.stdin.fileno(), *sentinels], _POLL_SECONDS):
                return
            for slot, child in list(running.items()):
                if not child.process.is_alive() or child.silent_for() > timeout:
                    yield child.index, running.pop(slot).stop()
    finally:
        for child in running.values():
            child.stop()


def main(scratch: str, *preload: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Keep the replies apart from whatever an import prints.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in preload:
        importlib.import_module(module)
    sys.dont_write_bytecode = True  # From here on it would be written in the project.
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
