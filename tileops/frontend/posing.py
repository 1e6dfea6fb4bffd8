"""Makes a process look as if it had a device, and packages for it, which it has not.

Tensors stay on the CPU. Those that a script moves to the device are marked, so that they report
that device and so that moving them copies, as it does between real memories.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import ModuleSpec
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

_MARK = "_on_simulated_device"


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for `packages` ahead of any that are installed."""

    def __init__(self, packages: Collection[str], module: Callable[[str], Any]) -> None:
        self.packages, self.module = packages, module

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:  # type: ignore[override]
        if name.partition(".")[0] not in self.packages:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self.module(spec.name)

    def exec_module(self, module: object) -> None:
        """A stand-in is complete when it is made."""


def tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors(item)


def is_marked(value: Any) -> bool:
    return any(hasattr(tensor.untyped_storage(), _MARK) for tensor in tensors(value))


def marked(value: Any) -> Any:
    for tensor in tensors(value):
        setattr(tensor.untyped_storage(), _MARK, True)
    return value


def _default_device() -> torch.device | None:
    modes = reversed(_get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


class Posing(TorchFunctionMode):
    # What torch calls the device.
    kind: ClassVar[str]

    @classmethod
    def start(cls) -> None:
        """For the rest of the process. A mode belongs to a thread, so each new one gets its own."""

        def in_new_thread(*_event: Any) -> None:
            sys.setprofile(None)
            cls().__enter__()

        cls().__enter__()
        threading.setprofile(in_new_thread)

    @classmethod
    def is_active(cls) -> bool:
        return any(isinstance(mode, cls) for mode in _get_current_function_mode_stack())

    @classmethod
    def is_device(cls, device: Any) -> bool:
        is_name = isinstance(device, str | torch.device)
        return str(device).partition(":")[0] == cls.kind if is_name else type(device) is int

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.to:
            return self.moved(*args, **kwargs)
        if func is torch.Tensor.cpu:
            return self.moved(args[0], "cpu")
        if func in _device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = _default_device()
        device = kwargs.get("device")
        if not (is_marked([args, *kwargs.values()]) if device is None else self.is_device(device)):
            return func(*args, **kwargs)
        if func == torch.Tensor.device.__get__:  # type: ignore[attr-defined]
            return torch.device(self.kind, 0)
        if device is not None:
            kwargs["device"] = "cpu"
        result = self.on_device(func, args, kwargs)
        # An operation in place, such as a copy from the device, leaves its tensor where it was.
        return result if args and result is args[0] and device is None else marked(result)

    def on_device(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def moved(self, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        """`Tensor.to`."""
        place = kwargs.get("device", args[0] if args else None)
        is_place = isinstance(place, str | int | torch.device | torch.Tensor)
        to_device = self.is_device(place) or is_marked(place) if is_place else is_marked(tensor)
        if self.is_device(place):
            args, kwargs = (
                (args, kwargs | {"device": "cpu"})
                if "device" in kwargs
                else (("cpu", *args[1:]), kwargs)
            )
        result = tensor.to(*args, **kwargs)
        if result is tensor and to_device != is_marked(tensor):
            result = tensor.clone()
        return marked(result) if to_device else result
