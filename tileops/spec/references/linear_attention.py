"""Linear attention, token by token. Each head's state is a [key, value] matrix."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tileops.spec.references.common import formula, per_head, spans


def _step(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor | None, beta: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Decay by exp(g), write, read. The delta rule writes only what the state gets wrong."""
    if g is not None:
        state = g.exp()[..., None] * state
    if beta is not None:
        v = beta[..., None] * (v - torch.einsum("...k,...kv->...v", k, state))
    state = state + k[..., None] * v[..., None, :]
    return torch.einsum("...k,...kv->...v", q, state), state


def _scaled(q: Tensor, scale: float | None) -> Tensor:
    return q * (q.shape[-1] ** -0.5 if scale is None else scale)


@formula("fused_recurrent_gla", gives="o new_state", q="B H K", g="B H K", state="B H K V")
def gated_step(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Tensor, scale: float | None
) -> tuple[Tensor, Tensor]:
    return _step(state, _scaled(q, scale), k, v, g, None)


@formula("fused_recurrent_delta_rule", gives="o new_state", q="B H K", state="B H K V")
def delta_step(
    q: Tensor, k: Tensor, v: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    return _step(state, q, k, v, None, beta)


# Keys scaled by their decays need bfloat16's range, whatever the inputs are.
@formula("chunk_gla", gives="o final_state", staged="bfloat16", q="B S H K", g="B S H K")
@formula("chunk_delta_rule", gives="o final_state", staged="inputs", q="B S H K", beta="B S H")
@formula("chunk_gated_delta_rule", gives="o final_state", staged="inputs", q="B S G K", g="B S H")
def sequences(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    initial_state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    state_v_first: bool = False,
) -> tuple[Tensor, Tensor]:
    """A batch of sequences, or one row of packed ones. `g` is for each head or each key column."""
    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    if use_gate_in_kernel:
        assert g is not None and A_log is not None and dt_bias is not None
        g = -A_log.exp() * functional.softplus(g + dt_bias)
    if use_beta_sigmoid_in_kernel:
        assert beta is not None
        beta = (2 if allow_neg_eigval else 1) * beta.sigmoid()
    batch, length, heads, width = v.shape
    q, k = per_head(_scaled(q, scale), heads, 2), per_head(k, heads, 2)
    g = None if g is None else g.reshape(batch, length, heads, -1)
    offsets = cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu
    output, states = torch.empty_like(v), []
    for index, span in enumerate(
        spans(length * torch.arange(batch + 1) if offsets is None else offsets)
    ):
        state = v.new_zeros(heads, k.shape[-1], width)
        if initial_state is not None:
            state = initial_state[index].mT if state_v_first else initial_state[index]
        for token in range(span.start, span.stop):
            at = divmod(token, length)
            decay, strength = (None if x is None else x[at] for x in (g, beta))
            output[at], state = _step(state, q[at], k[at], v[at], decay, strength)
        states.append(state.mT if state_v_first else state)
    return output, torch.stack(states)


@formula("chunk_gla", gives="o final_state h", q="B S H K", g="B S H K", h="B C H K V")
def gated_chunks(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    chunk_size: int,
    scale: float | None,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the state at each boundary of a chunk."""
    zeros = v.new_zeros(len(k), *k.shape[2:], v.shape[-1])
    outputs, states = [], [zeros if initial_state is None else initial_state]
    for q_part, k_part, v_part, g_part in zip(
        *(x.split(chunk_size, 1) for x in (q, k, v, g)), strict=True
    ):
        output, state = sequences(q_part, k_part, v_part, scale, g_part, initial_state=states[-1])
        outputs.append(output)
        states.append(state)
    return torch.cat(outputs, 1), states[-1], torch.stack(states, 1)
