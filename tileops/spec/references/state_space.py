"""Mamba: state = exp(dt A) state + dt x B, and y = state C. Also its stages and its convolution.

In subscripts, b is the batch, c the chunk, l and s tokens, h the head, p its column, n the state's.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from tileops.spec.references.common import formula, per_head, spans


def _step_sizes(dt: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    dt = dt if bias is None else dt + bias
    return functional.softplus(dt) if softplus else dt


@formula("selective_state_update", gives="y", A="H P N", dt="B H P", B="B G N", state="B H P N")
def step(A: Tensor, dt: Tensor, x: Tensor, B: Tensor, C: Tensor, state: Tensor) -> Tensor:
    """One token. The state is updated in place."""
    B, C = (per_head(matrix, x.shape[1], 1)[:, :, None] for matrix in (B, C))
    state.mul_((dt[..., None] * A).exp()).add_((dt * x)[..., None] * B)
    return (state * C).sum(-1)


@formula("mamba_chunk_scan_combined", gives="y final_states", staged="inputs", x="B S H P", A="H")
def mamba2(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    dt_softplus: bool,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    chunk_size: int | None = None,  # only arranges the work
) -> tuple[Tensor, Tensor]:
    dt = _step_sizes(dt, dt_bias, dt_softplus).clamp(min=0)
    state = x.new_zeros(len(x), *x.shape[2:], B.shape[-1])
    if initial_states is not None:
        state += initial_states
    y = torch.empty_like(x)
    for t in range(x.shape[1]):
        y[:, t] = step(A[:, None, None], dt[:, t, :, None], x[:, t], B[:, t], C[:, t], state)
    return y, state


@formula("selective_scan_fn", gives="y final_states", u="B D S", A="D N", B="B G N S")
def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    delta_softplus: bool,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Mamba-1, where each channel is a head of one column. A new `seq_idx` clears the state."""
    dt = _step_sizes(delta.mT, delta_bias, delta_softplus).mT
    y, state = torch.empty_like(u), u.new_zeros(len(u), *A.shape)
    if initial_states is not None:
        state += initial_states
    for t in range(u.shape[-1]):
        if seq_idx is not None and t:
            state[seq_idx[:, t] != seq_idx[:, t - 1]] = 0
        token = (dt[..., t, None], u[..., t, None], B[..., t], C[..., t])
        y[..., t, None] = step(A[:, None], *token, state[:, :, None])
    y = y if D is None else y + D[:, None] * u
    return (y if z is None else y * functional.silu(z)), state


@formula("_chunk_cumsum_fwd", gives="dt_out dA_cumsum", dt="B S H", dt_out="B H C L")
def chunk_decays(
    dt: Tensor,
    A: Tensor,
    chunk_size: int,
    dt_softplus: bool,
    dt_bias: Tensor | None = None,
    dt_min: float = 0,
    dt_max: float = math.inf,
) -> tuple[Tensor, Tensor]:
    dt = _step_sizes(dt, dt_bias, dt_softplus).clamp(dt_min, dt_max)
    dt = dt.mT.unflatten(-1, (-1, chunk_size))
    return dt, (dt * A[:, None, None]).cumsum(-1)


@formula("_bmm_chunk_fwd", gives="cb", C="B S G N", cb="B C G L L")
def chunk_couplings(C: Tensor, B: Tensor, chunk_size: int) -> Tensor:
    C, B = (matrix.unflatten(1, (-1, chunk_size)) for matrix in (C, B))
    return torch.einsum("bclgn,bcsgn->bcgls", C, B).tril()


@formula("_chunk_state_fwd", gives="states", x="B S H P", dt="B H C L", states="B C H P N")
def chunk_states(
    x: Tensor, B: Tensor, dt: Tensor, dA_cumsum: Tensor, seq_idx: Tensor | None = None
) -> Tensor:
    """What each chunk adds to the state. Only the sequence that ends the chunk counts."""
    weights = dt * (dA_cumsum[..., -1:] - dA_cumsum).exp()
    if seq_idx is not None:
        ids = seq_idx.unflatten(1, dt.shape[2:])[:, None]
        weights = weights * ((ids == ids[..., -1:]) & (ids >= 0))
    x, B = (tensor.unflatten(1, dt.shape[2:]) for tensor in (x, per_head(B, x.shape[2], 2)))
    return torch.einsum("bclhp,bhcl,bclhn->bchpn", x, weights, B)


@formula(
    "_state_passing_fwd",
    gives="prev_states final_states",
    states="B C H N",
    dA_chunk_cumsum="B H C",
)
def passed_states(
    states: Tensor, dA_chunk_cumsum: Tensor, initial_states: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The state that enters each chunk, and the one that leaves the last."""
    passed = [torch.zeros_like(states[:, 0]) if initial_states is None else initial_states]
    for added, decay in zip(states.unbind(1), dA_chunk_cumsum.exp().unbind(2), strict=True):
        passed.append(decay[..., None] * passed[-1] + added)
    return torch.stack(passed[:-1], 1), passed[-1]


@formula("_chunk_scan_fwd", gives="y", x="B S H P", cb="B C G L L", prev_states="B C H P N")
def chunk_outputs(
    x: Tensor, cb: Tensor, dA_cumsum: Tensor, C: Tensor, prev_states: Tensor, dt: Tensor
) -> Tensor:
    heads = x.shape[2]
    x, C = (tensor.unflatten(1, dt.shape[2:]) for tensor in (x, per_head(C, heads, 2)))
    carried = torch.einsum("bclhn,bchpn,bhcl->bclhp", C, prev_states, dA_cumsum.exp())
    decays = (dA_cumsum[..., None] - dA_cumsum[..., None, :]).exp().tril()
    weights = per_head(cb, heads, 2).transpose(1, 2) * decays * dt[..., None, :]
    return (carried + torch.einsum("bhcls,bcshp->bclhp", weights, x)).flatten(1, 2)


@formula("causal_conv1d_fn", gives="output", x="T D", weight="D W", conv_state="B D V")
def causal_convolution(
    x: Tensor,
    weight: Tensor,
    conv_state: Tensor,
    cu_seqlens: Tensor,
    activation: str | None,
    bias: Tensor | None = None,
    has_initial_state: Tensor | None = None,
) -> Tensor:
    """Each channel by itself. `conv_state` holds the tokens before a sequence, then its last."""
    output = torch.empty_like(x)
    for index, span in enumerate(spans(cu_seqlens)):
        if length := span.stop - span.start:
            is_resumed = has_initial_state is not None and has_initial_state[index]
            past = conv_state[index] if is_resumed else torch.zeros_like(conv_state[index])
            tokens = torch.cat([past, x[span].T], 1)
            output[span] = functional.conv1d(tokens, weight[:, None], bias, groups=len(weight)).T
            conv_state[index] = tokens[:, length:]
    return output if activation is None else {"silu": functional.silu}[activation](output)


@formula("causal_conv1d_update", gives="output", x="B D", weight="D W", conv_state="B D V")
def causal_convolution_step(
    x: Tensor,
    weight: Tensor,
    conv_state: Tensor,
    activation: str | None,
    bias: Tensor | None = None,
) -> Tensor:
    offsets, resumed = torch.arange(len(x) + 1), torch.ones(len(x), dtype=torch.bool)
    return causal_convolution(x, weight, conv_state, offsets, activation, bias, resumed)
