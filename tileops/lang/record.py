"""A record of which kernels ran, so that every result can name them."""

from __future__ import annotations

from collections.abc import Iterator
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


# Not a context variable: autograd launches backward kernels from threads of its own.
_recordings: dict[int, list[Launch]] = {}


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """Collect the launches made inside the block. Recordings nest."""
    launches: list[Launch] = []
    _recordings[id(launches)] = launches
    try:
        yield launches
    finally:
        del _recordings[id(launches)]


def note(launch: Launch) -> None:
    for launches in _recordings.values():
        launches.append(launch)
