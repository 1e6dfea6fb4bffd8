"""Ways to run a launch again, changing only what the device leaves open."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tileops.diagnostics import Diagnostic
from tileops.sim.numeric import Array

# A stale value is real data, so a trial moves it well out of range without swamping a mask.
_STALE_SCALE = 16


def _limits(array: Array) -> tuple[Any, Any]:
    if array.dtype.kind == "b":
        return 0, 1
    info = np.iinfo(array.dtype) if array.dtype.kind == "i" else ml_dtypes.finfo(array.dtype)
    return info.min, info.max


@dataclass(frozen=True)
class Trial:
    """`sign` says where undefined data is pushed: down, to 0 or up. `mended` is put right.

    With `nan`, unset floats are NaN, which arithmetic cannot hide but a comparison can.
    """

    sign: int | None = None
    nan: bool = False
    mended: Diagnostic | None = None

    def fill_unset(self, values: Array) -> None:
        if self.sign:
            is_nan = self.nan and values.dtype.kind not in "bi"
            values[...] = np.nan if is_nan else _limits(values)[self.sign > 0]

    def fill_stale(self, values: Array, magnitude: float) -> None:
        """`magnitude` is that of the tensor that the values came from."""
        if self.sign is not None:
            least, greatest = map(float, _limits(values))
            values[...] = np.clip(self.sign * _STALE_SCALE * (magnitude + 1), least, greatest)


OTHER_DATA = (Trial(1, nan=True), Trial(-1), Trial(0), Trial(1))
