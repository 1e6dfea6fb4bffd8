"""Stand-ins for TileLang's packages. A name that they lack is refused when a kernel uses it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import common
from .eager import EagerFunction, is_eager
from .gpu import DIALECT, tir
from .jit import Compiled, JitFunction, Launcher, Program, Unusable
from .language import Language, PrimFunc
from .values import Unavailable, Value


class Facade(Unavailable):
    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members)


class _Layouts(Facade):
    """Every layout is a hint."""

    def __getattr__(self, attribute: str) -> Any:
        super().__getattr__(attribute)
        return common.Layout


class _Jit(Facade):
    """Both the decorator and the package of that name."""

    def __init__(self, launcher: Launcher, unusable: type[Unusable]) -> None:
        super().__init__("tilelang.jit", launcher=launcher, unusable=unusable, JITImpl=JitFunction)

    def __call__(self, *functions: Any, out_idx: Any = None, **_hints: Any) -> Any:
        def decorate(function: Any) -> JitFunction:
            def build(func: PrimFunc) -> Compiled:
                return self.launcher(Program.of(func, out_idx, function))

            form = EagerFunction if is_eager(function) else JitFunction
            return form(function, build, self.unusable)

        return decorate(*functions) if functions else decorate


class _Keys(Facade):
    def __getattr__(self, attribute: str) -> Any:
        super().__getattr__(attribute)
        return attribute


def _untuned(function: Any = None, **_options: object) -> Callable[..., Any]:
    """The search is for a GPU's best configuration, so the caller's own is used."""
    return function if callable(function) else _untuned


def _next_power_of_2(value: int) -> int:
    return 1 << (value - 1).bit_length()


def _ceiling_division(dividend: Any, divisor: Any) -> Any:
    return (dividend + divisor - 1) // divisor


# The release of mainline TileLang whose types and scopes the front end follows.
VERSION = "0.1.16"

T = Language(DIALECT)
# The open launch answers the same questions as `T` does.
vars(T)["kernel"] = Facade(
    "T.kernel", KernelLaunchFrame=Facade("T.kernel.KernelLaunchFrame", Current=lambda: T)
)

_MATH = {"cdiv": _ceiling_division, "next_power_of_2": _next_power_of_2}
_PASS_KEYS = _Keys("tilelang.PassConfigKey")
_OP = Facade("tvm.ir.Op", get=str)
_TIR = Facade(
    "tvm.tirx",
    op=Facade("tvm.tirx.op", Op=_OP),
    stmt_functor=Facade("tvm.tirx.stmt_functor", ir_transform=tir.ir_transform),
    **tir.NAMES,
)

tvm = Facade(
    "tvm",
    DataType=T.dtype,
    ir=Facade("tvm.ir", Op=_OP, PrimExpr=Value),
    tir=_TIR,
    tirx=_TIR,
)
tvm_ffi = Facade("tvm_ffi")

# What `tilelang` has in either dialect.
SHARED = {
    "autotune": _untuned,
    "autotuner": Facade("tilelang.autotuner", autotune=_untuned),
    "math": Facade("tilelang.math", **_MATH),
    "PassConfigKey": _PASS_KEYS,
    "transform": Facade("tilelang.transform", PassConfigKey=_PASS_KEYS),
    **_MATH,
}


def package(launcher: Launcher, unusable: type[Unusable] = Unusable) -> Facade:
    """Mainline `tilelang`, whose kernels `launcher` runs."""

    def compile_(func: PrimFunc, out_idx: Any = None, **_hints: Any) -> Compiled:
        return launcher(Program.of(func, out_idx))

    own = {
        "jit": _Jit(launcher, unusable),
        "compile": compile_,
        "layout": _Layouts("tilelang.layout"),
    }
    return Facade("tilelang", language=T, tvm=tvm, **own, **SHARED)
