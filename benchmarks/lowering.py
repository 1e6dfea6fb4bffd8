"""Time the lowering of a project's kernels at full size, and compare the bytes that they move.

    python benchmarks/lowering.py PROJECT [OP_OR_FAMILY...] [--bytes]

The times are CPU time, to lower a kernel or to refuse it. Bytes are counted, not measured: see
docs/compiler.md.
"""

from __future__ import annotations

import functools
import signal
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import click

from tileops import sim
from tileops.catalog.ported import Meta, ported
from tileops.diagnostics import Refused
from tileops.lang import cache
from tileops.lang.choice import using
from tileops.lang.record import Call, Rehearsal
from tileops.lower import lower
from tileops.npuir.counting import count
from tileops.npuir.targets import DEFAULT_TARGET
from tileops.port.judge.assess import Assessment, rehearse
from tileops.port.judge.capture import Capture
from tileops.port.verify.isolation import Pool, Task, available_cores
from tileops.port.verify.operators import family_packages

# Counting a GPU kernel steps through its serial loops, which for the longest rows is slow.
_COUNT_LIMIT_SECONDS = 30
_MARGIN, _SLOWEST = 1.1, 5

Workloads = list[dict[str, Any]]


def give_up(*_signal: object) -> NoReturn:
    raise TimeoutError


def gpu_bytes(call: Call) -> int | None:
    kernel = call.program.kernel
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _COUNT_LIMIT_SECONDS)
    try:
        return sim.count(kernel, call.values).bytes_moved
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@functools.cache
def measure(call: Call, counting: bool) -> dict[str, Any]:
    start = time.process_time()
    try:
        lower(call.program.kernel, sizes=dict(call.sizes))
    except Refused:
        counting = False
    facts = {"seconds": time.process_time() - start}
    if not counting:
        return facts
    launches = rehearse(call, cache.fetch(call.program, DEFAULT_TARGET, dict(call.sizes))).calls
    lowered = sum(count(c.program.kernel, [c.values], c.mode).bytes_moved for c in launches)
    return facts | {"lowered": lowered, "gpu": gpu_bytes(call)}


def task(emit: Callable[..., None], meta: dict[str, Any], counting: bool) -> None:
    def assess(rehearsal: Rehearsal) -> Assessment:
        return Assessment([measure(call, counting) for call in rehearsal.calls])

    with using(integrated=False):
        Capture(emit, Meta(**meta), assess).run()


def worst(workloads: Workloads, base: Callable[[dict[str, Any]], Any]) -> tuple[float, str]:
    """The highest ratio of lowered bytes to `base`, and the workload that has it."""
    ratios = (
        (sum(kernel["lowered"] for kernel in each["kernels"]) / base(each), each["label"])
        for each in workloads
        if base(each)
    )
    return max(ratios, default=(0, ""))


def gpu_total(workload: dict[str, Any]) -> int | None:
    counts = [kernel["gpu"] for kernel in workload["kernels"]]
    return None if None in counts else sum(counts)


def report_times(operators: Mapping[str, Workloads]) -> None:
    seconds = {
        f"{op} at {each['label']} {each['dtype']}": sum(
            {kernel["seconds"] for kernel in each["kernels"]}
        )
        for op, workloads in operators.items()
        for each in workloads
        if each["kernels"]
    }
    if not seconds:
        raise click.ClickException("no workload reached a kernel")
    print(f"{len(seconds)} workloads: median {statistics.median(seconds.values()):.3f} s")
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:_SLOWEST]:
        print(f"  {seconds[name]:.2f} s: {name}")


def report_bytes(operators: Mapping[str, Workloads]) -> None:
    for op, workloads in operators.items():
        if not all("lowered" in kernel for each in workloads for kernel in each["kernels"]):
            print(f"{op}: left out, since not every workload is lowered")
            continue
        bases = {"GPU kernel": gpu_total, "roofline": lambda each: each["roofline_bytes"]}
        for name, base in bases.items():
            ratio, label = worst(workloads, base)
            if ratio > _MARGIN:
                print(f"{op}: {ratio:.3f}x the {name}'s bytes at {label}")


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[OP_OR_FAMILY...]", nargs=-1)
@click.option("--bytes", "counting", is_flag=True, help="List those that move over 10% more.")
def main(project: Path, names: list[str], counting: bool) -> None:
    metas = [each.meta for each in ported(project).values()]
    metas = [meta for meta in metas if not names or {meta.op_name, meta.family} & {*names}]
    tasks = [
        Task("lowering:task", {"meta": asdict(meta), "counting": counting}, family_packages(meta))
        for meta in metas
    ]
    environment = {"TILEOPS_DEVICE": "sim", "PYTHONPATH": str(Path(__file__).resolve().parent)}
    with Pool(project, environment, ["torch._dynamo", "lowering"]) as pool:
        finished = dict(pool.run(tasks, available_cores(), 3600))
    operators = {meta.op_name: finished[at].of_kind("workload") for at, meta in enumerate(metas)}
    if counting:
        report_bytes(operators)
    report_times(operators)


if __name__ == "__main__":
    main()
