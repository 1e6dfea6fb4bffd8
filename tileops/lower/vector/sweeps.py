"""Walking a variable within a task: along one of a tile's inner slots, or as a loop."""

from __future__ import annotations

from collections.abc import Iterator

from tileops.lower.terms import indices
from tileops.lower.terms.nodes import ZERO, Const, Var, derived, variable
from tileops.lower.tiles.nodes import Window

from .builder import Builder


def counter(builder: Builder, var: Var, slot: int | None) -> Var:
    """The variable that stands for `var` while it runs.

    All that run along one slot share theirs, so that their loads are the same term. A loop has
    its own, since a copy of the same binder may be running around it.
    """
    if slot is None:
        return derived(var, var.extent, f"#{next(builder.serials)}")
    return variable("column", f"#slot{slot}", var.extent)


def sweep(builder: Builder, var: Var, slot: int | None) -> Iterator[Window]:
    """Bind `var` to windows that cover it, one after another."""
    size = 1 if slot is None else min(var.extent, builder.capacity[slot])
    if size == var.extent:
        with builder.bound({var: (window := Window(ZERO, slot, size, Const(size)))}):
            yield window
        return
    resident = builder.tiling.resident and slot is not None
    full = var.extent // size
    looped = full > 1 and not resident
    if looped:
        with builder.loop(var.name if slot is None else "chunk", Const(full)) as step:
            window = Window(indices.times(step, size), slot, size, Const(size), builder.depth)
            with builder.bound({var: window}):
                yield window
    # A tail has a tile of its own length, so that no reduction sees a stale lane.
    for start in range(full * size * looped, var.extent, size):
        length = min(size, var.extent - start)
        with builder.scope():
            window = Window(Const(start), slot, length, Const(length), builder.depth, resident)
            with builder.bound({var: window}):
                yield window
