"""Hard values. Each is made from an ordinary input, to keep as much of its domain as it can."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from tileops.port.verify.compare.calls import Call

Change = Callable[[torch.Tensor], torch.Tensor]

_SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0)
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _scaled(least: float, most: float) -> Change:
    """Spread evenly over these powers of ten."""
    return lambda x: x * 10 ** torch.empty(x.shape).uniform_(least, most)


def _offset(x: torch.Tensor) -> torch.Tensor:
    """A mean far above the spread, though not so far that the dtype loses the spread."""
    return x + (1e4 if x.element_size() > 2 else 32)


def _zero_rows(x: torch.Tensor) -> torch.Tensor:
    return (x * (torch.rand(*x.shape[:-1], 1) < 0.5)).reshape(x.shape)


def _crowded(x: torch.Tensor) -> torch.Tensor:
    special = torch.tensor(_SPECIAL)[torch.randint(len(_SPECIAL), x.shape)]
    return torch.where(torch.rand(x.shape) < 0.5, special, x)


def _lone(value: float) -> Change:
    """About one along the longest axis, so that no other hides it from a reduction."""
    return lambda x: x.masked_fill(torch.rand(x.shape) * max(x.shape, default=1) < 1, value)


def _masked(x: torch.Tensor) -> torch.Tensor:
    """Only the end of the longest axis is left, so that whole tiles hold nothing else."""
    masked = torch.atleast_1d(x).clone()
    masked.movedim(masked.shape.index(max(masked.shape)), 0)[:-2] = -math.inf
    return masked.reshape(x.shape)


def _whole_range(x: torch.Tensor) -> torch.Tensor:
    """Zero is left out, since a division by it has no result to compare."""
    limits = torch.iinfo(x.dtype)
    drawn = torch.randint(limits.min, limits.max, x.shape) >> torch.randint(limits.bits, x.shape)
    return drawn.masked_fill(torch.rand(x.shape) < 0.1, limits.max).masked_fill(drawn == 0, 1)


HARD: dict[str, Change] = {
    "magnitudes from 1e-6 to 1e4": _scaled(-6, 4),
    "magnitudes from 1 to 100": _scaled(0, 2),
    "magnitudes near 1e-4": _scaled(-4.5, -3.5),
    "rows of zeros": _zero_rows,
    "ties": lambda x: (2 * x).round() / 2,
    "tenths": lambda x: (10 * x).round() / 10,
    "negative values": lambda x: -x.abs() - 1,
}
# On these the original often goes astray itself, so they need a reference to confirm it.
EXTREME: dict[str, Change] = {
    "a large offset": _offset,
    "special values": _crowded,
    **{f"a lone {value}": _lone(value) for value in (math.nan, math.inf, -math.inf)},
    "masked rows": _masked,
}
INTEGERS: dict[str, Change] = {"the whole range": _whole_range}
# The kinds whose faults show only where a row spans several tiles.
FOR_LONG_ROWS = ("a large offset", "masked rows", "a lone inf")


def applied(change: Change, call: Call) -> Call:
    """Only the data change: the largest inputs, and not the scales or indices beside them."""
    data = [x for x in call.inputs if x.is_floating_point()]
    data = data or [x for x in call.inputs if x.dtype != torch.bool and not x.is_complex()]
    most = max(map(torch.numel, data), default=0)
    chosen = {id(x) for x in data if x.numel() == most}

    def changed(x: torch.Tensor) -> torch.Tensor:
        if id(x) not in chosen:
            return x
        # torch does no arithmetic in float8.
        return change(x.float() if x.element_size() == 1 and x.is_floating_point() else x).to(
            x.dtype
        )

    return call.with_inputs(changed)


def nudged(x: torch.Tensor, direction: int) -> torch.Tensor:
    """Each number one step away, up or down. Equal numbers stay equal, so that ties remain."""
    if not x.is_floating_point() or x.element_size() not in _BITS:
        return x
    bits = x.view(_BITS[x.element_size()])
    step = (bits % 251 % 2 * 2 - 1) * direction
    moved = (bits + step).view(x.dtype)
    return torch.where(x.isfinite() & moved.isfinite() & (x != 0), moved, x)
