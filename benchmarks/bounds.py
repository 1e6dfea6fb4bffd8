"""Rank a project's operators by how far their largest workload's estimate is from its bound.

    python benchmarks/bounds.py PROJECT

It reads what `tileops-port lower` has recorded. These are estimates: see docs/speed.md.
"""

from __future__ import annotations

from pathlib import Path

import click

from tileops.catalog.results import Results

NEAR = 1.5


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(project: Path) -> None:
    results, rows = Results(project), []
    for op in results.operators:
        result = results.of(op).get("compiler-checked")
        bounded = (
            [w for w in result.details.get("workloads", ()) if w["bound_us"]] if result else []
        )
        if result and result.state == "passed" and bounded:
            largest = max(bounded, key=lambda each: (each["bound_us"], each["estimated_us"]))
            is_vector = all(kernel["unit"] == "vector" for kernel in result.details["kernels"])
            rows.append((largest["estimated_us"] / largest["bound_us"], op, is_vector, largest))
    click.echo("| Operator | Workload | Estimate, us | Over the bound | Limited by |")
    click.echo("|---|---|---|---|---|")
    for ratio, op, _, each in sorted(rows, reverse=True):
        workload, time = f"{each['label']} {each['dtype']}", each["estimated_us"]
        click.echo(f"| {op} | {workload} | {time:,.0f} | {ratio:.2f} | {each['limited_by']} |")
    for name, wanted in (("vector", True), ("matrix", False)):
        ratios = [ratio for ratio, _, is_vector, _ in rows if is_vector == wanted]
        near = sum(ratio <= NEAR for ratio in ratios)
        click.echo(f"{near} of {len(ratios)} {name} operators are within {NEAR}x of their bound.")


if __name__ == "__main__":
    main()
