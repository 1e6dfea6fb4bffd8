"""Each operator's signature, workloads and roofline, from the YAML files of this folder."""

import functools
from pathlib import Path

import yaml

__all__ = ["load_manifest", "load_workloads"]


@functools.cache
def load_manifest() -> dict[str, dict]:
    entries = {}
    for file in sorted(Path(__file__).parent.glob("*.yaml")):
        entries.update(yaml.safe_load(file.read_bytes()))
    return entries


def load_workloads(op_name: str) -> list[dict]:
    return load_manifest()[op_name]["workloads"]
