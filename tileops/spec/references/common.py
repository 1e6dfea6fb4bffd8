"""How a reference says what it stands for, and two ideas that many share."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

Function = TypeVar("Function")


def formula(
    *apis: str | None, gives: str, staged: str = "", **shapes: str
) -> Callable[[Function], Function]:
    """Offer a function as the reference of the manifest entries that it fits.

    An entry fits if its `ref_api` ends in one of `apis` (None stands for no `ref_api`), its outputs
    are those that `gives` names, and each of its inputs and parameters is an argument of the
    function. Its tensors must also have these `shapes`, where equal letters are equal sizes.

    `staged` says that kernels round intermediate results, to the dtype of their "inputs" or to the
    one named. See `tileops.spec.testing.check_against_torch`.

    The porter reads this from the source, so that it need not load torch: write literals only.
    """
    return lambda function: function


def spans(offsets: Tensor) -> list[slice]:
    """The sequences of a packed tensor, from their cumulative lengths."""
    return [slice(start, end) for start, end in itertools.pairwise(offsets.tolist())]


def per_head(grouped: Tensor, heads: int, axis: int) -> Tensor:
    """Give each head its group's value. Neighbouring heads form a group."""
    return grouped.repeat_interleave(heads // grouped.shape[axis], axis)
