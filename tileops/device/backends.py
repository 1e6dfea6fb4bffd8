"""The NPU, CUDA and simulator back ends.

A member that `torch.cuda` also has takes the same arguments, so ported host code only changes
the object that it asks.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tileops.npuir.targets import ANY_TARGET, DEFAULT_TARGET

Device = torch.device | str | int | None

# Host code picks kernels by CUDA architecture. Off CUDA it is told the oldest that TileOPs
# supports, whose kernels use no Hopper instruction and so are the ones that can be lowered.
PORTABLE_CAPABILITY = (8, 0)


@dataclass(frozen=True)
class DeviceProperties:
    """An Ascend chip, in the terms that the GPU kernels' tiling heuristics ask for.

    A multiprocessor is a vector core, and shared memory is its unified buffer. The chip has no
    threads or registers to count: those fields are the portable architecture's, and only shape
    the thread model that lowering removes.
    """

    name: str
    total_memory: int
    L2_cache_size: int
    multi_processor_count: int
    shared_memory_per_block: int = ANY_TARGET.ub_bytes
    shared_memory_per_block_optin: int = ANY_TARGET.ub_bytes
    shared_memory_per_multiprocessor: int = ANY_TARGET.ub_bytes
    major: int = PORTABLE_CAPABILITY[0]
    minor: int = PORTABLE_CAPABILITY[1]
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536


class DeviceBackend:
    """A kind of device, answering through torch's module for it."""

    kind: ClassVar[str]  # What TILEOPS_DEVICE calls it.
    name: ClassVar[str]  # What torch calls it.
    is_simulator: ClassVar[bool] = False
    OutOfMemoryError = torch.OutOfMemoryError

    @property
    def _api(self) -> Any:
        return getattr(torch, self.kind)

    def is_available(self) -> bool:
        return self._api.is_available()

    def is_device_tensor(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == self.name

    def device_count(self) -> int:
        return self._api.device_count()

    def current_device(self) -> int:
        return self._api.current_device()

    def set_device(self, device: Device) -> None:
        self._api.set_device(device)

    def device(self, device: Device) -> contextlib.AbstractContextManager[Any]:
        """A context in which `device` is the current one."""
        return self._api.device(device)

    def get_device_name(self, device: Device = None) -> str:
        return self._api.get_device_name(device)

    def get_device_properties(self, device: Device = None) -> DeviceProperties:
        return self._api.get_device_properties(device)

    def get_device_capability(self, device: Device = None) -> tuple[int, int]:
        return PORTABLE_CAPABILITY

    def sm_version(self, device: Device = None) -> int:
        """The architecture that kernels are picked for, as `major * 10 + minor`."""
        major, minor = self.get_device_capability(device)
        return major * 10 + minor

    def multiprocessor_count(self, device: Device = None) -> int:
        return self.get_device_properties(device).multi_processor_count

    def shared_memory_budget(self, device: Device = None) -> int:
        """The bytes of on-chip memory that one block may use."""
        return self.get_device_properties(device).shared_memory_per_block_optin

    def synchronize(self, device: Device = None) -> None:
        self._api.synchronize(device)

    def current_stream(self, device: Device = None) -> torch.Stream:
        return self._api.current_stream(device)

    def is_current_stream_capturing(self) -> bool:
        return self._api.is_current_stream_capturing()

    def record_stream(self, tensor: torch.Tensor, stream: torch.Stream) -> None:
        tensor.record_stream(stream)

    def Event(self, enable_timing: bool = False) -> torch.Event:
        return self._api.Event(enable_timing=enable_timing)

    def empty_cache(self) -> None:
        self._api.empty_cache()

    def cache_flush(self) -> None:
        """Evict the L2 cache by writing a buffer of its size."""
        size = self.get_device_properties().L2_cache_size
        torch.empty(size, dtype=torch.int8, device=self.name).zero_()

    def manual_seed_all(self, seed: int) -> None:
        self._api.manual_seed_all(seed)

    @property
    def default_generators(self) -> Any:
        return self._api.default_generators

    def supports_profiler(self) -> bool:
        return not self.is_simulator

    def env_metadata(self) -> dict[str, str]:
        """What a report needs to say where its figures come from."""
        return {"device": self.kind, "model": self.get_device_name(), "torch": torch.__version__}


class NPUBackend(DeviceBackend):
    kind = name = "npu"

    def is_available(self) -> bool:
        if not hasattr(torch, "npu"):
            if importlib.util.find_spec("torch_npu") is None:
                return False
            importlib.import_module("torch_npu")  # Importing it adds torch.npu.
        return super().is_available()

    def device(self, device: Device) -> contextlib.AbstractContextManager[Any]:
        # torch.cuda.device(None) does nothing; torch_npu's would look up the current device.
        return contextlib.nullcontext() if device is None else super().device(device)

    def get_device_properties(self, device: Device = None) -> DeviceProperties:
        chip = self._api.get_device_properties(device)
        return DeviceProperties(
            chip.name, chip.total_memory, chip.L2_cache_size, chip.vector_core_num
        )

    def env_metadata(self) -> dict[str, str]:
        version = importlib.import_module("torch_npu").__version__
        return {**super().env_metadata(), "torch_npu": version}


class CUDABackend(DeviceBackend):
    kind = name = "cuda"

    def get_device_capability(self, device: Device = None) -> tuple[int, int]:
        return self._api.get_device_capability(device)

    def env_metadata(self) -> dict[str, str]:
        return {**super().env_metadata(), "cuda": str(torch.version.cuda)}


class _CounterGenerator:
    """torch's CPU generator, as the seed and offset that a counter-based kernel asks for."""

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_offset(self) -> int:
        # Drawn, so that it moves on with every use and starts again with every new seeding.
        return 4 * int(torch.randint(1 << 28, ()))

    def set_offset(self, offset: int) -> None:
        """`get_offset` has already moved on."""


class CPUBackend(DeviceBackend):
    """The simulator: CPU tensors, and the tile sizes that an Ascend 910B would be given."""

    kind = "sim"
    name = "cpu"
    is_simulator = True

    def __init__(self) -> None:
        # Imported here, so that a run on a device never loads the simulator.
        from tileops.sim.products import widen_half_products

        widen_half_products()

    @property
    def _api(self) -> Any:
        return torch.cpu

    def current_device(self) -> int:
        return 0

    def device(self, device: Device) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def get_device_name(self, device: Device = None) -> str:
        return self.get_device_properties().name

    def get_device_properties(self, device: Device = None) -> DeviceProperties:
        return DeviceProperties("CPU simulator", 64 << 30, 192 << 20, DEFAULT_TARGET.vector_cores)

    def current_stream(self, device: Device = None) -> torch.Stream:
        return torch.Stream(torch.device("cpu"))

    def is_current_stream_capturing(self) -> bool:
        return False

    def record_stream(self, tensor: torch.Tensor, stream: torch.Stream) -> None:
        """Simulated kernels have finished when they return, so no memory is still in use."""

    def Event(self, enable_timing: bool = False) -> torch.Event:
        raise NotImplementedError("the simulator has no events: its speed is not a device's")

    def empty_cache(self) -> None:
        """CPU tensors are not pooled."""

    def cache_flush(self) -> None:
        """The simulator models no cache."""

    def manual_seed_all(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    @property
    def default_generators(self) -> Any:
        # Indexed by `tensor.device.index`, which is None on the CPU.
        return defaultdict(_CounterGenerator)
