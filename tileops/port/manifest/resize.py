"""Making a workload row smaller or larger while it stays a valid call.

A step changes one size wherever the row has it, and up to two more if the signature ties them to
it. The signature judges each step. Where it cannot, because the row has keys that only a benchmark
understands, the step must also keep every relation that holds in all of the library's rows.
"""

from __future__ import annotations

import copy
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tileops.spec import Invalid, Signature, cases
from tileops.spec.case import Row
from tileops.spec.expression import Shape

# The elements that a smoke case's largest tensor should not pass.
SMOKE_ELEMENTS = 1 << 16
# Kernels vectorise over the last axis, and often serve only a few short ones (head sizes).
INNERMOST_FLOOR = 128
# For parameters, and for sizes whose meaning the signature does not give.
OPAQUE_FLOOR = 256
# A size up to this that no row varies may be built into the kernel, as a head's is.
MAX_STRUCTURAL = 1024
# Where inputs are multiplied, a size that is one or two tiles in every row may have to be whole.
TILE = 64
MAX_TIED = 2
MAX_SIZES = 24

_NUMBER = re.compile(r"\b\d+\b")

# A key of a row, and a position in its list if it has one.
Place = tuple[str, int | None]
Sizes = dict[Place, int]
Group = tuple[Place, ...]
Change = Callable[[int], int]
Step = tuple[Sizes, dict[str, Shape]]


def halved(size: int) -> int:
    """Rounded up, which keeps a count of chunks plus one in step with the length."""
    return (size + 1) // 2


def halved_aligned(size: int) -> int:
    """About half, keeping the factors of two that tiles rely on: 896 gives 384, not 448."""
    alignment = min(size & -size, INNERMOST_FLOOR)
    return size // 2 // alignment * alignment or size // 2


