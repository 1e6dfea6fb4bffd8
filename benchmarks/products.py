"""Hold lowered gemm, bmm, attention and convolution to torch, at seeded shapes with tails.

    python benchmarks/products.py PROJECT [--count 200 | --seed N] [--kernels original]

PROJECT is a port of August's TileOPs or of 0.1.0, with the operators named in KINDS. A seed picks a
kind in turn, then an operator, a dtype, sizes and options. The public op runs in the simulator, and
is held to float32 torch with the tolerance of the generated tests.

A call that also raises on the original kernels is "rejected" by the library, and does not count.
"""

from __future__ import annotations

import argparse
import inspect
import os
import random
import shlex
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tileops.catalog.ported import Meta, State
from tileops.diagnostics import Refused
from tileops.lang.choice import using
from tileops.lang.record import recording
from tileops.npuir.findings import KernelWarning
from tileops.port.verify.compare.calls import outline
from tileops.port.verify.operators import operator_class
from tileops.spec.testing import assert_close, input_tolerance

OUTCOMES = ("agreed", "wrong", "refused", "rejected")


@dataclass(frozen=True)
class Problem:
    inputs: list[Tensor]
    # It takes the inputs in float32.
    reference: Callable[..., Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    # Older operators are told their inputs' sizes when they are built.
    sizes: dict[str, int] = field(default_factory=dict)
    # Attention rounds its weights to the inputs' dtype on the way.
    staged: str = ""

    def __str__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        return " ".join([*map(outline, self.inputs), *options])


class Draw(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = self.choice([torch.float16, torch.bfloat16])

    def ragged(self, most: int) -> int:
        """No multiple of the cube's 16, so no tile divides it. A third are small."""
        size = self.randint(1, self.choice([most // 8 + 1, most, most]))
        return size if size % 16 else size + 1

    def flag(self) -> bool:
        return self.random() < 0.5

    def tensors(self, *shapes: tuple[int, ...]) -> list[Tensor]:
        return [torch.randn(shape, generator=self.generator).to(self.dtype) for shape in shapes]


def gemm(draw: Draw) -> Problem:
    m, n, k = (draw.ragged(700) for _ in range(3))
    trans_a, trans_b = draw.flag(), draw.flag()
    return Problem(
        draw.tensors((k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n)),
        lambda a, b: (a.T if trans_a else a) @ (b.T if trans_b else b),
        {"trans_a": trans_a, "trans_b": trans_b},
    )


def bmm(draw: Draw) -> Problem:
    # The library wants K in sixteens. An odd number of them still leaves a tail in any tile.
    k = draw.randrange(16, 700, 32)
    batch, m, n = draw.randint(1, 5), draw.ragged(400), draw.ragged(400)
    return Problem(draw.tensors((batch, m, k), (batch, k, n)), torch.bmm)


def convolution(draw: Draw, rank: int) -> Problem:
    def per_axis(*choices: int) -> tuple[int, ...]:
        return tuple(draw.choice(choices) for _ in range(rank))

    window, dilation = per_axis(1, 2, 3, 3, 5), per_axis(1, 1, 1, 2)
    extra = {1: 300, 2: 24, 3: 8}[rank]
    image = [
        (size - 1) * gap + draw.ragged(extra) for size, gap in zip(window, dilation, strict=True)
    ]
    groups = draw.choice([1, 1, 2, 3])
    taken, given = draw.ragged(40), groups * draw.ragged(70)
    shapes = [(draw.randint(1, 3), groups * taken, *image), (given, taken, *window)]
    options = {"stride": per_axis(1, 1, 2, 3), "padding": per_axis(0, 1, 2)}
    options |= {"dilation": dilation, "groups": groups}
    inputs = draw.tensors(*shapes, *([(given,)] if draw.flag() else []))
    return Problem(inputs, partial(getattr(functional, f"conv{rank}d"), **options), options)


def attend(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, window_size_left: int = -1) -> Tensor:
    """On [..., token, head, column]. The queries are the last tokens."""
    q, k, v = (x.transpose(-2, -3) for x in (q, k, v))
    sees, earlier = torch.ones(q.shape[-2], k.shape[-2]).bool(), k.shape[-2] - q.shape[-2]
    sees = sees.tril(earlier) if is_causal else sees
    sees = sees.triu(earlier - window_size_left) if window_size_left >= 0 else sees
    return functional.scaled_dot_product_attention(q, k, v, sees, enable_gqa=True).transpose(-2, -3)


def heads(draw: Draw, most_sharing: int) -> tuple[int, int, int]:
    key_heads = draw.randint(1, 3)
    width = draw.choice([24, 32, 40, 48, 64, 72, 80, 96, 128])
    return key_heads * draw.randint(1, most_sharing), key_heads, width


def attention(draw: Draw, most_sharing: int = 3, has_window: bool = False) -> Problem:
    batch, length = draw.randint(1, 3), draw.ragged(400)
    query_heads, key_heads, width = heads(draw, most_sharing)
    shapes = [(batch, length, count, width) for count in (query_heads, key_heads, key_heads)]
    sizes = {"batch": batch, "seq_len": length}
    sizes |= {"heads": query_heads, "heads_kv": key_heads, "dim": width}
    options: dict[str, Any] = {"is_causal": draw.flag()}
    if has_window:
        # Unless it is causal, the library's own kernel attends to the padding of its last tile.
        options = {"is_causal": True, "window_size_left": draw.ragged(length)}
    return Problem(draw.tensors(*shapes), partial(attend, **options), options, sizes, "inputs")


def packed_attention(draw: Draw) -> Problem:
    """Requests of several lengths, end to end, each with some keys from before its queries."""
    queries = [draw.ragged(150) for _ in range(draw.randint(1, 4))]
    keys = [length + draw.choice([0, draw.ragged(200)]) for length in queries]
    query_heads, key_heads, width = heads(draw, 3)
    inputs = draw.tensors((sum(queries), query_heads, width), *[(sum(keys), key_heads, width)] * 2)
    inputs += [torch.tensor([0, *lengths]).cumsum(0).int() for lengths in (queries, keys)]
    options = {
        "is_causal": draw.flag(),
        "window_size_left": draw.choice([-1, -1, draw.ragged(150)]),
    }

    def reference(q: Tensor, k: Tensor, v: Tensor, *offsets: Tensor) -> Tensor:
        requests = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        return torch.cat([attend(*request, **options) for request in requests])

    return Problem(inputs, reference, options, staged="inputs")


# The operators of each kind, under their names in August and in 0.1.0.
KINDS: dict[str, dict[str, Callable[[Draw], Problem]]] = {
    "gemm": {"GemmFwdOp": gemm, "GEMMFwdOp": gemm},
    "bmm": {"BmmFwdOp": bmm, "BMMFwdOp": bmm},
    "attention": {
        "MultiHeadAttentionFwdOp": partial(attention, most_sharing=1),
        "GroupedQueryAttentionFwdOp": attention,
        "GroupedQueryAttentionSlidingWindowFwdOp": partial(attention, has_window=True),
        "GQAVarlenFwdOp": packed_attention,
    },
    "convolution": {f"Conv{rank}dFwdOp": partial(convolution, rank=rank) for rank in (1, 2, 3)},
}


def choose(seed: int, ported: Collection[str]) -> tuple[str, str, Problem]:
    kind, draw = list(KINDS)[seed % len(KINDS)], Draw(seed)
    name = draw.choice([name for name in KINDS[kind] if name in ported])
    return kind, name, KINDS[kind][name](draw)


def attempt(operator: Meta, problem: Problem, kernels: str) -> tuple[str, str]:
    """An outcome, or "raised", and its reason."""
    op_class = operator_class(operator)
    taken = inspect.signature(op_class).parameters
    sizes = {name: size for name, size in problem.sizes.items() if name in taken}
    try:
        # August's kernel classes print their configuration.
        with using(kernels, integrated=False), recording() as launches, redirect_stdout(None):
            actual = op_class(**sizes, **problem.options)(*problem.inputs)
    except Refused as refusal:
        return "refused", str(refusal.diagnostic)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "raised", f"{place.filename}:{place.lineno}: {type(error).__name__}: {error}"
    if {launch.kernels for launch in launches} != {kernels}:
        return "wrong", f"it did not run on {kernels} kernels"
    expected = problem.reference(*(x.float() for x in problem.inputs))
    try:
        assert_close("output", actual, expected, input_tolerance(problem.inputs, problem.staged))
    except AssertionError as error:
        return "wrong", str(error)
    return "agreed", ""


def trial(operator: Meta, problem: Problem, kernels: str) -> tuple[str, str]:
    outcome, reason = attempt(operator, problem, kernels)
    if outcome == "agreed":
        return outcome, reason
    original, why = attempt(operator, problem, "original")
    if original == "raised":
        return "rejected", why
    return "wrong" if outcome == "raised" else outcome, f"{reason} (the original: {original})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", type=Path)
    parser.add_argument("--count", type=int, default=200, help="Calls that the library takes.")
    parser.add_argument("--seed", type=int, help="Run this one alone.")
    parser.add_argument("--kernels", choices=("lowered", "original"), default="lowered")
    options = parser.parse_args()
    os.environ["TILEOPS_DEVICE"] = "sim"
    warnings.filterwarnings("ignore", "N40", KernelWarning)  # A scalar loop is only slow.
    sys.path.insert(0, str(options.project.resolve()))
    ported = State(options.project).operators
    for names in KINDS.values():
        if not names.keys() & ported.keys():
            parser.error(f"{options.project} has none of {', '.join(names)}")

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    started = time.process_time()
    again = shlex.join(["python", sys.argv[0], str(options.project), "--kernels", options.kernels])
    seeds = range(2 * options.count) if options.seed is None else [options.seed]
    for seed in seeds:
        if total.total() - total["rejected"] == options.count:
            break
        kind, name, problem = choose(seed, ported)
        outcome, reason = trial(ported[name].meta, problem, options.kernels)
        counts[kind][outcome] += 1
        total[outcome] += 1
        print(f"{seed:4} {outcome:8} {name} {problem}", flush=True)
        if reason:
            print(f"{'':14}{' '.join(reason.split())}\n{'':14}{again} --seed {seed}")
    print()
    for kind, count in {**counts, "all": total}.items():
        print(f"{kind:12}", *(f"{count[each]:4} {each}" for each in OUTCOMES))
    print(
        f"{options.kernels} kernels in the simulator, {time.process_time() - started:.0f} s of CPU"
    )
    return int(total["agreed"] < min(options.count, len(seeds)))


if __name__ == "__main__":
    sys.exit(main())
