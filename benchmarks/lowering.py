"""Time the lowering of a project's kernels at full size, and compare the bytes that they move.

    python benchmarks/lowering.py PROJECT [OP_OR_FAMILY...]

The times are CPU time with no cache. Bytes are counted, not measured: see docs/compiler.md.
"""

from __future__ import annotations

import functools
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from tileops import sim
from tileops.catalog.ported import Meta, ported
from tileops.diagnostics import Refused
from tileops.lang import cache
from tileops.lang.choice import using
from tileops.lang.record import Call, Rehearsal
from tileops.npuir.counting import count
from tileops.npuir.targets import DEFAULT_TARGET
from tileops.port.judge.assess import Assessment, rehearse
from tileops.port.judge.capture import Capture
from tileops.port.verify.isolation import Pool, Task, available_cores

# Counting a GPU kernel steps through its serial loops, which for the longest rows is slow.
COUNT_LIMIT_SECONDS = 30
ROOFLINE_MARGIN = 1.1


def give_up(*_signal: object) -> NoReturn:
    raise TimeoutError


def gpu_bytes(call: Call) -> int | None:
    kernel = call.program.kernel
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, COUNT_LIMIT_SECONDS)
    try:
        return sim.count(kernel, call.values).bytes_moved
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@functools.cache
def measure(call: Call) -> dict[str, Any] | None:
    cache.discard(call.program.package, everything=True)
    start = time.process_time()
    try:
        entry = cache.fetch(call.program, DEFAULT_TARGET, dict(call.sizes))
    except Refused:
        return None
    seconds = time.process_time() - start
    launches = rehearse(call, entry).calls
    lowered = sum(count(c.program.kernel, [c.values], c.mode).bytes_moved for c in launches)
    return {"seconds": seconds, "lowered": lowered, "gpu": gpu_bytes(call)}


def assess(rehearsal: Rehearsal) -> Assessment:
    return Assessment([measure(call) for call in rehearsal.calls])


def task(emit: Callable[..., None], meta: dict[str, Any]) -> None:
    with using(integrated=False):
        Capture(emit, Meta(**meta), assess).run()


def worst(
    workloads: list[dict[str, Any]], base: Callable[[dict[str, Any]], Any]
) -> tuple[float, str]:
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


def main(project: str, *names: str) -> None:
    metas = [each.meta for each in ported(Path(project)).values()]
    metas = [meta for meta in metas if not names or {meta.op_name, meta.family} & {*names}]
    tasks = [Task("lowering:task", {"meta": asdict(meta)}) for meta in metas]
    seconds: list[float] = []
    lowered = above_gpu = elementwise = above_roofline = uncounted = 0
    with tempfile.TemporaryDirectory() as scratch:
        path = os.pathsep.join(
            filter(None, (str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")))
        )
        environment = {"TILEOPS_DEVICE": "sim", "TILEOPS_CACHE_DIR": scratch, "PYTHONPATH": path}
        with Pool(
            Path(project), environment, ["torch._dynamo", "tileops.lower", "lowering"]
        ) as pool:
            for index, finished in pool.run(tasks, available_cores(), 600):
                meta, workloads = metas[index], finished.of_kind("workload")
                kernels = [kernel for each in workloads for kernel in each["kernels"]]
                if not kernels or None in kernels:
                    print(f"{meta.op_name}: left out, since not every workload is lowered")
                    continue
                lowered += 1
                seconds += {kernel["seconds"] for kernel in kernels}
                uncounted += sum(gpu_total(each) is None for each in workloads)
                ratio, label = worst(workloads, gpu_total)
                if ratio > 1:
                    above_gpu += 1
                    print(f"{meta.op_name}: {ratio:.3f}x the GPU kernel's bytes at {label}")
                if meta.family == "elementwise":
                    elementwise += 1
                    ratio, label = worst(workloads, lambda each: each["roofline_bytes"])
                    if ratio > ROOFLINE_MARGIN:
                        above_roofline += 1
                        print(f"{meta.op_name}: {ratio:.3f}x the roofline's bytes at {label}")
    if not seconds:
        raise SystemExit("no operator was lowered")
    print(f"{lowered - above_gpu} of {lowered} lowered operators move no more than the GPU kernel")
    print(f"  ({uncounted} workloads were left out: their GPU kernel took too long to count)")
    near = elementwise - above_roofline
    print(f"{near} of {elementwise} elementwise ones are within {ROOFLINE_MARGIN}x the roofline")
    median, slowest = statistics.median(seconds), max(seconds)
    print(f"{len(seconds)} kernels lowered: median {median:.3f} s, slowest {slowest:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    main(*sys.argv[1:])
