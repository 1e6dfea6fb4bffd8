"""Hold our estimate to that of each hand-tuned port, by the same model, on the port's chip.

    python benchmarks/tuned_ports.py PROJECT

PROJECT is a port of August's TileOPs. For each operator, shape and dtype that device_times.jsonl
has a tuned kernel for, the rival is whichever of that case's kernels ran fastest on the device.
"""

from __future__ import annotations

import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click
import torch
from cost_model import Timing, timings

from tileops.catalog.ported import ported
from tileops.lang.record import Rehearsal, rehearsing
from tileops.port.judge.assess import Assessor
from tileops.port.judge.hollow import HollowTensors
from tileops.port.verify.operators import operator_class

MARGIN = 1.1
# What the operator is built with, and its inputs' shapes. A string that ends one is its dtype.
Call = tuple[dict[str, Any], list[tuple[Any, ...]]]
_POOLS = {112: (3, 2, 1, False), 56: (2, 2, 0, False), 55: (3, 2, 0, True)}


def _pool(*shape: int) -> Call:
    names = "kernel_size", "stride", "padding", "ceil_mode"
    return dict(zip(names, _POOLS[shape[-1]], strict=True)), [shape]


def _add(*sizes: int) -> Call:
    first = -(-len(sizes) // 2) if len(sizes) > 2 else 2
    return {}, [sizes[:first], sizes[first:] or sizes]


def _attention(batch: int, heads: int, length: int, dim: int) -> Call:
    options = {"batch": batch, "heads": heads, "seq_len": length, "dim": dim}
    return options, [(batch, length, heads, dim)] * 3


def _chunk_scan(batch: int, chunks: int, length: int, heads: int, dim: int, state: int) -> Call:
    tokens, steps = chunks * length, (batch, heads, chunks, length)
    return {}, [
        (batch, tokens, heads, dim),
        (batch, chunks, 1, length, length),
        (*steps, "float32"),
        (batch, tokens, 1, state),
        (batch, chunks, heads, dim, state, "float32"),
        steps,
    ]


def _reduction(across: Any) -> Callable[..., Call]:
    """The table's one small tensor of three axes is reduced `across` others than its last."""
    return lambda *shape: ({"dim": across if shape == (4, 128, 4096) else -1}, [shape])


# From the numbers in a timing's shape.
CALLS: dict[str, Callable[..., Call]] = {
    **dict.fromkeys(("Mish", "Exp", "Erf", "GeluAndMul"), lambda *shape: ({}, [shape])),
    **dict.fromkeys(("LerpTensor", "AdaLayerNorm"), lambda *shape: ({}, [shape] * 3)),
    "FusedAddLayerNorm": lambda *shape: ({}, [shape, shape, shape[-1:], shape[-1:]]),
    "ClampScalar": lambda *shape: ({"min": -0.5, "max": 0.5}, [shape]),
    "LogSumExp": _reduction([0, 2]),
    "Argmax": _reduction(0),
    "Amax": _reduction(-1),
    "Add": _add,
    "MaxPool2d": _pool,
    "MultiHeadAttention": _attention,
    "SSDChunkScan": _chunk_scan,
}


def rivals() -> Iterator[Timing]:
    # One search of long rows was timed without the launch that merges its parts.
    every = timings()
    for case in dict.fromkeys(each.case for each in every if each.stage == "after"):
        own = [each for each in every if each.case == case]
        launches = max(len(each.launches) for each in own)
        whole = (each for each in own if len(each.launches) == launches)
        yield min(whole, key=lambda each: each.microseconds)


def rehearsed(project: Path, rival: Timing) -> Rehearsal:
    options, shapes = CALLS[rival.op](*map(int, re.findall(r"\d+", rival.shape)))
    operator = operator_class(ported(project)[f"{rival.op}FwdOp"].meta)(**options)
    typed = [each if isinstance(each[-1], str) else (*each, rival.dtype) for each in shapes]
    with rehearsing() as rehearsal, HollowTensors(), redirect_stdout(None):
        operator(*(torch.zeros(shape, dtype=getattr(torch, dtype)) for *shape, dtype in typed))
    return rehearsal


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(project: Path) -> None:
    os.environ["TILEOPS_DEVICE"] = "sim"
    sys.path.insert(0, str(project.resolve()))
    ratios = []
    click.echo("| Operator | Shape | Dtype | Ours, us | Theirs, us | Ratio | Compiler |")
    click.echo("|---|---|---|---|---|---|---|")
    for rival in rivals():
        os.environ["TILEOPS_TARGET"] = rival.chip.name
        kernels = Assessor(judged=True).assess(rehearsed(project, rival)).kernels
        ours, theirs = sum(each["estimated_us"] for each in kernels), rival.estimate()
        ratios.append(ours / theirs)
        figures = f"{ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f}"
        verdicts = ", ".join({each["compiler"] for each in kernels})
        click.echo(f"| {' | '.join(rival.case)} | {figures} | {verdicts} |")
    near, mean = sum(ratio <= MARGIN for ratio in ratios), statistics.geometric_mean(ratios)
    click.echo(f"{near} of {len(ratios)} are at most {MARGIN}x. The geometric mean is {mean:.3f}.")


if __name__ == "__main__":
    main()
