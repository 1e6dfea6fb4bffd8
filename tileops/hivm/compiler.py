"""Run `bishengir-compile` on MLIR text and read its verdict."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tileops import ir
from tileops.diagnostics import Code, Diagnostic
from tileops.hivm import codes
from tileops.npuir.targets import CHIPS, TargetSoc

TIME_LIMIT_SECONDS = 120

# The options that the fork's jit passes, and one that makes the compiler write its memory plan.
_OPTIONS = (
    "--enable-auto-multi-buffer=true",
    "--disable-hivm-auto-inject-sync=false",
    "--enable-triton-kernel-compile=true",
    "--enable-hivm-compile=true",
    "--enable-memory-display",
)
_EXPERT_OPTION = "--disable-hivm-tensor-compile=true"

_ERROR = re.compile(r":(\d+):\d+\)+: error: (?!Failed to run)(.*)")
_OVERFLOW = re.compile(r"ub overflow, requires (\d+) bits while (\d+) bits")
_RETRY = re.compile(r"automatically set ([\w-]+) to false and retrying")
_ROUTINE = re.compile(r"func\.func private @(\w+)")
_ELEMENT_ACCESS = re.compile(r"memref\.(load|store) ")


@dataclass(frozen=True)
class Verdict:
    """What the compiler made of one kernel. `ub_bytes` is also given for an overflow."""

    compiler: Literal["accepted", "rejected", "not-run"]
    ub_bytes: int | None = None
    double_buffered: bool | None = None
    scalar_loops: int | None = None
    retried: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class Module:
    """MLIR text, and the kernel line that each of its lines came from."""

    text: str
    expert: bool
    location: ir.Location = ir.NOWHERE
    origins: Sequence[ir.Location] = ()

    def finding(self, code: Code, message: str, line: int = 0) -> Diagnostic:
        origin = self.origins[line - 1] if 0 < line <= len(self.origins) else self.location
        return code.at(message, origin.file, origin.line)


def installation() -> Path | None:
    """The folder of the ascendnpu-ir package, if it is installed."""
    spec = importlib.util.find_spec("ascendnpuir")
    return Path(spec.origin).parent if spec and spec.origin else None


def judge(module: Module, target: TargetSoc) -> Verdict:
    package = installation()
    if package is None:
        return Verdict("not-run", diagnostics=(codes.NO_COMPILER.at("no compiler is installed."),))
    with tempfile.TemporaryDirectory(prefix="tileops-hivm-") as name:
        folder = Path(name)
        try:
            run = _compile(package, module, target, folder)
        except subprocess.TimeoutExpired:
            return _rejection(module, f"the compiler took over {TIME_LIMIT_SECONDS} s.")
        lowered = folder / "temps" / "module.hivm.opt.mlir"
        # The last stage, hivmc, ships only with CANN: without it a sound kernel fails there too.
        if not lowered.exists() or (run.returncode and "Cannot find hivmc" not in run.stderr):
            return _failure(module, run)
        text = lowered.read_text(encoding="utf-8")
        plan = _memory_plan(folder)
    for routine in _ROUTINE.findall(text):
        if not _has_routine(package, routine):
            return _rejection(module, f"the compiler's library has no routine `{routine}`.")
    return _acceptance(module, plan, count_scalar_loops(text), _RETRY.findall(run.stderr))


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


def _compile(
    package: Path, module: Module, target: TargetSoc, folder: Path
) -> subprocess.CompletedProcess[str]:
    (folder / "kernel.mlir").write_text(module.text, encoding="utf-8")
    chip = next(chip for chip in CHIPS.values() if target.is_portable_to(chip))
    command = [str(package / "bin" / "bishengir-compile"), "kernel.mlir", *_OPTIONS]
    command += [_EXPERT_OPTION] * module.expert
    command += [f"--target={chip.name}", "--save-temps=temps", "-o", "kernel"]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS
    )


def _memory_plan(folder: Path) -> list[tuple[list[int], int]]:
    """For each buffer in UB, the byte offsets of its copies and its size in bytes."""
    path = folder / "memory_info_aiv.json"
    records = json.loads(path.read_bytes())["Record"] if path.exists() else []
    return [
        (buffer["offset"], buffer["extent"] // 8)
        for record in records
        for buffer in record["memory_info_array"]
    ]


@functools.cache
def _has_routine(package: Path, routine: str) -> bool:
    bitcode = (package / "lib" / "meta_op.aiv.c220.bc").read_bytes()
    return f"_mlir_ciface_{routine}".encode() in bitcode


def _acceptance(
    module: Module, plan: list[tuple[list[int], int]], scalar_loops: int, retries: list[str]
) -> Verdict:
    findings = []
    if retries:
        message = f"fits UB only without {' and '.join(retries)}."
        findings.append(module.finding(codes.RETRIED, message))
    if scalar_loops:
        message = f"compiles to {scalar_loops} scalar loop{'s' * (scalar_loops > 1)}."
        findings.append(module.finding(codes.SCALAR_LOOP, message))
    return Verdict(
        "accepted",
        ub_bytes=max((max(offsets) + size for offsets, size in plan), default=0),
        double_buffered=any(len(offsets) > 1 for offsets, _ in plan),
        scalar_loops=scalar_loops,
        retried=bool(retries),
        diagnostics=tuple(findings),
    )


def _failure(module: Module, run: subprocess.CompletedProcess[str]) -> Verdict:
    if overflow := _OVERFLOW.search(run.stderr):
        needed, available = (int(bits) // 8 for bits in overflow.groups())
        message = f"needs {needed:,} bytes of UB, and the chip has {available:,}."
        return Verdict("rejected", needed, diagnostics=(module.finding(codes.OVERFLOW, message),))
    if error := _ERROR.search(run.stderr):
        return _rejection(module, f"the compiler says: {error[2].strip()}", int(error[1]))
    if run.returncode < 0:
        return _rejection(module, f"the compiler crashed with signal {-run.returncode}.")
    return _rejection(module, f"the compiler says: {' '.join(run.stderr.split())[-300:]}")


def _rejection(module: Module, message: str, line: int = 0) -> Verdict:
    return Verdict("rejected", diagnostics=(module.finding(codes.REJECTED, message, line),))
