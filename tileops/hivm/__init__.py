"""Huawei's compiler as a judge of npuir kernels, with no NPU and no CANN."""

from __future__ import annotations

from pathlib import Path

from tileops import ir
from tileops.diagnostics import Refused
from tileops.hivm import codes
from tileops.hivm.compiler import Verdict, installation, judge
from tileops.hivm.render import render
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

__all__ = ["Verdict", "check", "installation", "render"]


def check(
    kernel: ir.Kernel,
    target: str | TargetSoc = DEFAULT_TARGET,
    mode: Mode = Mode.DEVELOPER,
    shelf: Path | None = None,
) -> Verdict:
    """Render a traced npuir kernel as HIVM MLIR, and put it to `bishengir-compile`."""
    try:
        module = render(kernel, mode)
    except Refused as refusal:
        skipped = refusal.diagnostic.code == codes.NOT_RENDERED.code
        return Verdict("not-run" if skipped else "rejected", diagnostics=(refusal.diagnostic,))
    return judge(module, TargetSoc.parse(target), shelf)
