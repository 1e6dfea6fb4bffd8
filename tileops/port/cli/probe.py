"""`tileops-port probe`."""

from __future__ import annotations

import fnmatch
import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.catalog.stored import STATE
from tileops.npuir.targets import TargetSoc
from tileops.npuir.toolchain import versions
from tileops.port import probe
from tileops.port.cli import options
from tileops.port.cli.output import show_diagnostics
from tileops.port.probe.catalogue import PROBES
from tileops.port.probe.questions import Probe, Turn


@click.command("probe")
@click.argument("patterns", metavar="[PROBE]...", nargs=-1)
@click.option(
    "--device",
    type=click.Choice(["npu", "sim"]),
    help="Default: TILEOPS_DEVICE, or the first that is present. On sim, the probes are checked.",
)
@options.device_target
@click.option("--safe", is_flag=True, help="Leave out the probes that may fault or hang the card.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), help="Safe probes at once. Default: up to 8."
)
@options.timeout("one kernel", probe.DEFAULT_TIMEOUT)
@options.project
@options.as_json
def command(
    patterns: Sequence[str],
    device: str | None,
    target: str | None,
    safe: bool,
    jobs: int | None,
    timeout: float | None,
    root: Path,
    as_json: bool,
) -> None:
    """Ask the chip what the simulator assumes, one small kernel at a time.

    PROBE is a name or a pattern, such as 'trap-*'. A difference names the project's operators that
    rely on its form. The exit status is 1 unless every probe agrees.
    """
    chosen = [each for each in _named(patterns) if not safe or each.turn < Turn.MAY_FAULT]
    if not chosen:
        raise click.UsageError("--safe leaves none of these probes")
    metas = [operator.meta for operator in ported(root).values()] if (root / STATE).is_dir() else []

    def show(answer: probe.Answer) -> None:
        click.echo("\n".join(_lines(answer)), err=as_json)

    session = probe.run(chosen, device, target, jobs, timeout or probe.DEFAULT_TIMEOUT, show)
    setup = session.setup
    differing = [each for each in session.answers if any(d["form"] for d in each.differences)]
    if differing and metas and setup.device == "npu":
        used = probe.forms_by_operator(root, metas, TargetSoc.parse(setup.model), jobs)
        for answer in differing:
            forms = {difference["form"] for difference in answer.differences}
            answer.operators = sorted(name for name in used if used[name] & forms)
    if as_json:
        report = {"format": 1, "device": setup.device, "device_name": setup.model}
        found = {"probes": session.answers, "diagnostics": session.diagnostics}
        click.echo(
            json.dumps({**report, "versions": versions(), **found}, indent=2, default=asdict)
        )
    else:
        for answer in differing if metas else ():
            click.echo(
                f"{answer.name} bears on {', '.join(answer.operators) or 'no operator here'}."
            )
        counts = Counter(answer.status for answer in session.answers)
        total = ", ".join(f"{status}: {count}" for status, count in counts.items())
        click.echo(f"{len(session.answers)} probes on {setup.device} ({setup.model}); {total}.")
    show_diagnostics(session.diagnostics, err=True)
    sys.exit(bool(session.diagnostics) or any(each.status != "agrees" for each in session.answers))


def _named(patterns: Sequence[str]) -> list[Probe]:
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(PROBES, pattern)]:
        raise click.UsageError(f"no probe matches {unknown[0]!r}; they are {', '.join(PROBES)}")
    names = {name for pattern in patterns or "*" for name in fnmatch.filter(PROBES, pattern)}
    return [each for name, each in PROBES.items() if name in names]


def _lines(answer: probe.Answer) -> list[str]:
    head = f"[{answer.status}] {answer.name}"
    if answer.differences:
        found = (": ".join(filter(None, each.values())) for each in answer.differences)
        return [f"{head}: {answer.question}", *(f"  {line}" for line in found)]
    if "measured_us" in answer.figures:
        head += ": {measured_us:.4g} us measured, {estimated_us:.4g} estimated".format_map(
            answer.figures
        )
    return [head]
