"""Two second opinions: transformers on the logits, and the chip's compiler on the kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import torch
from checkpoint import Checkpoint
from torch import Tensor

from tileops.diagnostics import Diagnostic
from tileops.lang.record import rehearsing
from tileops.port.judge.assess import Assessor

if TYPE_CHECKING:
    from decoder import Decoder
    from generation import Answer

# How many times the error of transformers' own bfloat16 run is allowed.
ALLOWANCE = 2


def compare(checkpoint: Checkpoint, answers: Sequence[Answer]) -> bool:
    """Whether every answer's logits are about as near to float32 as bfloat16 can be."""
    exact = _reference(checkpoint, answers, torch.float32)
    rounded = _reference(checkpoint, answers, torch.bfloat16)
    click.echo("\nError of the logits against float32 transformers, fed the same tokens:")
    click.echo(f"{'prompt':>8}  {'measure':8}{'kernels':>10}{'bfloat16':>10}{'ratio':>7}")
    passed = True
    for number, (answer, truth, rival) in enumerate(zip(answers, exact, rounded, strict=True), 1):
        ours, theirs = _errors(torch.stack(answer.logits), truth), _errors(rival, truth)
        for measure, error in ours.items():
            bar = theirs[measure]
            click.echo(f"{number:8}  {measure:8}{error:10.4f}{bar:10.4f}{error / bar:7.2f}")
            passed &= bool(error <= ALLOWANCE * bar)
    click.echo(f"{'Every' if passed else 'FAILED: not every'} ratio is at most {ALLOWANCE}.")
    return passed


@torch.inference_mode()
def _reference(
    checkpoint: Checkpoint, answers: Sequence[Answer], dtype: torch.dtype
) -> list[Tensor]:
    model = checkpoint.load(dtype)
    return [
        model(torch.tensor([answer.tokens[:-1]])).logits[0, -len(answer.generated) :].float()
        for answer in answers
    ]


def _errors(logits: Tensor, truth: Tensor) -> dict[str, Tensor]:
    difference = logits - truth
    return {"rms": difference.square().mean().sqrt(), "largest": difference.abs().max()}


def judge(decoder: Decoder) -> bool:
    """Whether the compiler accepts every kernel. All steps launch the same, so one shows them."""
    with rehearsing() as rehearsal:
        decoder.step([[0]])
    rehearsal.calls = list(dict.fromkeys(rehearsal.calls))
    click.echo("\nThe chip's compiler:")
    verdicts: Counter[tuple[str, str]] = Counter()
    for kernel in Assessor(judged=True).assess(rehearsal).kernels:
        errors = [each for each in kernel["diagnostics"] if each["severity"] == "error"]
        for error in errors:
            click.echo(Diagnostic(**error))
        # An older compiler may not retry, so a kernel that needed it is not shown to fit.
        verdict = "failed" if errors or kernel["retried"] else kernel["compiler"]
        verdicts[verdict, kernel["function"]] += 1
    for (verdict, function), count in verdicts.items():
        click.echo(f"{count:8}  {verdict}  {function}")
    return all(verdict == "accepted" for verdict, _ in verdicts)
