"""A model's configuration, tokenizer and weights, as transformers reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import torch

try:
    import transformers
except ModuleNotFoundError:
    raise SystemExit('This needs transformers: pip install ".[model]"') from None


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name
        transformers.logging.disable_progress_bar()
        with self._reading():
            self.config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if obstacle := _obstacle(self.config):
            raise click.ClickException(f"cannot run {name}: {obstacle}.")
        with self._reading():
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )

    @property
    def stops(self) -> set[int]:
        """The tokens that end an answer."""
        listed = self.config.eos_token_id
        stops = {self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}
        return stops - {None}

    def encode(self, prompt: str, new_tokens: int) -> list[int]:
        """A chat model takes the prompt as a user's turn, and any other as text to continue."""
        if self.tokenizer.chat_template:
            turn = {"role": "user", "content": prompt}
            encoded = self.tokenizer.apply_chat_template([turn], add_generation_prompt=True)
        else:
            encoded = self.tokenizer(prompt)
        tokens, limit = encoded["input_ids"], self.config.max_position_embeddings
        if not tokens:
            raise click.ClickException("a prompt is empty.")
        if len(tokens) + new_tokens > limit:
            raise click.ClickException(
                f"a prompt of {len(tokens)} tokens and {new_tokens} new ones "
                f"do not fit the model's context of {limit}."
            )
        return list(tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def load(self, dtype: torch.dtype = torch.bfloat16) -> torch.nn.Module:
        with self._reading():
            model, report = transformers.LlamaForCausalLM.from_pretrained(
                self.name, dtype=dtype, output_loading_info=True
            )
        # transformers would go on with random weights in their place.
        if missing := report["missing_keys"]:
            raise click.ClickException(f"cannot run {self.name}: it lacks {min(missing)}.")
        return model

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub and each file format have errors of their own.
            raise click.ClickException(f"cannot load {self.name}: {error}") from error


def _obstacle(config: Any) -> str | None:
    """What keeps `Decoder` from computing this model, if anything does."""
    if config.model_type != "llama":
        return f"its model_type is {config.model_type!r}, and only 'llama' is supported"
    settings = config.to_dict() | config.rope_parameters
    supported = {
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rope_type": "default",
        "partial_rotary_factor": 1,
        "quantization_config": None,
    }
    for name, value in supported.items():
        if settings.get(name, value) != value:
            return f"its {name} is {settings[name]!r}, and only {value!r} is supported"
    return None
