"""Which device and kernels a run will use. Asked in a child, as a server that has touched the
device could not fork again."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import asdict

from tileops.device import get_device_backend
from tileops.diagnostics import DiagnosticError
from tileops.lang.choice import selected_kernels, selected_target


def describe(emit: Callable[..., None]) -> None:
    emit(step="looking for the device")
    try:
        backend = get_device_backend()
        choices = selected_kernels(), selected_target().name
        importlib.import_module("tileops.lang").tilelang  # noqa: B018 (CUDA needs the real one)
    except DiagnosticError as error:
        emit(diagnostic=asdict(error.diagnostic))
    else:
        emit(setup=[backend.kind, backend.get_device_name(), backend.device_count(), *choices])
