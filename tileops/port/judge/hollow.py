"""Run PyTorch code for its shapes alone wherever the tensors are large."""

from __future__ import annotations

import tempfile
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Smaller tensors are computed, since offsets and lengths in them may decide which kernel runs.
LARGE_ELEMENTS = 1 << 18


class HollowTensors(TorchDispatchMode):
    """Operations on large tensors give real CPU tensors whose pages are never touched.

    Fake tensors would be cheaper still, but they stop at a custom op, and the kernels are inside.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace not in ("aten", "prims", "profiler"):
            with self:
                return func.redispatch(
                    torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs
                )
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        originals: dict[int, torch.Tensor] = {}

        def outline(tensor: torch.Tensor) -> torch.Tensor:
            shape_only = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
            )
            originals[id(shape_only)] = tensor
            return shape_only

        def hollow(shape_only: torch.Tensor) -> torch.Tensor:
            if id(shape_only) in originals:
                return originals[id(shape_only)]
            if shape_only.numel() > LARGE_ELEMENTS:
                return _untouched(shape_only)
            return torch.zeros_like(shape_only, device="cpu")

        outlines, options = tree_map_only(torch.Tensor, outline, (args, kwargs))
        if "device" in options:
            options["device"] = torch.device("meta")
        try:
            results = func(*outlines, **options)
        except (NotImplementedError, RuntimeError):
            # The result's shape depends on the data, or the call is wrong and should say so itself.
            return func(*args, **kwargs)
        tensors = (leaf for leaf in tree_leaves((args, results)) if isinstance(leaf, torch.Tensor))
        if all(tensor.numel() <= LARGE_ELEMENTS for tensor in tensors):
            return func(*args, **kwargs)
        return tree_map_only(torch.Tensor, hollow, results)


def _untouched(like: torch.Tensor) -> torch.Tensor:
    """In a sparse file, since a workload may be larger than the machine's memory."""
    count = like.untyped_storage().nbytes() // like.element_size()
    with tempfile.NamedTemporaryFile(prefix="tileops-hollow-") as file:
        flat = torch.from_file(file.name, shared=True, size=count, dtype=like.dtype)
    return flat.as_strided(like.shape, like.stride()).detach()
