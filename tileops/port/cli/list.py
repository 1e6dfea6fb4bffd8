"""`tileops-port list`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from tileops.catalog.results import STAGES
from tileops.catalog.standing import NOT_PORTED
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import catalog, options


@click.command("list")
@click.option("--family", "families", multiple=True, metavar="NAME", help="Only this family.")
@click.option(
    "--stage",
    "stages",
    multiple=True,
    type=click.Choice([NOT_PORTED, *STAGES]),
    help="Only operators whose last passed stage is this.",
)
@click.option(
    "--target", metavar="SOC", help="Only operators with a kernel for this chip, and its results."
)
@catalog.library
@options.project
@options.as_json
def command(
    families: tuple[str, ...],
    stages: tuple[str, ...],
    target: str | None,
    source: Path | None,
    root: Path,
    as_json: bool,
) -> None:
    """Show each operator's stage, from the results that `verify` and `lower` recorded."""
    chip = None if target is None else TargetSoc.parse(target)
    operators = catalog.load(root, source, target or options.chip_here())
    known = sorted({standing.family for standing in operators})
    if unknown := [family for family in families if family not in known]:
        message = f"there is no family {unknown[0]!r}, only {', '.join(known)}"
        raise click.BadParameter(message, param_hint="--family")
    chosen = [
        standing
        for standing in operators
        if not families or standing.family in families
        if not stages or standing.stage in stages
        if chip is None or any(made.is_portable_to(chip) for made in standing.providers.values())
    ]
    if as_json:
        click.echo(json.dumps({"ops": [*map(catalog.fields, chosen)]}, indent=2))
        return
    rows = [
        (
            standing.op,
            standing.family,
            standing.stage,
            *map(standing.mark, STAGES),
            "host's own"
            if standing.is_hosts_own
            else "integrated" * ("integrated" in standing.providers),
        )
        for standing in chosen
    ]
    click.echo(catalog.table([("operator", "family", "stage", *STAGES, ""), *rows]))
