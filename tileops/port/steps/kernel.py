"""Step S3: the kernel package, with the extracted TileLang functions and the kernel classes."""

from __future__ import annotations

from tileops.diagnostics import Code, Refused
from tileops.port.link.assets import assets
from tileops.port.link.graph import Graph
from tileops.port.link.imports import Location
from tileops.port.link.linker import Linker
from tileops.port.link.section import Symbol
from tileops.port.names import path_of
from tileops.port.steps.draft import Draft
from tileops.port.steps.headers import header, wrapped

NO_KERNEL = Code(
    "P8",
    "no-kernel",
    "The operator reaches no kernel class, by itself or through other operators.",
    "An operator that only calls torch needs no port.",
)

_PACKAGE = '''\
"""The kernels of {op}."""

from tileops.{runtime}.integrated import prefer_integrated

# Before the import below, so that it binds integrated kernels where there are any.
prefer_integrated(__name__)

from {wrapper} import {classes}  # noqa: E402

__all__ = {names}
'''


def kernel_classes(draft: Draft) -> list[Location]:
    """The classes that the op dispatches to, the main one first."""
    found = _kernel_classes(draft.context.graph, draft.linker)
    if not found:
        entry = draft.entry
        raise Refused(NO_KERNEL.at(f"{entry.name} has no kernel.", entry.file, entry.line))
    listed = draft.entry.kernel_classes

    def rank(location: Location) -> tuple[bool, int, int]:
        position = listed.index(location.name) if location.name in listed else len(listed)
        return location.module != draft.places.wrapper, position, len(location.name)

    by_name: dict[str, Location] = {}
    for location in sorted(found, key=rank):
        by_name.setdefault(location.name, location)
    return list(by_name.values())


def kernel_functions(linker: Linker) -> list[Location]:
    return [linker.extracted.location(Symbol(s, s.name)) for s in linker.kernel_functions]


def write_extracted(draft: Draft) -> None:
    linker, name = draft.linker, draft.entry.name
    note = (
        "The functions are the GPU library's, verbatim. `tileops.lang` runs them as they are on "
        "CUDA or in the simulator, and lowers them to npuir for an NPU."
    )
    if draft.is_hosted:
        note = (
            "The functions are the GPU library's, verbatim. On an NPU, the npuir files in "
            "`lowered` stand in for them."
        )
    if not linker.extracted.sections:
        parts = ", ".join(part.op_class.name for part in linker.parts)
        note = f"It has none of its own: it runs those of {parts}."
    title = f"TileLang kernels of {name}."
    draft.write(
        linker.extracted, header(draft.context.graph, linker.extracted, title, [wrapped(note)])
    )
    draft.files |= assets(linker.extracted.sections, linker.places.package.replace(".", "/"))


def write_package(draft: Draft, classes: list[Location]) -> None:
    linker, places, name = draft.linker, draft.places, draft.entry.name
    write_extracted(draft)
    docstring = header(draft.context.graph, linker.wrapper, f"Kernel classes of {name}.")
    linker.wrapper.replaceable = kernel_functions(linker)
    draft.write(linker.wrapper, docstring, [*classes, *linker.wrapper.replaceable])
    draft.files |= assets(linker.wrapper.sections, places.package.replace(".", "/"))

    names = sorted(location.name for location in classes)
    draft.files[path_of(places.package, is_package=True)] = _PACKAGE.format(
        runtime="support" if draft.is_hosted else "lang",
        op=name,
        wrapper=places.wrapper,
        classes=", ".join(names),
        names=names,
    )
    family = places.package.rpartition(".")[0]
    main = Location(places.package, classes[0].name)
    draft.export(family, f"Kernels of the {places.family} family.", main)


def _kernel_classes(graph: Graph, linker: Linker) -> list[Location]:
    symbols = (symbol for section in linker.op.sections for symbol in section.symbols)
    own = [
        linker.wrapper.location(symbol)
        for symbol in symbols
        if symbol.statement in linker.wrapper.provided and graph.is_kernel_class(symbol.statement)
    ]
    return own or [location for part in linker.parts for location in _kernel_classes(graph, part)]
