"""Mixtures of experts: a router picks a few gated MLPs for each token, and weighs their results."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import linear

from tileops.spec.references import activations
from tileops.spec.references.common import formula


def _best(scores: Tensor, count: int) -> Tensor:
    """Indices from the best down, with ties to the lower."""
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


@formula("grouped_topk", gives="topk_weights topk_ids", gating_output="T E")
def route(
    gating_output: Tensor,
    top_k: int,
    scoring_func: str,
    renormalize: bool,
    correction_bias: Tensor | None = None,
    num_expert_group: int = 1,
    topk_group: int = 1,
    routed_scaling_factor: float = 1,
) -> tuple[Tensor, Tensor]:
    """The bias sways the choice of groups and of experts, but not the weights."""
    scores = {"softmax": gating_output.softmax(-1), "sigmoid": gating_output.sigmoid()}[
        scoring_func
    ]
    merits = scores if correction_bias is None else scores + correction_bias
    groups = merits.unflatten(1, (num_expert_group, -1))
    group_merits = groups.topk(1 if correction_bias is None else 2).values.sum(-1)
    closed = torch.ones_like(group_merits, dtype=torch.bool)
    closed.scatter_(1, _best(group_merits, topk_group), False)
    chosen = _best(groups.masked_fill(closed[..., None], -math.inf).flatten(1), top_k)
    weights = scores.gather(1, chosen)
    if renormalize:
        weights = weights / weights.sum(-1, keepdim=True)
    return routed_scaling_factor * weights, chosen


@formula(None, gives="output", hidden_states="T H", w_gate_up="G H", w_down="H F")
def mlp(
    hidden_states: Tensor,
    w_gate_up: Tensor,
    w_down: Tensor,
    b_gate_up: Tensor | None = None,
    b_down: Tensor | None = None,
    activation: str = "silu_and_mul",
) -> Tensor:
    hidden = activations.BY_NAME[activation](linear(hidden_states, w_gate_up, b_gate_up))
    return linear(hidden, w_down, b_down)


@formula("ref_routed_experts", "fused_experts", gives="output", w_gate_up="E G H", w_down="E H F")
def mixture(
    hidden_states: Tensor,
    w_gate_up: Tensor,
    w_down: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    b_gate_up: Tensor | None = None,
    b_down: Tensor | None = None,
    routed_scaling_factor: float = 1,
    activation: str = "silu_and_mul",
) -> Tensor:
    result = torch.zeros_like(hidden_states)
    for expert, (first, second) in enumerate(zip(w_gate_up, w_down, strict=True)):
        tokens, places = torch.where(topk_ids == expert)
        before, after = (None if bias is None else bias[expert] for bias in (b_gate_up, b_down))
        output = mlp(hidden_states[tokens], first, second, before, after, activation)
        result.index_add_(0, tokens, topk_weights[tokens, places, None] * output)
    return routed_scaling_factor * result


@formula(None, gives="output", gating_output="T E", w_gate_up="E G H", w_down="E H F")
def routed_mixture(
    hidden_states: Tensor,
    gating_output: Tensor,
    w_gate_up: Tensor,
    w_down: Tensor,
    top_k: int,
    scoring_func: str,
    renormalize: bool,
    correction_bias: Tensor | None = None,
    b_gate_up: Tensor | None = None,
    b_down: Tensor | None = None,
    num_expert_group: int = 1,
    topk_group: int = 1,
    routed_scaling_factor: float = 1,
    activation: str = "silu_and_mul",
) -> Tensor:
    choice = (top_k, scoring_func, renormalize, correction_bias, num_expert_group, topk_group)
    routes = route(gating_output, *choice, routed_scaling_factor)
    return mixture(hidden_states, w_gate_up, w_down, *routes, b_gate_up, b_down, 1, activation)


@formula(None, gives="shared_output routed_output", gating_output="T E", w_gate_up="E G H")
def shared_and_routed(
    hidden_states: Tensor,
    gating_output: Tensor,
    w_gate_up: Tensor,
    w_down: Tensor,
    top_k: int,
    scoring_func: str,
    renormalize: bool,
    correction_bias: Tensor | None = None,
    shared_w_gate_up: Tensor | None = None,
    shared_w_down: Tensor | None = None,
    num_expert_group: int = 1,
    topk_group: int = 1,
    routed_scaling_factor: float = 1,
    activation: str = "silu_and_mul",
    tp_size: int = 1,
    tp_rank: int = 0,
) -> tuple[Tensor | None, Tensor]:
    """Every token also visits a shared expert, of whose hidden units each rank has a part."""
    choice = (top_k, scoring_func, renormalize, correction_bias, num_expert_group, topk_group)
    routes = route(gating_output, *choice, routed_scaling_factor)
    routed = mixture(hidden_states, w_gate_up, w_down, *routes, activation=activation)
    if shared_w_gate_up is None or shared_w_down is None:
        return None, routed
    gate_up = shared_w_gate_up.unflatten(0, (2, tp_size, -1))[:, tp_rank].flatten(0, 1)
    return mlp(hidden_states, gate_up, shared_w_down.chunk(tp_size, 1)[tp_rank]), routed
