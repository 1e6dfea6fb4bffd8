"""Mainline `tilelang` as it is on a host with an Ascend 950."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tileops.ascend import codes
from tileops.ascend.dialect import DIALECT
from tileops.frontend import Language, PrimFunc, facades
from tileops.frontend.eager import EagerFunction, is_eager
from tileops.frontend.facades import Facade
from tileops.frontend.jit import Compiled, Program
from tileops.npuir.findings import fail, finding
from tileops.npuir.standin import Factory, Fork

_TARGETS = ("ascend", "pto", "auto", None)


def make_mainline(fork: Fork) -> None:
    """Give the stand-in mainline's languages and compiler. The host and its helpers stay."""

    def compile_(
        func: PrimFunc, out_idx: Any = None, target: Any = None, **_hints: Any
    ) -> Compiled:
        if func.kernel.dialect != DIALECT.name or target not in _TARGETS:
            message = "an Ascend 950 takes `tilelang.ascend.language`, for the target `ascend`."
            fail(finding(codes.MISPLACED, message, func.kernel.location))
        return fork.launcher(Program.of(func, out_idx))

    def jit(func: Callable[..., Any] | None = None, **options: Any) -> Any:
        if func is None:
            return functools.partial(jit, **options)
        build = functools.partial(compile_, **options)
        return (
            EagerFunction(func, build, dialect=DIALECT) if is_eager(func) else Factory(func, build)
        )

    language = Language(DIALECT, "tilelang.ascend.language")
    vars(fork.packages["tilelang"]).update(
        ascend=Facade("tilelang.ascend", language=language),
        language=facades.T,
        jit=jit,
        compile=compile_,
        __version__=facades.VERSION,
    )
