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


@functools.cache
def widen_half_products() -> torch.library.Library:
    """For the rest of the process. The cache keeps the registration alive."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in _PRODUCTS:
            library.impl(name, functools.partial(_product, name), "CPU")
    return library
