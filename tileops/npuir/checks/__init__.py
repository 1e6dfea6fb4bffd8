"""Checks of a traced kernel's form, which the linter and the machine both apply."""

from __future__ import annotations

from collections.abc import Iterable

from tileops.diagnostics import Diagnostic
from tileops.npuir.checks import (
    accuracy,
    capacity,
    copies,
    cube,
    flags,
    launcher,
    operands,
    parallel,
    searches,
    structure,
)
from tileops.npuir.checks.subject import Check, Subject
from tileops.npuir.findings import Findings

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
