"""Run `bishengir-compile` on MLIR text and read its verdict."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tileops import ir
from tileops.diagnostics import Code, Diagnostic
from tileops.hivm import acceptances, codes
from tileops.hivm.acceptances import Acceptance
from tileops.npuir.table import OPERATIONS
from tileops.npuir.targets import CHIPS, TargetSoc

TIME_LIMIT_SECONDS = 120
# Some Expert kernels with a gemm crash the compiler in three of four identical runs.
MAX_ATTEMPTS = 24

# The options that the fork's jit passes, and one that makes the compiler write its memory plan.
_OPTIONS = (
    "--disable-hivm-auto-inject-sync=false",
    "--enable-triton-kernel-compile=true",
    "--enable-hivm-compile=true",
    "--enable-memory-display",
)
_PLANS = "memory_info_*.json"
_EXPERT_OPTION = "--disable-hivm-tensor-compile=true"

_ERROR = re.compile(r":(\d+):\d+\)+: error: (?!Failed to run)(.*)")
_OVERFLOW = re.compile(r"(ub|cbuf|cc) overflow, requires (\d+) bits while (\d+) bits")
_MEMORIES = {"ub": "UB", "cbuf": "L1", "cc": "L0C"}
_RETRY = re.compile(r"automatically set ([\w-]+) to false and retrying")
_ROUTINE = re.compile(r"func\.func private @(\w+)")
_ELEMENT_ACCESS = re.compile(r"memref\.(load|store) ")

# For each address space, each buffer's copies as byte offsets, and its size in bytes.
Plan = dict[str, list[tuple[list[int], int]]]


@dataclass(frozen=True)
class Verdict:
    """What the compiler made of one kernel. For an overflow, the bytes are those it needed."""

    compiler: Literal["accepted", "rejected", "not-run"]
    ub_bytes: int | None = None
    double_buffered: bool | None = None
    scalar_loops: int | None = None
    retried: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()
    # None where the kernel does not use the cube core.
    l1_bytes: int | None = None
    l0c_bytes: int | None = None


@dataclass(frozen=True)
class Module:
    """MLIR text, and the kernel line that each of its lines came from."""

    text: str
    expert: bool
    location: ir.Location = ir.NOWHERE
    origins: Sequence[ir.Location] = ()
    multi_buffer: bool = True

    def finding(self, code: Code, message: str, line: int = 0) -> Diagnostic:
        origin = self.origins[line - 1] if 0 < line <= len(self.origins) else self.location
        return code.at(message, origin.file, origin.line)


def installation() -> Path | None:
    """The folder of the ascendnpu-ir package, if it is installed."""
    spec = importlib.util.find_spec("ascendnpuir")
    return Path(spec.origin).parent if spec and spec.origin else None


def judge(module: Module, target: TargetSoc, shelf: Path | None = None) -> Verdict:
    """`shelf` is a folder in which acceptances are kept, so that no text is compiled twice."""
    package = installation()
    if package is None:
        return Verdict("not-run", diagnostics=(codes.NO_COMPILER.at("no compiler is installed."),))
    file = shelf and acceptances.place(shelf, module.text, _options(module, target))
    if file and (known := acceptances.recall(file)):
        return _accepted(module, known)
    found = _outcome(package, module, target)
    if isinstance(found, Verdict):
        return found
    if file:
        acceptances.keep(file, found)
    return _accepted(module, found)


def _outcome(package: Path, module: Module, target: TargetSoc) -> Acceptance | Verdict:
    with tempfile.TemporaryDirectory(prefix="tileops-hivm-") as name:
        try:
            folder, run = _outlast_crashes(package, module, target, Path(name))
        except subprocess.TimeoutExpired:
            return _rejection(module, f"the compiler took over {TIME_LIMIT_SECONDS} s.")
        lowered = folder / "temps" / "module.hivm.opt.mlir"
        # The last stage, hivmc, ships only with CANN: without it a sound kernel fails there too.
        if not lowered.exists() or (run.returncode and "Cannot find hivmc" not in run.stderr):
            return _failure(module, run, folder, target)
        text = lowered.read_text(encoding="utf-8")
        plan = _memory_plan(folder)
    for routine in _ROUTINE.findall(text):
        if not _has_routine(package, routine):
            return _rejection(module, f"the compiler's library has no routine `{routine}`.")
    tops = {
        space: max((max(offsets) + size for offsets, size in buffers), default=0)
        for space, buffers in plan.items()
    }
    doubled = any(len(offsets) > 1 for buffers in plan.values() for offsets, _ in buffers)
    return Acceptance(tops, doubled, count_scalar_loops(text), _RETRY.findall(run.stderr))


def count_scalar_loops(lowered: str) -> int:
    """The innermost loops that touch single elements and call no vector or copy routine."""
    count = 0
    lines = lowered.splitlines()
    for number, line in enumerate(lines):
        if "scf.for " in line:
            closing = line[: len(line) - len(line.lstrip())] + "}"
            end = next(n for n in range(number, len(lines)) if lines[n].startswith(closing))
            body = "\n".join(lines[number + 1 : end])
            innermost = "scf.for " not in body and "call @" not in body
            count += innermost and bool(_ELEMENT_ACCESS.search(body))
    return count


def _outlast_crashes(
    package: Path, module: Module, target: TargetSoc, root: Path
) -> tuple[Path, subprocess.CompletedProcess[str]]:
    """The first run that no signal ends, or the last one, and its folder. They share one limit."""
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    for attempt in range(MAX_ATTEMPTS):
        (folder := root / str(attempt)).mkdir()
        run = _compile(package, module, target, folder, deadline - time.monotonic())
        if run.returncode >= 0:
            break
    return folder, run


def _options(module: Module, target: TargetSoc) -> list[str]:
    chip = next(chip for chip in CHIPS.values() if target.is_portable_to(chip))
    buffering = f"--enable-auto-multi-buffer={str(module.multi_buffer).lower()}"
    return [*_OPTIONS, buffering, *[_EXPERT_OPTION] * module.expert, f"--target={chip.name}"]


def _compile(
    package: Path, module: Module, target: TargetSoc, folder: Path, seconds: float
) -> subprocess.CompletedProcess[str]:
    (folder / "kernel.mlir").write_text(module.text, encoding="utf-8")
    command = [str(package / "bin" / "bishengir-compile"), "kernel.mlir"]
    command += [*_options(module, target), "--save-temps=temps", "-o", "kernel"]
    # With no PATH it cannot go on to CANN's hivmc, so the verdict is the same on every machine.
    bare = {**os.environ, "PATH": "", "BISHENG_INSTALL_PATH": ""}
    return subprocess.run(
        command, cwd=folder, env=bare, capture_output=True, text=True, timeout=seconds
    )


def _memory_plan(folder: Path) -> Plan:
    plan: Plan = defaultdict(list)
    for path in folder.glob(_PLANS):
        for record in json.loads(path.read_bytes())["Record"]:
            buffers = record["memory_info_array"]
            plan[record["scope"]] += [(each["offset"], each["extent"] // 8) for each in buffers]
    return plan


@functools.cache
def _has_routine(package: Path, routine: str) -> bool:
    """The compiler checks no dtype of the cube core's, so a missing routine is the only sign."""
    libraries = (package / "lib" / f"meta_op.{core}.c220.bc" for core in ("aiv", "aic"))
    return any(f"_mlir_ciface_{routine}".encode() in path.read_bytes() for path in libraries)


