"""Mainline `tilelang` as it is on a host with an Ascend 950."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence
from types import SimpleNamespace
from typing import Any

from tileops import ir
from tileops.ascend import codes, machine, metering
from tileops.ascend.checks import check
from tileops.ascend.dialect import DIALECT
from tileops.cost.work import Work
from tileops.diagnostics import Diagnostic
from tileops.frontend import Language, PrimFunc, facades, testing
from tileops.frontend.arguments import poisoned
from tileops.frontend.codes import INVALID_KERNEL
from tileops.frontend.eager import EagerFunction, is_eager
from tileops.frontend.facades import Facade
from tileops.frontend.jit import Compiled, Program
from tileops.npuir import platform
from tileops.npuir.findings import fail, finding, report
from tileops.npuir.mode import Mode
from tileops.npuir.standin import Factory, Fork
from tileops.npuir.units import Unit
from tileops.sim.counts import Counts

_TARGETS = ("ascend", "pto", "auto", None)
_DETAILS = (
    "dur_ns dur_us aic_total_cycles aic_mad aic_scalar aic_mte1 aic_mte2 aic_mte3 aic_fixpipe "
    "aiv_total_cycles aiv_vec aiv_scalar aiv_mte2 aiv_mte3"
)


def _do_bench(fn: Callable[[], Any], *counts: Any, **options: Any) -> Any:
    """No figure is a number: the simulator's time says nothing of the device's."""
    time = testing.do_bench(fn, *counts, **options)
    if options.get("backend") != "msprof_detail":
        return time
    rates = dict.fromkeys(("tflops", "gbps"), lambda _amount: math.nan)
    return SimpleNamespace(**dict.fromkeys(_DETAILS.split(), math.nan), **rates)


def _carver(stand_in: Fork) -> Facade:
    chip = stand_in.npu.get_device_properties()
    driver = Facade(
        "tilelang.carver.arch.driver",
        get_ascend_device_properties=lambda device_id=0: chip,
        get_ascend_device_name=lambda device_id=0: chip.name,
        get_num_cube_cores=lambda device_id=0: chip.cube_core_num,
        get_num_vector_cores=lambda device_id=0: chip.vector_core_num,
    )
    return Facade("tilelang.carver", arch=Facade("tilelang.carver.arch", driver=driver))


class Platform(platform.Platform):
    has_modes = False

    def equip(self, stand_in: Fork) -> None:
        """Mainline's languages and compiler. The host and its helpers stay."""

        def compile_(
            func: PrimFunc, out_idx: Any = None, target: Any = None, **_hints: Any
        ) -> Compiled:
            if not isinstance(func, PrimFunc):
                fail(INVALID_KERNEL.at(f"tilelang.compile takes a T.prim_func, not {func!r}."))
            if func.kernel.dialect != DIALECT.name or target not in _TARGETS:
                message = "an Ascend 950 takes `tilelang.ascend.language`, for the target `ascend`."
                fail(finding(codes.MISPLACED, message, func.kernel.location))
            return stand_in.launcher(Program.of(func, out_idx))

        def lower(func: PrimFunc, target: Any = None, **_hints: Any) -> SimpleNamespace:
            """A script may end here and claim success, so the checks cannot wait for a launch."""
            compile_(func, target=target)
            for found in check(func.kernel):
                report(found)
            return SimpleNamespace(kernel_source=func.script())

        def jit(func: Any = None, **options: Any) -> Callable[..., Any]:
            if func is None:
                return functools.partial(jit, **options)
            build = functools.partial(compile_, **options)
            if is_eager(func):
                return EagerFunction(func, build, dialect=DIALECT)
            return Factory(func, build)

        language = Language(DIALECT, "tilelang.ascend.language")
        bench = Facade("tilelang.profiler.bench", do_bench=_do_bench)
        stand_in.packages["tvm"] = facades.tvm
        vars(stand_in.packages["tilelang"]).update(
            ascend=Facade("tilelang.ascend", language=language),
            language=facades.T,
            tvm=facades.tvm,
            layout=facades.package(stand_in.launcher).layout,
            carver=_carver(stand_in),
            profiler=Facade("tilelang.profiler", bench=bench, do_bench=_do_bench),
            jit=jit,
            compile=compile_,
            lower=lower,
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
        # Tensors that pose as the device's have not been marked as unwritten yet.
        for at in outputs if out_idx else ():
            poisoned(arguments[at])
        return machine.run(kernel, arguments, outputs)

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

    def work(
        self, kernel: ir.Kernel, launches: platform.Launches, mode: Mode, cached: Container[str]
    ) -> Work:
        return self.measure(kernel, launches, mode, cached)[1]
