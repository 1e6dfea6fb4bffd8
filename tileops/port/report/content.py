"""What the report says, whichever format it is in."""

from __future__ import annotations

import ast
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tileops.port.rules  # noqa: F401  It registers the rules' codes.
from tileops.catalog.ported import Meta, State, state_of
from tileops.catalog.results import STAGES
from tileops.catalog.standing import NOT_PORTED, Standing, blockers, stage_counts
from tileops.diagnostics import CODES
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc
from tileops.port.plan import Edit
from tileops.port.report.roofline import plots


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    # Each edit once, with the operators whose ports have it.
    edits: dict[Edit, list[str]]

    @property
    def operators(self) -> set[str]:
        return {op for operators in self.edits.values() for op in operators}


@dataclass(frozen=True)
class Kernel:
    """A GPU function beside what it was lowered to, for the first workload that used it."""

    function: str
    original: str
    lowered: str
    workload: str


@dataclass(frozen=True)
class Lowering:
    target: TargetSoc
    stale: bool
    kernels: list[Kernel]
    # As `lower` recorded them: one for each kernel and workload.
    verdicts: list[dict[str, Any]]
    # The workloads that have an estimate.
    estimates: list[dict[str, Any]]

    @property
    def ub_bytes(self) -> int:
        return max((verdict.get("ub_bytes") or 0 for verdict in self.verdicts), default=0)


def gather(root: Path, operators: Sequence[Standing]) -> dict[str, Any]:
    state = state_of(root)
    return {
        "project": root.name,
        "revision": state.revision,
        "stages": STAGES,
        "furthest_stages": (NOT_PORTED, *STAGES),
        "operators": operators,
        "families": sorted({standing.family for standing in operators}),
        "counts": stage_counts(operators),
        "blockers": blockers(operators),
        "rules": _rules(state),
        "lowerings": {
            standing.op: _lowering(root, state.operators[standing.op].meta, standing)
            for standing in operators
            if "compiler-checked" in standing.results
        },
        "plots": plots(operators),
    }


def _rules(state: State) -> list[Rule]:
    fired: dict[str, dict[Edit, list[str]]] = defaultdict(lambda: defaultdict(list))
    for op, operator in state.operators.items():
        for edit in (Edit(**fields) for fields in json.loads(state.objects[operator.edits])):
            fired[edit.code][edit].append(op)
    return [
        Rule(
            code,
            CODES[code].name if code in CODES else "",
            dict(sorted(fired[code].items(), key=lambda item: (item[0].file, item[0].line))),
        )
        for code in sorted(fired, key=lambda code: (code[0], len(code), code))
    ]


def _lowering(root: Path, meta: Meta, standing: Standing) -> Lowering:
    result = standing.results["compiler-checked"]
    verdicts = result.details.get("kernels", [])
    originals = dict(_functions(root / meta.extracted_file))
    kernels: dict[str, Kernel] = {}
    for verdict in verdicts:
        function = verdict["function"]
        if function not in kernels and verdict.get("source"):
            original = originals.get(function, "# The extracted file no longer has this function.")
            workload = f"{verdict['label']}, {verdict['dtype']}"
            kernels[function] = Kernel(function, original, verdict["source"], workload)
    target = TargetSoc.parse(result.details.get("target", DEFAULT_TARGET))
    estimates = [each for each in result.details.get("workloads", []) if each["estimated_us"]]
    return Lowering(target, result.stale, list(kernels.values()), verdicts, estimates)


def _functions(file: Path) -> Iterator[tuple[str, str]]:
    """The functions of a file that the user may have deleted, or left with conflict markers."""
    try:
        text = file.read_text("utf-8-sig")
        body = ast.parse(text).body
    except (OSError, SyntaxError, ValueError):
        return
    lines = text.split("\n")
    for node in body:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            yield node.name, "\n".join(lines[first - 1 : node.end_lineno])
