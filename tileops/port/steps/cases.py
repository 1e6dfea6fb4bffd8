"""Steps S5 and S6: the operator's own tests and benchmarks."""

from __future__ import annotations

import re
import textwrap

from tileops.diagnostics import Diagnostic
from tileops.port.cases.selection import Selector
from tileops.port.link.unit import Unit
from tileops.port.names import path_of
from tileops.port.plan import Edit
from tileops.port.resolve import Kind, Resolver
from tileops.port.rules import dropped_cases
from tileops.port.steps.draft import Draft
from tileops.port.steps.headers import header

_TITLES = {"test": "Correctness tests", "bench": "Benchmarks"}
# A test that opens the manifest by its path in the GPU library.
_MANIFEST_FILE = re.compile(r'Path\(__file__\)[\w.()\[\]]*[\s/"\w]*manifest[\s/"]+\w+\.yaml"')


def link_cases(draft: Draft, kind: Kind, resolver: Resolver, selector: Selector) -> bool:
    """Take the operator's cases from the library. False if it has none."""
    linker, unit, found = draft.linker, _unit(draft, kind), False
    for module in resolver.files(draft.entry.name, kind):
        # Tests in another operator's file would be lost otherwise. The rest is only a last resort.
        if found and not (kind == "test" and resolver.sharers(module)):
            break
        selection = selector.select(module, linker)
        found |= selection.has_tests
        linker.pruned |= selection.pruned
        draft.notes += selection.notes
        draft.sections += selection.removed
        for name in selection.operators:
            linker.requires[name] = None
            linker.peers.append(draft.context.linker(name))
        on_import = draft.context.effects.on_import(module) if selection.has_tests else []
        for statement in (*selection.roots, *on_import):
            linker.add(unit, linker.section(unit, statement))
    return found


def write_cases(draft: Draft, kind: Kind) -> None:
    """Write the file, with a list at its top of the cases that were left out, and why."""
    unit = _unit(draft, kind)
    sections = [*unit.sections, *(s for s in draft.sections if s.module.role == kind)]
    edits = dict.fromkeys(edit for section in sections for edit in section.edits)
    draft.notes += [
        Diagnostic(edit.code, edit.file, edit.line, _dropped(edit), severity="note")
        for edit in dropped_cases(edits)
    ]
    files = {section.module.path for section in sections}
    left_out = sorted(
        (note for note in set(draft.notes) if note.file in files),
        key=lambda note: (note.file, note.line, note.message),
    )
    lines = "".join(f"\n  {note.code} {note.file}:{note.line}" for note in left_out)
    paragraphs = [f"Cases left out (see `tileops-port explain CODE`):{lines}"] if lines else []
    title = f"{_TITLES[kind]} for {draft.entry.name}."
    draft.write(unit, header(draft.context.graph, unit, title, paragraphs))

    path = path_of(unit.module)
    manifest = (
        f'Path(__file__).resolve().parents[2] / "tileops/manifest/{draft.places.family}.yaml"'
    )
    draft.files[path] = _MANIFEST_FILE.sub(manifest, draft.files[path])


def _dropped(edit: Edit) -> str:
    case = " ".join(edit.before.removeprefix("def ").removeprefix("class ").split())
    return f"not ported: {textwrap.shorten(case, 90, placeholder=' ...') if ' ' in case else case}"


def _unit(draft: Draft, kind: Kind) -> Unit:
    return draft.linker.test if kind == "test" else draft.linker.bench
