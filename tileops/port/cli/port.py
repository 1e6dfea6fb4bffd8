"""`tileops-port OP...`"""

from __future__ import annotations

from pathlib import Path

import click

from tileops.catalog.ported import State
from tileops.npuir.targets import TargetSoc
from tileops.ownership import encoded
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.host.reading import host_of
from tileops.port.names import check_name
from tileops.port.planner import Planner, open_library
from tileops.port.porting import verify_and_prompt, write_ports
from tileops.port.project import Project
from tileops.port.prompts import path_in_repository


@click.command()
@options.operators
@options.every
@options.library
@options.project
@click.option("--family", help="The family folder for these operators. Default: the manifest's.")
@options.target
@options.path_prefix
@click.option("--dry-run", is_flag=True, help="Print the diff and write nothing.")
@click.option("--no-verify", is_flag=True, help="Skip Tier 1, and with it the prompts.")
@options.as_json
def command(
    names: tuple[str, ...],
    every: bool,
    source: Path,
    root: Path,
    family: str | None,
    target: str,
    path_prefix: str | None,
    dry_run: bool,
    no_verify: bool,
    as_json: bool,
) -> None:
    """Port operators from a GPU library, verify them (Tier 1) and print their prompts.

    Tier 1 imports the ported files, and so runs the library's code. With --no-verify or --dry-run
    the library is only read.
    """
    chip = TargetSoc.parse(target)
    if family is not None:
        check_name(family, "a family")
    with open_library(source) as library:
        project = Project(root)
        state = State(root)
        kept = {name: ported.meta.family for name, ported in state.operators.items()}
        planner = Planner(library, kept, host := host_of(state))
        chosen = options.select(names, every, planner.entries, "the GPU library")
        if every and host:
            chosen = [name for name in chosen if name not in host.operators]
        if family:
            planner.families |= dict.fromkeys(chosen, family)
        outcomes, metas, diff = write_ports(project, planner, chosen, dry_run)
        left_out = planner.unclaimed_tests(metas) if every else None
    if not (dry_run or no_verify):
        prefix = path_in_repository(root) if path_prefix is None else path_prefix
        verify_and_prompt(root, outcomes, metas, prefix, chip)
    if diff and not as_json:
        click.echo(encoded(diff), nl=False)
    blocks = (block for outcome in outcomes for block in outcome.details.get("prompts", ()))
    finish(outcomes, as_json, "\n".join(f"\n{block}" for block in blocks), left_out)
