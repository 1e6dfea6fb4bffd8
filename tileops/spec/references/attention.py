"""Softmax attention. One request is [token, head, column], and the layouts differ in its place."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tileops.spec.references.caches import cached
from tileops.spec.references.common import formula, per_head, spans
from tileops.spec.references.positions import rotated


@dataclass(frozen=True)
class Attention:
    """Attention within one request, whose queries are its last tokens."""

    is_causal: bool = False
    sm_scale: float | None = None
    softcap: float | None = None
    # How far a query sees to each side. Negative is without limit.
    left: int = -1
    right: int = -1
    # For each head, a logit that takes its share of the softmax and has no value.
    sinks: Tensor | None = None
    # Cosines and sines by position, and which columns pair up.
    rope: tuple[Tensor, Tensor, str] | None = None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the log of each softmax's denominator as [head, query]."""
        heads, keys, queries = q.shape[1], torch.arange(len(k)), torch.arange(len(q))
        queries += len(k) - len(q)
        if self.rope:
            cos, sin, layout = self.rope
            q = rotated(q, cos[queries, None], sin[queries, None], layout)
            k = rotated(k, cos[keys, None], sin[keys, None], layout)
        scale = q.shape[-1] ** -0.5 if self.sm_scale is None else self.sm_scale
        logits = scale * torch.einsum("qhd,khd->hqk", q, per_head(k, heads, 1))
        if self.softcap:
            logits = self.softcap * torch.tanh(logits / self.softcap)
        logits = logits.masked_fill(~self._sees(keys - queries[:, None]), -math.inf)
        total = logits.logsumexp(-1)
        if self.sinks is not None:
            total = total.logaddexp(self.sinks[:, None])
        # A query that sees no key gives zero.
        weights = (logits - total.masked_fill(total.isneginf(), 0)[..., None]).exp()
        return torch.einsum("hqk,khd->qhd", weights, per_head(v, heads, 1)), total

    def _sees(self, ahead: Tensor) -> Tensor:
        left, right = (math.inf if reach < 0 else reach for reach in (self.left, self.right))
        return (-left <= ahead) & (ahead <= (0 if self.is_causal else right))


def _dequantised(x: Tensor, scale: Tensor | None, request: int) -> Tensor:
    """There is one scale in all, or one for each request and group of heads."""
    if scale is None:
        return x
    return x * per_head(scale[request] if scale.ndim == 2 else scale, x.shape[1], 0)[:, None]


@formula("scaled_dot_product_attention", gives="o", staged="inputs", q="B S H D", k="B T G D")
@formula("flash_attn_func", gives="o", staged="inputs", q="B S H D", k="B T G D")
@formula("flash_attn_varlen_func", gives="o", staged="inputs", k="T G D", cu_seqlens_kv="N")
@formula("flash_attn_with_kvcache", gives="o", staged="inputs", q="S H D", k_cache="P R G D")
def grouped_query(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    block_table: Tensor | None = None,
    cache_seqlens: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    rope_cos: Tensor | None = None,
    rope_sin: Tensor | None = None,
    sinks: Tensor | None = None,
    is_causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    sm_scale: float | None = None,
    softcap: float | None = None,
    pos_encoding_mode: str = "none",
    rotary_dim: int | None = None,
    rope_layout: str = "neox",
) -> Tensor:
    """Requests are a batch or packed end to end, and their keys may be in a paged cache."""
    rope = None
    if pos_encoding_mode != "none":
        assert pos_encoding_mode == "rope" and rope_cos is not None and rope_sin is not None
        pairs = (rotary_dim or q.shape[-1]) // 2
        rope = (rope_cos[:, :pairs], rope_sin[:, :pairs], rope_layout)
    window = (window_size_left, window_size_right)
    attend = Attention(is_causal, sm_scale, softcap, *window, sinks, rope)

    def split(x: Tensor | None, offsets: Tensor | None, cache: Tensor | None) -> list[Tensor]:
        if x is not None:
            return list(x) if offsets is None else [x[span] for span in spans(offsets)]
        assert cache is not None and block_table is not None and cache_seqlens is not None
        return cached(cache, block_table, cache_seqlens)

    operands = [
        [_dequantised(x, scale, request) for request, x in enumerate(requests)]
        for requests, scale in (
            (split(q, cu_seqlens_q, None), q_scale),
            (split(k, cu_seqlens_kv, k_cache), k_scale),
            (split(v, cu_seqlens_kv, v_cache), v_scale),
        )
    ]
    outputs = [output for output, _ in map(attend, *operands)]
    return torch.stack(outputs) if cu_seqlens_q is None else torch.cat(outputs)


