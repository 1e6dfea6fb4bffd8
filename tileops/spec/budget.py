"""A limit on the time and memory that an entry's expressions may take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tileops.diagnostics import Code

# One step is one value, or one item in it, that an expression produces or reads.
MAX_STEPS = 1_000_000
# Shrinking a row tries thousands of calls, so each earns back only this much. A call of the
# library's own entries takes a few thousand at most.
STEPS_PER_CALL = 10_000
MAX_BITS = 256

TOO_COSTLY = Code(
    "M8",
    "costly-expression",
    f"An entry's expressions may take {MAX_STEPS:,} steps, and {STEPS_PER_CALL:,} more for each "
    f"call that is checked. Their integers may have {MAX_BITS} bits.",
    "Simplify the expression, or shorten the lists in the row.",
)


class Exhausted(Exception):
    """The budget is spent."""


class Budget:
    def __init__(self) -> None:
        self._steps = MAX_STEPS

    def begin_call(self) -> None:
        self._steps = min(max(self._steps, 0) + STEPS_PER_CALL, MAX_STEPS)

    def charge(self, value: Any) -> None:
        """Pay for a value and all that is in it, which bounds the work of whatever takes it."""
        self._steps -= 1
        if isinstance(value, int):
            bounded(value)
        elif isinstance(value, str | bytes):
            self._steps -= len(value)
        elif isinstance(value, tuple | list | frozenset):
            for item in value:
                self.charge(item)
        elif isinstance(value, Mapping):
            self.charge(tuple(value.values()))
        elif isinstance(contents := getattr(value, "values", None), tuple):  # a generated tensor
            self.charge(contents)
        if self._steps < 0:
            raise Exhausted(f"takes over {MAX_STEPS:,} steps")


def bounded(number: Any) -> Any:
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise Exhausted(f"makes an integer of over {MAX_BITS} bits")
    return number


def product(factors: Iterable[Any]) -> Any:
    """As `math.prod`, which would build the whole of a huge number before it could be refused."""
    result = 1
    for factor in factors:
        result = bounded(result * +factor)  # `+` refuses sequences
    return result
