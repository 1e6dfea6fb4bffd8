"""A CUDA device for scripts that ask for one: the simulator's, with CPU tensors that pose."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tileops.device import get_device_backend
from tileops.frontend.common import ignore
from tileops.frontend.posing import Posing, marked
from tileops.port.translate import GPU_VARIABLE

_NOTHING_TO_DO = (
    *("init", "synchronize", "set_device", "set_stream", "empty_cache", "manual_seed"),
    *(
        "manual_seed_all",
        "reset_peak_memory_stats",
        "set_rng_state",
        "set_rng_state_all",
        "set_per_process_memory_fraction",
    ),
)
_NO_MEMORY = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


class CudaTensors(Posing):
    kind = "cuda"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        unpinned = {name: kwargs[name] for name in kwargs or () if name != "pin_memory"}
        return super().__torch_function__(func, types, args, unpinned)


class _Stream(contextlib.nullcontext[None]):
    """Streams and events. Every launch has ended when it returns, and takes no GPU's time."""

    cuda_stream = 0
    synchronize = wait = wait_stream = wait_event = record = record_event = staticmethod(ignore)

    def __init__(self, *_device: object, **_options: object) -> None:
        super().__init__()

    def query(self) -> bool:
        return True

    def elapsed_time(self, _end: object) -> float:
        return math.nan


class _Generators(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: object = "cpu") -> torch.Generator:
        return torch._C.Generator()


def posing(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the script's code that torch calls back, since torch leaves its modes first."""

    @functools.wraps(function)
    def inside(*arguments: Any, **keywords: Any) -> Any:
        with contextlib.nullcontext() if CudaTensors.is_active() else CudaTensors():
            return function(*marked(arguments), **keywords)

    return inside


def _register_for_cpu(register: Callable[..., None]) -> Callable[..., None]:
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        # The script's operators get CPU tensors. torch's own keep their CPU kernels.
        if library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)
        for each in (key, "CPU") if key == "CUDA" else (key,):
            register(library, op_name, posing(fn), each, **options)

    return impl


def _is_available() -> bool:
    """torch itself is told the truth, or it would go on to start the driver."""
    return not sys._getframe(1).f_code.co_filename.startswith(torch.__path__[0] + os.sep)


def _refuse_graphs(*_arguments: object, **_options: object) -> None:
    raise NotImplementedError("CUDA graphs cannot be captured in the simulator")


def install() -> None:
    """Take over the device "cuda" for the rest of the process."""
    major, minor = map(int, os.environ[GPU_VARIABLE].split("."))
    gpu = replace(get_device_backend().get_device_properties(), major=major, minor=minor)
    vars(torch.cuda).update(
        # torch's compiler tells these apart by identity.
        **{name: lambda *_, **__: None for name in _NOTHING_TO_DO},
        **{name: lambda *_, **__: 0 for name in _NO_MEMORY},
        **dict.fromkeys(("Stream", "Event", "stream", "device", "device_of"), _Stream),
        **dict.fromkeys(("current_stream", "default_stream"), _Stream),
        **dict.fromkeys(("CUDAGraph", "graph"), _refuse_graphs),
        is_current_stream_capturing=lambda: False,
        is_available=_is_available,
        get_device_capability=lambda device=None: (gpu.major, gpu.minor),
        get_device_properties=lambda device=None: gpu,
        is_bf16_supported=lambda *_, **__: True,
        device_count=lambda: 1,
        mem_get_info=lambda *_: (gpu.total_memory,) * 2,
        current_device=lambda: 0,
        get_device_name=lambda device=None: gpu.name,
        get_rng_state=lambda *_device: torch.get_rng_state(),
    )
    for marks in (torch.cuda.nvtx, torch.cuda.profiler):
        names = ("range_push", "range_pop", "range_start", "range_end", "mark", "start", "stop")
        vars(marks).update({name: lambda *_: None for name in names if hasattr(marks, name)})
    patches = {
        (torch.Tensor, "cuda"): lambda self, *_device, **_options: self.to("cuda"),
        (torch.Tensor, "is_cuda"): property(lambda self: self.device.type == "cuda"),
        (torch.Tensor, "pin_memory"): lambda self: self,
        (torch, "Generator"): _Generators("Generator", (), {}),
        (torch.library.Library, "impl"): _register_for_cpu(torch.library.Library.impl),
        (torch.autograd, "_engine_run_backward"): posing(torch.autograd._engine_run_backward),
    }
    for (owner, name), value in patches.items():
        setattr(owner, name, value)
    CudaTensors.start()
