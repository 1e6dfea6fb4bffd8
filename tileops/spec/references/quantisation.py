"""Symmetric quantisation: a value is its code times its block's scale.

Codes are returned before rounding. The comparison rounds them, and lets a tie go either way.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tileops.spec.references.common import formula

BLOCK = 128
INT8_MAX = 127
FP8_MAX = 448


def spread(scale: Tensor, shape: Sequence[int]) -> Tensor:
    """Each element's scale. Along an axis there is one in all, one each, or one for each block."""
    scale = scale.reshape(*scale.shape, *[1] * (len(shape) - scale.ndim))
    for axis, size in enumerate(shape):
        if scale.shape[axis] not in (1, size):
            scale = scale.repeat_interleave(BLOCK, axis).narrow(axis, 0, size)
    return scale


def _quantised(x: Tensor, peak: Tensor, largest_code: int) -> tuple[Tensor, Tensor]:
    scale = torch.where(peak == 0, 1, peak / largest_code)
    return (x / spread(scale, x.shape)).clamp(-largest_code, largest_code), scale


def _peaks(x: Tensor, block: tuple[int, int]) -> Tensor:
    return functional.max_pool2d(x.abs()[None], block, ceil_mode=True)[0]


@formula("scaled_int8_quant", gives="q scale", scale="1")
def int8_per_tensor(x: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(x, x.abs().max().reshape(1), INT8_MAX)


@formula("per_token_quant_int8", gives="q scale", w="N K", scale="N")
def int8_per_row(w: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(w, w.abs().amax(1), INT8_MAX)


@formula("smooth_quant", gives="q scale", x="M K", smooth="K", scale="M")
def smoothed_int8_per_row(x: Tensor, smooth: Tensor) -> tuple[Tensor, Tensor]:
    return int8_per_row(x / smooth)


@formula("per_token_group_quant_int8", gives="q scale", x="M K", scale="M G")
def int8_per_block(x: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(x, _peaks(x, (1, BLOCK)), INT8_MAX)


@formula("per_block_cast_to_fp8", gives="q scale", w="N K", scale="R C")
def fp8_per_tile(w: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(w, _peaks(w, (BLOCK, BLOCK)), FP8_MAX)


@formula("per_token_group_quant_fp8", gives="q scale", x="B S G D", scale="B S G")
def fp8_per_row(x: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(x, x.abs().amax(-1).clamp(min=1e-4), FP8_MAX)


@formula("int8_dequant_per_tensor", "int8_dequant_per_channel", "int8_dequant_per_block", gives="x")
def dequantised(q: Tensor, scale: Tensor) -> Tensor:
    return q * spread(scale, q.shape)
