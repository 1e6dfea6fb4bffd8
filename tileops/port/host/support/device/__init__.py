"""The project's device back end, with the members of `torch.cuda` that ported code also asks for.

A member that is not defined here is the project's, or else torch's.
"""

from __future__ import annotations

import contextlib
from types import SimpleNamespace
from typing import Any

import torch

from tileops.device import get_device_backend as get_project_backend

# Host code picks kernels by CUDA architecture. Those for this one use no Hopper instruction.
_CAPABILITY = (8, 0)
# An Ascend 910B: a multiprocessor is a vector core, and shared memory is its unified buffer.
_VECTOR_CORES = 48
_UB_BYTES = 192 * 1024


class DeviceBackend:
    OutOfMemoryError = torch.OutOfMemoryError

    def __getattr__(self, member: str) -> Any:
        backend = get_project_backend()
        return getattr(backend if hasattr(backend, member) else self._api, member)

    @property
    def _api(self) -> Any:
        return torch.cuda if self.name == "cuda" else getattr(torch, "npu", torch.cpu)

    @property
    def kind(self) -> str:
        return "sim" if self.is_simulator else self.name

    @property
    def is_simulator(self) -> bool:
        return self.name == "cpu"

    def is_device_tensor(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == self.name

    def device(self, device: Any) -> contextlib.AbstractContextManager[Any]:
        if device is None or self.is_simulator:
            return contextlib.nullcontext()
        return self._api.device(device)

    def record_stream(self, tensor: torch.Tensor, stream: Any) -> None:
        if not self.is_simulator:
            tensor.record_stream(stream)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return torch.cuda.get_device_capability(device) if self.name == "cuda" else _CAPABILITY

    def sm_version(self, device: Any = None) -> int:
        major, minor = self.get_device_capability(device)
        return major * 10 + minor

    def get_device_properties(self, device: Any = None) -> Any:
        if self.name == "cuda":
            return torch.cuda.get_device_properties(device)
        ask = getattr(self._api, "get_device_properties", None)
        chip = ask and ask(device)
        return SimpleNamespace(
            name=getattr(chip, "name", "CPU"),
            total_memory=getattr(chip, "total_memory", 64 << 30),
            L2_cache_size=getattr(chip, "L2_cache_size", 192 << 20),
            multi_processor_count=getattr(chip, "vector_core_num", _VECTOR_CORES),
            shared_memory_per_block=_UB_BYTES,
            shared_memory_per_block_optin=_UB_BYTES,
            shared_memory_per_multiprocessor=_UB_BYTES,
            major=_CAPABILITY[0],
            minor=_CAPABILITY[1],
            warp_size=32,
            max_threads_per_block=1024,
            max_threads_per_multi_processor=2048,
            regs_per_multiprocessor=65536,
        )

    def multiprocessor_count(self, device: Any = None) -> int:
        return self.get_device_properties(device).multi_processor_count

    def shared_memory_budget(self, device: Any = None) -> int:
        return self.get_device_properties(device).shared_memory_per_block_optin

    def cache_flush(self) -> None:
        size = self.get_device_properties().L2_cache_size
        torch.empty(size, dtype=torch.int8, device=self.name).zero_()

    def env_metadata(self) -> dict[str, str]:
        model = self.get_device_properties().name
        return {"device": self.name, "model": model, "torch": torch.__version__}


_BACKEND = DeviceBackend()


def get_device_backend() -> DeviceBackend:
    return _BACKEND
