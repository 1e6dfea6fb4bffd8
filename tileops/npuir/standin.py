"""The fork's `tilelang` package, with the simulator where the compiler and the NPU would be."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from tileops import ir
from tileops.diagnostics import Refused
from tileops.frontend import PrimFunc, common
from tileops.lang import facades, jit
from tileops.lang.facades import Facade
from tileops.npuir import codes, machine
from tileops.npuir.dialect import T
from tileops.npuir.findings import finding
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

PACKAGES = ("tilelang", "tvm", "torch_npu")


class SimulatedKernel(jit.Compiled):
    """What the fork's `tilelang.compile` returns."""

    def __init__(self, program: jit.Program, mode: Mode, target: TargetSoc) -> None:
        super().__init__(program)
        self.kernel, self.outputs = program.kernel, program.outputs
        self.mode, self.target = mode, target

    def _launch(self, arguments: list[Any]) -> None:  # type: ignore[override]
        # Under `sim`, tensors pose as being on an NPU. The simulator needs them as they are.
        with torch._C.DisableTorchFunction():
            self.counts = machine.run(self.kernel, arguments, self.outputs, self.mode, self.target)

    def __call__(self, *inputs: Any) -> Any:
        taken = [param for at, param in enumerate(self.kernel.params) if at not in self.outputs]
        results = super().__call__(*map(_as_declared, inputs, taken), *inputs[len(taken) :])
        return results if self.outputs else None

    def get_kernel_source(self) -> str:
        return ir.show(self.kernel)


def _as_declared(argument: Any, param: ir.Buffer | ir.Var) -> Any:
    """The launcher passes a pointer, so a kernel may declare another shape for its elements."""
    shape = ir.static_shape(param.shape) if isinstance(param, ir.Buffer) else None
    if shape is None or not isinstance(argument, torch.Tensor):
        return argument
    fits = argument.is_contiguous() and argument.numel() == math.prod(shape)
    return argument.view(shape) if fits else argument


class Factory(jit.JitFunction):
    """A function under the fork's `tilelang.jit`."""

    def __init__(self, factory: Callable[..., Any], build: Callable[..., SimulatedKernel]) -> None:
        super().__init__(factory, {})
        self.build = build

    def __call__(self, *arguments: Any, **keywords: Any) -> SimulatedKernel:
        return self.build(self.get_tir(*arguments, **keywords))


def _npu_module(target: TargetSoc) -> ModuleType:
    module = ModuleType("torch.npu")
    stream = SimpleNamespace(npu_stream=0, synchronize=common.ignore)
    properties = SimpleNamespace(
        name=target.name, cube_core_num=target.cube_cores, vector_core_num=target.vector_cores
    )
    no_effect = ("set_device", "synchronize", "empty_cache", "manual_seed", "manual_seed_all")
    vars(module).update(
        dict.fromkeys(no_effect, common.ignore),
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        current_stream=lambda device=None: stream,
        device=contextlib.nullcontext,
        get_device_name=lambda device=None: target.name,
        get_device_properties=lambda device=None: properties,
    )
    return module


class Fork:
    """The stand-in packages. With no `mode`, the environment gives it, as on a device."""

    def __init__(self, mode: Mode | None = None, target: TargetSoc = DEFAULT_TARGET) -> None:
        self.mode, self.target = mode, target
        chip = Facade(
            "NPUUtils",
            get_arch=lambda: target.name,
            get_aicore_num=lambda: target.cube_cores,
            get_aicube_core_num=lambda: target.cube_cores,
            get_aivector_core_num=lambda: target.vector_cores,
            get_device_num=lambda: 1,
        )
        vars(chip)["get"] = lambda: chip
        npu_utils = Facade("tilelang.utils.npu_utils", NPUUtils=chip)
        shared = {name: getattr(facades.tilelang, name) for name in _SHARED}
        tilelang = Facade(
            "tilelang",
            language=T,
            jit=self.jit,
            compile=self.compile,
            cache=Facade("tilelang.cache", clear_cache=common.ignore),
            utils=Facade("tilelang.utils", npu_utils=npu_utils, NPUUtils=chip),
            **dict.fromkeys(("enable_cache", "disable_cache", "set_log_level"), common.ignore),
            **shared,
        )
        self.npu = _npu_module(target)
        self.packages = {
            "tilelang": tilelang,
            "tvm": Facade("tvm"),
            "torch_npu": Facade("torch_npu", npu=self.npu),
        }

    def module(self, name: str) -> Any:
        """The stand-in for a dotted name under one of `PACKAGES`."""
        package, *path = name.split(".")
        return functools.reduce(getattr, path, self.packages[package])

    def compile(
        self, func: PrimFunc, out_idx: Any = None, *, target: str = "npuir", **options: Any
    ) -> SimulatedKernel:
        if target != "npuir":
            message = f'the target is "{target}", and the simulator stands in for "npuir" only.'
            raise Refused(finding(codes.NOT_IN_DIALECT, message, func.kernel.location))
        program = jit.compile_kernel(func, out_idx, **options).program
        return SimulatedKernel(program, self.mode or Mode.current(), self.target)

    def jit(self, func: Callable[..., Any] | None = None, **options: Any) -> Any:
        if func is None:
            return functools.partial(self.jit, **options)
        return Factory(func, functools.partial(self.compile, **options))


_SHARED = ("autotune", "autotuner", "math", "cdiv", "next_power_of_2", "PassConfigKey", "transform")
