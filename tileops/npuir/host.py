"""Makes this process look like an NPU host, for scripts that were written for one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tileops import ir
from tileops.diagnostics import Severity
from tileops.frontend.builder import caller
from tileops.frontend.posing import Importer, Posing, is_marked, tensors
from tileops.npuir import codes
from tileops.npuir.findings import finding, report
from tileops.npuir.standin import PACKAGES, Fork
from tileops.npuir.targets import TargetSoc


class _NpuTensors(Posing):
    kind = "npu"

    def on_device(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if func is torch.nn.functional.gelu and kwargs.get("approximate", "none") == "none":
            report(finding(codes.DEVICE_REFERENCE, "this GELU runs on the NPU.", caller()))
            kwargs["approximate"] = "tanh"
        return func(*args, **kwargs)


class _Host(Fork):
    def device(self) -> torch.device:
        return torch.device("npu" if _NpuTensors.is_active() else "cpu")

    def before_launch(self, kernel: ir.Kernel, given: Mapping[Any, Any]) -> None:
        if os.environ.get("TILELANG_ENABLE_TASKQUEUE", "true").lower() not in ("true", "1"):
            report(finding(codes.NO_TASK_QUEUE, "the task queue is off.", kernel.location))
        # Inside a custom operator or a backward pass, new tensors go unmarked.
        if not _NpuTensors.is_active() or torch._C._current_graph_task_id() != -1:
            return
        passed = {p: t for p, t in given.items() if isinstance(p, ir.Buffer) and [*tensors(t)]}
        on_host = [param.name for param, tensor in passed.items() if not is_marked(tensor)]
        if on_host:
            # With none on the NPU, the script may be meant for the simulator alone.
            severity: Severity = "error" if len(on_host) < len(passed) else "warning"
            message = f"{on_host[0]} is in the host's memory, which the NPU cannot address."
            report(finding(codes.BAD_ARGUMENT, message, kernel.location, severity))


def install(target: TargetSoc) -> None:
    """Take over `tilelang`, `torch_npu` and the device "npu" for the rest of the process."""
    fork = _Host(target=target)
    sys.meta_path.insert(0, Importer(PACKAGES, fork.module))
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", fork.npu)
    torch.Tensor.npu = lambda self, *_device, **_options: self.to("npu")  # type: ignore[attr-defined]
    torch.nn.Module.npu = lambda self, *_device: self.to("npu")  # type: ignore[attr-defined]
    torch.Tensor.is_npu = property(lambda self: self.device.type == "npu")  # type: ignore[attr-defined]
    _NpuTensors.start()
