"""Fit the cost model's constants to other people's device timings, and judge it on unseen ones.

    python benchmarks/cost_model.py

Each line of device_times.jsonl has a published time, and the work that `npuir.metering` measured of
the kernel that was timed. Every operator in turn is left out of the fit, and then estimated.
"""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tileops.cost.model import estimate
from tileops.cost.speeds import Speeds
from tileops.cost.work import Core, Work
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

# Where each fit starts: round figures from the tuning logs, so that it knows nothing of the last.
START = {
    "launch": 2.0,
    "block": 1.0,
    "memory_bytes": 1.35e6,
    "core_bytes": 85e3,
    "wait": 0.3,
    "issue_cycles": 30,
}
_FACTORS = (1.2, 1.05, 1.01)


@dataclass(frozen=True)
class Timing:
    op: str
    shape: str
    dtype: str
    # "after" for the kernel that its tuning ended with.
    stage: str
    chip: TargetSoc
    microseconds: float
    launches: list[Work]

    @property
    def case(self) -> tuple[str, str, str]:
        return self.op, self.shape, self.dtype

    def estimate(self, speeds: Speeds = DEFAULT_TARGET.speeds) -> float:
        """`speeds` are the default chip's. Another has its share of that bandwidth."""
        share = self.chip.speeds.memory_bytes / DEFAULT_TARGET.speeds.memory_bytes
        own = replace(speeds, memory_bytes=speeds.memory_bytes * share)
        return sum(estimate(work, own).microseconds for work in self.launches)

    def ratio(self, speeds: Speeds) -> float:
        return self.estimate(speeds) / self.microseconds


def timings() -> list[Timing]:
    lines = Path(__file__).with_name("device_times.jsonl").read_text("utf-8").splitlines()
    return [
        Timing(
            *(row[name] for name in ("op", "shape", "dtype", "stage")),
            TargetSoc.parse(row["chip"]),
            row["microseconds"],
            [
                Work(**work | {unit: Core(**work.get(unit, {})) for unit in ("vector", "cube")})
                for work in row["launches"]
            ],
        )
        for row in map(json.loads, lines)
    ]


def fitted(known: Sequence[Timing]) -> Speeds:
    """One constant at a time, to the least sum of absolute logarithmic errors."""

    def loss(speeds: Speeds) -> float:
        return sum(abs(math.log(each.ratio(speeds))) for each in known)

    best = Speeds(**START)
    for factor in _FACTORS:
        before = None
        while before != best:
            before = best
            for name in START:
                values = (getattr(best, name) * change for change in (1, factor, 1 / factor))
                best = min((replace(best, **{name: value}) for value in values), key=loss)
    return best


def summary(errors: Sequence[float]) -> str:
    near = sum(error <= 0.35 for error in errors)
    return f"{len(errors)} | {statistics.median(errors):.1%} | {near} ({near / len(errors):.0%})"


def main() -> None:
    every, errors = timings(), []
    print("| Left out | Timings | Median error | Within 35% |\n|---|---|---|---|")
    for op in dict.fromkeys(each.op for each in every):
        speeds = fitted([each for each in every if each.op != op])
        own = [abs(each.ratio(speeds) - 1) for each in every if each.op == op]
        print(f"| {op} | {summary(own)} |")
        errors += own
    print(f"| All | {summary(errors)} |\n\nFitted to all of them: {fitted(every)}")


if __name__ == "__main__":
    main()
