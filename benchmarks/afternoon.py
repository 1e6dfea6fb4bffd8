"""Rehearse the commands for an NPU on the tests' stand-in for one, at more length than they do."""

from __future__ import annotations

import json
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.device.chip import SMALL_ROOFS, Chip
from tests.fixtures import append
from tests.probe import planted
from tests.verify.kills import verify_with_kills
from tileops.catalog.ported import ported
from tileops.npuir.targets import DEFAULT_TARGET
from tileops.port.probe import forms_by_operator
from tileops.port.probe.catalogue import PROBES
from tileops.port.sample import LIBRARY

main = click.Group(help=__doc__)


@main.command()
def differences() -> None:
    """Put every probe to a chip with ten planted differences."""
    with tempfile.TemporaryDirectory() as folder:
        done = Chip(folder, **planted.PLAN).run("probe", "--json", "--timeout", 10, cwd=folder)
    report = json.loads(done.stdout)
    found = planted.differing(report)
    named = [name for name, forms in planted.FOUND.items() if found.get(name) == forms]
    others = sorted(found.keys() - planted.FOUND.keys())
    click.echo(f"{len(report['probes'])} probes name {len(named)} of 10, and besides: {others}")


@main.command()
@click.option("--seed", default=0)
def kills(seed: int) -> None:
    """Kill `verify --all` ten times at random, on a chip where one kernel hangs and one dies."""
    rng = random.Random(seed)
    moments = [(rng.randrange(3), rng.uniform(0, 3)) for _ in range(10)]
    with tempfile.TemporaryDirectory() as folder:
        faults = [{"when": "gemm", "do": "hang"}, {"when": "vsqrt", "do": "die"}]
        chip, root = Chip(folder, faults=faults), Path(folder, "project")
        chip.run("--all", "--gpu-repo-root", LIBRARY, "--project", root, "--no-verify")
        append(root / "benchmarks/conftest.py", SMALL_ROOFS)
        arguments = ["--all", "--tier", 2, "--jobs", 1, "--timeout", 12]
        history = verify_with_kills(chip, root, arguments, moments)
    for op in history.report["ops"]:
        codes = [each["code"] for each in op["diagnostics"] if each["severity"] == "error"]
        click.echo(f"{op['op']}: {op['status']} {' '.join(codes)} {op['bundle'] or ''}")
    counts = f"{len(history.lost)} lost, {len(history.repeated)} repeated"
    click.echo(f"{history.kills} kills, {len(history.made)} results; {counts}")


@main.command()
@click.argument("project", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--step", default=1, help="Take one operator in so many.")
def forms(project: Path, step: int) -> None:
    """List the forms of a project's lowered kernels that no probe asks about."""
    metas = [operator.meta for operator in ported(project).values()][::step]
    users = defaultdict(list)
    for op, used in forms_by_operator(project, metas, DEFAULT_TARGET, 1).items():
        for form in used:
            users[form].append(op)
    missing = users.keys() - {case.form for probe in PROBES.values() for case in probe.cases}
    for form in sorted(missing):
        click.echo(f"{form}: {', '.join(users[form])}")
    click.echo(f"{len(metas)} operators use {len(users)} forms, and {len(missing)} have no probe.")


if __name__ == "__main__":
    main()
