"""What a command found out about one operator."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tileops.diagnostics import Diagnostic

Status = Literal["ok", "failed", "refused"]


@dataclass
class Outcome:
    op: str
    status: Status = "ok"
    summary: str = ""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    # The command's own fields in the JSON report.
    details: dict[str, Any] = field(default_factory=dict)
    # The project's files that a check imported, on which its result depends.
    imported: set[str] = field(default_factory=set)

    def to_json(self) -> dict[str, Any]:
        diagnostics = [asdict(diagnostic) for diagnostic in self.diagnostics]
        return {"op": self.op, "status": self.status, "diagnostics": diagnostics, **self.details}
