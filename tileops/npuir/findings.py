"""Where the simulator's findings go."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NoReturn

from tileops import ir
from tileops.diagnostics import Code, Diagnostic, Refused, Severity


class KernelWarning(UserWarning):
    """A finding that does not fail the run."""


@dataclass
class Findings:
    """The distinct findings of a run. With `keep_going`, errors are recorded and not raised."""

    keep_going: bool = False
    by_place: dict[tuple[str, str | None, int | None, str], Diagnostic] = field(
        default_factory=dict
    )

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self.by_place.values())

    def add(self, found: Diagnostic) -> None:
        self.by_place.setdefault((found.code, found.file, found.line, found.severity), found)


_collectors: list[Findings] = []


def collect_for_good(findings: Findings) -> None:
    """Gather findings until the process ends, in its other threads and exit handlers too."""
    _collectors.append(findings)


@contextlib.contextmanager
def collecting(keep_going: bool = False) -> Iterator[Findings]:
    """Gather the findings of every kernel that runs inside, in place of Python warnings."""
    _collectors.append(Findings(keep_going))
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def finding(
    code: Code, message: str, location: ir.Location, severity: Severity | None = None
) -> Diagnostic:
    found = code.at(message, location.file, location.line)
    return replace(found, severity=severity or found.severity)


def record(found: Diagnostic) -> None:
    """Keep an error that is being raised, since the program may catch it."""
    if _collectors:
        _collectors[-1].add(found)


def fail(found: Diagnostic) -> NoReturn:
    """Raise an error that nothing can go on after."""
    record(found)
    raise Refused(found)


def report(found: Diagnostic) -> None:
    """Raise an error or issue a warning, unless a collector takes it."""
    if found.severity == "error" and not (_collectors and _collectors[-1].keep_going):
        fail(found)
    if _collectors:
        _collectors[-1].add(found)
    else:
        text = f"{found.code}: {found.message} {found.remedy}"
        warnings.warn_explicit(text, KernelWarning, found.file or "", found.line or 0)
