"""Integers that are linear in the lane axes.

Keeping an index in this form lets its range be known without computing it, and lets the access
be a strided view where it would otherwise be a gather.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Axis:
    """One dimension of lanes. Every array of a launch has the same `rank`."""

    position: int
    extent: int
    rank: int

    @functools.cached_property
    def range(self) -> np.ndarray:
        shape = [1] * self.rank
        shape[self.position] = self.extent
        return np.arange(self.extent).reshape(shape)

    @property
    def index(self) -> Integer:
        return Affine(0, {self: 1}) if self.extent > 1 else 0


class Affine:
    """base + the sum of step * index over some axes. The base is an int or an int64 array."""

    __slots__ = ("base", "steps")

    def __init__(self, base: Any, steps: dict[Axis, int]) -> None:
        self.base = base
        self.steps = steps


# An int, an Affine, or an array.
Integer = Any


def parts(value: Integer) -> tuple[Any, dict[Axis, int]]:
    if type(value) is Affine:
        return value.base, value.steps
    if type(value) is int:
        return value, {}
    return (int(value.item()) if value.size == 1 else value.astype(np.int64, copy=False)), {}


def _joined(base: Any, steps: dict[Axis, int]) -> Integer:
    return Affine(base, steps) if steps or type(base) is not int else base


def add(left: Integer, right: Integer, factor: int = 1) -> Integer:
    """left + right * factor"""
    if type(left) is int and type(right) is int:
        return left + right * factor
    (base, steps), (other_base, other_steps) = parts(left), parts(right)
    if other_steps:
        steps = dict(steps)
        for axis, step in other_steps.items():
            steps[axis] = steps.get(axis, 0) + step * factor
            if not steps[axis]:
                del steps[axis]
    scaled = other_base if factor == 1 else other_base * factor
    if type(base) is int and not base:
        # A copy, since the other base may be a view of memory that changes.
        return _joined(scaled + 0 if scaled is other_base else scaled, steps)
    return _joined(base + scaled, steps)


def dense(value: Integer) -> Any:
    """An int, or an int64 array."""
    base, steps = parts(value)
    # From the last axis outwards, so that NumPy's inner loops grow long early.
    total: Any = 0
    for axis in sorted(steps, key=lambda axis: -axis.position):
        total = total + axis.range * steps[axis]
    return base + total if steps else base


def bounds(value: Integer) -> tuple[int, int]:
    """No lane is below the first or above the second."""
    if type(value) is int:
        return value, value
    base, steps = parts(value)
    least, most = (base, base) if type(base) is int else (int(base.min()), int(base.max()))
    for axis, step in steps.items():
        if step > 0:
            most += step * (axis.extent - 1)
        else:
            least += step * (axis.extent - 1)
    return least, most


def shape(value: Integer, rank: int) -> list[int]:
    base, steps = parts(value)
    extents = [1] * rank if type(base) is int else list(base.shape)
    for axis in steps:
        extents[axis.position] = axis.extent
    return extents


def _split(value: Integer, divisor: int) -> tuple[Any, dict[Axis, int], dict[Axis, int]]:
    """value = outer + whole * divisor + inner, where adding inner never carries."""
    base, steps = parts(value)
    whole = {axis: step // divisor for axis, step in steps.items() if step % divisor == 0}
    rest = sorted((axis for axis in steps if axis not in whole), key=lambda axis: abs(steps[axis]))
    for kept in range(len(rest), 0, -1):
        inner = {axis: steps[axis] for axis in rest[:kept]}
        least, most = bounds(Affine(0, inner))
        if most - least < divisor:
            outer = dense(Affine(base, {axis: steps[axis] for axis in rest[kept:]}))
            low, high = bounds(outer % divisor)
            if low + least >= 0 and high + most < divisor:
                return outer, whole, inner
    return dense(Affine(base, {axis: steps[axis] for axis in rest})), whole, {}


def _quotient(value: Integer, divisor: Integer) -> Integer | None:
    if type(divisor) is not int or divisor <= 0:
        return None
    least, most = bounds(value)
    if least // divisor == most // divisor:
        return least // divisor
    outer, whole, _ = _split(value, divisor)
    return _joined(outer // divisor, whole)


def _remainder(value: Integer, divisor: Integer) -> Integer | None:
    if type(divisor) is not int or divisor <= 0:
        return None
    least, most = bounds(value)
    if least // divisor == most // divisor:
        return add(value, least // divisor, -divisor)
    outer, _, inner = _split(value, divisor)
    return _joined(outer - outer // divisor * divisor, inner)


def _product(left: Integer, right: Integer) -> Integer | None:
    if type(left) is int:
        left, right = right, left
    if type(right) is not int:
        return None
    return add(0, left, right) if right else 0


def _extreme(left: Integer, right: Integer, *, greater: bool) -> Integer | None:
    least, most = bounds(add(left, right, -1))
    if least >= 0 or most <= 0:
        return left if (least >= 0) == greater else right
    return None


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Integer, Integer], Any]:
    def decide(left: Integer, right: Integer) -> Any:
        difference = add(left, right, -1)
        least, most = bounds(difference)
        answers = {compare(each, 0) for each in (least, most, min(max(least, 0), most))}
        return np.bool_(answers.pop()) if len(answers) == 1 else compare(dense(difference), 0)

    return decide


def _is_low_mask(value: Integer) -> bool:
    return type(value) is int and value >= 0 and value & (value + 1) == 0


def _is_shift(value: Integer) -> bool:
    return type(value) is int and 0 <= value < 31


# Each gives None where the result is not affine. These hold modulo the word size:
RING: dict[str, Callable[..., Integer | None]] = {
    "add": add,
    "sub": lambda left, right: add(left, right, -1),
    "neg": lambda value: add(0, value, -1),
    "mul": _product,
    "shift_left": lambda value, bits: _product(value, 1 << bits) if _is_shift(bits) else None,
}
# and these only for operands that have not overflowed:
ORDERED: dict[str, Callable[..., Any]] = {
    "floordiv": _quotient,
    "floormod": _remainder,
    "shift_right": lambda value, bits: _quotient(value, 1 << bits) if _is_shift(bits) else None,
    "bitwise_and": lambda value, mask: _remainder(value, mask + 1) if _is_low_mask(mask) else None,
    "min": functools.partial(_extreme, greater=False),
    "max": functools.partial(_extreme, greater=True),
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
