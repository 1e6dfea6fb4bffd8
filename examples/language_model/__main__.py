"""Generate text with a Llama model whose every operator is a ported, lowered kernel.

    python examples/language_model "Why is the sky blue?"

See docs/model.md.
"""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from pathlib import Path

import checks
import click
from checkpoint import Checkpoint
from porting import provide_operators

from tileops import hivm
from tileops.ascend import session
from tileops.device import get_device_backend
from tileops.diagnostics import DiagnosticError
from tileops.lang.choice import selected_target
from tileops.lang.record import Launch, recording
from tileops.npuir.findings import collecting
from tileops.npuir.targets import TARGET_VARIABLE

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (
    "Why is the sky blue?",
    "Write a short story about a lighthouse.",
    "How does a compiler work?",
)


@click.command()
@click.argument("prompts", metavar="[PROMPT]...", nargs=-1)
@click.option("--model", default=MODEL, show_default=True, help="A name on the hub, or a folder.")
@click.option(
    "--tokens",
    type=click.IntRange(min=1),
    default=32,
    show_default=True,
    help="The most new tokens for each prompt.",
)
@click.option(
    "--device",
    type=click.Choice(["sim", "npu"]),
    default="sim",
    envvar="TILEOPS_DEVICE",
    show_default=True,
    help="The CPU simulator, or an NPU.",
)
@click.option(
    "--target", metavar="SOC", envvar=TARGET_VARIABLE, help="The chip, such as Ascend950."
)
@click.option("--compare", is_flag=True, help="Hold the logits to those of transformers.")
@click.option("--judge", is_flag=True, help="Put the kernels to the chip's compiler.")
@click.option(
    "--gpu-repo-root",
    "source",
    type=click.Path(exists=True, path_type=Path),
    help="The wheel of TileOPs 0.1.0. Default: pip downloads it.",
)
@click.option(
    "--project",
    "root",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="build/language_model",
    show_default=True,
    help="Where the operators are ported to, and found again.",
)
def main(
    prompts: tuple[str, ...],
    model: str,
    tokens: int,
    device: str,
    target: str | None,
    compare: bool,
    judge: bool,
    source: Path | None,
    root: Path,
) -> None:
    """Answer each PROMPT with a Llama model that runs on kernels ported from TileOPs."""
    os.environ["TILEOPS_DEVICE"] = device
    os.environ[TARGET_VARIABLE] = target or ""
    backend = get_device_backend()
    extra, compiler = (
        ("compiler", hivm) if selected_target().dialect == "npuir" else ("ascend950", session)
    )
    if judge and not compiler.installation():
        raise click.ClickException(f'--judge needs the compiler: pip install ".[{extra}]"')
    checkpoint = Checkpoint(model)
    prompts = prompts or PROMPTS
    encoded = [checkpoint.encode(prompt, tokens) for prompt in prompts]
    weights = checkpoint.load().state_dict()

    provide_operators(root, source)
    # These import the operators, which exist only now.
    from decoder import Decoder
    from generation import generate

    longest = max(map(len, encoded)) + tokens
    decoder = Decoder(checkpoint.config, weights, len(prompts), longest, backend.name)
    started = time.monotonic()
    with recording() as launches, collecting() as findings:
        try:
            answers = generate(decoder, encoded, tokens, checkpoint.stops, keep_logits=compare)
        except ValueError as error:  # An operator does not serve the model's sizes.
            raise click.ClickException(f"cannot run {model}: {error}") from error
    seconds = time.monotonic() - started
    for prompt, answer in zip(prompts, answers, strict=True):
        click.secho(f"> {prompt}", bold=True)
        click.echo(f"{checkpoint.decode(answer.generated)}\n")
    counts = " + ".join(str(len(answer.generated)) for answer in answers)
    click.echo(f"{counts} new tokens in {seconds:.0f} s.")
    _show_launches(launches)
    for finding in findings:
        click.echo(finding, err=True)

    passed = [checks.compare(checkpoint, answers)] if compare else []
    passed += [checks.judge(decoder)] if judge else []
    sys.exit(not all(passed))


def _show_launches(launches: list[Launch]) -> None:
    click.echo("\nLaunches:")
    counts = Counter((launch.kernels, launch.device, launch.name) for launch in launches)
    for (kernels, device, name), count in counts.items():
        click.echo(f"{count:8}  {kernels} on {device}  {name}")


if __name__ == "__main__":
    try:
        main()
    except DiagnosticError as error:
        sys.exit(f"{error.diagnostic}\n  {error.diagnostic.remedy}")
