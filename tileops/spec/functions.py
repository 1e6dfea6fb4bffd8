"""Models of the functions that manifest expressions call.

The porter uses them to judge a row without running the library. A function that is missing here
leaves the row unjudged; it is never taken to hold.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tileops.spec.budget import MAX_BITS, product
from tileops.spec.expression import Shape

MAX_SEQUENCE = 1 << 20


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _broadcast(*shapes: Shape) -> Shape:
    _require(len(shapes) * max(map(len, shapes), default=0) <= MAX_SEQUENCE, "too many shapes")
    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    sizes = [set(column) - {1} or {1} for column in columns]
    _require(all(len(size) == 1 for size in sizes), "the shapes do not broadcast")
    return tuple(size.pop() for size in reversed(sizes))


def _listed(dim: int | Shape | None) -> Shape:
    return (dim,) if isinstance(dim, int) else dim or ()


def _valid_axes(dim: int | Shape | None, rank: int) -> bool:
    return all(-(rank or 1) <= axis < (rank or 1) for axis in _listed(dim))


def _axes(dim: int | Shape | None, rank: int) -> set[int]:
    return {axis % (rank or 1) for axis in _listed(dim)}


def _reduced(shape: Shape, dim: int | Shape | None, keepdim: bool, if_empty: str = "full") -> Shape:
    _require(dim != () or if_empty != "reject", "dim is empty")
    everything = dim is None or (dim == () and if_empty == "full")
    gone = range(len(shape)) if everything else _axes(dim, len(shape))
    if keepdim:
        return tuple(1 if axis in gone else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in gone)


def _per_axis(value: Any, axis: int, rank: int, fallback: int | None = None) -> Any:
    if isinstance(value, tuple):
        _require(len(value) in (1, rank), f"{value} does not have {rank} items")
        value = value[axis % len(value)]
    return fallback if value is None else value


def _windows(size: int, window: int, stride: int, pad: int, gap: int, ceil: bool = False) -> int:
    """How many positions a sliding window takes."""
    travel = size + 2 * pad - gap * (window - 1) - 1
    steps = _ceil_div(travel, stride) if ceil else travel // stride
    starts_in_padding = ceil and steps * stride >= size + pad
    return max(steps + 1 - starts_in_padding, 0)


def _capacity(layout: Mapping[str, Mapping[str, int]], rows: int, experts: int) -> int:
    if "masked" in layout:
        return experts * layout["masked"]["max_m"]
    alignment = layout["contiguous"]["alignment"]
    return alignment * _ceil_div(rows + experts * (alignment - 1), alignment)


def _expansion(columns: int) -> int:
    root = math.isqrt(columns + 1)
    _require(root > 1 and root * root == columns + 1, f"{columns} is not n * n + 2 * n")
    return root - 1


def _repeat(value: int, count: int) -> Shape:
    _require(0 <= count <= MAX_SEQUENCE, f"the count is not between 0 and {MAX_SEQUENCE}")
    return (value,) * count


def _balanced(total: int, count: int) -> Shape:
    size, larger = divmod(total, count)
    return _repeat(size + 1, larger) + _repeat(size, count - larger)


def category(value: object) -> str:
    """Which of bool, int, float and complex a number or the name of a dtype is."""
    name = value if isinstance(value, str) else type(value).__name__
    return next((kind for kind in ("bool", "float", "complex") if kind in name), "int")


def _representable(value: float, dtype: str) -> bool:
    if category(dtype) == "int":
        bits = int(dtype.rpartition("int")[2]) - dtype.startswith("int")
        _require(bits <= MAX_BITS, f"there is no {dtype}")
        return -(1 << bits) <= value < 1 << bits
    return dtype != "float16" or not math.isfinite(value) or abs(value) <= 65504


@dataclass(frozen=True)
class Metadata:
    """A tensor of offsets or indices that the manifest generates, without its full contents."""

    shape: Shape
    # The contents where they follow from the row; otherwise the least and the greatest.
    values: Shape


def _exactly(values: Shape) -> Metadata:
    return Metadata((len(values),), values)


def _offsets(lengths: Shape) -> Metadata:
    return _exactly((0, *itertools.accumulate(lengths)))


def _indices(bound: int, *shape: int) -> Metadata:
    _require(min(bound, *shape) > 0, "a size is not positive")
    return Metadata(shape, (0, bound - 1))


def _distinct_indices(bound: int, *shape: int) -> Metadata:
    _require(shape[-1] <= bound, f"there are not {shape[-1]} distinct indices below {bound}")
    return _indices(bound, *shape)


def _chunks(lengths: Shape, chunk: int) -> Shape:
    return tuple(_ceil_div(length, chunk) for length in lengths)


def _key_windows(lengths: Shape, first: int, count: int, _side: str) -> Metadata:
    _require(first + count <= sum(lengths), "the queries pass the last key")
    return _indices(first + count + 1, count)


def _layout_metadata(layout: Mapping[str, Mapping[str, Any]], rows: int, experts: int) -> Metadata:
    (fields,) = layout.values()
    return _indices(rows + 1, rows if fields.get("metadata_kind") == "per_row" else experts)


def _routed_counts(layout: Mapping[str, Mapping[str, int]], experts: int, tokens: int) -> Metadata:
    busy = experts - round(experts * math.exp(-tokens / experts))
    busiest = _ceil_div(2 * tokens, busy + _ceil_div(busy, 2))  # every other one takes two shares
    _require(busiest <= layout["masked"]["max_m"], "an expert gets over max_m rows")
    return _indices(busiest + 1, experts)


def _segments(offsets: Metadata) -> list[int]:
    return [end - start for start, end in itertools.pairwise(offsets.values)]


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (all, any, float, isinstance, len, max, min, tuple, type)},
    "balanced_sizes": _balanced,
    "broadcast": _broadcast,
    "broadcast_shapes": _broadcast,
    "category": category,
    "ceil_div": _ceil_div,
    "coalesce_dtype": lambda dtype, otherwise: dtype or otherwise,
    "conv.out": _windows,
    "mhc.expansion": _expansion,
    "moe.capacity": _capacity,
    "per_axis": _per_axis,
    "pool.out": _windows,
    "prod": product,
    "promote_int_to_float": lambda dtype: "float32" if category(dtype) == "int" else dtype,
    "reduced": _reduced,
    "reduced_shape": _reduced,
    "repeat": _repeat,
    "representable": _representable,
    "same_as": lambda dtype: dtype,
    "sum": lambda items, start=0: sum(items, +start),  # Joining sequences takes quadratic time.
    "unique_axes": lambda dim, rank: len(_axes(dim, rank)) == len(_listed(dim)),
    "valid_axes": _valid_axes,
}

# What a tensor's `values` may call.
_GENERATORS: dict[str, Callable[..., Metadata]] = {
    "as_tensor": _exactly,
    "attn.sparse_topk_positions": lambda lengths, queries, k: _indices(
        max(lengths), len(lengths), queries, k
    ),
    "causal_topk_indices": lambda batch, queries, heads, k, keys, *_: _indices(
        keys + 1, batch, queries, heads, k
    ),
    "chunk_indices": lambda lengths, chunk: _indices(max(lengths), sum(_chunks(lengths, chunk)), 2),
    "chunk_offsets": lambda lengths, chunk: _offsets(_chunks(lengths, chunk)),
    "exclusive_prefix_sum": lambda lengths: _offsets(lengths[:-1]),
    "full": lambda shape, value: Metadata(shape, (value,)),
    "key_windows": _key_windows,
    "moe.layout_metadata": _layout_metadata,
    "moe.masked_routed_metadata": _routed_counts,
    "nsa_block_counts": lambda tokens, heads, selected: _indices(selected + 1, tokens, heads),
    "nsa_block_indices": lambda lengths, _, selected, heads: _indices(
        sum(lengths) + 1, sum(lengths), heads, selected
    ),
    "packed_positions": lambda lengths: _indices(max(lengths), sum(lengths)),
    "paged_block_table": lambda batch, width, pages: _distinct_indices(pages, batch, width),
    "prefix_sum": _offsets,
    "random_ids": lambda rows, width, bound: _indices(bound, rows, width),
    "sample_indices": lambda count, bound: _distinct_indices(bound, count),
    "token_indices": lambda lengths: _indices(max(lengths), sum(lengths), 2),
    "topk_ids": lambda rows, k, experts: _distinct_indices(experts, rows, k),
}

FUNCTIONS = _PRIMITIVES | _GENERATORS

# What a tensor's `requires` may call. Each takes the tensor first.
PREDICATES: dict[str, Callable[..., bool]] = {
    "attn.paged_fits": lambda starts, offsets, room: all(
        start + length <= room
        for start, length in zip(starts.values, _segments(offsets), strict=True)
    ),
    "in_range": lambda tensor, low, high: all(low <= value < high for value in tensor.values),
    "max_segment": lambda offsets, bound: max(_segments(offsets)) <= bound,
    "prefix_offsets": lambda offsets, total: offsets.values[-1] == total,
    "sums_to": lambda tensor, total: sum(tensor.values) == total,
}

# Predicates that tie a generator to its own arguments, and so hold at every size.
STRUCTURAL = {"chunk_offsets_of", "exclusive_prefix_of", "indices_within", "moe.layout_valid"}
