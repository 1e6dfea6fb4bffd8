"""For a host's files that spell out the device "npu". In the simulator, it means the CPU."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.utils._device import _device_constructors

SPELT = re.compile(rb"""["']npu[:"']|\.npu\(|\.is_npu\b""")

_NAME = re.compile(r"npu(:\d+)?")
_MOVES = ("to", "new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")


def torch_members() -> dict[str, Any]:
    """Those of `torch` that take a device. A mode of torch's would not reach into custom ops."""
    names = [each.__name__ for each in _device_constructors()]
    names += [name for name in vars(torch) if name.endswith("_like")]
    members = {name: _on_cpu(getattr(torch, name)) for name in names if hasattr(torch, name)}
    return members | {
        "device": _class_on_cpu(torch.device),
        "Generator": _class_on_cpu(torch.Generator),
    }


def patch_tensors(stack: ExitStack) -> None:
    members = {name: _on_cpu(getattr(torch.Tensor, name)) for name in _MOVES}
    # A copy, as between two memories.
    members["npu"] = lambda tensor, *_device, **_options: tensor.clone()
    for name, member in {**members, "is_npu": property(lambda tensor: True)}.items():
        stack.enter_context(mock.patch.object(torch.Tensor, name, member, create=True))


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def place(value: Any) -> Any:
        return "cpu" if isinstance(value, str) and _NAME.fullmatch(value) else value

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(place, arguments), **{k: place(v) for k, v in keywords.items()})

    return call


def _class_on_cpu(real: type) -> type:
    members = {
        "__call__": staticmethod(_on_cpu(real)),
        "__instancecheck__": lambda _, instance: isinstance(instance, real),
    }
    return type("OnCpu", (type,), members)(real.__name__, (), {})
