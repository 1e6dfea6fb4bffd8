"""The ways to tile a group: which axes are lanes, how a row is treated, and how long a tile is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from tileops.lower.terms.nodes import Load, Reduce, Var, find

from .builder import Tiling
from .groups import SMALLEST_TILE, Group

_MOST_RANK = 3
_LARGEST_TILE = 16384
_LONGEST_ROW = 32768
_MOST_RESIDENT_CHUNKS = 16
_WIDEST_STACK = 2048
# How many times a broadcast operand should be used for each time that it is read.
_REUSE = 16
_ALIGNMENT = 32
# A turned tile's rows are whole blocks of halves, and at most one block of a mask.
_FEWEST_PLANES, _MOST_PLANES = 16, 256


@dataclass(frozen=True)
class Layout:
    lanes: tuple[Var, ...]
    inner: tuple[int, ...]
    turned: bool = False


@dataclass(frozen=True)
class Series:
    """One way to treat a row, at any size from `largest` down to `smallest` points in a tile."""

    at: Callable[[int], Tiling]
    largest: int
    smallest: int = 1
    # Whether it is only for rows that no earlier series could hold.
    last_resort: bool = False


def layouts(group: Group) -> Iterator[Layout]:
    across = find(Reduce, *group.terms)
    inner_axes = [[a for a in nest.axes if a not in group.axes] for nest in group.nests]
    width = _width(group)
    choices: list[tuple[int, ...]] = [(width,), ()] if width else [(), (1,)]
    for axes in inner_axes:
        if len(axes) == 2:
            choices.insert(0, (axes[0].extent, axes[1].extent))
    for inner in dict.fromkeys(choices):
        # The compiler's library lacks some reductions of tiles with three axes.
        rank = _MOST_RANK - bool(inner and across)
        most = min(len(group.axes), rank - len(inner))
        for count in range(most, 0 if inner in ((), (1,)) else -1, -1):
            yield Layout(group.axes[len(group.axes) - count :], inner)


def stacked_layouts(group: Group) -> Iterator[tuple[Group, Layout]]:
    """Where a loop would copy one short row at each step, a tile may hold several steps' rows."""
    reductions = find(Reduce, *group.terms)
    nested = [
        (outer.var.extent, inner.var.extent)
        for outer in reductions
        for inner in find(Reduce, outer.body)
        if outer.var in inner.free
    ]
    if nested:
        yield group, Layout((), max(nested, key=prod))
    if not reductions:
        return
    depth = max(term.var.extent for term in reductions)
    # A reduction down the columns of a matrix has those columns as the last axis of its task.
    if group.axes and group.axes[-1].extent <= _WIDEST_STACK:
        *others, columns = group.axes
        nests = (
            replace(n, axes=tuple(sorted(n.axes, key=lambda a: a is columns))) for n in group.nests
        )
        yield Group(tuple(others), tuple(nests)), Layout((), (depth, columns.extent))


def turned_layouts(group: Group) -> Iterator[Layout]:
    """Any axis but the columns may give the planes. The longest does so best."""
    for planes in sorted(group.axes[:-1], key=lambda axis: -axis.extent):
        yield Layout((planes, group.axes[-1]), (), turned=True)
    if group.axes:
        planes = max(group.axes, key=lambda axis: axis.extent)
        yield Layout((planes,), (_width(group) or 1,), turned=True)


def _width(group: Group) -> int:
    """The longest row that a task walks, or 0."""
    last = (nest.axes[-1] for nest in group.nests if len(nest.axes) > len(group.axes))
    rows = (*last, *(term.var for term in find(Reduce, *group.terms)))
    return max((axis.extent for axis in rows), default=0)


