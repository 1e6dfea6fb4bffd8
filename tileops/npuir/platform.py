"""What stands behind `tilelang` on a chip, as far as it can be had without one."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tileops import ir
from tileops.cost.work import Work
from tileops.diagnostics import Diagnostic
from tileops.npuir import counting, machine, metering
from tileops.npuir.checks.linting import lint
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc
from tileops.npuir.units import Unit, labelled_unit
from tileops.sim.counts import Counts

Launches = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Platform:
    """The fork's. Another dialect's package has a subclass, in a module of this name."""

    target: TargetSoc
    has_modes = True

    def equip(self, stand_in: Any) -> None:
        """Change a `Fork`'s packages to this platform's."""

    def run(
        self,
        kernel: ir.Kernel,
        arguments: Sequence[Any],
        outputs: Sequence[int],
        mode: Mode,
        out_idx: bool = True,
    ) -> Counts:
        return machine.run(kernel, arguments, outputs, mode, self.target, out_idx=out_idx)

    def unit(self, kernel: ir.Kernel, mode: Mode) -> Unit:
        return labelled_unit(kernel, mode)

    def lint(self, kernel: ir.Kernel, mode: Mode, outputs: Sequence[int] = ()) -> list[Diagnostic]:
        return lint(kernel, mode, self.target, outputs)

    def measure(
        self, kernel: ir.Kernel, launches: Launches, mode: Mode, cached: Container[str] = ()
    ) -> tuple[Counts, Work]:
        """The sum of the launches' counts, and the mean of their work."""
        return counting.count(kernel, launches, mode), self.work(kernel, launches, mode, cached)

    def work(
        self, kernel: ir.Kernel, launches: Launches, mode: Mode, cached: Container[str]
    ) -> Work:
        return metering.measure(kernel, launches, mode, self.target, cached)


@functools.cache
def platform_of(target: TargetSoc) -> Platform:
    return importlib.import_module(f"tileops.{target.dialect}.platform").Platform(target)
