"""`tileops-port demo`."""

from __future__ import annotations

import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from tileops.npuir.targets import DEFAULT_TARGET
from tileops.port.cli import list as listing
from tileops.port.cli import report
from tileops.port.cli.output import show
from tileops.port.judge import lower_operators
from tileops.port.outcome import Outcome
from tileops.port.planner import Planner, open_library
from tileops.port.porting import verify_and_prompt, write_ports
from tileops.port.project import Project
from tileops.port.sample import LIBRARY
from tileops.port.verify.tier2 import Options, tier2


@click.command("demo")
@click.argument(
    "root",
    metavar="[DIR]",
    required=False,
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
)
@click.pass_context
def command(context: click.Context, root: Path | None) -> None:
    """Port, lower and simulate the sample library, in DIR or else in a new temporary folder."""
    project = Project(root or Path(tempfile.mkdtemp(prefix="tileops-demo-")))
    root = project.root

    _heading(f"Porting the sample GPU library to {root}")
    with open_library(LIBRARY) as library:
        planner = Planner(library)
        ports, metas, _ = write_ports(project, planner, sorted(planner.entries))
    verify_and_prompt(root, ports, metas, "", DEFAULT_TARGET)
    names = _step(ports)

    _heading("Simulating the GPU kernels")
    _step(tier2(root, [metas[name] for name in names], Options("sim", "original", smoke=True)))

    _heading(f"Lowering them to npuir for {DEFAULT_TARGET}")
    names = _step(lower_operators(root, names))

    _heading("Simulating the npuir kernels")
    _step(tier2(root, [metas[name] for name in names], Options("sim", "lowered", smoke=True)))

    _heading("Stages. Nothing here ran on an NPU.")
    context.invoke(listing.command, root=root)
    click.echo()
    context.invoke(report.command, root=root)
    place = shlex.quote(str(root))
    click.echo(f"For a conductor's prompts: tileops-port prompts {names[0]} --project {place}")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _step(outcomes: Sequence[Outcome]) -> list[str]:
    """Show the outcomes and their errors, and give their operators if all may go on."""
    for outcome in outcomes:
        errors = [found for found in outcome.diagnostics if found.severity == "error"]
        show(replace(outcome, diagnostics=errors))
    if not outcomes or any(outcome.status != "ok" for outcome in outcomes):
        sys.exit(1)
    return [outcome.op for outcome in outcomes]
