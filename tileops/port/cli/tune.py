"""`tileops-port tune`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from tileops.catalog.ported import ported
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.outcome import Outcome
from tileops.port.tune import DEFAULT_CANDIDATES, Options, tune
from tileops.port.verify.tier2 import DEFAULT_TIMEOUT


@click.command("tune")
@options.operators
@options.every
@click.option(
    "--device", type=click.Choice(["npu"]), expose_value=False, help="Only an NPU can be timed."
)
@click.option(
    "--candidates",
    type=click.IntRange(min=1),
    default=DEFAULT_CANDIDATES,
    help=f"How many of the cost model's best schedules to time. Default: {DEFAULT_CANDIDATES}.",
)
@click.option(
    "--workloads",
    metavar="EXPRESSION",
    help="Only the benchmark cases that match, as with `pytest -k`.",
)
@options.device_target
@options.timeout("one schedule, or for simulating an original", DEFAULT_TIMEOUT)
@options.project
@options.as_json
def command(
    names: Sequence[str],
    every: bool,
    candidates: int,
    workloads: str | None,
    target: str | None,
    timeout: float | None,
    root: Path,
    as_json: bool,
) -> None:
    """Time each kernel's best schedules on an NPU, and keep the fastest that is right.

    It is kept in the project for this chip and toolchain, and later launches use it.
    """
    known = ported(root)
    metas = [known[name].meta for name in options.select(names, every, known, "this project")]
    outcomes = []
    chosen = Options(candidates, workloads, timeout or DEFAULT_TIMEOUT, target)
    for outcome in tune(root, metas, chosen):
        outcomes.append(outcome)
        for line in _lines(outcome):
            click.echo(line, err=as_json)
    finish(outcomes, as_json)


def _lines(outcome: Outcome) -> Iterator[str]:
    for workload in outcome.details["workloads"]:
        times = ", ".join(f"{tag} {time:.4g} us" for tag, time in workload["times_us"].items())
        yield f"{outcome.op} {workload['case']}{times and ': '}{times}"
        for kernel in workload["kernels"]:
            yield f"  {kernel['function']}"
            for each in kernel["candidates"]:
                mark = "*" if each["rank"] == kernel["winner"] else " "
                estimate = f"estimated {each['estimated_us']:.4g} us"
                yield f"  {mark} {each['rank']}: {estimate}; {_found(each)}"


def _found(candidate: dict[str, Any]) -> str:
    if candidate["status"] != "right":
        return "{status}: {message}".format_map(candidate)
    return "measured {kernel_us:.4g} us, or {measured_us:.4g} with the launcher".format_map(
        candidate
    )
