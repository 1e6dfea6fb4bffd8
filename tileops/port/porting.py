"""A whole run of the porter: plan, write, verify, and hand out the prompts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from tileops.catalog.ported import Meta, Ported, State
from tileops.catalog.results import Results
from tileops.diagnostics import Diagnostic
from tileops.npuir.targets import TargetSoc
from tileops.port.outcome import Outcome
from tileops.port.plan import Port
from tileops.port.planner import Planner
from tileops.port.progress import progress
from tileops.port.project import Project
from tileops.port.prompts import described, lowered_kernels, prompts
from tileops.port.verify.tier1 import tier1


def write_ports(
    project: Project, planner: Planner, names: Sequence[str], dry_run: bool = False
) -> tuple[list[Outcome], dict[str, Meta], str]:
    """An outcome for each operator, the meta of those that were written, and a dry run's diff."""
    state = State(project.root)
    project.require_revision(state, planner.revision)
    names = [*names, *_importers_of_moved(state.operators, planner.families, names)]
    ports, refusals = planner.plan(names, progress)
    entries = {name: entry.data for name, entry in planner.entries.items()}
    written = project.write(ports, planner.revision, entries, dry_run)

    outcomes = {name: Outcome(name, "refused", "", [why]) for name, why in refusals.items()}
    for port in ports:
        name = port.meta.op_name
        outcomes[name] = _outcome(port, written.metas[name], written.diagnostics[name], dry_run)
    order = dict.fromkeys([*names, *outcomes])
    return [outcomes[name] for name in order], written.metas, written.diff


def verify_and_prompt(
    root: Path,
    outcomes: Sequence[Outcome],
    metas: Mapping[str, Meta],
    prefix: str,
    target: TargetSoc,
) -> None:
    """Run Tier 1 on the operators that were written whole, and give prompts to those that pass."""
    written = [outcome for outcome in outcomes if outcome.status == "ok"]
    results = Results(root, target)
    checks = tier1(root, [metas[outcome.op] for outcome in written])
    for outcome, check in zip(written, checks, strict=True):
        passed = check.status == "ok"
        results.record(outcome.op, "ported", passed, check.diagnostics, imported=check.imported)
        outcome.status = check.status
        outcome.summary += f"; {check.summary}"
        outcome.diagnostics += check.diagnostics
        if passed:
            lowered = lowered_kernels(metas[outcome.op], results.of(outcome.op))
            outcome.details |= {
                "prompts": prompts(metas[outcome.op], prefix, target.dialect),
                "lowered": lowered,
            }
            outcome.summary = "\n  ".join([outcome.summary, *described(outcome.op, lowered)])
        else:
            outcome.details["prompts"] = []


def _outcome(port: Port, meta: Meta, found: list[Diagnostic], dry_run: bool) -> Outcome:
    diagnostics = [*port.diagnostics, *found]
    failed = any(diagnostic.severity == "error" for diagnostic in diagnostics)
    summary = f"{'would be ' if dry_run else ''}ported to {meta.package}"
    if port.requires:
        summary += f", with {', '.join(port.requires)}"
    details = {**asdict(meta), "requires": port.requires, "prompts": []}
    return Outcome(meta.op_name, "failed" if failed else "ok", summary, diagnostics, details)


def _importers_of_moved(
    operators: Mapping[str, Ported], families: Mapping[str, str], names: Sequence[str]
) -> list[str]:
    """Operators that must be ported again, because one that they import changes family."""
    moved = {op for op, old in operators.items() if families.get(op) != old.meta.family}
    return [op for op, old in operators.items() if op not in names and moved & set(old.requires)]
