"""The steps that differ in a host, whose files gain entries and otherwise stay as they are."""

from __future__ import annotations

import ast
import re

from tileops.catalog.shares import FENCE, HEADER, Share
from tileops.diagnostics import Refused
from tileops.port.host.codes import NO_PLACE
from tileops.port.host.reading import Host
from tileops.port.link.unit import Unit
from tileops.port.names import path_of
from tileops.port.source.module import Statement
from tileops.port.steps import base
from tileops.port.steps.draft import Draft


def link_fixtures(draft: Draft, host: Host) -> None:
    """Put the library's fixtures in the files that use them.

    A conftest would also apply to the host's tests, and hold them to the library's rules.
    """
    linker, library = draft.linker, draft.context.graph.library
    for unit, conftest in (linker.test, "tests.conftest"), (linker.bench, "benchmarks.conftest"):
        if conftest in library.files and unit.sections:
            for statement in library.module(conftest).statements:
                if statement.name not in host.names(path_of(conftest)) and _serves(statement, unit):
                    linker.add_case(unit, linker.section(unit, statement))


def _serves(statement: Statement, unit: Unit) -> bool:
    decorators = "".join(map(ast.unparse, getattr(statement.node, "decorator_list", ())))
    is_named = any(re.search(rf"\b{statement.name}\b", each.text) for each in unit.sections)
    return "fixture" in decorators and (is_named or "autouse=True" in decorators)


def write_base(draft: Draft) -> None:
    """The host has its own packaging, scripts and guide."""
    draft.files |= base.notices(draft.context.graph.library.root)
    base.write_shared(draft, draft.linker.shared_modules)


def fit(draft: Draft, host: Host) -> None:
    """Turn what the port has for a file of the host's into entries below its lines."""
    _hide_types(draft)
    base.add_packages(draft)
    places = draft.places
    for path in [path for path in draft.shares if path.endswith("/__init__.py")]:
        # With a new `__init__.py`, pytest would import the host's tests under other names.
        if not path.startswith("tileops/") or (host.has(path) and draft.shares[path] == Share()):
            del draft.shares[path]
        elif host.has(path):
            draft.shares[path] = _exports(draft.shares[path], host, path)
    for path in [path for path in draft.files if path.endswith(".py") and host.has(path)]:
        if not path.endswith("/__init__.py") or host.names(path):
            raise Refused(
                NO_PLACE.at(f"the host has a file where {places.op_name} needs one.", path)
            )
        # An empty package can take the library's code.
        draft.shares[path] = Share(blocks={HEADER: FENCE, "code": draft.files.pop(path)})
    if host.has(path := f"tileops/manifest/{places.family}.yaml"):
        draft.shares[path].blocks[HEADER] = FENCE
    name, path = f"{places.op_name}Workload", f"tileops/workloads/{places.family}.py"
    if places.aside and name not in host.names(path):
        line = f"from {places.workloads} import {name}  # noqa: E402, F401, I001"
        draft.shares[path] = Share(blocks={HEADER: FENCE, name: line})


def _hide_types(draft: Draft) -> None:
    """The host's loader would take the keys of the manifest's other files for operators."""
    folder = "tileops/manifest/"
    for path in [p for p in draft.files if p.startswith(folder) and p.endswith(".yaml")]:
        old = path.removeprefix(folder)
        new = f"{old.removesuffix('.yaml')}.yml"
        draft.files[folder + new] = draft.files.pop(path)
        for code in [p for p in draft.files if p.startswith(folder) and p.endswith(".py")]:
            draft.files[code] = draft.files[code].replace(old, new)


def _exports(share: Share, host: Host, path: str) -> Share:
    """A name that the host exports already goes on meaning the host's."""
    bound, added = host.names(path), Share(blocks={HEADER: FENCE})
    for line, name in zip(share.imports, share.exports, strict=True):
        if name in bound:
            continue
        if "__all__" in bound:
            listed = getattr(host.module(path).definitions["__all__"][0].node, "value", None)
            added.imports.append(line)
            more = f'("{name}",)' if isinstance(listed, ast.Tuple) else f'["{name}"]'
            added.blocks[name] = f"__all__ += {more}"
        else:
            added.imports.append(f"{line} as {name}")
    return added
