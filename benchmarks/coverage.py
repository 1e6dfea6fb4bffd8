"""Print the README's coverage table: how far each GPU library's operators get.

    python benchmarks/coverage.py July=../TileOPs-july 0.1.0=tileops-0.1.0-py3-none-any.whl

Every figure comes from the JSON report of a public command.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

Report = dict[str, dict[str, Any]]

_COLUMNS = ("Library", "Operators", "Tier 1", "Simulated", "Lowered", "Compiler-checked")


def _command(project: Path, *arguments: str) -> Report:
    command = [sys.executable, "-m", "tileops.port", *arguments, "--project", str(project)]
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, encoding="utf-8")
    if not done.stdout:
        raise click.ClickException(f"`tileops-port {arguments[0]}` gave no report")
    return {operator["op"]: operator for operator in json.loads(done.stdout)["ops"]}


def _passed(report: Report) -> list[str]:
    return [name for name, operator in report.items() if operator["status"] == "ok"]


def _accepted(operator: dict[str, Any]) -> bool:
    return {kernel["compiler"] for kernel in operator["kernels"]} == {"accepted"}


def _row(source: str, project: Path, scope: str) -> list[int]:
    def on(names: list[str], command: str, *options: str) -> Report:
        return _command(project, command, *names, *options) if names else {}

    every = _command(project, "port", "--all", "--gpu-repo-root", source)
    ported = _passed(every)
    tier2 = ("--tier", "2", "--device", "sim", scope, "--kernels")
    simulated = _passed(on(ported, "verify", *tier2, "original"))
    lowered = _passed(on(ported, "verify", *tier2, "lowered"))
    compiled = on(lowered, "lower")
    checked = [name for name in _passed(compiled) if _accepted(compiled[name])]
    return [len(names) for names in (every, ported, simulated, lowered, checked)]


@click.command(help=__doc__)
@click.argument("libraries", metavar="[LABEL=]LIBRARY...", nargs=-1, required=True)
@click.option("--full", is_flag=True, help="Run the full tests as well as the smoke tests.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Leave the ported projects in this folder, for `summary` and `report`.",
)
def main(libraries: list[str], full: bool, keep: Path | None) -> None:
    click.echo(f"| {' | '.join(_COLUMNS)} |\n|{'---|' * len(_COLUMNS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for library in libraries:
            label, _, source = (
                ("", "", library) if Path(library).exists() else library.partition("=")
            )
            label = label or Path(source).resolve().name
            project = (keep or Path(scratch)) / label
            counts = _row(source, project, "--no-benchmarks" if full else "--smoke")
            click.echo(f"| {label} | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    main()
