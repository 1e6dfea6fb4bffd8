"""Timing with CUDA events."""

from collections.abc import Callable

import torch


def bench_kernel(fn: Callable, args: tuple = (), warmup: int = 3, repeats: int = 20) -> float:
    """The mean time of a call, in milliseconds."""
    for _ in range(warmup):
        fn(*args)
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(repeats):
        fn(*args)
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) / repeats
