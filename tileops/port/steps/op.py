"""Steps S1 and S4: the op class and its manifest entry."""

from __future__ import annotations

import re

from tileops.catalog.ported import Meta
from tileops.port.link.imports import Location
from tileops.port.manifest import Manifest, Source, ported_entry
from tileops.port.source.module import Statement
from tileops.port.steps.draft import Draft
from tileops.port.steps.headers import header


def write_op(draft: Draft) -> None:
    unit, places, name = draft.linker.op, draft.places, draft.entry.name
    op = Location(places.op, name)
    draft.write(unit, header(draft.context.graph, unit, f"{name}."), [op])
    draft.export(places.op.rpartition(".")[0], f"Operators of the {places.family} family.", op)


def write_manifest(draft: Draft, manifest: Manifest, meta: Meta, classes: list[Location]) -> None:
    entry = draft.entry
    carried = {location.name for location in classes}
    kernel_map = {}
    for key, names in ((entry.data.get("source") or {}).get("kernel_map") or {}).items():
        if kept := [name for name in re.split(r"\s*\|\s*", str(names)) if name in carried]:
            kernel_map[key] = " | ".join(kept)
    source = Source(
        kernel=meta.wrapper_path,
        kernel_map=kernel_map or {f"{meta.op_slug}_fwd": meta.kernel_class_name},
        op=meta.op_path,
        test=meta.test_path,
        bench=meta.bench_path,
    )
    draft.shares[f"tileops/manifest/{meta.family}.yaml"] = ported_entry(entry, meta.family, source)

    # The manifest names Python code too: roofline formulas, and the types of parameters.
    moves = {name: _require(draft, name) for name in manifest.shared_references}
    for name in (*entry.references, "tileops.manifest"):
        _require(draft, name)
    for file, text in manifest.shared.items():
        moved = re.sub(r"[\w.]+", lambda match: moves.get(match[0], match[0]), text)
        draft.files[f"tileops/manifest/{file}"] = moved


def _require(draft: Draft, dotted: str) -> str:
    """Bring in the shared module that holds a name, and give the name's place in the project."""
    context = draft.context
    target = context.graph.library.find(dotted)
    module = target.module if isinstance(target, Statement) else target
    if module is None or isinstance(module, str) or not context.graph.is_shared(module):
        return dotted
    draft.linker.shared_modules[module] = None
    return context.shared.location(target).dotted if isinstance(target, Statement) else dotted
