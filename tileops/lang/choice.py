"""Which kernels run, and for which chip. It is decided at each launch, since kernels are cached."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tileops.device import DeviceBackend, get_device_backend
from tileops.diagnostics import BadInput
from tileops.lang.codes import BAD_CHOICE
from tileops.npuir.targets import DEFAULT_TARGET, TARGET_VARIABLE, TargetSoc

# What each device can run, the default first.
_RUNNABLE = {"npu": ("lowered",), "cuda": ("original",), "sim": ("lowered", "original")}


@dataclass(frozen=True)
class _Override:
    kernels: str | None = None
    integrated: bool = True
    simulated: bool = False


_overrides = [_Override()]


def selected_kernels() -> str:
    """`original` or `lowered`. Where it is `lowered`, an integrated kernel comes first."""
    device = get_device_backend().kind
    runnable = _RUNNABLE["sim" if is_simulated() else device]
    kernels = _overrides[-1].kernels or os.environ.get("TILEOPS_KERNELS") or runnable[0]
    if kernels not in runnable:
        message = f"device {device} runs {' or '.join(runnable)} kernels, not {kernels!r} ones."
        raise BadInput(BAD_CHOICE.at(message))
    return kernels


def is_simulated() -> bool:
    return _overrides[-1].simulated or get_device_backend().is_simulator


def prefers_integrated() -> bool:
    return _overrides[-1].integrated and selected_kernels() == "lowered"


def selected_target() -> TargetSoc:
    """`TILEOPS_TARGET`, or else the NPU's own chip, or else the default."""
    return _target(get_device_backend(), os.environ.get(TARGET_VARIABLE))


@functools.lru_cache
def _target(backend: DeviceBackend, name: str | None) -> TargetSoc:
    own = backend.get_device_name() if backend.kind == "npu" else DEFAULT_TARGET
    return TargetSoc.parse(name or own)


@contextmanager
def using(
    kernels: str | None = None, *, integrated: bool | None = None, simulated: bool | None = None
) -> Iterator[None]:
    """Override `TILEOPS_KERNELS` inside the block, or pass over integrated kernels.

    If `simulated`, kernels run in the simulator even where there is an NPU.
    """
    changes = {"kernels": kernels, "integrated": integrated, "simulated": simulated}
    given = {name: value for name, value in changes.items() if value is not None}
    _overrides.append(replace(_overrides[-1], **given))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _overrides.pop()
