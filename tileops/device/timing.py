"""The benchmark timer: events on a device, and counts on the simulator."""

from __future__ import annotations

import functools
import math
import os
import pkgutil
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tileops.device import get_device_backend, msprof
from tileops.device.baselines import BaselineSkipped
from tileops.device.launches import Launch, listening

Row = dict[str, Any]

WARM_UPS = 5
REPEATS = 30

# The roofs are measured with a copy far larger than any L2 cache, and a square fp16 product.
_COPY_BYTES = 1 << 30
_PRODUCT_SIDE = 8192

# Every row of this process, for whoever runs the benchmarks to collect.
published: list[Row] = []


@dataclass(frozen=True)
class Measurement:
    """`latency_ms` is NaN where nothing was timed: on the simulator, or for a skipped baseline."""

    latency_ms: float = math.nan
    facts: Row = field(default_factory=dict)

    def row(self, flops: float | None, memory: float | None) -> Row:
        """A report's row, given what the roofline says that one call computes and moves."""
        row = {"latency_ms": self.latency_ms, **self.facts}
        if "skipped" in row:
            return row
        row |= {"flops": flops, "bytes": memory}
        if self.latency_ms > 0:
            seconds = self.latency_ms * 1e-3
            peak_flops, peak_bytes = _roofs()
            least = max((flops or 0) / peak_flops, (memory or 0) / peak_bytes)
            row |= {
                "tflops": flops and flops / seconds * 1e-12,
                "bandwidth_tbs": memory and memory / seconds * 1e-12,
                "roofline_share": least / seconds or None,
                "peak_flops": peak_flops,
                "peak_bytes": peak_bytes,
            }
        return {key: value for key, value in row.items() if value is not None}


def measure(function: Callable[..., Any], *inputs: Any) -> Measurement:
    """Time `function(*inputs)` on the device, or run it once on the simulator."""
    call = functools.partial(function, *inputs)
    launches: list[Launch] = []
    try:
        with listening(launches.append):
            call()
    except BaselineSkipped as skipped:
        return Measurement(facts={"skipped": skipped.msg})
    facts: Row = {}
    if launches:
        facts["kernels"] = "+".join(sorted({launch.kernels for launch in launches}))
    if get_device_backend().is_simulator:
        if launches:
            facts["counted_bytes"] = sum(launch.bytes_moved or 0 for launch in launches)
            facts["counted_operations"] = sum(launch.operations or 0 for launch in launches)
        return Measurement(facts={"timing": "none (simulator)", **facts})
    if launches and os.environ.get(msprof.MODE) == "msprof":
        facts["msprof_ms"] = msprof.kernel_time_ms(call, [launch.symbol for launch in launches])
    latency = event_time_ms(call)
    if count := sum(launch.device == "npu" for launch in launches):
        # Not imported, since hosts get a copy of this module. They note no launch on an NPU.
        launcher_time_ms = pkgutil.resolve_name("tileops.device.idle:launcher_time_ms")
        facts["launcher_ms"] = min(count * launcher_time_ms(), latency)
        facts["kernel_ms"] = latency - facts["launcher_ms"]
    return Measurement(latency, {"timing": "events", **facts})


def compare(
    functions: Mapping[str, Any], *inputs: Any, roofline: Callable[[], tuple[float, float]]
) -> dict[str, Row]:
    """Measure and publish each implementation: a callable, or a callable and its own inputs.

    `roofline` is asked afterwards, since an operator learns its shapes from its first call.
    """
    with torch.no_grad():
        measurements = {
            tag: measure(entry[0], *entry[1])
            if isinstance(entry, tuple)
            else measure(entry, *inputs)
            for tag, entry in functions.items()
        }
    rows = {tag: measurement.row(*roofline()) for tag, measurement in measurements.items()}
    for tag, row in rows.items():
        publish(tag, row)
    return rows


def publish(tag: str, row: Row) -> None:
    """Make a row known to `tileops-port verify`, and print it for `pytest -s`."""
    known = {key: value for key, value in row.items() if value == value}  # NaN: not measured.
    published.append({"tag": tag, **known})
    print(f"{tag}: " + ", ".join(f"{key}={value}" for key, value in known.items()))


def event_time_ms(call: Callable[[], Any]) -> float:
    """The median over calls that each start with a cold L2 cache."""
    backend = get_device_backend()
    for _ in range(WARM_UPS):
        call()
    backend.synchronize()
    brackets = []
    for _ in range(REPEATS):
        start, end = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
        backend.cache_flush()
        start.record()
        call()
        end.record()
        brackets.append((start, end))
    backend.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in brackets)


@functools.cache
def _roofs() -> tuple[float, float]:
    """The operations and the bytes per second that torch's own kernels reach on this device."""
    device = get_device_backend().name
    matrix = torch.randn(_PRODUCT_SIDE, _PRODUCT_SIDE, dtype=torch.float16, device=device)
    product_ms = event_time_ms(lambda: matrix @ matrix)
    source = torch.zeros(_COPY_BYTES // 4, dtype=torch.float32, device=device)
    target = torch.empty_like(source)
    copy_ms = event_time_ms(lambda: target.copy_(source))
    return 2 * _PRODUCT_SIDE**3 / product_ms * 1e3, 2 * _COPY_BYTES / copy_ms * 1e3
