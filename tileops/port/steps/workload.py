"""Step S2: the operator's workloads, and the `{OpName}Workload` class that stands for them."""

from __future__ import annotations

import ast
from difflib import SequenceMatcher

from tileops.port.generate import workload_share
from tileops.port.link.imports import bind
from tileops.port.link.section import Symbol
from tileops.port.names import path_of
from tileops.port.plan import Share
from tileops.port.source.module import Statement
from tileops.port.steps.draft import Draft
from tileops.port.walk import reachable


def write_workloads(draft: Draft, from_manifest: bool) -> None:
    """`from_manifest` is set when generated tests or benchmarks need the generated class."""
    unit, places = draft.linker.workloads, draft.places
    listing = unit.listing(draft.linker)
    share = Share([*listing.imports, *listing.typing_imports])
    for section, text in listing.body:
        # Keys sort a module after those it imports, since it reaches more modules than they do.
        depth = len(list(reachable([section.module], draft.context.graph.imported)))
        share.blocks[f"{depth:04} {section.module.name} {section.source.line:05}"] = text
    share.blocks |= {f"0000 {line}": line for line in listing.assignments}
    draft.sections += unit.sections

    name = f"{draft.entry.name}Workload"
    base = None if from_manifest else _input_class(draft)
    if base is None:
        generated = workload_share(draft.entry)
        share.imports += generated.imports
        share.blocks |= {f"~{key}": text for key, text in generated.blocks.items() if key}
    elif base.name != name:
        if base in unit.provided:
            base_name = unit.location(Symbol(base, base.name)).name
        else:
            base_name = base.name
            share.imports += bind(base_name, draft.context.shared.location(base)).imports
        docstring = f'"""Inputs for {draft.entry.name}."""'
        share.blocks[f"~{name}"] = f"class {name}({base_name}):\n    {docstring}\n"
    share.blocks[""] = f'"""Inputs for the operators of the {places.family} family."""'
    draft.shares[path_of(places.workloads)] = share


def _input_class(draft: Draft) -> Statement | None:
    """The library's workload class that the operator's tests and benchmarks take inputs from."""
    linker, graph = draft.linker, draft.context.graph
    sections = [*linker.bench.sections, *linker.test.sections]
    used = dict.fromkeys(symbol.statement for section in sections for symbol in section.symbols)
    classes = [
        s for s in used if graph.is_workload_code(s) and _generates_inputs(graph.library.mro(s))
    ]

    def likeness(statement: Statement) -> float:
        return SequenceMatcher(None, statement.name, f"{draft.entry.name}Workload").ratio()

    return max(classes, key=likeness, default=None)


def _generates_inputs(lineage: list[Statement]) -> bool:
    method = next(filter(None, (base.method("gen_inputs") for base in lineage)), None)
    decorators = map(ast.unparse, method.decorator_list) if method else ()
    return method is not None and not any("abstractmethod" in name for name in decorators)
