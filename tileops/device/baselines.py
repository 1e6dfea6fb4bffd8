"""Third-party baselines, which a benchmark or test skips with a reason when they cannot run.

Hosts get a copy of this module, so it imports nothing else of ours.
"""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import inspect
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

import pytest
import torch

from tileops.device import get_device_backend

# A Triton kernel finds these among its globals, so they have to be importable by name.
_MODULES = {"triton": "triton", "triton_language": "triton.language"}


class BaselineSkipped(pytest.skip.Exception):  # type: ignore[name-defined]
    """Under the timer, this skips the baseline's row. Anywhere else it skips the case."""


class MissingBaseline:
    """Stands for a module or function that cannot be used, until something calls it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> MissingBaseline:
        if name.startswith("_"):  # pytest and inspect probe every global for private markers.
            raise AttributeError(name)
        return self

    def __getitem__(self, grid: object) -> MissingBaseline:
        return self

    def __call__(self, *args: object, **kwargs: object) -> MissingBaseline:
        if len(args) == 1 and inspect.isfunction(args[0]):
            return self  # Used as a decorator, while a module is being imported.
        raise BaselineSkipped(self._reason)


@functools.cache
def optional_baseline(name: str) -> Any:
    """The object with this dotted name, or a stand-in that skips when it is called."""
    library = name.partition(".")[0]
    if importlib.util.find_spec(library) is None:
        return MissingBaseline(f"baseline {library} is not installed")
    if library != "torch" and get_device_backend().is_simulator:
        return MissingBaseline(f"baseline {library} needs a device")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        return MissingBaseline(f"baseline {name} does not import: {error}")


def compiled_baseline(function: Callable[..., Any], **options: Any) -> Any:
    """`torch.compile(function)`, where its code generator can serve the device."""
    reason = why_no_inductor()
    return MissingBaseline(reason) if reason else torch.compile(function, **options)


def why_no_inductor() -> str | None:
    if get_device_backend().kind == "npu":
        # Mainline's triton has the same import name, and no back end for an NPU.
        found = any(importlib.metadata.distributions(name="triton-ascend"))
        return None if found else "torch.compile on an NPU needs triton-ascend"
    is_missing = isinstance(optional_baseline("triton"), MissingBaseline)
    return "torch.compile needs a device and its build of triton" if is_missing else None


def unless_missing(check: Callable[..., None]) -> Callable[..., None]:
    """Pass over a check or warm-up of a baseline that is missing. Its row will give the reason."""

    @functools.wraps(check)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            check(*args, **kwargs)
        except BaselineSkipped:
            return

    return guarded


class BaselineWarning(UserWarning):
    """A benchmark went on without one of its baselines."""


def note_missing(library: str) -> None:
    warnings.warn(f"baseline {library} is not installed", BaselineWarning, stacklevel=2)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return optional_baseline(_MODULES[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
