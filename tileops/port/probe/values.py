"""A probe's arguments. They are the same in every run, and outputs start with values too."""

from __future__ import annotations

import math
from typing import Any

import torch

from tileops.port.probe.questions import RUN_TIME_VALUE, Case, Values

_SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 0.0, -0.0, 1.0, -1.0)


def arguments_of(case: Case) -> list[Any]:
    torch.manual_seed(0)
    return [
        RUN_TIME_VALUE if shape is None else _drawn(shape, getattr(torch, dtype), case.values)
        for dtype, shape in case.parameters
    ]


def hollow_arguments(case: Case, device: str) -> list[torch.Tensor]:
    """For a kernel that is only timed."""
    parameters = ((shape or (), getattr(torch, dtype)) for dtype, shape in case.parameters)
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in parameters]


def _drawn(shape: tuple[int, ...], dtype: torch.dtype, values: Values) -> torch.Tensor:
    if values == "shifts":
        return torch.randint(8, shape).to(dtype)
    if values == "wide" and not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.randint(limits.min, limits.max, shape).to(dtype)
    if values == "near one":
        signs = torch.randint(2, shape) * 2 - 1
        return (signs * (1 + torch.rand(shape) / 8)).to(dtype)
    if values == "special":
        return torch.tensor(_SPECIAL)[torch.randint(len(_SPECIAL), shape)].to(dtype)
    drawn = torch.randn(shape) * (3 if dtype.is_floating_point else 12)
    # Halves are where the modes of rounding part, and they make operands equal now and then.
    drawn = torch.where(torch.rand(shape) < 0.5, drawn.floor() + 0.5, drawn)
    return (drawn.abs() + 1 if values == "positive" or not dtype.is_signed else drawn).to(dtype)
