"""Count the kernels that a server would compile as it sees every count of tokens.

    python benchmarks/token_counts.py PROJECT [--most 512] [--only NAME]

PROJECT is a port of August's TileOPs or of 0.1.0. Each operator runs in the simulator at every
count, in a seeded order, from an empty cache. Each result is held to float32 torch.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from torch.nn import functional

from tileops.catalog.ported import ported
from tileops.lang import cache
from tileops.lang.record import recording
from tileops.port.verify.operators import operator_class

HIDDEN, HEADS, KEY_HEADS, DIM = 512, 8, 2, 64
# The inputs, their reference, and whichever sizes an operator may have to be built with.
Problem = tuple[list[Tensor], Callable[..., Tensor], dict[str, Any]]


def halves(*shapes: tuple[int, ...]) -> list[Tensor]:
    return [torch.randn(shape).half() for shape in shapes]


def norm(count: int) -> Problem:
    options = {"normalized_shape": (HIDDEN,), "eps": 1e-6}
    inputs = halves((count, HIDDEN), (HIDDEN,))
    return inputs, lambda x, weight: functional.rms_norm(x, (HIDDEN,), weight, 1e-6), options


def gate(count: int) -> Problem:
    inputs = halves((count, 2 * HIDDEN))
    return inputs, lambda x: functional.silu(x[:, :HIDDEN]) * x[:, HIDDEN:], {}


def rope(count: int) -> Problem:
    def rotated(x: Tensor) -> Tensor:
        angles = torch.arange(count)[:, None, None] * 1e4 ** (torch.arange(0, DIM, 2) / -DIM)
        (low, high), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    return halves((2, count, HEADS, DIM)), rotated, {"layout": "2d", "input_layout": "2d"}


def gemm(count: int) -> Problem:
    tokens, weight = halves((count, HIDDEN), (768, HIDDEN))
    return [tokens, weight / 16], lambda a, b: a @ b.T, {"trans_b": True}


def decode(batch: int, length: int, capacity: int) -> Problem:
    def attended(query: Tensor, *cached: Tensor) -> Tensor:
        heads = query.view(batch, HEADS, 1, DIM), *(each.transpose(1, 2) for each in cached)
        return functional.scaled_dot_product_attention(*heads, enable_gqa=True).view(query.shape)

    sizes = {"batch": batch, "heads": HEADS, "heads_kv": KEY_HEADS, "seqlen_kv": capacity}
    inputs = halves((batch, 1, HEADS, DIM), *[(batch, length, KEY_HEADS, DIM)] * 2)
    return inputs, attended, sizes | {"dim": DIM, "is_causal": False}


_DECODERS = "GroupedQueryAttentionDecodeWithKVCache", "GQADense"
# Each with its operator's names in August and in 0.1.0.
CASES: dict[str, tuple[Callable[[int], Problem], tuple[str, ...]]] = {
    "RMSNorm": (norm, ("RMSNorm",)),
    "SiluAndMul": (gate, ("SiluAndMul", "SiLUAndMul")),
    "RoPE": (rope, ("RopeNeox", "RoPE")),
    "Gemm": (gemm, ("Gemm", "GEMM")),
    "Decode, by KV length": (lambda count: decode(2, count, 512), _DECODERS),
    "Decode, by batch": (lambda count: decode(count, 128, 128), _DECODERS),
}


def served(built: type, problem: Callable[[int], Problem], counts: list[int]) -> tuple[int, int]:
    """How many results were right, and the most launches that a call made."""
    taken, right, launches = inspect.signature(built).parameters, 0, 0
    for count in counts:
        inputs, reference, options = problem(count)
        if "seqlen_kv" in taken:
            inputs[0] = inputs[0].squeeze(1)
        with contextlib.redirect_stdout(None), recording() as record:
            actual = built(**{name: options[name] for name in options.keys() & taken})(*inputs)
        expected = reference(*(each.float() for each in inputs))
        right += torch.allclose(actual.float(), expected, rtol=1e-2, atol=1e-2)
        launches = max(launches, len(record))
    return right, launches


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--most", default=512, help="The largest count.")
@click.option("--only", default="", help="Run the cases whose names hold this.")
def main(project: Path, most: int, only: str) -> None:
    os.environ["TILEOPS_DEVICE"] = "sim"
    sys.path.insert(0, str(project.resolve()))
    operators, counts = ported(project), random.Random(0).sample(range(1, most + 1), most)
    torch.manual_seed(0)
    click.echo(
        "| Case | Right | Launches | Modules | Kernels | Seconds |\n|---|---|---|---|---|---|"
    )
    for case, (problem, names) in CASES.items():
        if only not in case:
            continue
        name = next(f"{name}FwdOp" for name in names if f"{name}FwdOp" in operators)
        with tempfile.TemporaryDirectory() as os.environ["TILEOPS_CACHE_DIR"]:
            start = time.process_time()
            right, launches = served(operator_class(operators[name].meta), problem, counts)
            modules = [path.read_text("utf-8") for path in cache.directory().rglob("*.py")]
        kernels = sum(text.count("@T.prim_func") for text in modules)
        figures = f"{launches} | {len(modules)} | {kernels} | {time.process_time() - start:.0f}"
        click.echo(f"| {case} | {right} of {most} | {figures} |")


if __name__ == "__main__":
    main()
