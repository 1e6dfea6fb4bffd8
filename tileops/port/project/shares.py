"""Who has what in a shared file."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tileops.catalog.ported import reading, shares_file, to_json
from tileops.port.plan import Share
from tileops.port.project.assemble import assemble


@dataclass
class SharedFile:
    path: str
    # Each block is kept once, however many operators need it.
    blocks: dict[str, str] = field(default_factory=dict)
    # Each operator's "imports", block "keys" and "exports".
    operators: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def load(cls, root: Path, path: str) -> SharedFile:
        file = root / shares_file(path)
        if not file.is_file():
            return cls(path)
        with reading(file) as fields:
            return cls(path, fields["blocks"], fields["operators"])

    def add(self, op: str, share: Share) -> None:
        self.blocks |= share.blocks
        self.operators[op] = {
            "imports": sorted(set(share.imports)),
            "keys": sorted(share.blocks),
            "exports": sorted(set(share.exports)),
        }

    def text(self) -> str | None:
        """The generated file, or None if no operator has a share in it."""
        share = Share(self._all("imports"), self._used_blocks(), self._all("exports"))
        return assemble(self.path, share) if self.operators else None

    def state(self) -> str | None:
        fields = {"blocks": self._used_blocks(), "operators": self.operators}
        return to_json(fields) if self.operators else None

    def _all(self, part: str) -> list[str]:
        return sorted({item for share in self.operators.values() for item in share[part]})

    def _used_blocks(self) -> dict[str, str]:
        return {key: self.blocks[key] for key in self._all("keys")}
