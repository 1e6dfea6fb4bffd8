"""Tensors for kernels that take raw pointers: dense views, and scratch between launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tileops import ir
from tileops.frontend.arguments import poisoned

# The shape and dtype in which a kernel takes a tensor. None leaves an argument as it is.
View = tuple[tuple[int, ...], str] | None

_UNSET = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
_SET = {torch.zeros, torch.zeros_like, torch.Tensor.new_zeros, torch.full, torch.full_like}


@functools.lru_cache(maxsize=1024)
def written_positions(kernel: ir.Kernel) -> frozenset[int]:
    written = ir.written_buffers(kernel)
    return frozenset(at for at, param in enumerate(kernel.params) if param in written)


class Packing:
    """Makes arguments fit for a launcher that passes raw pointers."""

    def __init__(self, views: Sequence[View], written: Collection[int]) -> None:
        self.views = [view and (view[0], getattr(torch, view[1])) for view in views]
        self.written = written

    def packed(self, arguments: Sequence[Any]) -> list[Any]:
        packed = []
        # Each call into torch costs about a microsecond, so none is made that would change nothing.
        for each, view in zip(arguments, self.views, strict=True):
            if isinstance(each, torch.Tensor):
                if each.requires_grad or not each.is_contiguous():
                    each = each.detach().contiguous()
                if view and each.dtype != view[1]:
                    each = each.view(view[1])
                if view and each.shape != view[0]:
                    each = each.view(view[0])
            packed.append(each)
        return packed

    def write_back(self, packed: Sequence[Any], arguments: Sequence[Any]) -> None:
        for at in self.written:
            own = arguments[at]
            if packed[at] is not own and not own.is_contiguous():
                own.detach().copy_(packed[at].view(own.dtype).view(own.shape))


def copied(arguments: Sequence[Any], device: torch.device | str) -> list[Any]:
    """With a dense copy on `device` of each tensor. One that is passed twice stays one."""
    tensors = {id(each): each for each in arguments if isinstance(each, torch.Tensor)}
    copies = {at: each.detach().contiguous().to(device, copy=True) for at, each in tensors.items()}
    return [copies.get(id(each), each) for each in arguments]


def viewed(argument: Any, view: View) -> Any:
    return argument if view is None else argument.view(getattr(torch, view[1])).view(view[0])


class Scratch(TorchFunctionMode):
    """Watches a simulated host function allocate, and poisons what it leaves unset."""

    def __init__(self) -> None:
        super().__init__()
        self._live: dict[StorageWeakRef, int] = {}
        # What was live after each allocation.
        self._moments: list[dict[StorageWeakRef, int]] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _UNSET or func in _SET:
            self._live = {held: size for held, size in self._live.items() if not held.expired()}
            self._live[StorageWeakRef(result.untyped_storage())] = result.nbytes
            self._moments.append(self._live)
        return poisoned(result) if func in _UNSET else result

    def peak_bytes(self, results: Any) -> int:
        """The most that was held at once, apart from the function's `results`."""
        tensors = (leaf for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor))
        returned = {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}
        held = (sum(live[each] for each in live.keys() - returned) for live in self._moments)
        return max(held, default=0)
