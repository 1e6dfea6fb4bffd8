"""Mainline TileLang as the judge of a kernel's text, and ptoas after it, with no NPU and no CANN.

They run in a `court` process, since TileLang's name is taken here and its errors can abort. That
takes seconds to start, so a command's processes share one.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import functools
import importlib.metadata
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tileops import ir
from tileops.ascend import codes
from tileops.ascend.checks import allocated_bytes
from tileops.diagnostics import Code, Diagnostic
from tileops.hivm import Verdict
from tileops.ownership import digest, read, sealed, unsealed, write

FORMAT = 1
COURT_VARIABLE = "TILEOPS_ASCEND_COURT"
_NO_ANSWER = "nothing. It has crashed, or run out of time"


@dataclass(frozen=True)
class AscendVerdict(Verdict):
    ptoas: Literal["accepted", "rejected", "not-run"] = "not-run"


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


def judge(kernel: ir.Kernel, source: str, shelf: Path | None = None) -> AscendVerdict:
    """`kernel` was traced from `source`. The bytes are our own count, as TileLang makes none."""
    sizes, place = allocated_bytes(kernel), kernel.location
    figures = {
        f"{name}_bytes": sizes[scope] or None
        for name, scope in (("ub", "shared"), ("l1", "l1"), ("l0c", "l0c"))
    }
    loops = [node for node in ir.walk(kernel) if isinstance(node, ir.For)]
    verdict = AscendVerdict(
        "not-run",
        double_buffered=any(loop.kind == "pipelined" for loop in loops),
        scalar_loops=sum(
            any(isinstance(each, ir.Store) for each in loop.body)
            for loop in _of_the_core(kernel.body)
        ),
        **figures,
    )

    def said(code: Code, message: str) -> tuple[Diagnostic]:
        return (code.at(message, place.file, place.line),)

    text = _definition(source, place.line)
    if not installation() or text is None:
        why = (
            "TileLang's Ascend back end is not installed"
            if text
            else "its function takes arguments"
        )
        return replace(verdict, diagnostics=said(codes.NOT_JUDGED, f"not judged: {why}."))
    answer = _answer(text, shelf)
    if error := answer["ascend"]:
        return replace(
            verdict,
            compiler="rejected",
            diagnostics=said(codes.REJECTED, f"TileLang says: {error}"),
        )
    verdict = replace(verdict, compiler="accepted")
    if error := answer.get("pto"):
        return replace(verdict, ptoas="rejected", diagnostics=said(codes.NOT_FOR_PTO, error))
    return replace(verdict, ptoas="accepted" if "pto" in answer else "not-run")


def _of_the_core(body: ir.Body) -> Iterator[ir.For]:
    """The loops that are in no region."""
    for statement in (each for each in body if not isinstance(each, ir.Block)):
        yield from [statement] if isinstance(statement, ir.For) else ()
        for name in set(ir.SUITES).intersection(vars(statement)):
            yield from _of_the_core(getattr(statement, name))


def _definition(source: str, line: int) -> str | None:
    """The module without its other jit functions, so that the same kernel is judged only once."""
    statements = ast.parse(source).body
    own = next((each for each in statements if each.lineno <= line <= (each.end_lineno or 0)), None)
    if not isinstance(own, ast.FunctionDef) or own.args.args or not own.decorator_list:
        return None
    used = {node.id for node in ast.walk(own) if isinstance(node, ast.Name)}
    kept = [
        each
        for each in statements
        if isinstance(each, ast.Import | ast.ImportFrom | ast.Assign)
        or getattr(each, "name", "") in used
    ]
    own.name = "judged"
    return "\n".join(map(ast.unparse, [*kept, own])) + "\n"


def _answer(text: str, shelf: Path | None) -> dict[str, str]:
    """For each target that was tried, its error or nothing. Only an acceptance is kept on disk."""
    file = shelf and shelf / f"{digest(repr((FORMAT, installation(), text)), 32)}.verdict"
    with contextlib.suppress(OSError):
        if file and (kept := unsealed(read(file))):
            return json.loads(kept)
    answer = {"ascend": _error("ascend", text)}
    if "ptoas" in installation() and not answer["ascend"]:
        answer["pto"] = _error("pto", text)
    if file and not answer["ascend"] and _NO_ANSWER not in answer.values():
        with contextlib.suppress(OSError):
            write(file.parent, file.name, sealed(json.dumps(answer)))
    return answer


def _error(target: str, text: str) -> str:
    said = b""
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(ConnectionError):
        connection.connect(os.environ.get(COURT_VARIABLE) or _own_court())
        connection.sendall(f"{target}\n{text}".encode())
        connection.shutdown(socket.SHUT_WR)
        said = connection.makefile("rb").read()
    return "" if said == b"ok" else said.decode() or _NO_ANSWER


@functools.cache
def _own_court() -> str:
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(court())


@contextlib.contextmanager
def court(workers: int = 1) -> Iterator[str]:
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
                env={
                    name: os.environ[name] for name in os.environ if not name.startswith("TILEOPS_")
                },
                pass_fds=[number],
                start_new_session=True,
            )
        # With the court alone holding the socket, a client learns at once if it has died.
        with process:
            try:
                yield path
            finally:
                os.killpg(process.pid, signal.SIGKILL)
