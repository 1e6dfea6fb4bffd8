"""Matrix products: plain, grouped, and of quantised operands."""

from __future__ import annotations

import torch
from torch import Tensor

from tileops.spec.references.common import formula
from tileops.spec.references.quantisation import spread


@formula("Matmul.execute", "torch.matmul", gives="d")
def gemm(a: Tensor, b: Tensor, trans_a: bool = False, trans_b: bool = False) -> Tensor:
    return (a.mT if trans_a else a) @ (b.mT if trans_b else b)


@formula("fp8_gemm_nt", gives="d", staged="float32", a="M K", b="N K", d="M N")
def scaled_gemm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None = None
) -> Tensor:
    product = (a * spread(a_scale, a.shape)) @ (b * spread(b_scale, b.shape)).T
    return product if bias is None else product + bias


@formula("cutlass_scaled_mm", gives="d", a="M K", b="N K", a_scale="R 1", b_scale="1 C", d="M N")
def int8_gemm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None = None
) -> Tensor:
    """The scales broadcast against the result."""
    return scaled_gemm(a, b, a_scale, b_scale.T, bias)


@formula("bmm_fp8", gives="d", staged="float32", a="B M K", a_scale="", b_scale="", d="B M N")
def scaled_bmm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, trans_b: bool = False
) -> Tensor:
    return gemm(a * a_scale, b * b_scale, trans_b=trans_b)


@formula("gemm_interface.gemm", gives="d", batch_sizes="G", batch_offsets="G")
def grouped_gemm(
    a: Tensor, b: Tensor, batch_sizes: Tensor, batch_offsets: Tensor, trans_a: bool, trans_b: bool
) -> Tensor:
    """The groups share out the rows of `a`, which with `trans_a` are the contracted axis."""
    ranges = zip(batch_offsets.tolist(), batch_sizes.tolist(), strict=True)
    groups = [slice(start, start + size) for start, size in ranges]
    b = b.mT if trans_b else b
    if trans_a:
        return torch.stack([a[rows].T @ b[rows] for rows in groups])
    result = a.new_zeros(len(a), b.shape[-1])
    for rows, matrix in zip(groups, b, strict=True):
        result[rows] = a[rows] @ matrix
    return result