@formula("flash_attn_with_kvcache", gives="o", q="B S H D", k_cache="T H D", block_table="B W")
def paged_multi_head(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
    page_size: int,
    is_causal: bool = False,
) -> Tensor:
    pages = (cache.unflatten(0, (-1, page_size)) for cache in (k_cache, v_cache))
    k, v = (cached(cache, block_table, cache_seqlens) for cache in pages)
    return torch.stack([output for output, _ in map(Attention(is_causal), q, k, v)])


@formula("BatchMLAPagedAttentionWrapper.run", gives="o", q="B H D", k="B T G D", k_pe="B T G P")
def latent_decode(q: Tensor, q_pe: Tensor, k: Tensor, k_pe: Tensor) -> Tensor:
    """The latent vector is the value and, with its positional part, the key."""
    return grouped_query(torch.cat([q, q_pe], -1)[:, None], torch.cat([k, k_pe], -1), k)[:, 0]


@formula("BatchMLAPagedAttentionWrapper.run", gives="o lse", q="B S H D", kv_cache="P R D")
def paged_latent(
    q: Tensor,
    kv_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
    kv_lora_rank: int,
    kv_scale: Tensor | None = None,
    is_causal: bool = False,
    sm_scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    rows = kv_cache if kv_scale is None else kv_cache * kv_scale
    k = cached(rows[:, :, None], block_table, cache_seqlens)
    v = [keys[..., :kv_lora_rank] for keys in k]
    outputs, totals = zip(*map(Attention(is_causal, sm_scale), q, k, v), strict=True)
    return torch.stack(outputs), torch.stack(totals)


@formula("flash_attn_varlen_func", gives="o lse", q="S H D", k_pe="S P", lse="H S")
def packed_latent(
    q: Tensor,
    k_nope: Tensor,
    k_pe: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    is_causal: bool = False,
    sm_scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """All heads share the positional part of the key."""
    k = torch.cat([k_nope, per_head(k_pe[:, None], q.shape[1], 1)], -1)
    attend = Attention(is_causal, sm_scale)
    outputs, totals = zip(*(attend(q[s], k[s], v[s]) for s in spans(cu_seqlens)), strict=True)
    return torch.cat(outputs), torch.cat(totals, 1)


@formula("merge_state", gives="v s", v_a="S H D", s_a="S H")
def merged(
    v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor, lse_base: str
) -> tuple[Tensor, Tensor]:
    """Attention over two sets of keys, from each one's output and log of its denominator."""
    unit = {"e": 1, "2": math.log(2)}[lse_base]
    logs = unit * torch.stack([s_a, s_b])
    shares = logs.softmax(0).masked_fill(logs.isneginf(), 0)[..., None]
    return shares[0] * v_a + shares[1] * v_b, logs.logsumexp(0) / unit


@formula("mean_pooling_fwd", gives="output", x="B S H D", output="B C H D")
def chunk_means(
    x: Tensor,
    chunk_size: int,
    cu_seqlens: Tensor | None = None,
    chunk_indices: Tensor | None = None,
) -> Tensor:
    """The compressed keys of sparse attention. Each index is a sequence and a chunk within it."""
    chunks = list(x.split(chunk_size, 1))
    if cu_seqlens is not None and chunk_indices is not None:
        sequences = [x[:, span].split(chunk_size, 1) for span in spans(cu_seqlens)]
        chunks = [sequences[sequence][chunk] for sequence, chunk in chunk_indices.tolist()]
    return torch.stack([chunk.mean(1) for chunk in chunks], 1)
