"""Steps S5 and S6: the operator's own tests and benchmarks."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from tileops.diagnostics import BadInput, Diagnostic
from tileops.port.cases.selection import Selector
from tileops.port.link.section import Section
from tileops.port.link.unit import Unit
from tileops.port.names import path_of
from tileops.port.resolve import Kind, Resolver
from tileops.port.rules.objections import is_test
from tileops.port.source.layout import role_of
from tileops.port.source.module import Module
from tileops.port.steps.draft import Draft
from tileops.port.steps.headers import header, wrapped

_TITLES = {"test": "Correctness tests", "bench": "Benchmarks"}
# A test that opens the manifest by its path in the GPU library.
_MANIFEST_FILE = re.compile(r'Path\(__file__\)[\w.()\[\]]*[\s/"\w]*manifest[\s/"]+\w+\.yaml"')


def link_cases(draft: Draft, kind: Kind, resolver: Resolver, selector: Selector) -> bool:
    """Take the operator's cases from the library. False if it has none."""
    op, found = draft.entry.name, False
    modules = resolver.files(op, kind)
    for module in modules:
        found |= _link_file(draft, kind, module, selector)
        if found and kind == "bench":
            break
    # Tests of a helper or two are no match for those that are generated when there are none.
    others = selector.search.files_for(op) if found and kind == "test" else []
    for name in sorted(set(others) - {module.name for module in modules}):
        try:
            module = draft.context.graph.library.module(name)
        except BadInput:
            continue  # It may not be about this operator at all. `Selector.unclaimed` lists it.
        _link_file(draft, kind, module, selector)
    return found


def _link_file(draft: Draft, kind: Kind, module: Module, selector: Selector) -> bool:
    linker, unit = draft.linker, _unit(draft, kind)
    selection = selector.select(module, linker, unit)
    linker.pruned |= selection.pruned
    draft.notes += selection.notes
    draft.sections += selection.removed
    for name in selection.operators:
        linker.requires[name] = None
        linker.peers.append(draft.context.linker(name))
    on_import = draft.context.effects.on_import(module) if selection.roots else []
    for statement in (*selection.roots, *on_import):
        linker.add_case(unit, linker.section(unit, statement))
    return bool(selection.roots)


def write_cases(draft: Draft, kind: Kind) -> None:
    """Write the file, with a list at its top of the cases that were left out, and why."""
    unit, files = _unit(draft, kind), draft.context.graph.library.files
    paths = {path for name, path in files.items() if role_of(name) == kind}
    by_rules = (note for s in (*unit.sections, *draft.sections) for note in notes_of(s))
    left_out = sorted(
        (n for n in {*draft.notes, *by_rules} if n.file in paths and n.severity == "note"),
        key=lambda note: (note.file, note.line, note.message),
    )
    lines = "".join(
        f"\n  {note.code} {note.file}:{note.line}\n{textwrap.indent(wrapped(note.message), '    ')}"
        for note in left_out
    )
    paragraphs = [f"Cases left out (see `tileops-port explain CODE`):{lines}"] if lines else []
    title = f"{_TITLES[kind]} for {draft.entry.name}."
    draft.write(unit, header(draft.context.graph, unit, title, paragraphs))

    path = path_of(unit.module)
    manifest = (
        f'Path(__file__).resolve().parents[2] / "tileops/manifest/{draft.places.family}.yaml"'
    )
    draft.files[path] = _MANIFEST_FILE.sub(manifest, draft.files[path])


def notes_of(section: Section) -> Sequence[Diagnostic]:
    """A class may hold many operators' tests, so the selector hands out the notes on tests."""
    notes = section.diagnostics
    return () if notes and is_test(section.source.node) else notes


def _unit(draft: Draft, kind: Kind) -> Unit:
    return draft.linker.test if kind == "test" else draft.linker.bench
