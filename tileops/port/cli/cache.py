"""`tileops-port cache`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import click

from tileops.catalog.ported import Meta, Ported, ported
from tileops.lang import cache
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.lower import jobs_option
from tileops.port.cli.output import finish
from tileops.port.judge import captured, outcome_of
from tileops.port.outcome import Outcome
from tileops.port.walk import reachable

_STATES: tuple[cache.State, ...] = get_args(cache.State)


@click.command("cache")
@click.argument("action", type=click.Choice(["status", "warm", "clear"]))
@options.operators
@click.option("--family", help="Take every operator of this family.")
@options.every
@options.target
@jobs_option
@options.project
@options.as_json
def command(
    action: str,
    names: Sequence[str],
    family: str | None,
    every: bool,
    target: str,
    jobs: int | None,
    root: Path,
    as_json: bool,
) -> None:
    """Inspect, fill or empty the cache of lowered kernels.

    `warm` lowers the kernels of the manifest's workloads for --target. `status` with no operator
    takes them all.
    """
    chip = TargetSoc.parse(target)
    metas = _selected(root, names, family, every or (action == "status" and not (names or family)))
    outcomes = {meta.op_name: Outcome(meta.op_name) for meta in metas}
    operators = ported(root)
    packages = {name: _packages(operators, name) for name in outcomes}
    before = {name: _inventory(packages[name]) for name in outcomes}
    if action == "warm":
        for meta, finished in captured(root, metas, chip, jobs, judged=False):
            outcomes[meta.op_name] = outcome_of(meta, finished, chip)
    if action == "clear" and every:
        cache.discard_verdicts()
    for name, outcome in outcomes.items():
        for package in packages[name] if action != "status" else ():
            cache.discard(package, everything=action == "clear")
        now = _inventory(packages[name])
        outcome.details = now
        held = ", ".join(f"{now[state]} {state}" for state in _STATES if now[state]) or "empty"
        outcome.summary = f"{held}, {now['bytes']:,} bytes" if now["bytes"] else held
        if action == "warm":
            outcome.details["built"] = built = now["current"] - before[name]["current"]
            outcome.summary += f"; {built} built"
    finish(list(outcomes.values()), as_json, f"The cache is in {cache.directory()}.")


def _selected(root: Path, names: Sequence[str], family: str | None, every: bool) -> list[Meta]:
    metas = {name: operator.meta for name, operator in ported(root).items()}
    if family is None:
        return [metas[name] for name in options.select(names, every, metas, "this project")]
    if names or every:
        raise click.UsageError("--family takes the place of operator names and of --all")
    families = sorted({meta.family for meta in metas.values()})
    if family not in families:
        raise click.UsageError(f"no family {family!r}; this project has {', '.join(families)}")
    return [meta for meta in metas.values() if meta.family == family]


def _packages(operators: Mapping[str, Ported], name: str) -> list[str]:
    """Its own, and those of the operators whose kernels it launches."""
    needed = reachable([name], lambda each: operators.keys() & operators[each].requires)
    return [operators[each].meta.package.replace("/", ".") for each in needed]


def _inventory(packages: Sequence[str]) -> dict[str, int]:
    entries = [entry for package in packages for entry in cache.entries(package)]
    counts = Counter(state for _, state in entries)
    size = sum(path.stat().st_size for path, _ in entries)
    return {**{state: counts[state] for state in _STATES}, "bytes": size}
