"""Tensors for kernels that take raw pointers: dense views, and scratch between launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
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


@contextmanager
def packed(
    arguments: Sequence[Any], views: Sequence[View], written: Collection[int]
) -> Iterator[list[Any]]:
    """Arguments fit for a launcher that passes raw pointers, with writes brought back after."""
    dense = [a.detach().contiguous() if isinstance(a, torch.Tensor) else a for a in arguments]
    yield [viewed(argument, view) for argument, view in zip(dense, views, strict=True)]
    for at in written:
        if isinstance(arguments[at], torch.Tensor) and not arguments[at].is_contiguous():
            arguments[at].detach().copy_(dense[at])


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
