"""The geometry of roofline plots: one for each device on which something was timed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tileops.catalog.standing import Standing

WIDTH, HEIGHT = 640, 320


@dataclass(frozen=True)
class Axis:
    """Whole decades, laid out from `start` to `end` pixels."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def covering(cls, values: Iterable[float], start: float, end: float) -> Axis:
        exponents = [math.log10(value) for value in values]
        return cls(math.ceil(min(exponents)) - 1, math.floor(max(exponents)) + 1, start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        return [10.0**exponent for exponent in range(self.low, self.high + 1)]


@dataclass(frozen=True)
class Point:
    op: str
    workload: str
    provider: str
    latency_ms: float
    # Operations for each byte.
    intensity: float
    tflops: float


@dataclass(frozen=True)
class Plot:
    device: str
    points: list[Point]
    x: Axis
    y: Axis
    # The roof's corners as (intensity, TFLOPS), if the device's peaks were recorded.
    roof: list[tuple[float, float]]


def plots(operators: Iterable[Standing]) -> list[Plot]:
    timings: dict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
    for standing in operators:
        for result in standing.results.values():
            for row in result.details.get("timings", ()) if result.state == "passed" else ():
                # A call that only moves data has no place on logarithmic axes.
                if all((row.get(key) or 0) > 0 for key in ("flops", "bytes", "latency_ms")):
                    timings[result.details["device"]].append((standing.op, row))
    return [_plot(device, rows) for device, rows in sorted(timings.items())]


def _plot(device: str, rows: Sequence[tuple[str, dict[str, Any]]]) -> Plot:
    points = [
        Point(
            op,
            f"{row['label']}, {row['dtype']}",
            row["provider"],
            row["latency_ms"],
            row["flops"] / row["bytes"],
            row["flops"] / row["latency_ms"] * 1e-9,
        )
        for op, row in rows
    ]
    compute, bandwidth = (
        max(row.get(peak) or 0 for _, row in rows) * 1e-12 for peak in ("peak_flops", "peak_bytes")
    )
    ridge = [compute / bandwidth] if compute and bandwidth else []
    x = Axis.covering([*(point.intensity for point in points), *ridge], 0, WIDTH)
    corners = [x.ticks[0], *ridge, x.ticks[-1]] if ridge else []
    roof = [(intensity, min(compute, intensity * bandwidth)) for intensity in corners]
    y = Axis.covering([*(point.tflops for point in points), *(top for _, top in roof)], HEIGHT, 0)
    return Plot(device, points, x, y, roof)
