"""`tileops-port summary`."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from tileops.catalog.standing import Blocker, blockers, few, stage_counts
from tileops.port.cli import catalog, options

_CAUSES_SHOWN = 20


@click.command("summary")
@catalog.library
@options.target
@options.project
@options.as_json
def command(source: Path | None, target: str, root: Path, as_json: bool) -> None:
    """Count operators by stage, and rank what blocks the rest."""
    operators = catalog.load(root, source, target)
    counts, causes = stage_counts(operators), blockers(operators)
    if as_json:
        report = {
            "ops": [*map(catalog.fields, operators)],
            "stages": counts,
            "blockers": [*map(asdict, causes)],
        }
        click.echo(json.dumps(report, indent=2))
        return
    ported = sum(standing.is_ported for standing in operators)
    click.echo(
        f"{ported} of {len(operators)} operators are ported. The check of that stage is Tier 1.\n"
    )
    rows = [(stage, *figures.values()) for stage, figures in counts.items()]
    click.echo(catalog.table([("stage", *counts["ported"]), *rows]))
    if causes:
        header = ("operators", "kept from", "code", "by", "")
        click.echo("\n" + catalog.table([header, *map(_row, causes[:_CAUSES_SHOWN])]))
    if len(causes) > _CAUSES_SHOWN:
        click.echo(f"{len(causes) - _CAUSES_SHOWN} rarer causes are in the --json report.")


def _row(blocker: Blocker) -> tuple[object, ...]:
    cause = blocker.construct or textwrap.shorten(blocker.example.message, 50, placeholder=" ...")
    note = " (forecast)" if blocker.forecast else ""
    return len(blocker.operators), blocker.stage, blocker.code, cause + note, few(blocker.operators)