def _retried(module: Module, options: list[str]) -> Diagnostic:
    return module.finding(codes.RETRIED, f"fits on chip only without {' and '.join(options)}.")


def _accepted(module: Module, found: Acceptance) -> Verdict:
    findings = [_retried(module, found.retries)] if found.retries else []
    if loops := found.scalar_loops:
        message = f"compiles to {loops} scalar loop{'s' * (loops > 1)}."
        findings.append(module.finding(codes.SCALAR_LOOP, message))
    return Verdict(
        "accepted",
        ub_bytes=found.tops.get("ub", 0),
        l1_bytes=found.tops.get("cbuf"),
        l0c_bytes=found.tops.get("cc"),
        double_buffered=found.double_buffered,
        scalar_loops=loops,
        retried=bool(found.retries),
        diagnostics=tuple(findings),
    )


def _failure(
    module: Module, run: subprocess.CompletedProcess[str], folder: Path, target: TargetSoc
) -> Verdict:
    plans = "".join(path.read_text(encoding="utf-8") for path in folder.glob(_PLANS))
    # With a plan to write, the compiler drops a mixed kernel's overflow and its own last retry.
    if module.multi_buffer and _OVERFLOW.search(plans) and not _OVERFLOW.search(run.stderr):
        single = judge(replace(module, multi_buffer=False), target)
        if single.compiler != "accepted" or single.retried:
            return single
        warning = _retried(module, ["enable-auto-multi-buffer"])
        return replace(single, retried=True, diagnostics=(warning, *single.diagnostics))
    if overflow := _OVERFLOW.search(run.stderr + plans):
        memory = _MEMORIES[overflow[1]]
        needed, available = (int(bits) // 8 for bits in overflow.group(2, 3))
        message = f"needs {needed:,} bytes of {memory}, and the chip has {available:,}."
        verdict = Verdict("rejected", diagnostics=(module.finding(codes.OVERFLOW, message),))
        figure: dict[str, Any] = {f"{memory.lower()}_bytes": needed}
        return replace(verdict, **figure)
    if error := _ERROR.search(run.stderr):
        return _rejection(module, f"the compiler says: {error[2].strip()}", int(error[1]))
    if run.returncode < 0:
        message = f"the compiler crashed with signal {-run.returncode}, {MAX_ATTEMPTS} times."
        if module.expert and OPERATIONS["gemm"].mlir in module.text:
            # A fault of this compiler's own, on kernels that CANN 8.5 compiles.
            return Verdict("not-run", diagnostics=(module.finding(codes.NOT_RENDERED, message),))
        return _rejection(module, message)
    return _rejection(module, f"the compiler says: {' '.join(run.stderr.split())[-300:]}")


def _rejection(module: Module, message: str, line: int = 0) -> Verdict:
    return Verdict("rejected", diagnostics=(module.finding(codes.REJECTED, message, line),))
