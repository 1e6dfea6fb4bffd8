"""The operators that a host had of its own, as its manifest describes them."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from tileops.catalog.ported import Meta, State, is_host, sides
from tileops.diagnostics import BadInput, Code
from tileops.ownership import read

BROKEN_HOST = Code(
    "J20",
    "broken-host",
    "A host's manifest and base classes are read to see what it has already. Its "
    "`tileops/device.py` must give `get_device_backend`.",
    "Repair the host's file.",
)


def own_operators(state: State) -> dict[str, Meta]:
    """Those in a host's manifest that were not ported. Any other project has none."""
    files = sorted(state.root.glob("tileops/manifest/*.yaml")) if is_host(state.root) else []
    return {
        op: _meta(op, entry, file.stem)
        for file in files
        for op, entry in _entries(file).items()
        if op not in state.operators and op not in state.lost
        if isinstance(entry, dict) and isinstance(entry.get("source"), dict)
    }


def _entries(file: Path) -> dict[str, Any]:
    try:
        # A conflict is reported by the run that merges the file.
        entries = yaml.safe_load(sides(read(file) or "")[0]) or {}
    except (OSError, yaml.YAMLError) as error:
        raise BadInput(BROKEN_HOST.at(f"{' '.join(str(error).split())}.", file)) from None
    if not isinstance(entries, dict):
        raise BadInput(BROKEN_HOST.at("this is no mapping of operators.", file))
    return entries


def _meta(op: str, entry: dict[str, Any], family: str) -> Meta:
    source = {key: str(path) for key, path in entry["source"].items()}
    module = PurePosixPath(source.get("op", f"{family}/{op}"))
    family, slug = module.parent.name, module.stem
    return Meta(
        op_name=op,
        op_slug=slug,
        family=family,
        gpu_repo_root="",
        kernel_class_name="",
        op_class_name=op,
        test_path=source.get("test", f"tests/ops/test_{slug}.py"),
        test_slug=slug,
        bench_path=source.get("bench", f"benchmarks/ops/bench_{slug}.py"),
        bench_slug=slug,
        wrapper_path=source.get("kernel", f"tileops/kernels/{family}/{slug}/{slug}.py"),
        extracted_file="",
        extracted_functions=[],
        created_at="",
    )
