"""Walking a variable within a task: along one of a tile's inner slots, or as a loop."""

from __future__ import annotations

from collections.abc import Iterator

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import conjuncts, every, select
from tileops.lower.terms.inequalities import Span, solved, somewhere
from tileops.lower.terms.nodes import TRUE, ZERO, Const, Term, Var, derived, free_in, variable
from tileops.lower.tiles.nodes import Window

from .builder import Builder
from .values import scalar


def counter(builder: Builder, var: Var, slot: int | None) -> Var:
    """The variable that stands for `var` while it runs.

    All that run along one slot share theirs, so that their loads are the same term. A loop has
    its own, since a copy of the same binder may be running around it.
    """
    if slot is None:
        return derived(var, var.extent, f"#{next(builder.serials)}")
    return variable("column", f"#slot{slot}", var.extent)


def sweep(builder: Builder, var: Var, slot: int | None, needed: Term = TRUE) -> Iterator[Window]:
    """Bind `var` to windows that cover it, one after another. A loop ends with what is `needed`."""
    size = 1 if slot is None else min(var.extent, builder.capacity[slot])
    if size == var.extent:
        with builder.bound({var: (window := Window(ZERO, slot, size, Const(size)))}):
            yield window
        return
    resident = builder.tiling.resident and slot is not None
    full = var.extent // size
    looped = full > 1 and not resident
    if looped:
        needed = _for_any_lane(builder, needed, var)
        at_all = every(*(each for each in conjuncts(needed) if var not in each.free))
        stop = select(at_all, solved(var, needed)[1], ZERO)
        count = indices.quotient(indices.plus(scalar(builder, stop), size - 1), size)
        count = indices.extreme("max", indices.extreme("min", count, Const(full)), ZERO)
        with builder.loop(var.name if slot is None else "chunk", count) as step:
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


def _for_any_lane(builder: Builder, condition: Term, var: Var) -> Term:
    """The parts of a condition that data decides, for a whole tile and for every inner loop."""
    parts = [each for each in conjuncts(condition) if indices.from_data(each)]
    spans: dict[Var, Span] = {}
    for other in free_in(*parts) - {var}:
        window = builder.windows.get(other, Window(ZERO, 0, other.extent))
        if window.slot is not None:
            spans[other] = window.start, indices.plus(window.start, window.size - 1)
    return somewhere(parts, spans)
