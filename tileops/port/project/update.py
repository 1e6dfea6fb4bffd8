"""Moving a whole project to another revision of the GPU library."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace

from tileops.catalog.ported import Ported, State, state_of
from tileops.catalog.results import result_files
from tileops.catalog.stored import UNKNOWN, subject, to_json
from tileops.diagnostics import BadInput
from tileops.port.names import slug
from tileops.port.outcome import Outcome
from tileops.port.planner import Planner, Progress
from tileops.port.project.codes import HOLDS_BACK, REMOVED, RENAMED
from tileops.port.project.originals import outdated
from tileops.port.project.records import record_of, recovered
from tileops.port.project.staging import Staging
from tileops.port.project.store import Listing, Project, Written, listing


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
    repair: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Updated:
    """Port the project's operators again from the planner's library, and merge the result."""
    with project.guarded(dry_run):
        state = state_of(project.root, repair)
        new = listing({op: entry.data for op, entry in planner.entries.items()})
        state.objects.add(to_json(new))
        old, old_revision = _old_listing(state, new), state.revision or planner.revision
        families = _families(state)
        renamed = _renames((state.operators.keys() & old.keys()) - new.keys(), old, new)
        formerly = {op: op for op in families if op in new} | renamed

        # A project that holds the whole library goes on doing so.
        whole = every or _implemented(old) <= families.keys()
        wanted = [op for op in (new if whole else formerly) if op not in drop]
        wanted = [op for op in wanted if formerly.get(op) not in drop]
        for op, former in formerly.items():
            if families[former] not in (None, old.get(former, {}).get("family")):
                planner.families[op] = str(families[former])
        planner.migrates = state.is_unchecked
        ports, refusals = planner.plan(sorted(wanted), progress)
        refusals = {op: why for op, why in refusals.items() if op in _implemented(new)}
        for op, why in refusals.items():
            if op in formerly:
                message = f"{op} cannot be ported ({why.code}): {why.message}"
                raise BadInput(HOLDS_BACK.at(message, why.file, why.line))

        state.adopt([recovered(state, port) for port in ports if port.meta.op_name in state.lost])
        if dropped := (state.departed & new.keys()) - {*wanted}:
            state.adopt(_dropped_on_a_branch(state, planner, dropped))
        before = state.operators
        renamed = {op: renamed[op] for port in ports if (op := port.meta.op_name) in renamed}
        staging = Staging(state, planner.revision, to_json(new), restore)
        staging.stage(ports, before, renamed)
        for op in families:
            for path in result_files(project.root, op):
                # Tier 1 is run again on the new revision. Other results stay, and show as stale.
                redone = old_revision != planner.revision and subject(path) == "ported"
                if redone or op not in staging.metas:
                    staging.files[path] = None
        written = project.conclude(staging, dry_run)

    outcomes = [Outcome(op, "refused", "not added", [why]) for op, why in refusals.items()]
    after = State(project.root, repairing=True)
    for op in {*written.metas, *families.keys() - renamed.values()}:
        outcome = _outcome(op, renamed.get(op), before, written)
        if op in written.metas and not dry_run:
            outcome.diagnostics += outdated(after, written.metas[op])
        outcomes.append(outcome)
    return Updated(sorted(outcomes, key=lambda outcome: outcome.op), written, old_revision)


def _old_listing(state: State, new: Listing) -> Listing:
    """The operators of the library that the project was ported from."""
    keys = sorted({record.library for record in state.records})
    texts = [state.objects[key] for key in keys if not state.repairing or key in state.objects]
    return {op: entry for text in texts for op, entry in json.loads(text).items()} or new


def _dropped_on_a_branch(state: State, planner: Planner, names: Collection[str]) -> list[Ported]:
    """Records by which to find such operators' entries, which the other branch still has."""
    ports, _ = planner.plan(sorted(names))
    return [
        replace(record_of(port, "", UNKNOWN, state.objects.add), bases={})
        for port in ports
        if port.meta.op_name in names
    ]


def _families(state: State) -> dict[str, str | None]:
    """The project's operators, each with its family if that is still known."""
    on_disk = state.families_on_disk() if state.lost else {}
    recorded = {op: operator.meta.family for op, operator in state.operators.items()}
    return {**{op: on_disk.get(op) for op in state.lost}, **recorded}


def _implemented(operators: Listing) -> set[str]:
    return {op for op, entry in operators.items() if entry["status"] != "spec-only"}


def _renames(gone: Collection[str], old: Listing, new: Listing) -> dict[str, str]:
    """New names to old ones, where one operator that went resembles exactly one that came."""
    likenesses: list[Callable[[str, Mapping[str, str]], Hashable]] = [
        lambda op, entry: slug(op, None).replace("_", ""),
        lambda op, entry: entry["ref_api"] not in ("", "none") and entry["ref_api"],
    ]
    came = new.keys() - old.keys()
    renamed: dict[str, str] = {}
    for likeness in likenesses:
        went = {op: likeness(op, old[op]) for op in sorted(gone) if op not in renamed.values()}
        for former, key in went.items():
            matches = [op for op in came - renamed.keys() if likeness(op, new[op]) == key]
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
