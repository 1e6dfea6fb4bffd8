"""TileLang's helpers for tests and benchmarks. A comparison must never pass for want of one."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def torch_assert_close(
    tensor_a: torch.Tensor,
    tensor_b: torch.Tensor,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    **_labels: Any,
) -> bool:
    """Passes unless more than that share of the elements differ."""
    if tensor_a.shape != tensor_b.shape:
        raise AssertionError(f"the shapes differ: {tensor_a.shape} and {tensor_b.shape}")
    close = torch.isclose(tensor_a.double(), tensor_b.double(), rtol, atol, equal_nan)
    if (wrong := int((~close).sum())) > close.numel() * max_mismatched_ratio:
        raise AssertionError(f"{wrong} of {close.numel()} elements differ")
    return True


def set_random_seed(seed: int = 42) -> None:
    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(seed)


def main() -> None:
    """Run the calling file's tests."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def do_bench(fn: Callable[[], Any], *_counts: Any, **options: Any) -> float | list[float]:
    """Run it once, for its findings. The simulator's time says nothing of the device's."""
    fn()
    count = len(options.get("quantiles") or ())
    return [math.nan] * count if count > 1 else math.nan
