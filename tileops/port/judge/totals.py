"""A workload's figures, from those of its kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tileops.cost.model import bound
from tileops.npuir.targets import TargetSoc

Facts = Mapping[str, Any]


def totals(workload: Facts, target: TargetSoc) -> dict[str, Any]:
    """A figure is None if one of the kernels lacks it."""
    kernels, time = workload["kernels"], _total(workload["kernels"], "estimated_us")
    return {
        **{name: _total(kernels, name) for name in ("counted_bytes", "counted_operations")},
        **{name: workload[name] for name in ("roofline_bytes", "scratch_bytes")},
        "estimated_us": time and round(time, 2),
        "limited_by": time and _limit(kernels),
        "bound_us": time and _bound(workload, target),
    }


def _total(kernels: Sequence[Facts], name: str) -> Any:
    counts: list[Any] = [kernel.get(name) for kernel in kernels]
    return sum(counts) if counts and None not in counts else None


def _limit(kernels: Sequence[Facts]) -> str:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[kernel["limited_by"]] += kernel["estimated_us"]
    return times.most_common(1)[0][0]


def _bound(workload: Facts, target: TargetSoc) -> float | None:
    size = workload["roofline_bytes"]
    if size is None:
        return None
    # A roofline does not say which of its bytes are written, but the kernels' proportions do.
    traffic = zip(*(kernel["traffic"] for kernel in workload["kernels"]), strict=True)
    read, written = map(sum, traffic)
    written = size * written / max(read + written, 1)
    dtype, operations = workload["dtype"].partition("-")[0], workload["roofline_operations"]
    least = bound(size - written, written, operations, dtype, target.cube_cores, target.speeds)
    return round(least, 2)
