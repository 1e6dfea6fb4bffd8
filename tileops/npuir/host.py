"""Makes this process look like an NPU host, for scripts that were written for one.

Tensors stay on the CPU. Those that a script moves to the NPU are marked, so that they report that
device and so that moving them copies, as it does between real memories.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from tileops import ir
from tileops.diagnostics import Severity
from tileops.npuir import codes
from tileops.npuir.findings import finding, report
from tileops.npuir.standin import PACKAGES, Fork
from tileops.npuir.targets import TargetSoc

_MARK = "_on_simulated_npu"


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for the fork's packages ahead of any that are installed."""

    def __init__(self, fork: Fork) -> None:
        self.fork = fork

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:  # type: ignore[override]
        if name.partition(".")[0] not in PACKAGES:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self.fork.module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A stand-in is complete when it is made."""


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)


def _is_marked(value: Any) -> bool:
    return any(hasattr(tensor.untyped_storage(), _MARK) for tensor in _tensors(value))


def _marked(value: Any) -> Any:
    for tensor in _tensors(value):
        setattr(tensor.untyped_storage(), _MARK, True)
    return value


def _is_npu(device: Any) -> bool:
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == "npu"


def _moved(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`Tensor.to`."""
    places = [
        p
        for p in (*args[:1], kwargs.get("device"))
        if isinstance(p, str | torch.device | torch.Tensor)
    ]
    to_npu = _is_npu(places[0]) or _is_marked(places[0]) if places else _is_marked(tensor)
    args = tuple("cpu" if _is_npu(arg) else arg for arg in args)
    if _is_npu(kwargs.get("device")):
        kwargs["device"] = "cpu"
    result = tensor.to(*args, **kwargs)
    if result is tensor and to_npu != _is_marked(tensor):
        result = tensor.clone()
    return _marked(result) if to_npu else result


def _caller() -> ir.Location:
    own = (Path(torch.__file__).parent, Path(__file__).parent)
    frames = reversed(traceback.extract_stack())
    frame = next(f for f in frames if not any(map(Path(f.filename).is_relative_to, own)))
    return ir.Location(frame.filename, frame.lineno or 0)


def _default_device() -> torch.device | None:
    modes = reversed(_get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


class _NpuTensors(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.to:
            return _moved(*args, **kwargs)
        if func is torch.Tensor.cpu:
            return _moved(args[0], "cpu")
        if func in _device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = _default_device()
        device = kwargs.get("device")
        on_npu = _is_marked([args, *kwargs.values()]) if device is None else _is_npu(device)
        if not on_npu:
            return func(*args, **kwargs)
        if func == torch.Tensor.device.__get__:  # type: ignore[attr-defined]
            return torch.device("npu", 0)
        if func is torch.nn.functional.gelu and kwargs.get("approximate", "none") == "none":
            report(finding(codes.DEVICE_REFERENCE, "this GELU runs on the NPU.", _caller()))
            kwargs["approximate"] = "tanh"
        if device is not None:
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        # An operation in place, such as a copy from the NPU, leaves its tensor where it was.
        return result if args and result is args[0] and device is None else _marked(result)


class _Host(Fork):
    def before_launch(self, kernel: ir.Kernel, given: Mapping[Any, Any]) -> None:
        if os.environ.get("TILELANG_ENABLE_TASKQUEUE", "true").lower() not in ("true", "1"):
            report(finding(codes.NO_TASK_QUEUE, "the task queue is off.", kernel.location))
        # Inside a custom operator or a backward pass, new tensors go unmarked.
        watching = any(isinstance(mode, _NpuTensors) for mode in _get_current_function_mode_stack())
        if not watching or torch._C._current_graph_task_id() != -1:
            return
        tensors = {p: t for p, t in given.items() if isinstance(p, ir.Buffer) and [*_tensors(t)]}
        on_host = [param.name for param, tensor in tensors.items() if not _is_marked(tensor)]
        if on_host:
            # With none on the NPU, the script may be meant for the simulator alone.
            severity: Severity = "error" if len(on_host) < len(tensors) else "warning"
            message = f"{on_host[0]} is in the host's memory, which the NPU cannot address."
            report(finding(codes.BAD_ARGUMENT, message, kernel.location, severity))


def _watch_this_thread(*_event: Any) -> None:
    """A torch function mode belongs to one thread. As a profiler, this starts each new one."""
    sys.setprofile(None)
    _NpuTensors().__enter__()


def install(target: TargetSoc) -> None:
    """Take over `tilelang`, `torch_npu` and the device "npu" for the rest of the process."""
    fork = _Host(target=target)
    sys.meta_path.insert(0, _Importer(fork))
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", fork.npu)
    torch.Tensor.npu = lambda self, *_device, **_options: self.to("npu")  # type: ignore[attr-defined]
    torch.nn.Module.npu = lambda self, *_device: self.to("npu")  # type: ignore[attr-defined]
    torch.Tensor.is_npu = property(lambda self: self.device.type == "npu")  # type: ignore[attr-defined]
    _NpuTensors().__enter__()
    threading.setprofile(_watch_this_thread)
