"""Tier 1: the structure of a port. It needs no TileLang and no device."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

from tileops.catalog.ported import Meta, State, is_host, state_of
from tileops.catalog.shares import FENCE
from tileops.diagnostics import Diagnostic
from tileops.port.outcome import Outcome
from tileops.port.progress import progress
from tileops.port.rules import leftovers
from tileops.port.verify.codes import IMPORT_FAILS, LINT_FAILS
from tileops.port.verify.isolation import Pool, Task, available_cores, device_environment
from tileops.port.verify.machine import hiding_packages
from tileops.port.verify.operators import family_packages
from tileops.port.verify.scopes import missing_helpers

_TIMEOUT = 120
_PRELOAD = ["torch", "tileops.lang.routes", "tileops.port.verify.structure"]


def tier1(
    root: Path, metas: Sequence[Meta], jobs: int | None = None, timeout: float | None = None
) -> list[Outcome]:
    """One outcome for each operator, in the same order. Nothing is written in the project."""
    if not metas:
        return []
    root = root.resolve()
    if hidden := hiding_packages(root):
        return [_outcome(meta, hidden) for meta in metas]
    check = "tileops.port.verify.structure:check"
    tasks = [Task(check, asdict(meta), family_packages(meta)) for meta in metas]
    state = state_of(root)
    operators = state.operators
    # A family imports all of its operators. To count those would tie the bytes that a port writes
    # to the order of porting.
    generated = {path for each in operators.values() for path in (*each.files, *each.shared)}
    outcomes = {}
    # The server imports torch while the files are read here.
    with Pool(root, device_environment("sim"), _PRELOAD) as pool:
        found = _read_files(state, [meta.op_name for meta in metas])
        results = pool.run(tasks, jobs or available_cores(), timeout or _TIMEOUT)
        for index, finished in progress(results, len(tasks), "Tier 1"):
            outcomes[index] = _outcome(metas[index], found[index] + finished.diagnostics())
            outcomes[index].imported = finished.imported - generated
    return [outcomes[index] for index in range(len(metas))]


def _outcome(meta: Meta, diagnostics: list[Diagnostic]) -> Outcome:
    failed = any(diagnostic.severity == "error" for diagnostic in diagnostics)
    summary = "Tier 1 failed" if failed else "Tier 1 passed"
    unique = list(dict.fromkeys(diagnostics))
    return Outcome(meta.op_name, "failed" if failed else "ok", summary, unique, {"tier": 1})


def _read_files(state: State, names: Sequence[str]) -> list[list[Diagnostic]]:
    """The checks that run no code. A file is checked once, however many operators use it."""
    root, operators = state.root, state.operators

    def ours(op: str) -> list[str]:
        """A host's own files are not for us to judge."""
        hosts = (path for path, share in state.shares(op).items() if FENCE in share.blocks.values())
        paths = {*operators[op].files, *operators[op].shared}.difference(hosts)
        return sorted(path for path in paths if path.endswith(".py"))

    files = [ours(name) for name in names]
    every = sorted({path for paths in files for path in paths})
    extracted = {op.meta.extracted_file: op.meta.extracted_functions for op in operators.values()}
    found = _lint(root, [path for path in every if (root / path).is_file()])
    for path in every:
        try:
            source = importlib.util.decode_source((root / path).read_bytes())
            if path in extracted:
                found[path] += missing_helpers(source, path, extracted[path])
            elif not path.startswith("tileops/support/"):  # That is a host's device layer.
                found[path] += leftovers(source, path)
        except (OSError, SyntaxError, ValueError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "msg", error)
            line = getattr(error, "lineno", None)
            found[path] = [IMPORT_FAILS.at(f"cannot read the file: {reason}.", path, line)]
    return [[diagnostic for path in paths for diagnostic in found[path]] for paths in files]


def _lint(root: Path, paths: Collection[str]) -> dict[str, list[Diagnostic]]:
    found: dict[str, list[Diagnostic]] = defaultdict(list)
    if not paths:
        return found
    # The library's code was not written to a host's style.
    rules = "--select=E9,F" if is_host(root) else "--extend-select=F"
    options = ["--no-cache", "--no-fix", rules, "--output-format=json"]
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", *options, "--", *paths],
        cwd=root,
        capture_output=True,
        encoding="utf-8",
    )
    if not done.stdout:
        failure = LINT_FAILS.at(f"ruff did not run: {' '.join(done.stderr.split())}")
        return defaultdict(list, {path: [failure] for path in paths})
    for finding in json.loads(done.stdout):
        path = Path(finding["filename"]).relative_to(root).as_posix()
        message = f"{finding['code']} {finding['message']}"
        found[path].append(LINT_FAILS.at(message, path, finding["location"]["row"]))
    return found
