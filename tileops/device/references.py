"""Has the CPU compute a test's references.

torch_npu is no judge of a kernel: its exact GELU, for one, is the tanh form. A ported test makes
its reference in a method, in a lambda or in line, from tensors of the device. So they stay there,
and each function that the test calls on them is computed on copies.
"""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tileops.device import get_device_backend

# What these call is part of the operator under test.
OPERATOR_PACKAGES = ("tileops.ops.", "tileops.kernels.", "tileops.lang.")
_PLACING = {"device", "generator", "inplace", "out"}
_FUNCTIONAL = ("torch.nn.functional", "torch.functional")
_NAMESPACES = ("", "linalg_", "special_", "fft_")


class ReferencesOnHost(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not _is_reference(func, kwargs):
            return func(*args, **kwargs)
        tensors = {id(x): x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        moved = {at: x for at, x in tensors.items() if get_device_backend().is_device_tensor(x)}
        if not moved:
            return func(*args, **kwargs)
        copies = {at: x.cpu() for at, x in moved.items()}
        # The norms update their running statistics, which no schema of theirs admits.
        is_norm = "norm" in getattr(func, "__name__", "")
        before = {at: x.clone() for at, x in copies.items() if is_norm and x.dim() == 1}
        args, kwargs = tree_map_only(torch.Tensor, lambda x: copies.get(id(x), x), (args, kwargs))
        result = func(*args, **kwargs)
        for at, values in before.items():
            if not values.equal(copies[at]):
                moved[at].detach().copy_(copies[at])
        device = next(iter(moved.values())).device
        return tree_map_only(torch.Tensor, lambda x: x.to(device), result)


def _is_reference(func: Callable[..., Any], kwargs: Mapping[str, Any]) -> bool:
    if any(kwargs.get(name) not in (None, False) for name in _PLACING):
        return False
    is_functional = getattr(func, "__module__", None) in _FUNCTIONAL
    if not _computes(getattr(func, "__name__", ""), is_functional):
        return False
    frames = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return not any(name.startswith(OPERATOR_PACKAGES) for name in callers)


@functools.cache
def _computes(name: str, is_functional: bool) -> bool:
    """Whether it makes new tensors, and is neither a view, a change in place nor a question."""
    name = name.removeprefix("__").removesuffix("__")
    packets = (getattr(torch.ops.aten, prefix + name, None) for prefix in _NAMESPACES)
    packet = next((each for each in packets if hasattr(each, "overloads")), None)
    if packet is None:
        return is_functional and not name.endswith("_")
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    plain = [each for each in schemas if not any(argument.is_out for argument in each.arguments)]
    if any(argument.alias_info for each in plain for argument in each.arguments):
        return False
    return any("Tensor" in str(result.type) for each in plain for result in each.returns)
