"""What porting an operator produces, before anything is written.

Paths are POSIX strings relative to the project's root.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tileops.catalog.ported import Meta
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
class Share:
    """One operator's part of a file that several operators write.

    Equal keys mean equal text, and the file lists its blocks in key order. So the file
    depends on which operators are ported, but not on the order in which they were.
    """

    imports: list[str] = field(default_factory=list)
    blocks: dict[str, str] = field(default_factory=dict)
    exports: list[str] = field(default_factory=list)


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
