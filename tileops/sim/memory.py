"""Flat memory, read and written by many lanes at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import affine
from .affine import Affine, Axis, Integer
from .numeric import Array, select

# Which lanes take part: True, False, or a bool array.
Mask = Any

# Shorter rows are no faster to gather whole than element by element.
_SHORTEST_ROW = 4


def simplest(mask: Array) -> Mask:
    active = np.count_nonzero(mask)
    return mask if 0 < active < mask.size else bool(active)


def both(left: Mask, right: Mask) -> Mask:
    if left is True or right is False:
        return right
    return left if right is True or left is False else simplest(left & right)


def inverse(mask: Mask) -> Mask:
    return not mask if type(mask) is bool else ~mask


class Memory:
    """Bytes seen as one dtype. Addresses count elements."""

    def __init__(self, octets: np.ndarray, dtype: np.dtype, rank: int) -> None:
        self.octets = octets
        self.flat = octets.view(dtype)
        self.rank = rank

    def holds(self, address: Integer) -> bool:
        least, most = affine.bounds(address)
        return least >= 0 and most < self.flat.size

    def read(self, address: Integer, inside: bool) -> Array:
        """Possibly a view. Unless `inside`, lanes whose address is outside get any value."""
        base, steps = affine.parts(address)
        if not (inside or self.holds(address)):
            return self._read_clipped(address)
        if type(base) is int:
            return self._strided(base, steps) if steps else self.flat[base]
        base, steps = _disjoint(base, steps)
        if not steps:
            return self.flat.take(base)
        windows, key = self._windows(base, steps)
        return windows[key].transpose(_restoring(base)).reshape(affine.shape(address, self.rank))

    def _read_clipped(self, address: Integer) -> Array:
        """By whole rows, unless one of them straddles an end of the memory."""
        base, steps = affine.parts(address)
        axis = min(steps, key=lambda axis: abs(steps[axis]), default=None)
        if axis is not None and axis.extent >= _SHORTEST_ROW:
            row = {axis: steps[axis]}
            starts = affine.dense(Affine(base, {at: steps[at] for at in steps if at is not axis}))
            least, most = affine.bounds(Affine(0, row))
            clipped = np.clip(starts, -least, self.flat.size - 1 - most)
            straddling = (
                (clipped != starts) & (starts + most >= 0) & (starts + least < self.flat.size)
            )
            if most - least < self.flat.size and not straddling.any():
                return self.read(affine.add(Affine(0, row), clipped), inside=True)
        return self.flat.take(affine.dense(address), mode="clip")

    def write(self, address: Integer, value: Array, mask: Mask, inside: bool) -> None:
        """Where lanes share an address, one of them wins."""
        shape = affine.shape(address, self.rank)
        shared = [axis for axis, extent in enumerate(shape) if extent == 1]
        disputed = value.ndim and [axis for axis in shared if value.shape[axis] > 1]
        if mask is True:
            if disputed:
                value = value[tuple(slice(1 if extent == 1 else None) for extent in shape)]
            self._write_all(address, value, shape)
            return
        base, steps = affine.parts(address)
        if type(base) is int and not disputed and _is_injective(steps):  # noqa: SIM102
            if inside or self.holds(address):
                if any(mask.shape[axis] > 1 for axis in shared):
                    mask = mask.any(axis=tuple(shared), keepdims=True)
                target = self._strided(base, steps)
                target[...] = select(mask, value, target)
                return
        addresses, values, active = np.broadcast_arrays(affine.dense(address), value, mask)
        self.flat[addresses[active]] = values[active]

    def _write_all(self, address: Integer, value: Array, shape: list[int]) -> None:
        base, steps = affine.parts(address)
        if type(base) is int:
            self._strided(base, steps)[...] = value
            return
        base, steps = _disjoint(base, steps)
        if not steps:
            self.flat[base] = value
            return
        windows, key = self._windows(base, steps)
        windows[key] = np.broadcast_to(value, shape).transpose(np.argsort(_restoring(base)))

    def _strided(self, base: int, steps: dict[Axis, int]) -> np.ndarray:
        size = self.flat.itemsize
        shape, strides = [1] * self.rank, [0] * self.rank
        for axis, step in steps.items():
            shape[axis.position], strides[axis.position] = axis.extent, step * size
        return np.ndarray(shape, self.flat.dtype, self.octets, base * size, strides)

    def _windows(self, base: np.ndarray, steps: dict[Axis, int]) -> tuple[np.ndarray, np.ndarray]:
        """The strided box at every start, and the starts to pick: a gather of whole rows."""
        least, most = affine.bounds(Affine(0, steps))
        box = self._strided(-least, steps)
        kept = [axis for axis, extent in enumerate(base.shape) if extent == 1]
        size = self.flat.itemsize
        shape = [self.flat.size - (most - least), *(box.shape[axis] for axis in kept)]
        strides = [size, *(box.strides[axis] for axis in kept)]
        windows = np.ndarray(shape, self.flat.dtype, self.octets, -least * size, strides)
        return windows, base.squeeze() + least


def _disjoint(base: np.ndarray, steps: dict[Axis, int]) -> tuple[np.ndarray, dict[Axis, int]]:
    """Move into the base the steps along axes that it varies on anyway."""
    overlapping = {axis: step for axis, step in steps.items() if base.shape[axis.position] > 1}
    rest = {axis: step for axis, step in steps.items() if axis not in overlapping}
    return affine.dense(Affine(base, overlapping)), rest


def _restoring(base: np.ndarray) -> np.ndarray:
    """The transposition that puts a row gather's axes, which lead, back in their places."""
    return np.argsort(sorted(range(base.ndim), key=lambda axis: base.shape[axis] == 1))


def _is_injective(steps: dict[Axis, int]) -> bool:
    span = 0
    for axis in sorted(steps, key=lambda axis: abs(steps[axis])):
        if abs(steps[axis]) <= span:
            return False
        span += abs(steps[axis]) * (axis.extent - 1)
    return True
