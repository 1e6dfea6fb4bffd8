"""Finds a missing wait: two cores of one block that touch the same memory in no set order.

The simulator runs one core for as long as it can, which would hide the race. So each core keeps a
vector clock, which flags carry from their setter to their waiter.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tileops import ir

# A block, a kind of core, and which of that kind.
CoreName = tuple[int, str | None, int]


class _Access(NamedTuple):
    # How many flags its core had set by then.
    time: int
    writes: bool
    spans: list[tuple[int, int]]
    location: ir.Location


class Ordering:
    """`watched` are the tensors that one kind of core writes and the other uses."""

    def __init__(self, watched: Collection[ir.Buffer] = ()) -> None:
        self.watched = watched
        # For each core, how many of each core's flags are known to be behind it.
        self._clocks: dict[CoreName, Counter[CoreName]] = defaultdict(Counter)
        self._in_flight: dict[Any, deque[Counter[CoreName]]] = defaultdict(deque)
        self._accesses: dict[Any, dict[CoreName, list[_Access]]] = defaultdict(dict)

    def send(self, core: CoreName, channels: Collection[Any]) -> None:
        if self.watched:
            self._clocks[core][core] += 1
            for channel in channels:
                self._in_flight[channel].append(self._clocks[core].copy())

    def receive(self, core: CoreName, channel: Any) -> None:
        if self._in_flight.get(channel):
            self._clocks[core] |= self._in_flight[channel].popleft()

    def rival(
        self,
        core: CoreName,
        tensor: ir.Buffer,
        box: tuple[Sequence[Any], Sequence[int]],
        writes: bool,
        location: ir.Location,
    ) -> ir.Location | None:
        """Note an access, and give one by the other kind of core that it races with."""
        block, kind, _ = core
        clock, logs = self._clocks[core], self._accesses[block, tensor]
        starts = (np.asarray(start).item() for start in box[0])
        spans = [(start, start + n) for start, n in zip(starts, box[1], strict=True)]
        logs.setdefault(core, []).append(_Access(clock[core], writes, spans, location))
        for other, log in logs.items():
            for earlier in reversed(log) if other[1] != kind else ():
                if earlier.time < clock[other]:
                    break
                pairs = zip(spans, earlier.spans, strict=True)
                if (writes or earlier.writes) and all(a < d and c < b for (a, b), (c, d) in pairs):
                    return earlier.location
        return None
