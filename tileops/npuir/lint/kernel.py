"""Runs every check on a traced kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir.findings import Findings
from tileops.npuir.lint import (
    accuracy,
    capacity,
    copies,
    cube,
    flags,
    launcher,
    operands,
    parallel,
    reach,
    searches,
    structure,
)
from tileops.npuir.lint.subject import Check, Subject
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

# What only a look at the whole kernel finds. A run starts with these.
FORM_CHECKS: tuple[Check, ...] = tuple(
    check
    for module in (
        launcher,
        structure,
        flags,
        searches,
        cube,
        operands,
        copies,
        parallel,
        accuracy,
        capacity,
    )
    for check in module.CHECKS
)


def apply(checks: Iterable[Check], subject: Subject) -> list[Diagnostic]:
    findings = Findings()
    for check in checks:
        for found in check(subject):
            findings.add(found)
    return sorted(findings, key=lambda found: (found.file or "", found.line or 0))


def lint(
    kernel: ir.Kernel,
    mode: Mode = Mode.DEVELOPER,
    target: TargetSoc = DEFAULT_TARGET,
    outputs: Sequence[int] = (),
) -> list[Diagnostic]:
    """Errors and warnings, in source order. `outputs` are the parameters in `out_idx`."""
    return apply((*FORM_CHECKS, *reach.CHECKS), Subject(kernel, mode, target, tuple(outputs)))
