"""`tileops-port prompts OP...`"""

from __future__ import annotations

from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.outcome import Outcome
from tileops.port.porting import verify_and_prompt
from tileops.port.prompts import path_in_repository


@click.command()
@options.operators
@options.every
@options.target
@options.project
@options.path_prefix
@options.as_json
def command(
    names: tuple[str, ...],
    every: bool,
    target: str,
    root: Path,
    path_prefix: str | None,
    as_json: bool,
) -> None:
    """Print the prompts of ported operators again, if they still pass Tier 1."""
    metas = {name: operator.meta for name, operator in ported(root).items()}
    chosen = options.select(names, every, metas, "this project")
    outcomes = [Outcome(name, summary=f"in {metas[name].package}") for name in chosen]
    prefix = path_in_repository(root) if path_prefix is None else path_prefix
    verify_and_prompt(root, outcomes, metas, prefix, TargetSoc.parse(target))
    blocks = (block for outcome in outcomes for block in outcome.details["prompts"])
    finish(outcomes, as_json, "\n".join(f"\n{block}" for block in blocks))
