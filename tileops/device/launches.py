"""The log of kernel launches, which the timer and the verifier listen to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

Kernels = Literal["original", "lowered", "integrated"]


@dataclass(frozen=True)
class Launch:
    """One run of one kernel. Only the simulator counts bytes and operations."""

    name: str
    kernels: Kernels
    device: str
    bytes_moved: int | None = None
    operations: int | None = None
    # The cores of an NPU that it runs on: `vector`, `cube` or `mixed`. A GPU kernel has none.
    unit: str | None = None
    # What a profiler calls it: the name of its `T.prim_func`.
    symbol: str = "main"


# Not a context variable: autograd launches backward kernels from threads of its own.
_listeners: dict[object, Callable[[Launch], None]] = {}


@contextmanager
def listening(listener: Callable[[Launch], None]) -> Iterator[None]:
    """Tell `listener` of every launch made inside the block."""
    _listeners[key := object()] = listener
    try:
        yield
    finally:
        del _listeners[key]


def note(launch: Launch) -> None:
    for listener in _listeners.values():
        listener(launch)
