"""Sizes that no tile divides: ones, primes, one past a tile, and a long row."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from tileops.port.manifest.resize import Place, sizes_in

Row = Mapping[str, Any]
Shape = Sequence[int]
# The places that hold one size.
Axis = tuple[Place, ...]
Innermost = Literal["long", "short", "fixed"]

MOST_ELEMENTS = 1 << 19
# From the innermost axis out. No two are alike, in case a kernel takes one axis for another.
_PRIMES = (131, 7, 5, 3, 2)
_GROUPS = (1, 2, 8, 32, 128)
_HEAD_UNIT = 32
_PAST_A_TILE = 257
_PAST_A_VECTOR_TILE = 8193
# More than a GPU's shared memory or the chip's unified buffer holds.
_LONG = 70001
_LONG_ENOUGH = 1024


def innermost_of(calls: Sequence[Sequence[Shape]]) -> Innermost:
    """How the last axis may change, judging by the inputs' shapes in the library's own calls."""
    widths = [math.prod(inputs[0][-1:]) for inputs in calls if inputs]
    if any(width >= _LONG_ENOUGH for width in widths):
        return "long"
    # Kernels over [token, head, column] are written for a few widths, on a GPU too.
    has_heads = all(len(inputs) >= 3 and min(map(len, inputs[:3])) >= 3 for inputs in calls)
    is_whole = widths and not any(width % _HEAD_UNIT for width in widths)
    return "fixed" if has_heads and is_whole else "short"


class Sizes:
    """The sizes of one call, which `row` holds as integers and lists of integers.

    `shapes` gives the inputs' shapes at a row, or None if that is no valid call. If it is `exact`,
    it knows every rule, and sizes that happen to be equal may part. `parameters` are keys that are
    no sizes, though one may have to change with a size that it equals.
    """

    def __init__(
        self,
        row: Row,
        shapes: Callable[[Row], list[Shape] | None],
        parameters: Collection[str],
        exact: bool,
        innermost: Innermost,
    ) -> None:
        self.row, self.shapes, self.exact = row, shapes, exact
        self.may_be_long = innermost == "long"
        self._sizes = sizes_in(row)
        self._fixed: list[Axis] = []
        grouped: dict[object, list[Place]] = {}
        for (key, position), size in self._sizes.items():
            if key not in parameters and size > 1:
                # Shapes line up from their ends.
                apart = key if position is None else position - len(row[key])
                grouped.setdefault((size, apart if exact else None), []).append((key, position))
        axes = map(tuple, reversed(grouped.values()))
        self._axes = sorted(axes, key=self._is_innermost, reverse=True)[: len(_PRIMES)]
        self._small = dict(zip(self._axes, _PRIMES, strict=False))
        self._fixed = self._axes[:1] if innermost == "fixed" else []

    def at(self, sizes: Iterable[int]) -> Row:
        """The row with as many of these sizes as its rules allow, from the innermost axis out."""
        return self._all(dict(zip(self._axes, sizes, strict=False)))

    def primes(self) -> Iterator[Row]:
        """Rows to try in turn, as are those below: a kernel has limits that no rule states."""
        yield self.at(_PRIMES)
        for axis in self._axes:
            if row := self._with(self.row, axis, self._small[axis]):
                yield row
        yield self.row

    def ones(self) -> Iterator[Row]:
        yield self._all(dict.fromkeys(self._axes, 1))
        yield self._all(dict.fromkeys(self._axes[1:], 1))

    def long(self) -> Iterator[Iterator[Row]]:
        """The innermost axis and the outermost, since an operator may work along either."""
        for axis in dict.fromkeys(self._axes[:1] + self._axes[-1:]) if self.may_be_long else ():
            yield self._stretched(axis, _LONG)

    def one_axis(self) -> Iterator[Iterator[Row]]:
        """Each axis in turn as one, and as one past a tile."""
        for axis in self._axes:
            yield self._stretched(axis, 1)
            yield self._stretched(axis, _PAST_A_TILE)
            if self.may_be_long and axis == self._axes[0]:
                yield self._stretched(axis, _PAST_A_VECTOR_TILE)

    def _is_innermost(self, axis: Axis) -> bool:
        changed = self._with(self.row, axis, 2 * self._sizes[axis[0]], math.inf)
        before, after = self.shapes(self.row), changed and self.shapes(changed)
        return bool(before and after and before[0][-1:] != after[0][-1:])

    def _stretched(self, axis: Axis, size: int) -> Iterator[Row]:
        others = {other: small for other, small in self._small.items() if other != axis}
        least = {other: 17 if other == self._axes[0] else 2 for other, small in others.items()}
        for start in (self._all(others), self._all(least), self.row):
            if row := self._nearest(start, axis, size):
                yield row
        if size > 1 and (row := self._with(self.row, axis, _rounded_up(size, 64))):
            yield row

    def _all(self, sizes: Mapping[Axis, int]) -> Row:
        row = self.row
        for axis, size in sizes.items():
            row = self._nearest(row, axis, size, math.inf) or row
        return row

    def _nearest(self, row: Row, axis: Axis, size: int, most: float = MOST_ELEMENTS) -> Row | None:
        """Where a rule wants whole groups, the size is rounded up to them."""
        rounded = (self._with(row, axis, _rounded_up(size, group), most) for group in _GROUPS)
        return next(filter(None, rounded), None)

    def _with(self, row: Row, axis: Axis, size: int, most: float = MOST_ELEMENTS) -> Row | None:
        if axis in self._fixed:
            return None
        old = self._sizes[axis[0]]
        # Sizes up to three equal a window or a dimension's number by chance.
        equal = [place for place, each in self._sizes.items() if each == old] if old > 3 else axis
        for places in (axis, equal) if self.exact else (equal,):
            changed = {key: copy.copy(value) for key, value in row.items()}
            for key, position in places:
                if position is None:
                    changed[key] = size
                else:
                    changed[key][position] = size
            shapes = self.shapes(changed)
            if shapes is not None and max(map(math.prod, shapes), default=size) <= most:
                return changed
        return None


def _rounded_up(size: int, group: int) -> int:
    return -(-size // group) * group
