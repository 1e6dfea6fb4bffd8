"""Mainline `tilelang` as it is on a host with an Ascend 950."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

from tileops import ir
from tileops.ascend import codes, machine, metering
from tileops.ascend.checks import check
from tileops.ascend.dialect import DIALECT
from tileops.cost.work import Work
from tileops.diagnostics import Diagnostic
from tileops.frontend import Language, PrimFunc, facades
from tileops.frontend.eager import EagerFunction, is_eager
from tileops.frontend.facades import Facade
from tileops.frontend.jit import Compiled, Program
from tileops.npuir import platform
from tileops.npuir.findings import fail, finding
from tileops.npuir.mode import Mode
from tileops.npuir.standin import Factory, Fork
from tileops.npuir.units import Unit
from tileops.sim.counts import Counts

_TARGETS = ("ascend", "pto", "auto", None)


class Platform(platform.Platform):
    has_modes = False

    def equip(self, stand_in: Fork) -> None:
        """Mainline's languages and compiler. The host and its helpers stay."""

        def compile_(
            func: PrimFunc, out_idx: Any = None, target: Any = None, **_hints: Any
        ) -> Compiled:
            if func.kernel.dialect != DIALECT.name or target not in _TARGETS:
                message = "an Ascend 950 takes `tilelang.ascend.language`, for the target `ascend`."
                fail(finding(codes.MISPLACED, message, func.kernel.location))
            return stand_in.launcher(Program.of(func, out_idx))

        def jit(func: Any = None, **options: Any) -> Callable[..., Any]:
            if func is None:
                return functools.partial(jit, **options)
            build = functools.partial(compile_, **options)
            if is_eager(func):
                return EagerFunction(func, build, dialect=DIALECT)
            return Factory(func, build)

        language = Language(DIALECT, "tilelang.ascend.language")
        vars(stand_in.packages["tilelang"]).update(
            ascend=Facade("tilelang.ascend", language=language),
            language=facades.T,
            jit=jit,
            compile=compile_,
            __version__=facades.VERSION,
        )

    def run(
        self,
        kernel: ir.Kernel,
        arguments: Sequence[Any],
        outputs: Sequence[int],
        mode: Mode,
        out_idx: bool = True,
    ) -> Counts:
        return machine.run(kernel, arguments)

    def unit(self, kernel: ir.Kernel, mode: Mode) -> Unit:
        return machine.unit_of(kernel)

    def lint(self, kernel: ir.Kernel, mode: Mode, outputs: Sequence[int] = ()) -> list[Diagnostic]:
        return check(kernel)

    def measure(
        self,
        kernel: ir.Kernel,
        launches: platform.Launches,
        mode: Mode,
        cached: Container[str] = (),
    ) -> tuple[Counts, Work]:
        return metering.measure(kernel, launches, self.target, cached)