def worthwhile_cores(group: Group, cores: int) -> int:
    """Every core reads a broadcast operand again. A small elementwise kernel takes fewer."""
    if not group.axes or find(Reduce, *group.terms):
        return cores
    loads = find(Load, *group.terms)
    repeated = {load.tensor for load in loads if group.axes[0] not in load.free}
    row = sum(tensor.bytes for tensor in repeated)
    whole = sum(tensor.bytes for tensor in {load.tensor for load in loads})
    return min(cores, max(1, whole // (row * _REUSE))) if 0 < row <= _LONGEST_ROW else cores


def series(group: Group, layout: Layout, cores: int, largest_grid: int) -> Iterator[Series]:
    """The plainest first."""
    if layout.turned:
        yield from _turned(group, layout, cores)
        return
    row = _padded(layout.inner)
    points = prod(axis.extent for axis in group.axes)

    def whole_rows(size: int, even: bool) -> Tiling:
        # As many steps as the tile needs, and no core with much more to do than another.
        steps = -(-points // (max(size // row, 1) * cores))
        most = max(size // row, 1) if even else -(-points // (steps * cores))
        return Tiling(_lane_sizes(group, layout.lanes, most, even), layout.inner)

    def chunks(size: int, resident: bool = False, **form: Any) -> Tiling:
        return Tiling((), (_length(layout.inner[0], size),), resident, **form)

    if row <= _LONGEST_ROW:
        largest = max(min(_LARGEST_TILE, max(-(-points // cores) * row, SMALLEST_TILE)), row)
        for even in (True, False):
            yield Series(partial(whole_rows, even=even), largest, row)
    if len(layout.inner) == 2 and not layout.lanes and layout.inner[1] <= _WIDEST_STACK:
        width = _padded(layout.inner[1:])

        def stacked(size: int) -> Tiling:
            return Tiling((), (_length(layout.inner[0], size // width), layout.inner[1]))

        yield Series(
            stacked, max(min(_LARGEST_TILE, row // 2), 2 * width), 2 * width, last_resort=True
        )
    if len(layout.inner) != 1 or layout.inner[0] <= SMALLEST_TILE:
        return
    largest, again = min(_LARGEST_TILE, -(-layout.inner[0] // 2)), group.passes > 1
    if again:
        shortest = max(SMALLEST_TILE, -(-layout.inner[0] // _MOST_RESIDENT_CHUNKS))
        if row <= _LONGEST_ROW and points > cores:
            yield Series(lambda _: Tiling((), layout.inner, buffering="single"), row, row)
        yield Series(partial(chunks, resident=True), largest, shortest)
        if points > cores:
            yield Series(partial(chunks, resident=True, buffering="single"), largest, shortest)
        if cores < points <= largest_grid:
            yield Series(partial(chunks, resident=True, persistent=False), largest, shortest)
    # The model trusts L2 to hold a row between passes, which no timing has tested.
    yield Series(chunks, max(largest, SMALLEST_TILE), SMALLEST_TILE, last_resort=again)


def _turned(group: Group, layout: Layout, cores: int) -> Iterator[Series]:
    planes, *along = layout.lanes
    others = prod(axis.extent for axis in group.axes if axis not in layout.lanes)
    length = along[0].extent if along else layout.inner[0]

    def tiling(count: int, size: int) -> Tiling:
        most = max(size // count, 1)
        lanes = [(axis, _length(axis.extent, most)) for axis in along]
        inner = () if along else (_length(length, most),)
        return Tiling(((planes, count), *lanes), inner, turned=True)

    # Short rows of a turned tile waste instructions, and long ones may leave cores idle.
    spread = -(-planes.extent * others // (cores * _FEWEST_PLANES)) * _FEWEST_PLANES
    widest = min(_MOST_PLANES, -(-planes.extent // _FEWEST_PLANES) * _FEWEST_PLANES)
    for count in dict.fromkeys(min(each, widest) for each in (spread, 128, 64, 48, 32)):
        yield Series(partial(tiling, count), min(_LARGEST_TILE, count * length), count)


def points(tiling: Tiling) -> int:
    return prod(size for _, size in tiling.lanes) * (
        prod(tiling.inner) if tiling.turned else _padded(tiling.inner)
    )


def _padded(inner: Sequence[int]) -> int:
    return prod(inner[:-1]) * -(-inner[-1] // 8) * 8 if inner else 1


def _lane_sizes(
    group: Group, axes: Sequence[Var], points: int, even: bool
) -> tuple[tuple[Var, int], ...]:
    """About `points` points in all, given to the inner axes first."""
    lanes = []
    loads = find(Load, *group.terms)
    for outer, axis in reversed(list(zip((None, *axes), axes, strict=False))):
        # An operand that is broadcast down the rows is read with every tile, unless it is whole.
        shared = outer and any(axis in load.free and outer not in load.free for load in loads)
        rows = min(_REUSE, outer.extent) if outer and shared and axis.extent > points else 1
        size = _length(axis.extent, max(points // rows, 1), even)
        points //= size
        lanes.append((axis, size))
    return tuple(lane for lane in reversed(lanes) if lane[1] > 1)


def _length(extent: int, most: int, even: bool = True) -> int:
    """A tile's length along an axis: aligned if it is long, and `even` with no tail if near."""
    if extent <= most:
        return extent
    unit = _ALIGNMENT if most >= 2 * _ALIGNMENT else 1
    most -= most % unit
    lengths = range(most, most // 2, -unit) if even else ()
    exact = next((size for size in lengths if extent % size == 0), None)
    return exact or -(-extent // (-(-extent // most) * unit)) * unit
