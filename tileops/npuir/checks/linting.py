"""Lints a traced kernel."""

from __future__ import annotations

from collections.abc import Sequence

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir.checks import FORM_CHECKS, apply, reach
from tileops.npuir.checks.subject import Subject
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc


def lint(
    kernel: ir.Kernel,
    mode: Mode = Mode.DEVELOPER,
    target: TargetSoc = DEFAULT_TARGET,
    outputs: Sequence[int] = (),
) -> list[Diagnostic]:
    """Errors and warnings, in source order. `outputs` are the parameters in `out_idx`."""
    return apply((*FORM_CHECKS, *reach.CHECKS), Subject(kernel, mode, target, tuple(outputs)))
