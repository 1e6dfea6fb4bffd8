"""Gated activations. The last axis holds the gates, then the values."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tileops.spec.references.common import formula


@formula("silu_and_mul", "SiluAndMul", gives="output")
def silu_and_mul(input: Tensor) -> Tensor:
    gate, value = input.chunk(2, -1)
    return functional.silu(gate) * value


@formula("gelu_and_mul", "GeluAndMul", gives="output")
def gelu_and_mul(input: Tensor, approximate: str = "none") -> Tensor:
    gate, value = input.chunk(2, -1)
    return functional.gelu(gate, approximate=approximate) * value


def clamped_swiglu(input: Tensor) -> Tensor:
    """The activation of gpt-oss, where gates and values alternate."""
    gate, value = input[..., ::2].clamp(max=7), input[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (value + 1)


BY_NAME = {"silu_and_mul": silu_and_mul, "gelu_and_mul": gelu_and_mul, "swigluoai": clamped_swiglu}
