"""`tileops-port verify`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tileops.catalog.results import Results
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.outcome import Outcome
from tileops.port.verify.tier2 import DEFAULT_TIMEOUT, Options, tier2

# A row's key, and how it is shown.
_FIGURES = {
    "latency_ms": "{:.4g} ms",
    "kernel_ms": "{:.4g} ms without the launcher",
    "msprof_ms": "{:.4g} ms by msprof",
    "tflops": "{:.3g} TFLOPS",
    "bandwidth_tbs": "{:.3g} TB/s",
    "roofline_share": "{:.1%} of roofline",
    "counted_bytes": "{:,} bytes counted",
    "counted_operations": "{:,} operations counted",
    "skipped": "skipped: {}",
}


@click.command("verify")
@options.operators
@options.every
@click.option("--tier", type=click.Choice(["1", "2"]), default="1", help="Default: 1.")
@click.option(
    "--device",
    type=click.Choice(["npu", "cuda", "sim"]),
    help="Where Tier 2 runs. Default: TILEOPS_DEVICE, or the first that is present.",
)
@click.option(
    "--kernels",
    type=click.Choice(["original", "lowered"]),
    help="Default: TILEOPS_KERNELS, or lowered except on CUDA.",
)
@options.device_target
@click.option("--smoke", is_flag=True, help="Stop after the smoke tests.")
@options.compare
@click.option("--benchmarks/--no-benchmarks", default=True, help="Run them after the tests.")
@click.option("--msprof", is_flag=True, help="On an NPU, also time kernels with msprof.")
@click.option(
    "--resume/--restart",
    default=True,
    help="On an NPU, keep what the same command finished before it was stopped.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    help="Processes at once. Default: one for each core, or for each device.",
)
@options.timeout("one case", DEFAULT_TIMEOUT)
@options.project
@options.as_json
def command(
    names: Sequence[str], every: bool, tier: str, root: Path, as_json: bool, **choices: Any
) -> None:
    """Check ported operators: their structure (tier 1) or their numbers (tier 2)."""
    chosen = Options(**choices)
    if tier == "1" and chosen != Options(
        target=chosen.target, jobs=chosen.jobs, timeout=chosen.timeout
    ):
        raise click.UsageError("Tier 1 runs no kernel: these options need --tier 2")
    results = Results(root)
    known = {name: operator.meta for name, operator in results.operators.items()}
    if tier == "2":
        known |= results.hosts_own
    elif own := [name for name in names if name in results.hosts_own]:
        raise click.UsageError(f"{own[0]} is the host's own, so it needs --tier 2")
    metas = [known[name] for name in options.select(names, every, known, "this project")]
    if tier == "1":
        from tileops.port.verify.tier1 import tier1  # It loads the rules, which Tier 2 spares.

        outcomes = tier1(root, metas, chosen.jobs, chosen.timeout)
        for each in outcomes:
            is_ok = each.status == "ok"
            results.record(each.op, "ported", is_ok, each.diagnostics, imported=each.imported)
    else:
        outcomes = tier2(root, metas, chosen)
    passed = sum(outcome.status == "ok" for outcome in outcomes)
    total = f"Tier {tier}: {passed} of {len(outcomes)} passed."
    finish(outcomes, as_json, "\n".join([*_benchmark_lines(outcomes), total]))


def _benchmark_lines(outcomes: Sequence[Outcome]) -> list[str]:
    lines = []
    for outcome in outcomes:
        case = None
        for row in outcome.details.get("benchmarks", ()):
            figures = [form.format(row[key]) for key, form in _FIGURES.items() if key in row]
            if case != row["case"]:
                case = row["case"]
                lines.append(f"{outcome.op} {case}")
            lines.append(f"  {row['tag']:<14} {', '.join(figures) or 'ran'}")
    return lines
