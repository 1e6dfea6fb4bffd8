"""The text of a Python file, from its parts."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tileops.catalog.shares import export_list, import_block
from tileops.port.link.imports import Binding
from tileops.port.link.section import Section

FUTURE_IMPORT = "from __future__ import annotations"


@dataclass
class Listing:
    imports: list[str] = field(default_factory=list)
    typing_imports: list[str] = field(default_factory=list)
    assignments: list[str] = field(default_factory=list)
    body: list[tuple[Section, str]] = field(default_factory=list)

    def add(self, binding: Binding, typing_only: bool = False) -> None:
        (self.typing_imports if typing_only else self.imports).extend(binding.imports)
        if binding.assignment and binding.assignment not in self.assignments:
            self.assignments.append(binding.assignment)

    def text(self, header: str, exports: Sequence[str] = ()) -> str:
        guarded = [line for line in self.typing_imports if line not in self.imports]
        imports = [*self.imports, *(["from typing import TYPE_CHECKING"] if guarded else [])]
        preamble = [
            header,
            import_block(imports),
            guarded and "if TYPE_CHECKING:\n" + textwrap.indent(import_block(guarded), "    "),
            "\n".join(sorted(self.assignments)),
            exports and export_list(exports),
        ]
        parts = ["\n\n".join(str(part).strip("\n") for part in preamble if part)]
        above = None
        for section, text in self.body:
            parts += [_gap(above, section), text.strip("\n")]
            above = section
        return "".join(parts).strip("\n") + "\n"


def postpones_annotations(sections: Iterable[Section]) -> Iterable[bool]:
    return (s.module.imports.get("annotations") == "__future__.annotations" for s in sections)


def _gap(above: Section | None, below: Section) -> str:
    nodes = [below.tree.body[0], *(above.tree.body[-1:] if above else [])]
    if any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in nodes):
        return "\n\n\n"
    end = above and (above.module, above.source.node.end_lineno)
    return "\n" if end == (below.module, below.source.line - 1) else "\n\n"
