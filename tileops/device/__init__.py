"""The device layer: the one place where a ported project meets a device's API.

`TILEOPS_DEVICE` chooses `npu`, `cuda` or `sim`. Unset, the first that is available is taken.
"""

from __future__ import annotations

import logging
import os

from tileops.device.backends import (
    CPUBackend,
    CUDABackend,
    DeviceBackend,
    DeviceProperties,
    NPUBackend,
)
from tileops.diagnostics import BadInput, Code

__all__ = [
    "BACKENDS",
    "CPUBackend",
    "CUDABackend",
    "DeviceBackend",
    "DeviceProperties",
    "NPUBackend",
    "get_device_backend",
    "reset_device_backend",
]

NO_DEVICE = Code(
    "V1",
    "no-such-device",
    "The device named by --device or TILEOPS_DEVICE must be npu, cuda or sim, and must be "
    "present. Another device is never used in its place.",
    "Run `tileops-port doctor`, or choose the simulator: TILEOPS_DEVICE=sim.",
)

# In order of preference.
BACKENDS: dict[str, type[DeviceBackend]] = {
    backend.kind: backend for backend in (NPUBackend, CUDABackend, CPUBackend)
}

DEFAULT_DEVICE: str  # Served by __getattr__, so that importing this module probes no device.

# Not functools.cache, which torch.compile would trace through, choosing all over again.
_backend: DeviceBackend | None = None


def get_device_backend() -> DeviceBackend:
    """The back end of this process."""
    global _backend
    if _backend is None:
        _backend = _choose()
    return _backend


def reset_device_backend() -> None:
    """Forget the choice, so that the next call reads `TILEOPS_DEVICE` again."""
    global _backend
    _backend = None


def _choose() -> DeviceBackend:
    kind = os.environ.get("TILEOPS_DEVICE")
    if not kind:
        return _first_available()
    if kind not in BACKENDS:
        choices = ", ".join(BACKENDS)
        raise BadInput(NO_DEVICE.at(f"TILEOPS_DEVICE is {kind!r}; it must be one of {choices}."))
    backend = BACKENDS[kind]()
    if not backend.is_available():
        raise BadInput(NO_DEVICE.at(f"device {kind} was asked for, but torch finds none."))
    return backend


def _first_available() -> DeviceBackend:
    backend = next(backend for new in BACKENDS.values() if (backend := new()).is_available())
    if backend.is_simulator:
        logging.getLogger(__name__).warning(
            "tileops: no NPU or GPU found, so kernels run in the CPU simulator. "
            "Set TILEOPS_DEVICE to choose."
        )
    return backend


def __getattr__(name: str) -> str:
    if name == "DEFAULT_DEVICE":
        return get_device_backend().name
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
