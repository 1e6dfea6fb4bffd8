"""Makes torch's own float16 matrix products usable on a CPU.

Tests compute their references in the kernel's dtype. Most processors have no float16 arithmetic,
and there torch's product is a plain loop that takes minutes at a test's sizes. The float32 product
rounded once is the same arithmetic, and is what a GPU or an NPU computes.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")


def _product(name: str, *operands: torch.Tensor, **scales: Any) -> torch.Tensor:
    dtype = operands[0].dtype
    if all(operand.dtype == torch.float16 for operand in operands):
        operands = tuple(operand.float() for operand in operands)
    # The `out` overload is still torch's own.
    result = operands[0].new_empty(0)
    return getattr(torch.ops.aten, name).out(*operands, **scales, out=result).to(dtype)


def _average_pool(x: torch.Tensor, *geometry: Any) -> torch.Tensor:
    """torch has no CPU kernel at all for this reference in float16 or bfloat16."""
    wide = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
    return torch.ops.aten.avg_pool3d.out(wide, *geometry, out=wide.new_empty(0)).to(x.dtype)


@functools.cache
def widen_half_products() -> torch.library.Library:
    """For the rest of the process. The cache keeps the registration alive."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in _PRODUCTS:
            library.impl(name, functools.partial(_product, name), "CPU")
        library.impl("avg_pool3d", _average_pool, "CPU")
    return library
