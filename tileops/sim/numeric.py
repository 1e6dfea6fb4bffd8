"""Arrays in a kernel's real dtypes.

NumPy converts 16-bit floats one at a time, and torch does it with vector instructions, so large
conversions go through torch. Both round to nearest even.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch

from tileops.ir import dtypes

# An array or a NumPy scalar.
Array = Any

NUMPY: dict[str, np.dtype] = {
    name: np.dtype(getattr(ml_dtypes, name) if name.startswith(("bfloat", "float8")) else name)
    for name in dtypes.BITS
}
TORCH: dict[str, torch.dtype] = {name: getattr(torch, name) for name in dtypes.BITS}
NAMES = {dtype: name for name, dtype in NUMPY.items()}
NARROW = {NUMPY[name] for name, bits in dtypes.FLOATS.items() if bits < 32}
BITS_OF = {size: np.dtype(f"int{8 * size}") for size in (1, 2, 4, 8)}

# Below this many elements, a call into torch costs more than it saves.
TORCH_THRESHOLD = 2048
_FLOAT32 = NUMPY["float32"]


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's own memory."""
    bits = tensor.detach().view(TORCH[f"int{8 * tensor.element_size()}"])
    return bits.numpy().view(NUMPY[dtypes.canonical(tensor.dtype)])


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """An array's own memory, or a copy where torch cannot express the strides."""
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    return torch.from_numpy(array.view(BITS_OF[array.itemsize])).view(TORCH[NAMES[array.dtype]])


def _retyped(array: Array, target: np.dtype) -> Array:
    if array.size < TORCH_THRESHOLD or not (array.dtype in NARROW or target in NARROW):
        return array.astype(target)
    result = np.empty(array.shape, target)
    as_tensor(result).copy_(as_tensor(array))
    return result


def widen(array: Array) -> Array:
    """Floats narrower than float32 as float32, which holds each of their values."""
    return _retyped(array, _FLOAT32) if array.dtype in NARROW else array


def convert(array: Array, dtype: str) -> Array:
    """As CUDA casts: a float truncates and saturates to an integer, and saturates to float8."""
    target = NUMPY[dtype]
    if array.dtype == target:
        return array
    array = widen(array)
    if target in NARROW:
        array = array.astype(_FLOAT32, copy=False)
        if target.itemsize == 1:
            largest = np.float32(ml_dtypes.finfo(target).max)
            return np.clip(array, -largest, largest).astype(target)
        return _retyped(array, target)
    if array.dtype.kind == "f" and target.kind in "iu":
        return _saturated(array, target)
    return array.astype(target, copy=False)


def _saturated(array: Array, target: np.dtype) -> Array:
    # The hardware converts to 32 or 64 bits; narrower types keep the low bits of that.
    limits = np.iinfo(target if target.itemsize >= 4 else np.int32)
    inside = np.where(array > limits.min, array, limits.min)
    whole = np.where(
        array >= limits.max, limits.dtype.type(limits.max), inside.astype(limits.dtype)
    )
    return np.where(array == array, whole, 0).astype(target)


def select(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`np.where`, without the branch per element that makes it slow on noisy conditions."""
    if condition.size < TORCH_THRESHOLD:
        return np.where(condition, chosen, otherwise)
    bits = BITS_OF[chosen.itemsize]
    fallback = otherwise.view(bits)
    difference = (chosen.view(bits) ^ fallback) * condition.view(np.int8)
    return np.bitwise_xor(difference, fallback, out=difference).view(chosen.dtype)


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Batched. Narrow floats accumulate in float32, and integers exactly."""
    if left.dtype.kind in "iu":
        return np.matmul(left.astype(np.float64), right.astype(np.float64)).astype(np.int64)
    return np.matmul(widen(left), widen(right))
