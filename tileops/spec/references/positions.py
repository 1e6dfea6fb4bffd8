"""Encodings of a token's position: rotary (RoPE), sinusoidal, and ALiBi's bias."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from tileops.spec.references.common import formula


def rotated(x: Tensor, cos: Tensor, sin: Tensor, layout: str = "neox") -> Tensor:
    """Turn one pair of columns by each angle. Columns that are left over pass through."""
    pairs = cos.shape[-1]
    first, second = {
        "neox": (slice(pairs), slice(pairs, 2 * pairs)),
        "interleaved": (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)),
    }[layout]
    result = x.clone()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., second] * cos + x[..., first] * sin
    return result


def _frequencies(width: int, base: float) -> Tensor:
    """In float32, as models define them. Far along a sequence, their rounding shows."""
    return 1 / base ** (torch.arange(0, width, 2) / width)


def _in_sequence(
    x: Tensor, frequencies: Tensor, input_layout: str, layout: str = "neox", gain: float = 1
) -> Tensor:
    """Rotate [position, column] ("1d") or [batch, position, head, column] ("2d")."""
    axis = {"1d": 0, "2d": 1}[input_layout]
    angles = torch.outer(torch.arange(x.shape[axis]), frequencies)
    angles = angles[:, None] if axis else angles
    return rotated(x, gain * angles.cos(), gain * angles.sin(), layout)


@formula("RotaryEmbedding", gives="output")
def rope(x: Tensor, input_layout: str, base: float, rope_layout: str = "neox") -> Tensor:
    return _in_sequence(x, _frequencies(x.shape[-1], base), input_layout, rope_layout)


@formula("rotary_embedding", gives="output", x="N H D", positions="N")
def rope_at(
    x: Tensor, positions: Tensor, max_position: int, base: float, rotary_dim: int | None = None
) -> Tensor:
    frequencies = _frequencies(rotary_dim or x.shape[-1], base)
    angles = torch.outer(torch.arange(max_position), frequencies)[positions, None]
    return rotated(x, angles.cos(), angles.sin())


@formula("Llama3RotaryEmbedding", gives="output")
def llama3_rope(
    x: Tensor,
    input_layout: str,
    base: float,
    scaling_factor: float,
    low_freq_factor: float,
    high_freq_factor: float,
    original_max_position: int,
) -> Tensor:
    """Pairs that turn few times in the original context slow down, and fast ones do not."""
    frequencies = _frequencies(x.shape[-1], base)
    turns = original_max_position * frequencies / math.tau
    kept = ((turns - low_freq_factor) / (high_freq_factor - low_freq_factor)).clamp(0, 1)
    return _in_sequence(x, (frequencies / scaling_factor).lerp(frequencies, kept), input_layout)


@formula("YaRNScalingRotaryEmbedding", gives="output")
def yarn(
    x: Tensor,
    input_layout: str,
    base: float,
    scaling_factor: float,
    original_max_position: int,
    beta_fast: float,
    beta_slow: float,
    attn_factor: float,
) -> Tensor:
    """The slowing ramps up from the pair that turns `beta_fast` times to that of `beta_slow`."""
    width = x.shape[-1]

    def pair_that_turns(times: float) -> float:
        return width / 2 * math.log(original_max_position / (times * math.tau), base)

    first = max(math.floor(pair_that_turns(beta_fast)), 0)
    last = min(math.ceil(pair_that_turns(beta_slow)), width - 1)
    slowed = ((torch.arange(width // 2) - first) / (last - first or 1e-3)).clamp(0, 1)
    frequencies = _frequencies(width, base)
    frequencies = frequencies.lerp(frequencies / scaling_factor, slowed)
    gain = attn_factor * (1 + 0.1 * math.log(max(scaling_factor, 1)))
    return _in_sequence(x, frequencies, input_layout, gain=gain)


@formula("Phi3LongRoPEScaledRotaryEmbedding", gives="output")
def long_rope(
    x: Tensor,
    input_layout: str,
    base: float,
    rescale_factors: Tensor | None,
    max_position: int,
    original_max_position: int,
) -> Tensor:
    frequencies = _frequencies(x.shape[-1], base)
    if rescale_factors is not None:
        frequencies = frequencies / rescale_factors.cpu()
    growth = max(max_position / original_max_position, 1)
    gain = math.sqrt(1 + math.log(growth, original_max_position))
    return _in_sequence(x, frequencies, input_layout, gain=gain)


@formula("sinusoidal_reference", gives="output")
def sinusoidal(seq_len: int, d_model: int) -> Tensor:
    angles = torch.outer(torch.arange(seq_len), _frequencies(d_model, 10_000))
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


@formula("alibi_reference", gives="output")
def alibi(seq_len: int, num_heads: int) -> Tensor:
    slopes = torch.exp2(-8 * torch.arange(1, num_heads + 1) / num_heads)
    tokens = torch.arange(seq_len)
    return -slopes[:, None, None] * (tokens[:, None] - tokens).abs()
