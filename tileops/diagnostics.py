"""Coded diagnostics, and the one registry that explains them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]

CODES: dict[str, Code] = {}


@dataclass(frozen=True)
class Code:
    """A kind of diagnostic or rewrite. Creating one registers it for `explain` and the docs."""

    code: str
    name: str
    explanation: str
    remedy: str = ""
    before: str = ""
    after: str = ""
    severity: Severity = "error"

    def __post_init__(self) -> None:
        if CODES.setdefault(self.code, self) != self:
            raise ValueError(f"code {self.code} is already {CODES[self.code].name}")

    def at(self, message: str, file: object = None, line: int | None = None) -> Diagnostic:
        path = None if file is None else str(file)
        return Diagnostic(self.code, path, line, message, self.remedy, self.severity)


@dataclass(frozen=True)
class Diagnostic:
    """One fact about one place, and what to do about it."""

    code: str
    file: str | None
    line: int | None
    message: str
    remedy: str = ""
    severity: Severity = "error"

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}{': ' if place else ''}{self.severity} {self.code}: {self.message}"


class DiagnosticError(Exception):
    """A failure that is meant for the user: the command line prints it without a traceback."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


class BadInput(DiagnosticError):
    """The command cannot start, and has written nothing. Exit status 2."""


class Refused(DiagnosticError):
    """One operator or kernel cannot be handled; the others go on. Exit status 1."""
