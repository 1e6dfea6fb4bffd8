"""A script that puts kernels to the real TileLang. It imports nothing of ours.

A connection sends targets' names on one line, then a module whose function `judged` gives a kernel.
Each is answered by a line: `ok`, or an error. A worker that aborts or hangs is replaced.
The script ends when its stdin closes.
"""

from __future__ import annotations

import functools
import gc
import importlib.metadata
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

SECONDS_FOR_A_TARGET = 120
_PTOAS = (
    "--pto-arch=a5",
    "--pto-backend=vpto",
    "--emit-vpto-llvm-ir",
    "--cann-output-version=9.0.0",
)


def traced(file: Path) -> Any:
    function = runpy.run_path(str(file))["judged"]
    return getattr(function, "get_tir", function)()


def lowered(kernel: Any, name: str) -> str:
    tilelang: Any = importlib.import_module("tilelang")
    target = tilelang.backend.target.determine_target(name, return_object=True)
    with target:
        return tilelang.lower(kernel, target=target).kernel_source


def assemble(source: str, folder: Path) -> None:
    """As TileLang's own build goes, up to where it needs CANN."""
    (script := folder / "pto.py").write_text(source)
    kernel = runpy.run_path(str(script))["main_kernel"]
    (mlir := folder / "kernel.mlir").write_text(kernel.compile().mlir_text())
    program, log = _ptoas(), folder / "ptoas.log"
    # A fork has its libraries loaded already, which takes longer than its work.
    if not (child := os.fork()):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        sys.argv = [program, *_PTOAS, str(mlir), "-o", str(mlir.with_suffix(".ll"))]
        try:
            runpy.run_path(program, run_name="__main__")
        except SystemExit as end:
            os._exit(bool(end.code))
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        said = log.read_text("utf-8", "replace")
        errors = (line.partition("error: ")[2] for line in said.splitlines())
        raise RuntimeError(f"ptoas: {next(filter(None, errors), said)}")


@functools.cache
def _ptoas() -> str:
    files = importlib.metadata.files("ptoas") or ()
    return next(str(each.locate()) for each in files if each.parts[-2:] == ("bin", "ptoas"))


def verdicts(targets: Sequence[str], file: Path) -> Iterator[str]:
    """One for each target, as far as the first error."""
    try:
        kernel = traced(file)
        for target in targets:
            source = lowered(kernel, target)
            if target == "pto":
                assemble(source, file.parent)
            yield "ok"
    except Exception as error:
        last = (str(error).strip().splitlines() or [""])[-1]
        yield f"{type(error).__name__}: {last}"[:400]


def serve(listener: socket.socket, work: str) -> NoReturn:
    while True:
        with listener.accept()[0] as connection, tempfile.TemporaryDirectory(dir=work) as folder:
            targets, _, text = connection.makefile("rb").read().partition(b"\n")
            (file := Path(folder, "kernel.py")).write_bytes(text)
            signal.alarm(SECONDS_FOR_A_TARGET)
            for verdict in verdicts(targets.decode().split(), file):
                connection.sendall(f"{verdict}\n".encode())
                signal.alarm(SECONDS_FOR_A_TARGET)
            signal.alarm(0)


def remember_schedules() -> None:
    """Most of the time goes to Z3, which both targets and similar kernels ask the same questions.

    Its seed and its budget of steps are fixed, so the same question gets the same answer.
    """
    scheduler = importlib.import_module("tilelang.ascend.transform.z3_scheduler")
    answers: dict[str, Any] = {}

    def answer(solve: Callable[..., Any], *problem: Any, **options: Any) -> Any:
        if (key := repr((solve, problem, options))) not in answers:
            answers[key] = solve(*problem, **options)
        return answers[key]

    for name in ("z3_schedule_python", "z3_schedule_loop_python"):
        setattr(scheduler, name, functools.partial(answer, getattr(scheduler, name)))


def main() -> None:
    _, number, work, count = sys.argv
    # Python has put this folder first, and its modules would hide others.
    del sys.path[0]
    listener = socket.socket(fileno=int(number))
    # Workers are forked before any kernel is lowered, since Z3's threads would not survive it.
    remember_schedules()
    gc.freeze()
    workers = 0
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        workers -= bool(workers and os.waitpid(-1, os.WNOHANG)[0])
        if workers < int(count):
            workers += 1
            if not os.fork():
                serve(listener, work)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
