"""Runs a script with the stand-ins, and makes files and verdicts of its journal."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from tileops.diagnostics import BadInput, Diagnostic
from tileops.npuir.targets import TARGET_VARIABLE, TargetSoc
from tileops.ownership import digest, is_foreign, read, sealed, writable, write
from tileops.port.outcome import Status
from tileops.port.translate import GPU_VARIABLE, JOURNAL_VARIABLE, codes, journal

SUMMARY, FORMAT = "summary.json", 1
_SEAL = "\n# Written by `tileops-port translate`, which leaves an edited file alone.\n# Checksum:"
_STEP = ("line", "unit", "cores", "launches", "compiler", "estimated_us", "limited_by")
_FIGURES = ("ub_bytes", "l1_bytes", "l0c_bytes", "double_buffered", "scalar_loops")


@dataclass
class Kernel:
    """A GPU kernel at one set of sizes."""

    function: str
    original: str
    inputs: list[str]
    status: Status = "ok"
    file: str | None = None
    compared: bool = False
    compiler: str = "not-run"
    estimated_us: float | None = None
    # Its npuir kernels.
    steps: list[dict[str, Any]] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


@dataclass
class Translation:
    target: str
    exit_status: int
    kernels: list[Kernel]
    diagnostics: list[Diagnostic]

    @property
    def passed(self) -> bool:
        return not _errors(self.diagnostics) and all(each.status == "ok" for each in self.kernels)

    def to_json(self) -> str:
        report = {"translate_format": FORMAT, "passed": self.passed, **asdict(self)}
        return json.dumps(report, indent=2, ensure_ascii=False)


def translate(
    command: Sequence[str], target: TargetSoc, gpu: str, out: Path, stdout: IO[str] | None = None
) -> Translation:
    """`command` is what would follow `python`."""
    if (found := read(writable(out, SUMMARY))) and '"translate_format"' not in found[:40]:
        raise BadInput(codes.FOREIGN_FILE.at("this file would be replaced.", out / SUMMARY))
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=".journal") as file:
        status = _run(
            command,
            {JOURNAL_VARIABLE: file.name, GPU_VARIABLE: gpu, TARGET_VARIABLE: target.name},
            stdout,
        )
        merged: dict[str, dict[str, Any]] = {"": {"diagnostics": []}}
        for entry in journal.entries(Path(file.name)):
            known = merged.setdefault(entry["key"], {"diagnostics": []})
            known.update(entry, diagnostics=[*known["diagnostics"], *entry["diagnostics"]])
    own = merged.pop("")["diagnostics"]
    kernels = [_kernel(facts, out) for facts in merged.values()]
    # A kernel's error has usually ended the script too.
    named = {each for facts in merged.values() for each in facts["diagnostics"]}
    causes = [each for each in _distinct(own) if status and each not in named]
    if status and not causes and not _errors(named):
        how = f"status {status}" if status > 0 else signal.Signals(-status).name
        causes.append(codes.SCRIPT_FAILED.at(f"the script ended with {how}."))
    if not kernels and not status:
        causes.append(codes.NO_KERNEL.at("the script launched no kernel."))
    translation = Translation(target.name, status, kernels, causes)
    write(out, SUMMARY, translation.to_json() + "\n")
    return translation


def _run(command: Sequence[str], settings: dict[str, str], stdout: IO[str] | None) -> int:
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        **settings,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "TILEOPS_DEVICE": "sim",
        "TILEOPS_KERNELS": "lowered",
        "CUDA_VISIBLE_DEVICES": "",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        # References under `torch.compile` or in Triton then run on the CPU as they are written.
        "TORCH_COMPILE_DISABLE": "1",
        "TRITON_INTERPRET": "1",
    }
    with subprocess.Popen([sys.executable, *command], env=environment, stdout=stdout) as script:
        # The terminal interrupts the script too. What it has done by then is still reported.
        with suppress(KeyboardInterrupt):
            script.wait()
        return script.wait()


def _kernel(facts: dict[str, Any], out: Path) -> Kernel:
    kernel = Kernel(facts["function"], facts["original"], facts["inputs"])
    found = _distinct(facts["diagnostics"])
    if facts["busy"] and not _errors(found):
        found.append(codes.UNFINISHED.at("the script ended in this launch.", kernel.original))
    if "source" in facts:
        file = _written(kernel, facts["source"], out, found)
        shift = facts["shift"]
        kernel.steps = [
            {name: step.get(name) for name in (*_STEP, *_FIGURES)}
            | {"line": step.get("line", 0) + shift}
            for step in facts["kernels"]
        ]
        found = [
            replace(each, file=file, line=each.line and each.line + shift)
            if each.file and Path(each.file).resolve() == Path(facts["cached"])
            else each
            for each in found
        ]
        verdicts = {step["compiler"] or "not-run" for step in kernel.steps}
        kernel.compiler = next((v for v in ("rejected", "not-run") if v in verdicts), "accepted")
        times = [step["estimated_us"] for step in kernel.steps]
        kernel.estimated_us = None if None in times else round(sum(times), 2)
        kernel.file, kernel.compared = file, facts.get("compared", False)
    if _errors(found):
        kernel.status = "failed" if "source" in facts or facts["busy"] else "refused"
    kernel.diagnostics = found
    return kernel


def _written(kernel: Kernel, source: str, out: Path, found: list[Diagnostic]) -> str:
    """A file is named by its text, so that no run replaces another's kernels."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", kernel.function))[:80] or "kernel"
    name, text = f"{stem}_{digest(source, 8)}.py", sealed(source + _SEAL)
    if (out / name).is_symlink() or is_foreign(out, name, text):
        message = "this file is yours, so it is not the kernel that was judged."
        found.append(replace(codes.FOREIGN_FILE.at(message, out / name), severity="warning"))
    else:
        write(out, name, text)
    return str(out / name)


def _distinct(found: Iterable[Diagnostic]) -> list[Diagnostic]:
    """One for each code and place, since every launch may repeat it with other values."""
    first: dict[object, Diagnostic] = {}
    for each in found:
        first.setdefault((each.code, each.file, each.line), each)
    return [*first.values()]


def _errors(found: Iterable[Diagnostic]) -> bool:
    return any(each.severity == "error" for each in found)
