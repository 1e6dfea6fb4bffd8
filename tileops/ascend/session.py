"""Starts the `court` process, and asks it.

TileLang's name is taken in our processes, and its errors can abort. It takes seconds to start, so
a command's processes share one court.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.metadata
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

NO_ANSWER = "nothing. It has crashed, or run out of time"
_COURT_VARIABLE = "TILEOPS_ASCEND_COURT"
# Each proof takes and frees megabytes. If glibc gave them back, half the time would be faults.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


@functools.cache
def installation() -> dict[str, str]:
    """The versions of those judges that are installed. The npuir fork is not one."""
    found = {}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        tilelang = importlib.metadata.distribution("tilelang")
        if Path(str(tilelang.locate_file("tilelang/ascend"))).is_dir():
            found["tilelang"] = tilelang.version
            found["ptoas"] = importlib.metadata.version("ptoas")
    return found


def errors_of(targets: Sequence[str], text: str) -> dict[str, str]:
    """By target, as far as the first error. It is empty if the target takes the kernel."""
    said: list[str] = []
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(ConnectionError):
        connection.connect(os.environ.get(_COURT_VARIABLE) or _own_court())
        connection.sendall(f"{' '.join(targets)}\n{text}".encode())
        connection.shutdown(socket.SHUT_WR)
        said += map(str.strip, connection.makefile(encoding="utf-8"))
    errors = ["" if line == "ok" else line for line in said]
    return dict(zip(targets, errors if any(errors) else [*errors, NO_ANSWER], strict=False))


@contextlib.contextmanager
def shared_court(workers: int) -> Iterator[dict[str, str]]:
    """The environment in which other processes find it. With no worker or no judge, none starts."""
    with _court(workers) if workers and installation() else contextlib.nullcontext("") as path:
        yield {_COURT_VARIABLE: path}


@functools.cache
def _own_court() -> str:
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(_court(1))


@contextlib.contextmanager
def _court(workers: int) -> Iterator[str]:
    """The path of a socket, in a folder that only this user can enter."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := os.path.join(folder, "court"))
            listener.listen(socket.SOMAXCONN)
            script, number = Path(__file__).with_name("court.py"), listener.fileno()
            process = subprocess.Popen(
                [sys.executable, script, str(number), folder, str(workers)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_KEEP_HEAP
                | {k: v for k, v in os.environ.items() if not k.startswith("TILEOPS_")},
                pass_fds=[number],
                start_new_session=True,
            )
        # With the court alone holding the socket, a client learns at once if it has died.
        with process:
            try:
                yield path
            finally:
                os.killpg(process.pid, signal.SIGKILL)
