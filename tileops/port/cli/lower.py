"""`tileops-port lower`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from tileops.catalog.ported import is_host, ported
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.judge import DEFAULT_OUT, lower_operators
from tileops.port.outcome import Outcome

_LIMITS = {
    "launch": "launching",
    "memory": "memory",
    "copies": "each core's copies",
    **{unit: f"the {unit} unit" for unit in ("vector", "scalar", "cube")},
}

jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    help="Processes at once. Default: one for each core.",
)


@click.command("lower")
@options.operators
@options.every
@options.target
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help=f"Where each operator's folder of kernels goes. Default: {DEFAULT_OUT} in the project.",
)
@click.option("--install", is_flag=True, help="In a host, also make the operators use the kernels.")
@jobs_option
@options.project
@options.as_json
def command(
    names: Sequence[str],
    every: bool,
    target: str,
    out: Path | None,
    install: bool,
    jobs: int | None,
    root: Path,
    as_json: bool,
) -> None:
    """Write NPU kernels for the manifest's workloads, and ask the chip's compiler about them."""
    chip = TargetSoc.parse(target)
    selected = options.select(names, every, ported(root), "this project")
    if install and not is_host(root):
        raise click.UsageError("--install is for a host: this project lowers kernels as it runs")
    outcomes = lower_operators(root, selected, chip, out, jobs)
    if install:
        from tileops.port.judge.install import install_kernels  # It loads the porter.

        install_kernels(root, outcomes, chip, jobs)
    for outcome in outcomes:
        outcome.summary = "\n".join([outcome.summary, *_workload_lines(outcome)])
    passed = sum(outcome.status == "ok" for outcome in outcomes)
    ran = "Their tests ran in the simulator." if install else "No kernel was run."
    finish(outcomes, as_json, f"Lowered for {chip}: {passed} of {len(outcomes)}. {ran}")


def _workload_lines(outcome: Outcome) -> Iterator[str]:
    for workload in outcome.details["workloads"]:
        counted, roofline = workload["counted_bytes"], workload["roofline_bytes"]
        if counted is not None:
            facts = [f"{counted:,} bytes counted"]
            facts += [f"{counted / roofline:.2f}x the roofline's"] if roofline else []
            facts += [f"{n:,} bytes of scratch"] if (n := workload["scratch_bytes"]) else []
            yield f"  {workload['label']} {workload['dtype']}: {', '.join(facts)}"
            bound = f"; bound {least:,.1f} us" if (least := workload["bound_us"]) else ""
            limit = f"limited by {_LIMITS[workload['limited_by']]}"
            yield f"    estimate {workload['estimated_us']:,.1f} us, {limit}{bound}"
        kernels = [
            kernel
            for kernel in outcome.details["kernels"]
            if all(kernel[key] == workload[key] for key in ("label", "dtype"))
        ]
        for file, group in itertools.groupby(kernels, lambda kernel: kernel["file"]):
            sequence = list(group)
            if len(sequence) == 1 and sequence[0]["launches"] in (1, None):
                yield f"    {file}: {_verdict(sequence[0])}"
                continue
            yield f"    {file}:"
            for kernel in sequence:
                launches = f"{kernel['launches']} x {kernel['unit']}"
                yield f"      line {kernel['line']}, {launches}: {_verdict(kernel)}"


def _verdict(kernel: dict[str, Any]) -> str:
    if kernel["compiler"] != "accepted":
        return "rejected" if kernel["compiler"] == "rejected" else "compiler not run"
    used = ((name, kernel[f"{name.lower()}_bytes"]) for name in ("UB", "L1", "L0C"))
    memories = [f"{count:,} bytes of {name}" for name, count in used if count]
    buffering = "double buffered" if kernel["double_buffered"] else "single buffered"
    if kernel.get("wrapped"):
        buffering = "the GPU's kernel wrapped, with its own loads"
    verdict = "accepted, by ptoas too" if kernel.get("ptoas") == "accepted" else "accepted"
    return ", ".join([verdict, *memories, buffering, f"scalar loops: {kernel['scalar_loops']}"])
