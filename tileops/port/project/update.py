"""Moving a whole project to another revision of the GPU library."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass

from tileops.catalog.ported import NOT_A_PROJECT, Ported
from tileops.catalog.results import files_under, results_folder
from tileops.diagnostics import BadInput
from tileops.port.integrate import outdated
from tileops.port.names import slug
from tileops.port.outcome import Outcome
from tileops.port.planner import Planner, Progress
from tileops.port.project.codes import HOLDS_BACK, REMOVED, RENAMED
from tileops.port.project.staging import Staging
from tileops.port.project.store import Project, Source, Written
from tileops.port.project.transaction import Transaction


@dataclass(frozen=True)
class Updated:
    outcomes: list[Outcome]
    written: Written
    old_revision: str


def update(
    project: Project,
    planner: Planner,
    *,
    every: bool = False,
    drop: Collection[str] = (),
    restore: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Updated:
    """Port the project's operators again from the planner's library, and merge the result."""
    with project.guarded(dry_run):
        old, before = project.source(), project.operators()
        if old is None:
            raise BadInput(NOT_A_PROJECT.at("no operator has been ported here.", project.root))
        new = Source.of(planner.revision, {op: e.data for op, e in planner.entries.items()})
        renamed = _renames(before.keys() - new.operators.keys(), old, new)
        formerly = {op: op for op in before if op in new.operators} | renamed

        # A project that holds the whole library goes on doing so.
        whole = every or old.implemented <= before.keys()
        wanted = [op for op in (new.operators if whole else formerly) if op not in drop]
        wanted = [op for op in wanted if formerly.get(op) not in drop]
        for op, former in formerly.items():
            if before[former].meta.family != old.operators[former]["family"]:
                planner.families[op] = before[former].meta.family
        ports, refusals = planner.plan(sorted(wanted), progress)
        refusals = {op: why for op, why in refusals.items() if op in new.implemented}
        for op, why in refusals.items():
            if op in formerly:
                message = f"{op} cannot be ported ({why.code}): {why.message}"
                raise BadInput(HOLDS_BACK.at(message, why.file, why.line))

        renamed = {op: renamed[op] for port in ports if (op := port.meta.op_name) in renamed}
        staging = Staging(Transaction(project.root), before, restore)
        staging.stage(ports, before, renamed)
        for op in before:
            for path in files_under(project.root, results_folder(op)):
                # Tier 1 is run again on the new revision. Other results stay, and show as stale.
                redone = old.revision != new.revision and path.endswith("/ported.json")
                if redone or op not in staging.metas:
                    staging.files[path] = None
        written = project.conclude(staging, new, dry_run)

    outcomes = [Outcome(op, "refused", "not added", [why]) for op, why in refusals.items()]
    for op in {*written.metas, *before.keys() - renamed.values()}:
        outcome = _outcome(op, renamed.get(op), before, written)
        if op in written.metas and not dry_run:
            outcome.diagnostics += outdated(project.root, written.metas[op])
        outcomes.append(outcome)
    return Updated(sorted(outcomes, key=lambda outcome: outcome.op), written, old.revision)


def _renames(gone: Collection[str], old: Source, new: Source) -> dict[str, str]:
    """New names to old ones, where one operator that went resembles exactly one that came."""
    likenesses: list[Callable[[str, Mapping[str, str]], Hashable]] = [
        lambda op, entry: slug(op, None).replace("_", ""),
        lambda op, entry: entry["ref_api"] not in ("", "none") and entry["ref_api"],
    ]
    came = new.operators.keys() - old.operators.keys()
    renamed: dict[str, str] = {}
    for likeness in likenesses:
        went = {
            op: likeness(op, old.operators[op]) for op in sorted(gone) if op not in renamed.values()
        }
        for former, key in went.items():
            matches = [op for op in came - renamed.keys() if likeness(op, new.operators[op]) == key]
            if key and len(matches) == 1 and list(went.values()).count(key) == 1:
                renamed[matches[0]] = former
    return renamed


def _outcome(
    op: str, former: str | None, before: Mapping[str, Ported], written: Written
) -> Outcome:
    found = list(written.diagnostics[op])
    if op not in written.metas:
        change, found = "removed", [REMOVED.at(f"{op} is no longer in the project."), *found]
    elif former:
        news = RENAMED.at(f"{former} is now {op}.")
        change, found = "renamed", [news, *found, *written.diagnostics[former]]
    elif op not in before:
        change = "added"
    else:
        touched = {*before[op].files, *before[op].shared}.intersection(written.changed)
        change = "updated" if touched else "unchanged"
    failed = any(diagnostic.severity == "error" for diagnostic in found)
    details = {"change": change, "renamed_from": former}
    return Outcome(op, "failed" if failed else "ok", change, found, details)
