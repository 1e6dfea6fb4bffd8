"""The constants of the cost model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Speeds:
    """Of an Ascend 910B. Times are in microseconds, and rates are for one of them."""

    # From the chip's data sheet.
    cycles: float = 1800
    l2_bytes: float = 192 << 20
    # From one timing: `T.arange` takes 1.05 ns for an element.
    scalar_cycles: float = 1.9
    # Fitted to other people's timings by benchmarks/cost_model.py.
    launch: float = 2.2
    block: float = 0.85
    memory_bytes: float = 1.32e6
    core_bytes: float = 88e3
    wait: float = 0.3
    issue_cycles: float = 26

    @property
    def cached_bytes(self) -> float:
        """What is written stays in L2, which it shares with what is read."""
        return self.l2_bytes / 2


# A 950DT. Its clock follows from a peak of 432 TFLOPS, and the next three are fitted to timings of
# products. None of its vector kernels has been used, so the rest are the 910B's.
SPEEDS_950 = Speeds(
    cycles=1648, l2_bytes=128 << 20, launch=4.0, memory_bytes=3.0e6, core_bytes=150e3
)
