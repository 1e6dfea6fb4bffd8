"""What a launch asks of a chip, and what each kind of instruction adds to that.

A size here is a number, or an array with one number for each of many runs of an instruction.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tileops.ir import dtypes

# A vector instruction works on this many bytes at a time, and a tile's rows are padded to a block.
REPEAT_BYTES, BLOCK_BYTES = 256, 32
# A copy moves at least this much for each run of memory: rows of 8 bytes read 16 times their size.
LEAST_RUN_BYTES = 128
# The cube unit multiplies two blocks of 16 x 16 halves in a cycle.
CUBE_SIDE = 16
CUBE_SPEEDS = {"int8": 2, "float8_e4m3fn": 2, "float16": 1, "bfloat16": 1, "float32": 0.25}
# A guess, for a core that has threads: as many as a vector register has lanes of float32.
THREADS_AT_ONCE = 64

Kind = Literal["simple", "binary", "division", "reduction", "shuffle"]

# Cycles for each repeat.
_CYCLES: dict[Kind, float] = {
    # Huawei's tables, for: a fill, copy or cast, or arithmetic with a number;
    "simple": 1,
    # arithmetic on two tiles, compare, select, exp, log and sqrt;
    "binary": 2,
    "division": 4,
    # and a gather, which stands here for whatever moves elements between lanes.
    "shuffle": 12,
    # From timings of a maximum over rows.
    "reduction": 3,
}

# Amounts for the fields of `Core`.
Demand = Mapping[str, Any]


@dataclass(frozen=True)
class Core:
    """What the busiest core of one kind does."""

    instructions: float = 0
    cycles: float = 0
    # Operations of the scalar unit.
    scalars: float = 0
    # Loads that follow each other wait for memory once, as do stores.
    load_waits: float = 0
    loaded_bytes: float = 0
    # Loads in a loop into a tile with no second buffer to itself, so that the arithmetic waits too.
    stalls: float = 0
    store_waits: float = 0
    stored_bytes: float = 0
    # The trips of the loop that has the most, among those whose copies overlap its arithmetic.
    steps: float = 1


@dataclass(frozen=True)
class Work:
    """Of one launch. Its bytes are those that come from memory, or go there, and not L2."""

    vector: Core = Core()
    cube: Core = Core()
    # How many blocks the busiest core runs, one after another.
    blocks: float = 1
    read_bytes: float = 0
    written_bytes: float = 0


def vector_instruction(kind: Kind, rows: Any, columns: Any, bits: int, by_row: bool) -> Demand:
    """`bits` is the widest operand's. Unless it goes `by_row`, rows run on into each other."""
    row = _padded(columns * bits / 8, REPEAT_BYTES if by_row else BLOCK_BYTES)
    # A reduction halves its rows until each is one repeat.
    count = 1 + np.log2(np.maximum(row / REPEAT_BYTES, 1)) if kind == "reduction" else 1
    return {"instructions": count, "cycles": np.ceil(rows * row / REPEAT_BYTES) * _CYCLES[kind]}


def thread_operations(count: Any) -> Demand:
    """Of all the iterations of a parallel loop together."""
    return {"cycles": count / THREADS_AT_ONCE}


def parallel_loop() -> Demand:
    """Its threads start, and meet at a barrier."""
    return {"instructions": 1}


def scalar_operations(count: Any) -> Demand:
    return {"scalars": count}


def copy(runs: Any, run_bytes: Any, inward: bool, waits: bool) -> Demand:
    size = runs * np.maximum(run_bytes, LEAST_RUN_BYTES)
    if inward:
        return {"load_waits": int(waits), "loaded_bytes": size}
    return {"store_waits": int(waits), "stored_bytes": size}


def stall() -> Demand:
    return {"stalls": 1}


def product(sides: Sequence[Any], dtype: str) -> Demand:
    """`sides` are its rows, columns and depth."""
    blocks = math.prod(np.ceil(side / CUBE_SIDE) for side in sides)
    return {"instructions": 1, "cycles": blocks / CUBE_SPEEDS.get(dtype, 1)}


def runs_of(extents: list[Any], shape: list[Any], dtype: str) -> tuple[Any, Any]:
    """A box of a tensor as runs of memory: how many, and the bytes of each."""
    runs: Any = 1
    size: Any = dtypes.item_bytes(dtype)
    joins = True
    for extent, length in zip(reversed(extents), reversed(shape), strict=True):
        runs, size = runs * np.where(joins, 1, extent), size * np.where(joins, extent, 1)
        # A row that the tile pads is a run of its own, even if the next one follows it in memory.
        joins = joins & (extent == length) & (size % BLOCK_BYTES == 0)
    return runs, size


def _padded(size: Any, unit: int) -> Any:
    return np.ceil(size / unit) * unit
