"""The Llama decoder, on ported operators.

Every step has the same shapes, so that each kernel is compiled once. It takes ROWS tokens, from
prompts and answers alike, and the cache has one size. Positions and lengths are passed as tensors.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tileops.ops.attention import GQAVarlenFwdOp
from tileops.ops.elementwise import SiLUAndMulFwdOp
from tileops.ops.gemm import GEMMFwdOp
from tileops.ops.norm import RMSNormFwdOp
from tileops.ops.rope import RoPENeoxPositionIdsFwdOp
from torch import Tensor

# The cube unit multiplies blocks of 16 rows, so fewer would cost as much.
ROWS = 16
# Caches come in multiples of this many tokens, so that similar runs share their kernels.
CACHE_STEP = 128


@dataclass(frozen=True)
class Layer:
    """The weights and the cache of one layer. Products of the same input are joined into one."""

    attention_norm: Tensor
    query_key_value: Tensor
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor
    # [sequence, position, head, column]
    keys: Tensor
    values: Tensor


@dataclass(frozen=True)
class Piece:
    """The tokens that one step adds to one sequence."""

    sequence: int
    rows: slice
    positions: slice
    # Where the sequence's keys start and end in its cache.
    key_offsets: Tensor


class Decoder:
    def __init__(
        self,
        config: Any,
        weights: Mapping[str, Tensor],
        sequences: int,
        longest: int,
        device: str,
    ) -> None:
        self.device = device
        self.query_offsets = self._integers([0, ROWS])
        capacity = -(-longest // CACHE_STEP) * CACHE_STEP
        self.lengths = [0] * sequences
        self.heads, self.key_heads = config.num_attention_heads, config.num_key_value_heads

        self.norm = RMSNormFwdOp((config.hidden_size,), eps=config.rms_norm_eps)
        self.linear = GEMMFwdOp(trans_b=True)
        base = float(config.rope_parameters["rope_theta"])
        self.rotate = RoPENeoxPositionIdsFwdOp(capacity, base=base)
        self.attend = GQAVarlenFwdOp(is_causal=True)
        self.gate = SiLUAndMulFwdOp()

        def joined(prefix: str, *names: str) -> Tensor:
            return torch.cat([weights[f"{prefix}{name}.weight"] for name in names]).to(device)

        self.embeddings = joined("model.", "embed_tokens")
        self.final_norm = joined("model.", "norm")
        self.head = joined("", "lm_head")
        cache = sequences, capacity, self.key_heads, config.head_dim
        self.layers = [
            Layer(
                joined(prefix, "input_layernorm"),
                joined(f"{prefix}self_attn.", "q_proj", "k_proj", "v_proj"),
                joined(f"{prefix}self_attn.", "o_proj"),
                joined(prefix, "post_attention_layernorm"),
                joined(f"{prefix}mlp.", "gate_proj", "up_proj"),
                joined(f"{prefix}mlp.", "down_proj"),
                keys=self.head.new_zeros(cache),
                values=self.head.new_zeros(cache),
            )
            for prefix in (f"model.layers.{number}." for number in range(config.num_hidden_layers))
        ]

    def step(self, additions: Sequence[Sequence[int]]) -> Tensor:
        """Append some tokens to each sequence, and give the logits after each of those in turn."""
        tokens: list[int] = []
        places: list[int] = []
        pieces = []
        for sequence, added in enumerate(additions):
            start = self.lengths[sequence]
            end = self.lengths[sequence] = start + len(added)
            if added:
                rows = slice(len(tokens), len(tokens) + len(added))
                pieces.append(Piece(sequence, rows, slice(start, end), self._integers([0, end])))
            tokens += added
            places += range(start, end)
        padding = [0] * (ROWS - len(tokens))
        positions = self._integers(places + padding)

        hidden = self.embeddings[self._integers(tokens + padding)]
        for layer in self.layers:
            normed = self.norm(hidden, layer.attention_norm)
            hidden = hidden + self._attention(layer, normed, positions, pieces)
            hidden = hidden + self._mlp(layer, self.norm(hidden, layer.mlp_norm))
        return self.linear(self.norm(hidden, self.final_norm), self.head)

    def _attention(
        self, layer: Layer, x: Tensor, positions: Tensor, pieces: Sequence[Piece]
    ) -> Tensor:
        heads = self.linear(x, layer.query_key_value).view(ROWS, -1, layer.keys.shape[-1])
        turning, values = heads.split([self.heads + self.key_heads, self.key_heads], dim=1)
        queries, keys = self.rotate(turning, positions).split([self.heads, self.key_heads], dim=1)
        mixed = queries.new_zeros(queries.shape)
        for piece in pieces:
            cache = layer.keys[piece.sequence], layer.values[piece.sequence]
            for cached, new in zip(cache, (keys, values), strict=True):
                cached[piece.positions] = new[piece.rows]
            # The last query is aligned with the last key, so the piece goes last. The rows that
            # come before it are padding.
            shift = ROWS - piece.rows.stop
            attended = self.attend(
                queries.roll(shift, 0), *cache, self.query_offsets, piece.key_offsets
            )
            mixed[piece.rows] = attended[piece.rows.start + shift :]
        return self.linear(mixed.view(ROWS, -1), layer.attention_out)

    def _mlp(self, layer: Layer, x: Tensor) -> Tensor:
        return self.linear(self.gate(self.linear(x, layer.gate_up)), layer.down)

    def _integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)
