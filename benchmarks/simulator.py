"""The simulator's speed beside torch on the CPU, both on one thread.

python benchmarks/simulator.py
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from tileops import sim
from tileops.frontend.facades import T

REPEATS = 7


def softmax(rows: int, columns: int, dtype: str, block: int = 4) -> Any:
    @T.prim_func
    def main(x: T.Tensor((rows, columns), dtype), y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(T.ceildiv(rows, block), threads=256) as bx:
            staged = T.alloc_shared((block, columns), dtype)
            tile = T.alloc_fragment((block, columns), "float32")
            peak = T.alloc_fragment((block,), "float32")
            total = T.alloc_fragment((block,), "float32")
            T.copy(x[bx * block, 0], staged)
            T.copy(staged, tile)
            T.reduce_max(tile, peak, dim=1)
            for i, j in T.Parallel(block, columns):
                tile[i, j] = T.exp(tile[i, j] - peak[i])
            T.reduce_sum(tile, total, dim=1)
            for i, j in T.Parallel(block, columns):
                staged[i, j] = tile[i, j] / total[i]
            T.copy(staged, y[bx * block, 0])

    return main.kernel


def relu(size: int, dtype: str, threads: int = 256, each: int = 8) -> Any:
    @T.prim_func
    def main(x: T.Tensor((size,), dtype), y: T.Tensor((size,), dtype)):
        with T.Kernel(T.ceildiv(size, threads * each), threads=threads) as bx:
            tile = T.alloc_fragment((threads * each,), dtype)
            T.copy(x[bx * threads * each], tile)
            for i, j in T.Parallel(threads, each):
                value = tile[i * each + j]
                tile[i * each + j] = T.if_then_else(value > 0, value, 0)
            T.copy(tile, y[bx * threads * each])

    return main.kernel


def cpu_seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return statistics.median(times)


def compare(label: str, kernel: Any, x: torch.Tensor, reference: Callable[..., Any]) -> None:
    def simulate() -> torch.Tensor:
        y = torch.empty_like(x)
        sim.run(kernel, [x, y])
        return y

    torch.testing.assert_close(simulate(), reference(x))
    ours, theirs = cpu_seconds(simulate), cpu_seconds(lambda: reference(x))
    print(f"{label:28}{ours * 1e3:12.1f}{theirs * 1e3:12.1f}{ours / theirs:8.1f}x")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"{'median CPU time, ms':28}{'simulator':>12}{'torch':>12}{'ratio':>9}")
    x = torch.randn(1024, 4096, dtype=torch.float16)
    compare("softmax 1024x4096 float16", softmax(1024, 4096, "float16"), x, lambda x: x.softmax(-1))
    for dtype in ("float16", "float32"):
        x = torch.randn(2**24).to(getattr(torch, dtype))
        compare(f"relu 16M {dtype}", relu(2**24, dtype), x, torch.relu)


if __name__ == "__main__":
    main()
