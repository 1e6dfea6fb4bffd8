"""Where implementations come from: the importable project, and packages that register more."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import tileops
from tileops.catalog.implementation import Implementation, Metadata, OpCaller, Workload
from tileops.catalog.ported import NOT_A_PROJECT
from tileops.catalog.results import STAGES, Results
from tileops.catalog.standing import Standing, standings
from tileops.catalog.stored import STATE
from tileops.diagnostics import BadInput
from tileops.npuir.targets import TargetSoc

ENTRY_POINTS = "tileops.catalog.providers"
BUILT_IN = ("integrated", "lowered")


def provider_names() -> list[str]:
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names - set(BUILT_IN))]


def provided(names: Collection[str], target: TargetSoc | None = None) -> Iterator[Implementation]:
    """What these providers offer. Only they are loaded."""
    if set(names) & set(BUILT_IN):
        yield from (found for found in _from_project(target) if found.metadata.provider in names)
    for entry_point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        if entry_point.name in names and entry_point.name not in BUILT_IN:
            for found in entry_point.load()():
                if found.metadata.provider != entry_point.name:
                    raise ValueError(f"provider {entry_point.name!r} offered {found.metadata}")
                yield found


def importable_project(target: TargetSoc | None = None) -> Results:
    roots = (Path(folder).parent for folder in tileops.__path__)
    root = next((root for root in roots if (root / STATE).is_dir()), None)
    if root is None:
        message = "no ported project can be imported: put its root on PYTHONPATH."
        raise BadInput(NOT_A_PROJECT.at(message))
    return Results(root, target)


def signature_of(op: str) -> dict[str, Any]:
    entries = importlib.import_module("tileops.manifest").load_manifest()
    return entries.get(op, {}).get("signature", {})


def _from_project(target: TargetSoc | None) -> Iterator[Implementation]:
    results = importable_project(target)
    for standing in standings(results):
        meta, signature = results.operators[standing.op].meta, signature_of(standing.op)
        for provider in standing.providers:
            caller = OpCaller(meta, signature, provider)
            yield Implementation(_metadata(standing, provider, signature), caller)


def _metadata(standing: Standing, provider: str, signature: dict[str, Any]) -> Metadata:
    # Integrated kernels take precedence in every check, so the results are theirs if there are any.
    checked = provider == next(iter(standing.providers))
    current = {
        stage: result.details
        for stage, result in standing.results.items()
        if checked and stage in STAGES and result.state in ("passed", "not-run")
    }
    counted: dict[Workload, int] = {}
    for kernel in current.get("compiler-checked", {}).get("kernels", ()):
        workload = kernel["label"], kernel["dtype"]
        counted[workload] = counted.get(workload, 0) + (kernel.get("counted_bytes") or 0)
    counted |= _by_workload(current.get("lowered", {}).get("counts", ()), "counted_bytes")
    timings = current.get("on-device", {}).get("timings", ())
    return Metadata(
        standing.op,
        provider,
        standing.family,
        standing.providers[provider],
        standing.stage if checked else "ported",
        signature,
        _by_workload([row for row in timings if row["provider"] == provider], "latency_ms"),
        counted,
    )


def _by_workload(rows: Collection[dict[str, Any]], figure: str) -> dict[Workload, Any]:
    return {(row["label"], row["dtype"]): row[figure] for row in rows}
