"""Ranking implementations, best first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from tileops.catalog.implementation import Arguments, Implementation, Workload

Heuristic = Callable[[Sequence[Implementation], Arguments], Iterable[Implementation]]


def fastest(candidates: Sequence[Implementation], args: Arguments) -> list[Implementation]:
    """Those with measured times by time, then those with counts by bytes, then the others."""
    ranks: dict[Implementation, tuple[int, float]] = {}
    for order, figure in enumerate(("measured_ms", "counted_bytes")):
        costs = {
            candidate: known
            for candidate in candidates
            if candidate not in ranks
            if (known := _at_dtype(getattr(candidate.metadata, figure), args))
        }
        for candidate, known in costs.items():
            # Rivals are compared on the workloads that they have in common.
            rivals = (
                cost for other, cost in costs.items() if other.metadata.op == candidate.metadata.op
            )
            workloads = set(known).intersection(*rivals) or known
            ranks[candidate] = order, fmean(known[workload] for workload in workloads)
    return sorted(candidates, key=lambda candidate: ranks.get(candidate, (2, 0)))


def ranked(
    heuristic: Heuristic, candidates: Sequence[Implementation], args: Arguments
) -> list[Implementation]:
    """Apply a heuristic, which may reorder and prune but neither add nor repeat."""
    chosen = list(heuristic(list(candidates), args))
    unused = set(map(id, candidates))
    for implementation in chosen:
        if id(implementation) not in unused:
            raise ValueError(f"the heuristic added or repeated {implementation!r}")
        unused.remove(id(implementation))
    return chosen


def _at_dtype(costs: Mapping[Workload, float], args: Arguments) -> dict[Workload, float]:
    dtypes = set(filter(None, args.dtype_names))
    return {
        workload: cost for workload, cost in costs.items() if workload[1] in dtypes or not dtypes
    }
