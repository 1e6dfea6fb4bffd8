"""Which values may still be read, in any program of nested statements."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Statement = TypeVar("Statement", bound=Hashable)
Value = TypeVar("Value", bound=Hashable)


@dataclass(frozen=True)
class Flow(Generic[Statement, Value]):
    """What a statement does: it reads, replaces whole values, and runs one of its `bodies`.

    A loop that may not run at all has an empty body beside its own.
    """

    reads: frozenset[Value] = frozenset()
    replaces: frozenset[Value] = frozenset()
    bodies: Sequence[Sequence[Statement]] = ((),)
    repeats: bool = False


def live_after(
    body: Sequence[Statement], flow_of: Callable[[Statement], Flow[Statement, Value]]
) -> dict[Statement, frozenset[Value]]:
    """For each statement, the values that may be read after it, before they are replaced."""
    result: dict[Statement, frozenset[Value]] = {}

    def before(statements: Sequence[Statement], live: frozenset[Value]) -> frozenset[Value]:
        for statement in reversed(statements):
            result[statement], flow = live, flow_of(statement)
            # What one more pass would read is live at the end of a loop's body too.
            again = [before(each, live) for each in flow.bodies] if flow.repeats else []
            entries = (before(each, live.union(*again)) for each in flow.bodies)
            live = frozenset().union(*entries) - flow.replaces | flow.reads
        return live

    before(body, frozenset())
    return result
