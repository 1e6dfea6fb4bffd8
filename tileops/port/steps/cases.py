"""Steps S5 and S6: the operator's own tests and benchmarks."""

from __future__ import annotations

from tileops.port.cases.mentions import quoted_operators
from tileops.port.cases.selection import Selector
from tileops.port.link.unit import Unit
from tileops.port.resolve import Kind, Resolver
from tileops.port.steps.draft import Draft
from tileops.port.steps.headers import header

_TITLES = {"test": "Correctness tests", "bench": "Benchmarks"}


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
        for statement in selection.roots:
            linker.add(unit, linker.section(unit, statement))
        for statement in draft.context.effects.on_import(module) if selection.has_tests else ():
            linker.add(unit, linker.section(unit, statement))
    # An operator that is named in a string is looked up in the manifest.
    for section in unit.sections:
        for name in quoted_operators(draft.context.graph, section).values():
            if name != draft.entry.name:
                linker.requires[name] = None
    return found


def write_cases(draft: Draft, kind: Kind) -> None:
    unit = _unit(draft, kind)
    draft.write(unit, header(draft.context.graph, unit, f"{_TITLES[kind]} for {draft.entry.name}."))


def _unit(draft: Draft, kind: Kind) -> Unit:
    return draft.linker.test if kind == "test" else draft.linker.bench
