"""Filters that set the logits of unlikely tokens to -inf. Equal logits share their fate."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from tileops.spec.references.common import formula


@formula("top_k_mask_logits", "apply_top_k_top_p", gives="masked_logits", logits="B V")
def top_k_top_p(logits: Tensor, top_k: Tensor | None = None, top_p: Tensor | None = None) -> Tensor:
    """A token stays if fewer than k are likelier, and if those of them hold less than p."""
    descending = logits.sort(descending=True).values
    likelier = torch.searchsorted(-descending, -logits)
    if top_k is not None:
        logits = logits.masked_fill(likelier >= top_k[:, None], -math.inf)
    if top_p is not None:
        shares = logits.double().softmax(-1).sort(descending=True).values
        held = (shares.cumsum(-1) - shares).gather(-1, likelier)
        logits = logits.masked_fill(held >= top_p[:, None], -math.inf)
    return logits


@formula("MinPLogitsProcessor", gives="masked_logits", logits="B V", min_p="B")
def min_p(logits: Tensor, min_p: Tensor) -> Tensor:
    """A token stays if it has at least this share of the likeliest one's probability."""
    return logits.masked_fill(logits < (logits.amax(-1) + min_p.log())[:, None], -math.inf)
