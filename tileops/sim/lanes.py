"""The lanes that run a statement together: blocks, threads and loop iterations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from . import affine
from .affine import Axis, Integer
from .memory import Mask, both, simplest

BLOCK, THREAD = 0, 1


class Lanes:
    def __init__(self, rank: int, blocks: int, threads: int) -> None:
        self.rank = rank
        self.axes = [Axis(BLOCK, blocks, rank), Axis(THREAD, threads, rank)]
        self.mask: Mask = True

    @property
    def shape(self) -> list[int]:
        return [axis.extent for axis in self.axes] + [1] * (self.rank - len(self.axes))

    def count(self, mask: Mask, shape: Sequence[int] | None = None) -> int:
        """How many points of `shape` have a lane in `mask`. By default, how many lanes."""
        shape = self.shape if shape is None else shape
        if type(mask) is bool:
            return math.prod(shape) * mask
        merged = tuple(axis for axis, size in enumerate(mask.shape) if size > shape[axis])
        if merged:
            mask = mask.any(axis=merged, keepdims=True)
        return int(np.count_nonzero(mask)) * (math.prod(shape) // mask.size)

    def varies_by_thread(self, value: object) -> bool:
        if type(value) is affine.Affine:
            return affine.shape(value, self.rank)[THREAD] > 1
        return isinstance(value, np.ndarray) and value.ndim > 0 and value.shape[THREAD] > 1

    def below(self, index: Integer, limit: Integer) -> Mask:
        return simplest(affine.ORDERED["lt"](index, limit))

    def greatest(self, value: Integer) -> int:
        """Over the active lanes: the others may hold anything."""
        if type(value) is int:
            return value
        values = affine.dense(value)
        return int(np.max(values if self.mask is True else np.where(self.mask, values, 0)))

    @contextmanager
    def restricted(self, mask: Mask) -> Iterator[None]:
        outer = self.mask
        self.mask = both(outer, mask)
        yield
        self.mask = outer

    @contextmanager
    def spread(self, extents: Sequence[Integer]) -> Iterator[list[Integer]]:
        """Open an axis for each extent, and give the indices along them."""
        outer, depth = self.mask, len(self.axes)
        sizes = [self.greatest(extent) for extent in extents]
        for extent, size in zip(extents, sizes, strict=True):
            axis = Axis(len(self.axes), max(size, 1), self.rank)
            self.axes.append(axis)
            if type(extent) is not int or size < 1:
                self.mask = both(self.mask, self.below(axis.index, extent))
        yield [axis.index for axis in self.axes[depth:]]
        self.mask = outer
        del self.axes[depth:]

    @contextmanager
    def collective(self, shared: bool = True) -> Iterator[None]:
        """Work that a block's threads share, and so runs once if any of them is active."""
        outer, threads = self.mask, self.axes[THREAD]
        if shared and threads.extent > 1:
            self.axes[THREAD] = Axis(THREAD, 1, self.rank)
            if self.varies_by_thread(outer):
                self.mask = simplest(outer.any(axis=THREAD, keepdims=True))
        yield
        self.mask, self.axes[THREAD] = outer, threads
