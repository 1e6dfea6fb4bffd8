"""`tileops-port doctor`."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from tileops.port.cli import options
from tileops.port.verify.machine import examine


@click.command("doctor")
@options.project
@options.as_json
def command(root: Path, as_json: bool) -> None:
    """Say what is installed, which stages can run, and how to enable the rest.

    The exit status is 1 if something is broken, and 0 if parts are only missing.
    """
    machine = examine(root)
    if as_json:
        click.echo(json.dumps(asdict(machine), indent=2, ensure_ascii=False))
    else:
        click.echo("Installed")
        for name, found in machine.installed.items():
            click.echo(f"  {name:<25}{found or f'no: {machine.fixes.get(name, name)}'}")
        click.echo("Stages")
        for stage, blockers in machine.stages.items():
            state = f"cannot run: {', '.join(blockers)}" if blockers else "ready"
            click.echo(f"  {stage:<25}{state}")
        for diagnostic in machine.diagnostics:
            click.echo(f"{diagnostic}\n  {diagnostic.remedy}")
    sys.exit(any(diagnostic.severity == "error" for diagnostic in machine.diagnostics))