class Resizer:
    """Derives rows from `base`, which is one of the library's `rows`."""

    def __init__(self, signature: Signature, base: Row, rows: Sequence[Row]) -> None:
        self._signature, self._base = signature, base
        self._original = _sizes(base, signature)
        try:
            self._checked, exact = True, signature.bind(next(cases(base))).exact
        except Invalid:  # the row's keys do not mean what the signature's names do
            self._checked = exact = False
        self._shapes = self._shapes_at(base)
        tables = [_sizes(row, signature) for row in rows]
        tables = [table for table in tables if table.keys() >= self._original.keys()]
        # For each of the base row's sizes, its value in every row of the same form.
        self._columns = {place: tuple(t[place] for t in tables) for place in self._original}
        self._relations = [] if exact else self._mined_relations()
        self._groups = self._grouped(exact)

    @property
    def elements(self) -> int:
        """The size of the base row's largest tensor."""
        return max(map(math.prod, self._shapes.values()), default=0)

    def shrunk(self) -> dict[str, Any]:
        """The row at smoke size, or as near to it as its rules allow."""
        sizes, shapes = self._original, self._shapes
        # Sizes up to three are windows and colour channels.
        groups = [group for group in self._groups if sizes[group[0]] > 3]
        while groups and _excess(shapes):
            # The least shrunk size goes first, so that all keep their proportion of digits.
            group = max(groups, key=lambda g: math.log(sizes[g[0]], self._original[g[0]]))
            step = self._step(sizes, group, (halved_aligned, halved))
            if step and _excess(step[1]) < _excess(shapes):
                sizes, shapes = step
            else:
                groups.remove(group)
        return self._row(sizes)

    def neighbours(self, change: Change) -> Iterator[dict[str, Any]]:
        """Rows one step away, starting with the outermost size."""
        for group in self._groups:
            if self._original[group[0]] > self._floor(group[0]):
                step = self._step(self._original, group, (change,))
                if step and step[1] != self._shapes:
                    yield self._row(step[0])

    def _grouped(self, exact: bool) -> list[Group]:
        listed = self._base.keys() - self._signature.params.keys() - self._signature.forall.keys()
        if any(_is_sizes(self._base[key]) and not key.endswith("_shape") for key in listed):
            return []  # lengths per sequence, whose sums and counts we cannot follow
        equal: dict[int, list[Place]] = {}
        for place, size in self._original.items():
            equal.setdefault(size, []).append(place)
        groups = [tuple(places) for places in equal.values()]
        if exact and self._signature.forall:  # sizes may part, unless other rows tie them too
            alike: dict[object, list[Place]] = {}
            for place, column in self._columns.items():
                alike.setdefault(column if len(column) > 1 else place, []).append(place)
            groups += [tuple(places) for places in alike.values() if tuple(places) not in groups]
        return groups[:MAX_SIZES]

    def _floor(self, place: Place) -> int:
        """The least that a size may become."""
        (key, position), size = place, self._original[place]
        kind, column = self._signature.forall.get(key), self._columns[place]
        is_batch = position == 0 or kind == "Shape"
        is_axis = kind is not None or (key.endswith("_shape") and position is not None)
        floor = 2 if is_axis else OPAQUE_FLOOR
        if size > MAX_STRUCTURAL:  # keep a few tiles, which kernels that split an axis count on
            return max(floor, 4 * math.isqrt(size))
        if is_batch or len(column) < 2:
            return floor
        if set(column) == {size}:
            return size
        is_tiled = len(self._signature.inputs) > 1 and set(column) == {TILE, 2 * TILE}
        return max(floor, TILE) if is_tiled else floor

    def _step(self, sizes: Sizes, group: Group, changes: Sequence[Change]) -> Step | None:
        """The valid way to change a group that changes the fewest others."""

        def movable(group: Group, change: Change) -> bool:
            return all(change(sizes[p]) >= min(self._floor(p), sizes[p] + 1) for p in group)

        for count, change in itertools.product(range(MAX_TIED + 1), changes):
            others = [g for g in self._groups if set(g).isdisjoint(group) and movable(g, change)]
            for tied in itertools.combinations(others, count) if movable(group, change) else ():
                changed = sizes | {p: change(sizes[p]) for p in itertools.chain(group, *tied)}
                if shapes := self._valid_shapes(changed):
                    if self._keeps_innermost(shapes):
                        return changed, shapes
                    if not tied:
                        return None
        return None

    def _valid_shapes(self, sizes: Sizes) -> dict[str, Shape] | None:
        if not all(holds(*(sizes[place] for place in places)) for holds, places in self._relations):
            return None
        try:
            return self._shapes_at(self._row(sizes))
        except Invalid:
            return None

    def _keeps_innermost(self, shapes: dict[str, Shape]) -> bool:
        """Small tensors, such as scales, do not count: their last axis is not a vector's."""
        return all(
            shapes[name][-1] >= min(shape[-1], INNERMOST_FLOOR)
            for name, shape in self._shapes.items()
            if shape and name in shapes and 32 * math.prod(shape) >= self.elements
        )

    def _shapes_at(self, row: Row) -> dict[str, Shape]:
        shapes = {
            key: tuple(value)
            for key, value in row.items()
            if key.endswith("_shape") and _is_sizes(value)
        }
        tensors = self._signature.bind(next(cases(row))).tensors if self._checked else {}
        shapes |= {name: t.shape for name, t in tensors.items() if t.shape is not None}
        if not tensors or any(tensor.shape is None for tensor in tensors.values()):
            # Some tensor is made of the row's loose sizes, at worst of them all.
            shapes[""] = tuple(v for v in row.values() if type(v) is int and v >= OPAQUE_FLOOR)
        return shapes

    def _mined_relations(self) -> list[tuple[Callable[..., bool], Group]]:
        places, column = list(self._original)[:MAX_SIZES], self._columns
        found: list[tuple[Callable[..., bool], Group]] = []
        for pair in itertools.permutations(places, 2):
            left, right = column[pair[0]], column[pair[1]]
            # Two scalars, or axes of two tensors.
            if (pair[0][1] is None) == (pair[1][1] is None) and pair[0][0] != pair[1][0]:
                found += [(f, pair) for f in (operator.le, _divides) if all(map(f, left, right))]
            for combine, holds in ((operator.mul, _is_product), (operator.add, _is_sum)):
                result = tuple(map(combine, left, right))
                # Powers of two that no row varies are products of each other by chance.
                if len(set(result)) > 1 or len(result) == 1:
                    found += [(holds, (*pair, p)) for p in places if column[p] == result]
        return found

    def _row(self, sizes: Sizes) -> dict[str, Any]:
        row = {key: copy.copy(value) for key, value in self._base.items()}
        for (key, position), size in sizes.items():
            if position is None:
                row[key] = size
            elif isinstance(row[key], list):
                row[key][position] = size
            else:
                start, end = list(_NUMBER.finditer(row[key]))[position].span()
                row[key] = f"{row[key][:start]}{size}{row[key][end:]}"
        return row


def sizes_in(row: Row) -> Sizes:
    """A row's positive integers, alone or in lists."""
    found: dict[Place, Any] = {}
    for key, value in row.items():
        if isinstance(value, list):
            found |= {(key, position): size for position, size in enumerate(value)}
        else:
            found[key, None] = value
    return {place: size for place, size in found.items() if type(size) is int and size > 0}


def _sizes(row: Row, signature: Signature) -> Sizes:
    """With the numbers in an expression, such as `repeat(512, 4)`."""
    spelt = {
        key: [int(number) for number in _NUMBER.findall(value)]
        for key, value in row.items()
        if isinstance(value, str) and key in signature.forall
    }
    return sizes_in({**row, **spelt})


def _is_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _excess(shapes: dict[str, Shape]) -> int:
    return sum(max(math.prod(shape) - SMOKE_ELEMENTS, 0) for shape in shapes.values())


def _divides(divisor: int, dividend: int) -> bool:
    """Only small divisors count: they are heads, groups and pages."""
    return divisor >= OPAQUE_FLOOR or dividend % divisor == 0


def _is_product(left: int, right: int, result: int) -> bool:
    return left * right == result


def _is_sum(left: int, right: int, result: int) -> bool:
    return left + right == result
