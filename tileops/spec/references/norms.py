"""Normalisations of the last axis, fused with what comes before or after them."""

from __future__ import annotations

from torch import Tensor

from tileops.spec.references.common import formula
from tileops.spec.references.positions import rotated


def _unit_rms(x: Tensor, eps: float) -> Tensor:
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


def _standardised(x: Tensor, eps: float) -> Tensor:
    return _unit_rms(x - x.mean(-1, keepdim=True), eps)


@formula("fused_add_rmsnorm", "fused_add_rms_norm", gives="output residual_out", weight="N")
def add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total = input + residual
    return _unit_rms(total, eps) * weight, total


@formula("layer_norm_fn", gives="output residual_out", weight="N", bias="N")
def add_layer_norm(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return _standardised(total, eps) * weight + bias, total


@formula("AdaLayerNormWorkload.ref_program", "AdaLayerNormZeroWorkload.ref_program", gives="output")
def adaptive_layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, eps: float, gate: Tensor | None = None
) -> Tensor:
    modulated = _standardised(x, eps) * scale + shift
    return modulated if gate is None else gate * modulated


@formula("fused_qk_norm_rope", gives="", qkv="N W", q_weight="D", k_weight="D", positions="N")
def norm_and_rotate_in_place(
    qkv: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin_cache: Tensor,
    positions: Tensor,
    num_heads: int,
    num_kv_heads: int,
    eps: float,
    rope_layout: str = "neox",
) -> None:
    """A token's row holds its query heads, its key heads, and value heads that stay as they are."""
    heads = qkv.unflatten(1, (-1, len(q_weight)))
    q, k, _ = heads.split([num_heads, num_kv_heads, num_kv_heads], 1)
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    for part, weight in ((q, q_weight), (k, k_weight)):
        part.copy_(rotated(_unit_rms(part, eps) * weight, cos, sin, rope_layout))
