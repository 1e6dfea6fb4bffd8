"""`tileops-port update`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import click

from tileops.catalog.ported import state_of
from tileops.catalog.results import Results
from tileops.npuir.targets import TargetSoc
from tileops.ownership import encoded
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.host.reading import host_of
from tileops.port.planner import Planner, open_library
from tileops.port.porting import verify_and_prompt
from tileops.port.progress import progress
from tileops.port.project import Project
from tileops.port.project.update import Updated, update
from tileops.port.prompts import path_in_repository


@click.command("update")
@options.library
@options.project
@click.option("--all", "every", is_flag=True, help="Also port the operators not yet ported.")
@click.option("--drop", multiple=True, metavar="OP", help="Take this operator out of the project.")
@click.option("--restore", is_flag=True, help="Write again the generated files that you deleted.")
@click.option("--repair", is_flag=True, help="Rebuild missing or damaged state.")
@click.option("--dry-run", is_flag=True, help="Print the diff and write nothing.")
@click.option("--no-verify", is_flag=True, help="Skip Tier 1.")
@options.as_json
def command(
    source: Path,
    root: Path,
    every: bool,
    drop: tuple[str, ...],
    restore: bool,
    repair: bool,
    dry_run: bool,
    no_verify: bool,
    as_json: bool,
) -> None:
    """Move the whole project to another revision of the GPU library, keeping your edits.

    With the revision that it has, this settles the shared files after a git merge.

    Tier 1 imports the ported files, and so runs the library's code. With --no-verify or --dry-run
    the library is only read.
    """
    state = state_of(root, repair)
    if drop:
        options.select(drop, False, {*state.operators, *state.lost}, "this project")
    with open_library(source) as library:
        planner = Planner(library, host=host_of(state))
        updated = update(
            Project(root),
            planner,
            every=every,
            drop=drop,
            restore=restore,
            repair=repair,
            dry_run=dry_run,
            progress=progress,
        )
    if not (dry_run or no_verify):
        _verify(root, updated)
    outcomes = updated.outcomes
    changes = Counter(outcome.details.get("change", "refused") for outcome in outcomes)
    counts = ", ".join(f"{count} {change}" for change, count in sorted(changes.items()))
    if not as_json:
        click.echo(encoded(updated.written.diff), nl=False)
        outcomes = [outcome for outcome in outcomes if outcome.diagnostics]
    finish(outcomes, as_json, f"Revision {updated.old_revision} to {planner.revision}: {counts}.")


def _verify(root: Path, updated: Updated) -> None:
    """A merge without conflicts can still leave an edit that no longer fits the code around it."""
    results, metas = Results(root), updated.written.metas
    unchecked = [
        outcome
        for outcome in updated.outcomes
        if outcome.op in metas
        if not (result := results.of(outcome.op).get("ported")) or result.state != "passed"
    ]
    if unchecked:
        verify_and_prompt(
            root, unchecked, metas, path_in_repository(root), TargetSoc.parse(options.chip_here())
        )
