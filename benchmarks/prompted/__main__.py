"""Hold a project's prompts against the kernels that its tests and workloads launch.

    python benchmarks/prompted PROJECT [OP...]

Every workload and every test is rehearsed: its launches are noted, and no kernel runs. A test that
stops early for want of a result is then run in the simulator, on the original kernels.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.port.verify.isolation import Finished, Pool, Task, device_environment
from tileops.port.verify.operators import family_packages

_SECONDS = 120


def _cases(ended: Finished, outcome: str) -> list[str]:
    return [case["id"] for case in ended.of_kind("case") if case["outcome"] == outcome]


@click.command()
@click.argument("project", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("names", metavar="[OP]...", nargs=-1)
@click.option("-j", "--jobs", default=1, show_default=True)
def main(project: Path, names: Sequence[str], jobs: int) -> None:
    metas = {name: operator.meta for name, operator in ported(project).items()}
    prompted = {meta.package.replace("/", "."): meta for meta in metas.values()}
    names = names or list(metas)
    launched: dict[str, set[tuple[str, str]]] = defaultdict(set)
    faults, stopped, tests = [], defaultdict(list), 0
    environment = {
        "TILEOPS_KERNELS": "original",
        "PYTHONPATH": str(Path(__file__).parent.resolve()),
    }
    with Pool(
        project, device_environment("sim") | environment, ["torch._dynamo", "launches"]
    ) as pool:

        def run(function: str, arguments: dict[str, dict[str, object]]) -> dict[str, Finished]:
            ops = list(arguments)
            tasks = [
                Task(f"launches:{function}", arguments[op], family_packages(metas[op]))
                for op in ops
            ]
            ended = {ops[at]: each for at, each in pool.run(tasks, jobs, _SECONDS)}
            for op, each in ended.items():
                launched[op].update(map(tuple, each.of_kind("launched")))
                faults.extend(
                    f"{op}: {d.message}" for d in each.diagnostics() if d.severity == "error"
                )
            return ended

        every = {name: {"meta": asdict(metas[name])} for name in names}
        run("of_workloads", every)
        for op, ended in run("of_rehearsed_tests", every).items():
            tests += len(ended.of_kind("case"))
            if cases := _cases(ended, "failed"):
                stopped[op] = cases
        again = run("of_cases", {op: {"cases": cases} for op, cases in stopped.items()})

    failed = [case for ended in again.values() for case in _cases(ended, "failed")]
    missing = [
        f"{op} launches {function}, which has no prompt"
        for op in names
        for package, function in sorted(launched[op])
        if package not in prompted or function not in prompted[package].extracted_functions
    ]
    unlaunched = defaultdict(list)
    for op in names:
        own = {f for package, f in launched[op] if prompted.get(package) is metas[op]}
        for function in (each for each in metas[op].extracted_functions if each not in own):
            unlaunched[function].append(op)
    for function, ops in unlaunched.items():
        click.echo(f"prompted, and launched by no case: {function} of {', '.join(ops)}")
    for line in (
        *(f"stops early in the simulator too: {case}" for case in failed),
        *faults,
        *missing,
    ):
        click.echo(line)
    total = sum(len(metas[op].extracted_functions) for op in names)
    click.echo(f"{tests} tests, of which {sum(map(len, stopped.values()))} were also simulated")
    click.echo(
        f"{total} prompts: {len(missing)} missing, "
        f"{sum(map(len, unlaunched.values()))} launched by no case"
    )
    sys.exit(bool(missing or faults))


if __name__ == "__main__":
    main()
