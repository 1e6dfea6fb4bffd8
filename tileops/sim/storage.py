"""Where a buffer's elements are, for a batch of blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tileops import ir

from . import affine
from .affine import Axis, Integer
from .memory import Memory
from .numeric import NUMPY

# NaN in every float type, so that a result computed from unwritten memory cannot look right.
POISON = 0xFF
_REGISTERS = ("fragment", "local", "var")


class Storage:
    """One copy of a buffer for each lane of `axes`."""

    def __init__(self, octets: np.ndarray, axes: Sequence[Axis], rank: int) -> None:
        self.octets = octets
        self.axes = list(axes)
        self.rank = rank
        self._views: dict[str, tuple[Memory, Integer]] = {}

    @classmethod
    def allocate(cls, buffer: ir.Buffer, size: int, axes: Sequence[Axis], rank: int) -> Storage:
        count = math.prod(axis.extent for axis in axes) * size * ir.dtypes.item_bytes(buffer.dtype)
        # Registers start at zero: nvcc compiles a read of an unset one so, and kernels rely on it.
        poisoned = buffer.scope not in _REGISTERS and ir.dtypes.is_float(buffer.dtype)
        return cls(np.full(count, POISON if poisoned else 0, np.uint8), axes, rank)

    def view(self, dtype: str) -> tuple[Memory, Integer]:
        """The memory as `dtype`, and the address at which each lane's copy starts."""
        if dtype not in self._views:
            memory = Memory(self.octets, NUMPY[dtype], self.rank)
            origin, stride = 0, memory.flat.size
            for axis in self.axes:
                stride //= axis.extent
                origin = affine.add(origin, axis.index, stride)
            self._views[dtype] = memory, origin
        return self._views[dtype]

    def has(self, position: int) -> bool:
        return any(axis.position == position and axis.extent > 1 for axis in self.axes)

    def replicate(self, axis: Axis) -> None:
        """Give each lane of `axis` a copy of what they have shared so far."""
        before = math.prod(each.extent for each in self.axes[: axis.position])
        self.octets = np.repeat(self.octets.reshape(before, 1, -1), axis.extent, axis=1).ravel()
        self.axes[axis.position] = axis
        self._views.clear()
