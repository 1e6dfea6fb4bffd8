"""The Tier 1 checks that import the project. They run in a child of the fork server."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tileops.catalog.ported import Meta
from tileops.diagnostics import DiagnosticError
from tileops.port.verify.causes import explain
from tileops.port.verify.codes import (
    BAD_MANIFEST_ENTRY,
    COLLECTION_FAILS,
    IMPORT_FAILS,
    NO_ROOFLINE,
)
from tileops.port.verify.operators import operator_class
from tileops.port.verify.session import run_pytest

_LEAST_WORKLOADS = 4


def check(emit: Callable[..., None], **fields: Any) -> None:
    meta = Meta(**fields)
    steps = (
        ("loading the manifest", _manifest, BAD_MANIFEST_ENTRY),
        ("importing the operator", _imports, IMPORT_FAILS),
        ("resolving the roofline", _roofline, NO_ROOFLINE),
    )
    for name, step, code in steps:
        emit(step=name)
        try:
            step(meta)
        except Exception as error:
            # Every later step would fail for the same reason.
            emit(diagnostic=asdict(explain(error, code)))
            return
    for path in (meta.test_path, meta.bench_path):
        if run_pytest(emit, path, ["--collect-only", "--assert=plain", "-W", "ignore"]) == 0:
            emit(diagnostic=asdict(COLLECTION_FAILS.at("pytest finds no case here.", path)))


def _manifest(meta: Meta) -> None:
    manifest = importlib.import_module("tileops.manifest")
    path = f"tileops/manifest/{meta.family}.yaml"
    if meta.op_name not in manifest.load_manifest():
        raise DiagnosticError(BAD_MANIFEST_ENTRY.at(f"{meta.op_name} has no entry.", path))
    count = len(manifest.load_workloads(meta.op_name))
    if count < _LEAST_WORKLOADS:
        message = f"{meta.op_name} has {count} workloads, and needs {_LEAST_WORKLOADS}."
        raise DiagnosticError(BAD_MANIFEST_ENTRY.at(message, path))


def _imports(meta: Meta) -> None:
    pkgutil.resolve_name(f"tileops.kernels.{meta.family}.{meta.op_slug}:{meta.kernel_class_name}")
    operator_class(meta)
    workload = pkgutil.resolve_name(f"tileops.workloads.{meta.family}:{meta.op_name}Workload")
    if inspect.isabstract(workload) or not hasattr(workload, "gen_inputs"):
        message = f"{meta.op_name}Workload cannot generate inputs."
        raise DiagnosticError(IMPORT_FAILS.at(message, f"tileops/workloads/{meta.family}.py"))


def _roofline(meta: Meta) -> None:
    entry = importlib.import_module("tileops.manifest").load_manifest()[meta.op_name]
    if function := (entry.get("roofline") or {}).get("func"):
        pkgutil.resolve_name(function)
    if entry.get("status", "implemented") != "implemented":
        return  # It is here for another operator's sake, and its port carries a warning.
    owners = [base for base in operator_class(meta).__mro__ if "eval_roofline" in vars(base)]
    if not owners or owners[0].__module__.startswith("tileops.ops.op_base"):
        message = f"{meta.op_class_name} has only the base class's `eval_roofline`, which raises."
        raise DiagnosticError(NO_ROOFLINE.at(message, meta.op_path))
