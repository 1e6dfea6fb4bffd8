"""Plant seeded faults in ported kernels and op code, and count those that Tier 2 catches.

    python benchmarks/planted_faults PROJECT [OP...]

Without names, it draws from the operators that the project records as passing when lowered. A fault
counts if it silently changes the result of one of some random calls. The project is not changed.
"""

from __future__ import annotations

import compileall
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from faults import KINDS, Fault, faults_in

from tileops.catalog.ported import Meta
from tileops.catalog.results import Results
from tileops.port.verify.isolation import Finished, Pool, Task, available_cores, device_environment

# How many faults are tried for each one that is wanted.
_TRIES = 8
_SECONDS = 120


@contextmanager
def planted(root: Path, faults: Mapping[str, Fault]) -> Iterator[None]:
    """One fault for each operator, all at once: each is in a file that only its operator runs."""
    sound = {root / fault.path: (root / fault.path).read_text("utf-8") for fault in faults.values()}
    for fault in faults.values():
        (root / fault.path).write_text(fault.planted(sound[root / fault.path]), "utf-8")
    yield
    for file, text in sound.items():
        file.write_text(text, "utf-8")


def candidates(root: Path, recorded: Finished, rng: random.Random) -> Iterator[Fault]:
    """Faults on lines that ran, with the kinds taking turns."""
    found: list[Fault] = []
    for event in (event for event in recorded.events if "lines" in event):
        for file, lines in sorted(event["lines"].items()):
            path = Path(file).relative_to(root).as_posix()
            found += faults_in(path, Path(file).read_text("utf-8"), lines, event["defaults"])
    rng.shuffle(found)
    by_kind = [[fault for fault in found if fault.kind == kind] for kind in KINDS]
    return filter(None, itertools.chain(*itertools.zip_longest(*by_kind)))


def telling_faults(
    root: Path, metas: Mapping[str, Meta], each: int, seed: int
) -> dict[str, list[Fault]]:
    """Up to `each` faults for each operator, all of which change a result."""
    environment = device_environment("sim") | {
        "TILEOPS_KERNELS": "original",
        "PYTHONPATH": str(Path(__file__).resolve().parent),
    }
    chosen: dict[str, list[Fault]] = {name: [] for name in metas}
    with Pool(root, environment, ["torch._dynamo", "torch._inductor.config", "probe"]) as pool:

        def run(function: str, names: Sequence[str], **arguments: Any) -> dict[str, Finished]:
            fields = ({"meta": asdict(metas[name]), "file": f"{name}.pt"} for name in names)
            tasks = [Task(f"probe:{function}", given | arguments) for given in fields]
            return {names[at]: done for at, done in pool.run(tasks, available_cores(), _SECONDS)}

        waiting = {
            name: candidates(root, recorded, random.Random(f"{seed} {name}"))
            for name, recorded in run("record", list(metas), seed=seed).items()
        }
        for _ in range(_TRIES * each):
            wanting = (name for name in metas if len(chosen[name]) < each)
            faults = {name: fault for name in wanting if (fault := next(waiting[name], None))}
            with planted(root, faults):
                for name, finished in run("replay", list(faults)).items():
                    chosen[name] += [faults[name]] * len(finished.of_kind("changed"))
            click.echo(f"{sum(map(len, chosen.values()))} faults change a result", err=True)
    return chosen


def failing_stages(root: Path, names: Sequence[str]) -> dict[str, str | None]:
    """The stage of Tier 2 at which each operator stops, or None if it passes."""
    options = ["--tier=2", "--device=sim", "--no-benchmarks", f"--timeout={_SECONDS}", "--json"]
    command = [sys.executable, "-m", "tileops.port", "verify", *names, *options]
    report = subprocess.run(command, cwd=root, stdout=subprocess.PIPE).stdout if names else None
    return {
        op["op"]: None if op["status"] == "ok" else _last_stage(op)
        for op in (json.loads(report)["ops"] if report else ())
    }


def _last_stage(op: Mapping[str, Any]) -> str:
    return "comparison" if op["comparison"] else list(op["stages"])[-1]


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[OP...]", nargs=-1)
@click.option("--operators", default=48, show_default=True, help="How many to draw.")
@click.option("--each", default=5, show_default=True, help="Faults for each operator.")
@click.option("--seed", default=0, show_default=True)
def main(project: Path, names: Sequence[str], operators: int, each: int, seed: int) -> None:
    results = Results(project)
    if not names:
        passing = [
            name
            for name, operator in results.operators.items()
            if not operator.requires and getattr(results.of(name).get("lowered"), "passed", False)
        ]
        names = sorted(random.Random(seed).sample(passing, min(operators, len(passing))))
    verdicts: list[tuple[str, Fault, str | None]] = []
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(project, Path(folder, "project")).resolve()
        compileall.compile_dir(root / "tileops", quiet=2)
        metas = {name: results.operators[name].meta for name in names}
        chosen = telling_faults(root, metas, each, seed)
        for turn in range(each):
            faults = {name: own[turn] for name, own in chosen.items() if turn < len(own)}
            with planted(root, faults):
                stages = failing_stages(root, list(faults))
            verdicts += [(name, faults[name], stage) for name, stage in stages.items()]
        # The record vouches for the smoke tests. A later stage must pass without the fault too.
        late = sorted({name for name, _, stage in verdicts if stage not in ("smoke", None)})
        unsound = {name: stage for name, stage in failing_stages(root, late).items() if stage}
    for name, stage in unsound.items():
        click.echo(f"{name} is left out: it fails its {stage} stage with no fault planted")
    _report([verdict for verdict in verdicts if verdict[0] not in unsound])


def _report(verdicts: Sequence[tuple[str, Fault, str | None]]) -> None:
    click.echo("| Fault | Planted | Smoke tests | Full tests | Comparison | Survived |")
    click.echo("|---|---|---|---|---|---|")
    for kind in (*KINDS, "all"):
        counts = Counter(stage for _, fault, stage in verdicts if kind in (fault.kind, "all"))
        cells = [counts.total(), *(counts[s] for s in ("smoke", "full", "comparison", None))]
        click.echo(f"| {kind} | {' | '.join(map(str, cells))} |")
    survivors = [f"{name}: {fault}" for name, fault, stage in verdicts if stage is None]
    count = len({name for name, _, _ in verdicts})
    click.echo(
        f"\nCaught {len(verdicts) - len(survivors)} of {len(verdicts)}, in {count} operators."
    )
    click.echo("\n".join(survivors))


if __name__ == "__main__":
    main()
