"""References that put -0 below +0, as IEEE 754-2019 does. On a CPU, torch returns either zero."""

from __future__ import annotations

import torch


def ordered_maximum(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.where(a == b, torch.where(a.signbit(), b, a), torch.maximum(a, b))


def ordered_minimum(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.where(a == b, torch.where(a.signbit(), a, b), torch.minimum(a, b))
