"""Greedy generation for several prompts at once."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from decoder import ROWS, Decoder
from torch import Tensor
from tqdm import tqdm


@dataclass
class Answer:
    prompt: list[int]
    generated: list[int] = field(default_factory=list)
    # The logits from which each generated token was chosen, if they are kept.
    logits: list[Tensor] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.generated


def generate(
    decoder: Decoder,
    prompts: Sequence[list[int]],
    limit: int,
    stops: Collection[int],
    keep_logits: bool,
) -> list[Answer]:
    """Answer each prompt, up to a stop token or `limit` tokens."""
    answers = [Answer(prompt) for prompt in prompts]
    unread = [list(prompt) for prompt in prompts]
    total = sum(len(prompt) + limit - 1 for prompt in prompts)
    # A log gets a line now and then, and a terminal a moving bar.
    pause = 0.1 if sys.stderr.isatty() else 20
    with tqdm(desc="Running the model", total=total, unit="token", mininterval=pause) as progress:
        while any(unread):
            pieces = _take(unread)
            logits, row = decoder.step(pieces).cpu(), -1
            for answer, piece, rest in zip(answers, pieces, unread, strict=True):
                row += len(piece)
                if rest or not piece:
                    continue
                answer.generated.append(token := int(logits[row].argmax()))
                if keep_logits:
                    answer.logits.append(logits[row].float())
                if token in stops:
                    progress.total -= limit - len(answer.generated)
                elif len(answer.generated) < limit:
                    rest.append(token)
            progress.update(row + 1)
    return answers


def _take(unread: Sequence[list[int]]) -> list[list[int]]:
    """Remove a step's worth of tokens, first come first served."""
    pieces, room = [], ROWS
    for tokens in unread:
        pieces.append(tokens[:room])
        del tokens[:room]
        room -= len(pieces[-1])
    return pieces
