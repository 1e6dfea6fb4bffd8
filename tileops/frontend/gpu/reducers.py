"""Fragments that every iteration of a parallel loop may add to."""

from __future__ import annotations

from typing import Any

from tileops import ir

from ..builder import current
from ..values import BufferRef, Value, allocate, to_region, unsupported
from . import tiles

_COMBINED_BY = {"sum": "add", "max": "max", "min": "min"}


class Reducer(BufferRef):
    def __init__(self, buffer: ir.Buffer, op: str) -> None:
        super().__init__(buffer)
        self.op = op

    def store(self, element: ir.Load, value: ir.Expr) -> None:
        """In the older form an update is written as `total[i] += x`."""
        match value:
            case ir.Call(self.op, (old, term)) | ir.Call(self.op, (term, old)) if element in (
                old,
                term,
            ):
                tiles.atomic(self.op, Value(element), Value(term if old == element else old))
            case _:
                super().store(element, value)


def alloc_reducer(shape: object, dtype: object, op: str = "sum", **_hints: object) -> Reducer:
    if op not in _COMBINED_BY:
        unsupported(f"a reducer by {op}")
    reducer = Reducer(allocate(shape, dtype, "fragment").buffer, _COMBINED_BY[op])
    current().notes.setdefault("reducers", {})[reducer.buffer] = reducer.op
    return reducer


def reducer_init(reducer: Reducer, value: object = None) -> None:
    nothing = ir.build.identity(reducer.op, reducer.buffer.dtype)
    tiles.fill(reducer, nothing if value is None else value)


def reducer_update(element: Value, term: object) -> None:
    tiles.atomic(current().notes["reducers"][to_region(element).buffer], element, term)


def finalize_reducer(reducer: Reducer, dst: object = None, **_hints: object) -> None:
    if dst is not None:
        tiles.copy(reducer, dst)


NAMES: dict[str, Any] = {
    each.__name__: each for each in (alloc_reducer, reducer_init, reducer_update, finalize_reducer)
}
