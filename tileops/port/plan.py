"""What porting an operator produces, before anything is written.

Paths are POSIX strings relative to the project's root.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tileops.catalog.ported import Meta
from tileops.catalog.shares import Share
from tileops.diagnostics import Diagnostic


@dataclass(frozen=True)
class Edit:
    """One firing of a rule, at a line of the GPU library. `after` is empty for a removal."""

    code: str
    file: str
    line: int
    before: str
    after: str


@dataclass
class Port:
    """Everything that one operator adds to a project."""

    meta: Meta
    # Whole files: its own, and the base files that it needs, which are equal for every operator.
    files: dict[str, str]
    shares: dict[str, Share]
    # Operators whose ports this one imports.
    requires: list[str]
    edits: list[Edit]
    diagnostics: list[Diagnostic]
    # Where it was asked for, its code as release 0.1.0 wrote it, with all that it can name.
    untrimmed: dict[str, str] = field(default_factory=dict)
