"""Which block touched each element of a tensor, to find races and outputs with gaps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir import codes
from tileops.sim.memory import Mask
from tileops.sim.numeric import Array


class Reporter(Protocol):
    location: ir.Location

    def report(self, code: Code, message: str) -> None: ...


class Access(Protocol):
    """The elements that some blocks touch in one statement. All its arrays broadcast together."""

    blocks: Array
    active: Mask
    # Whether no two of the blocks can have the same element.
    disjoint: bool

    def addresses(self) -> Array: ...

    def get(self, flat: Array) -> Array: ...

    def put(self, flat: Array, values: Array) -> None: ...


class Watched:
    """A tensor that blocks may write.

    Once it is watched, `writers` and `readers` hold for each element 0, the block that touched it
    plus 1, or one of the two marks in `watch`.
    """

    def __init__(self, name: str, shape: Sequence[int], flat: Array, reporter: Reporter) -> None:
        self.name, self.shape, self.data, self.reporter = name, tuple(shape), flat, reporter
        self.writers: Array | None = None
        self.readers: Array | None = None

    def watch(self, blocks: int, reads: bool) -> None:
        """At the start of a launch."""
        # Several blocks touched it alike; or its last write was atomic or before a barrier.
        self.shared, self.settled = blocks + 1, blocks + 2
        earlier = self.writers
        self.writers = np.zeros(self.data.size, np.min_scalar_type(self.settled))
        self.readers = np.zeros_like(self.writers) if reads else None
        if earlier is not None:
            self.writers[earlier != 0] = self.settled

    def settle(self) -> None:
        """At a barrier: nothing that follows races with anything before it."""
        if self.writers is not None:
            self.writers[self.writers != 0] = self.settled
        if self.readers is not None:
            self.readers[:] = 0

    def element(self, offset: int) -> str:
        return f"{self.name}{[int(at) for at in np.unravel_index(offset, self.shape)]}"

    def require_written(self) -> None:
        size = self.data.size
        if missing := size - (0 if self.writers is None else np.count_nonzero(self.writers)):
            first = self.element(0 if self.writers is None else self.writers.argmin())
            message = f"{missing} of {size} output elements are never written, from {first}."
            self.reporter.report(codes.NEVER_WRITTEN, message)

    def reading(self, access: Access) -> None:
        if self.writers is None or self.readers is None:
            return
        if (foreign := self._of_others(access, self.writers)) is not None:
            raced = foreign & (access.get(self.writers) != self.shared)
            self._race(access, raced, "reads {}, which another block writes.")
        self._claim(access, self.readers)

    @contextlib.contextmanager
    def writing(self, access: Access, values: Array) -> Iterator[None]:
        """Blocks may write one address if they agree, so a race needs a value that differs."""
        for marks, verb in ((self.writers, "writes"), (self.readers, "reads")):
            if marks is not None and (foreign := self._of_others(access, marks)) is not None:
                raced = foreign & _differ(access.get(self.data), values)
                self._race(access, raced, f"changes {{}}, which another block {verb}.")
        yield
        if self.writers is not None and (shared := self._claim(access, self.writers)) is not None:
            raced = shared & _differ(access.get(self.data), values)
            self._race(access, raced, "writes {}, which another block writes differently.")

    def _of_others(self, access: Access, marks: Array) -> Array | None:
        """The lanes whose element another block has marked, if there are any."""
        found = access.get(marks)
        if not found.any():
            return None
        foreign = (found != _own(access, marks)) & (found != 0) & (found != self.settled)
        foreign = foreign if access.active is True else foreign & access.active
        return foreign if foreign.any() else None

    def _claim(self, access: Access, marks: Array) -> Array | None:
        """Mark the elements, and give the lanes that share theirs with another block."""
        shared = self._of_others(access, marks)
        access.put(marks, _own(access, marks))
        if not access.disjoint and (beaten := self._of_others(access, marks)) is not None:
            shared = beaten if shared is None else shared | beaten
        if shared is not None:
            addresses, lanes = np.broadcast_arrays(access.addresses(), shared)
            marks[addresses[lanes]] = self.shared
        return shared

    def _race(self, access: Access, raced: Array, what: str) -> None:
        if raced.any():
            blocks, addresses, lanes = np.broadcast_arrays(access.blocks, access.addresses(), raced)
            element = self.element(addresses[lanes][0])
            self.reporter.report(codes.RACE, f"block {blocks[lanes][0]} {what.format(element)}")


def _own(access: Access, marks: Array) -> Array:
    return (access.blocks + 1).astype(marks.dtype)


def _differ(held: Array, values: Array) -> Array:
    bits = f"u{held.itemsize}"
    return held.view(bits) != np.asarray(values).view(bits)
