"""A script that puts kernels to the real TileLang. It imports nothing of ours.

A connection sends a target's name on one line, then a module whose function `judged` gives a
kernel. The answer is `ok`, or an error. A worker that aborts or hangs gives none, and is replaced.
The script ends when its stdin closes.
"""

from __future__ import annotations

import importlib.metadata
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

SECONDS_FOR_A_KERNEL = 120
_PTOAS = (
    "--pto-arch=a5",
    "--pto-backend=vpto",
    "--emit-vpto-llvm-ir",
    "--cann-output-version=9.0.0",
)


def lowered(file: Path, name: str) -> str:
    tilelang: Any = importlib.import_module("tilelang")
    function = runpy.run_path(str(file))["judged"]
    target = tilelang.backend.target.determine_target(name, return_object=True)
    with target:
        return tilelang.lower(getattr(function, "get_tir", function)(), target=target).kernel_source


def assembled(file: Path) -> None:
    """As TileLang's own build goes, up to where it needs CANN."""
    (script := file.with_name("pto.py")).write_text(lowered(file, "pto"))
    kernel = runpy.run_path(str(script))["main_kernel"]
    (mlir := file.with_suffix(".mlir")).write_text(kernel.compile().mlir_text())
    files = importlib.metadata.files("ptoas") or ()
    program = next(each.locate() for each in files if each.parts[-2:] == ("bin", "ptoas"))
    command = [str(program), *_PTOAS, str(mlir), "-o", str(mlir.with_suffix(".ll"))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
        raise RuntimeError(
            f"ptoas: {(errors or [done.stderr])[0].partition('error: ')[2] or done.stderr}"
        )


def verdict(target: str, file: Path) -> str:
    try:
        assembled(file) if target == "pto" else lowered(file, target)
    except Exception as error:
        last = (str(error).strip().splitlines() or [""])[-1]
        return f"{type(error).__name__}: {last}"[:400]
    return "ok"


def serve(listener: socket.socket, work: str) -> NoReturn:
    while True:
        with listener.accept()[0] as connection, tempfile.TemporaryDirectory(dir=work) as folder:
            target, _, text = connection.makefile("rb").read().partition(b"\n")
            (file := Path(folder, "kernel.py")).write_bytes(text)
            signal.alarm(SECONDS_FOR_A_KERNEL)
            connection.sendall(verdict(target.decode(), file).encode())
            signal.alarm(0)


def main() -> None:
    _, number, work, count = sys.argv
    # Python has put this folder first, and its modules would hide others.
    del sys.path[0]
    listener = socket.socket(fileno=int(number))
    # Workers are forked before any kernel is lowered, since Z3's threads would not survive it.
    importlib.import_module("tilelang")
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
