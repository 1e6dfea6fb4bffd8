"""Paged caches, as [page, row, ...]. A block table lists each request's pages in order."""

from __future__ import annotations

import torch
from torch import Tensor

from tileops.spec.references.common import formula
from tileops.spec.references.positions import rotated
from tileops.spec.references.quantisation import FP8_MAX


def cached(cache: Tensor, block_table: Tensor, lengths: Tensor) -> list[Tensor]:
    """Each request's rows, in order."""
    requests = zip(block_table, lengths.tolist(), strict=True)
    return [cache[pages].flatten(0, 1)[:length] for pages, length in requests]


def _store(cache: Tensor, slots: Tensor, rows: Tensor, scale: Tensor | None) -> None:
    """A cache with a scale is FP8, and saturates. A negative slot skips its row."""
    if scale is not None:
        rows = (rows / scale).clamp(-FP8_MAX, FP8_MAX)
    cache.flatten(0, 1)[slots[slots >= 0]] = rows[slots >= 0]


@formula("reshape_and_cache_flash", gives="", k="N H D", k_cache="P R H D", slot_mapping="N")
def write(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    _store(k_cache, slot_mapping, k, k_scale)
    _store(v_cache, slot_mapping, v, v_scale)


@formula("concat_and_cache_mla", gives="", kv_c="N C", kv_cache="P R D", slot_mapping="N")
def write_latent(
    kv_c: Tensor,
    k_pe: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    kv_scale: Tensor | None = None,
    positions: Tensor | None = None,
    cos_sin_cache: Tensor | None = None,
    fuse_rope: bool = False,
    rope_layout: str = "neox",
) -> None:
    if fuse_rope:
        assert cos_sin_cache is not None
        cos, sin = cos_sin_cache[positions].chunk(2, -1)
        k_pe = rotated(k_pe, cos, sin, rope_layout)
    _store(kv_cache, slot_mapping, torch.cat([kv_c, k_pe], -1), kv_scale)


@formula("gather_and_maybe_dequant_cache", gives="output", staged="float32", block_table="B W")
def gather(
    kv_cache: Tensor,
    block_table: Tensor,
    cu_seqlens: Tensor,
    out: Tensor,
    seq_starts: Tensor | None = None,
    kv_scale: Tensor | None = None,
) -> Tensor:
    lengths = cu_seqlens.diff()
    starts = torch.zeros_like(lengths) if seq_starts is None else seq_starts
    requests = zip(cached(kv_cache, block_table, starts + lengths), starts, strict=True)
    rows = torch.cat([request[start:] for request, start in requests])
    return out.copy_(rows if kv_scale is None else rows * kv_scale)
