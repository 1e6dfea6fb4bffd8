"""A launch's arguments as the simulators hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tileops import ir
from tileops.frontend.arguments import bind_sizes, reject

from .numeric import TORCH, as_array


def bind(kernel: ir.Kernel, arguments: Sequence[Any]) -> dict[Any, Any]:
    """Each tensor's own memory by its buffer, and each number by its variable."""
    if len(arguments) != len(kernel.params):
        reject(kernel, f"takes {len(kernel.params)} arguments, not {len(arguments)}")
    given = dict(zip(kernel.params, arguments, strict=True))
    bound: dict[Any, Any] = dict(bind_sizes(kernel, given))
    for param, value in given.items():
        if isinstance(param, ir.Buffer):
            if value.device.type != "cpu":
                reject(kernel, f"`{param.name}` is on {value.device}; the simulator needs the CPU")
            bound[param] = as_array(value.view(TORCH[param.dtype]))
    return bound
