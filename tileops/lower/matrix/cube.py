"""One product as a launch of the cube unit.

Each core computes tiles of the result in turn. Every tile has exactly the size of what is loaded
into it, so the remainders of the rows, the columns and the depth have tiles of their own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import gcd, prod

from tileops.cost.model import Estimate
from tileops.ir import Location, dtypes
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import every, in_range, substitute_all
from tileops.lower.terms.inequalities import solved, somewhere
from tileops.lower.terms.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Load,
    Tensor,
    Term,
    Var,
    variable,
)
from tileops.lower.terms.program import Stage
from tileops.lower.tiles.nodes import (
    Access,
    Body,
    Branch,
    Copy,
    Gemm,
    Launch,
    Let,
    Loop,
    Tile,
    Window,
    core_index,
)
from tileops.lower.tiles.target import Target
from tileops.lower.tiles.views import Views

from .layout import LEAST_SIDE, box

_LONGEST_SIDE, _LONGEST_DEPTH, _UNIT = 256, 256, 16
_WIDTHS = (_LONGEST_SIDE, 128, 64)
_ACCUMULATOR_ITEM_BYTES = 4


@dataclass
class Multiplication(Stage):
    """At each point of `batch`, `rows` and `columns`, the target is the sum of left * right.

    The last variable of `depth` runs along the tiles. The result is read only where all of
    `wanted` hold, and a term is zero unless all of `nonzero` do.
    """

    batch: tuple[Var, ...]
    rows: Var
    columns: Var
    depth: tuple[Var, ...]
    left: Load
    right: Load
    target: Load
    wanted: list[Term]
    nonzero: list[Term]
    deepest: int
    location: Location

    @property
    def written(self) -> set[Tensor]:
        return {self.target.tensor}


@dataclass(frozen=True)
class _Run:
    """`count` tiles of one `length`, from `start` on."""

    start: int
    length: int
    count: int

    def window(self, number: Term) -> Window:
        start = indices.total([(number, self.length)], self.start)
        return Window(start, None, self.length, Const(self.length))


def _runs(extent: int, length: int) -> list[_Run]:
    whole, rest = divmod(extent, length)
    runs = [_Run(0, length, whole), _Run(whole * length, rest, 1)]
    return [run for run in runs if run.length and run.count]


def _tile_sizes(work: Multiplication, target: Target, widest: int) -> tuple[int, int, int]:
    """The widest tiles that the accumulator holds, and the deepest operands that go with them."""
    elements = target.accumulator_bytes // _ACCUMULATOR_ITEM_BYTES
    columns = _length(work.columns.extent, widest)
    rows = _length(work.rows.extent, min(_LONGEST_SIDE, _fitting(elements, columns)))
    room = target.operand_bytes // dtypes.item_bytes(work.left.dtype)
    across = _aligned(rows) + _aligned(columns)
    if not target.reuses_memory:
        across += _aligned(work.rows.extent % rows) + _aligned(work.columns.extent % columns)
        across += across // 2 if work.depth[-1].extent % _LONGEST_DEPTH else 0
    deepest = min(_LONGEST_DEPTH, _fitting(room, across))
    if work.deepest < work.depth[-1].extent:
        return rows, columns, gcd(deepest, _aligned(work.deepest))
    return rows, columns, _length(work.depth[-1].extent, deepest, 2 * _UNIT)


def _aligned(length: int) -> int:
    return -(-length // _UNIT) * _UNIT


def _fitting(elements: int, across: int) -> int:
    """The longest power of two that fits beside the other side."""
    return 1 << (elements // _aligned(across)).bit_length() - 1


def _length(extent: int, most: int, unit: int = _UNIT) -> int:
    """A length with no remainder, if one is near."""
    even = (length for length in range(most, most // 2, -unit) if extent % length == 0)
    # Every aligned length may leave a remainder that is too short.
    lengths = (*range(most, 0, -unit), *range(most - 1, 0, -1))
    uneven = (length for length in lengths if extent % length >= LEAST_SIDE)
    return extent if extent <= most else next(even, None) or next(uneven)


def cube_launch(work: Multiplication, target: Target) -> Launch:
    """Narrower tiles are tried while they leave cores idle, as a product of few rows does."""
    timed: list[tuple[Estimate, Launch]] = []
    for sizes in dict.fromkeys(_tile_sizes(work, target, widest) for widest in _WIDTHS):
        launch, tiles = _tiled(work, target, *sizes)
        timed.append((time := target.estimate(launch), launch))
        if tiles >= 2 * target.cube_cores or target.is_settled(time):
            break
    return target.choose(timed)


def _tiled(
    work: Multiplication, target: Target, rows: int, columns: int, depth: int
) -> tuple[Launch, int]:
    """The launch, and how many tiles it makes."""
    parts = [*product(_runs(work.rows.extent, rows), _runs(work.columns.extent, columns))]
    batches = [var.extent for var in work.batch]
    counts = [prod(batches) * down.count * across.count for down, across in parts]
    core, views = core_index(min(sum(counts), target.cube_cores)), Views()
    body: Body = []
    # Each size of tile has a loop of its own, so that only one accumulator is live at a time.
    for position, ((down, across), count) in enumerate(zip(parts, counts, strict=True)):
        # It begins at the core after the last one's end.
        skipped = sum(counts[:position]) % core.extent
        turn = variable("turn", f"#turn{position}", -(-(skipped + count) // core.extent))
        offset = indices.total([(core, 1), (turn, core.extent)], -skipped)
        axes = [*(("batch", n) for n in batches), ("row", down.count), ("column", across.count)]
        digits = [variable(name, f"#{position}.{at}", n) for at, (name, n) in enumerate(axes)]
        values = indices.unflatten(offset, [digit.extent for digit in digits])
        lets = [Let(*each) for each in zip(digits, values, strict=True) if each[0].extent > 1]
        *batch, row, column = (indices.plus(each, 0) for each in digits)
        windows = {work.rows: down.window(row), work.columns: across.window(column)}
        block = _Block(work, views, dict(zip(work.batch, batch, strict=True)), windows)
        tile = _where(in_range(offset, count), [*lets, *block.computed(depth)])
        body += _repeated(turn, Const(turn.extent), tile)
    result = work.target.tensor
    if len(views.shape(result)) == 1:
        # The accumulator can be stored only to a matrix, even if that has one row.
        views.shapes[result] = (1, result.size)
    return Launch(result.name, "cube", core, body, views.shapes, work.location), sum(counts)


def _where(condition: Term, body: Body) -> Body:
    return body if condition is TRUE else [Branch(condition, body)]


def _repeated(var: Var, count: Term, body: Body) -> Body:
    return body if count is ONE and var.extent == 1 else [Loop(var, count, body)]


class _Block:
    """The work for one tile of the result."""

    def __init__(
        self,
        work: Multiplication,
        views: Views,
        batch: Mapping[Var, Term],
        windows: Mapping[Var, Window],
    ) -> None:
        self.work, self.views, self.batch, self.windows = work, views, batch, windows
        dtype = "float32" if dtypes.is_float(work.left.dtype) else "int32"
        self.total = Tile(
            "total", tuple(each.size for each in windows.values()), dtype, "accumulator", True
        )
        self.spans = {
            var: (window.start, indices.plus(window.start, window.size - 1))
            for var, window in windows.items()
        }

    def computed(self, length: int) -> Body:
        work = self.work
        lanes = tuple(
            (var, replace(w, slot=slot))
            for slot, (var, w) in enumerate(self.windows.items())
            if var in work.target.free
        )
        store = self.copy(Access(self.placed(work.target, {}), lanes, 2), self.total, inward=False)
        wanted = somewhere(substitute_all(work.wanted, self.batch), self.spans)
        return _where(wanted, [*self.summed(length, {}, TRUE), store])

    def summed(self, length: int, outer: Mapping[Var, Term], first: Term) -> Body:
        """The loops over the depth, from the first variable that `outer` has no value for."""
        var, *inner = self.work.depth[len(outer) :]
        whole = {each: (ZERO, Const(each.extent - 1)) for each in inner}
        conditions = substitute_all(self.work.nonzero, {**self.batch, **outer})
        start, stop = solved(var, somewhere(conditions, {**self.spans, **whole}))
        main, *rest = [_Run(0, 1, var.extent)] if inner else _runs(var.extent, length)
        # At least one step runs, since that is what clears the accumulator.
        begin = indices.clamp(indices.quotient(start, main.length), main.count)
        end = indices.quotient(indices.plus(stop, main.length - 1), main.length)
        end = indices.extreme("min", end, Const(main.count))
        count = indices.extreme("max", indices.plus(end, begin, -1), ONE)
        step, number = (variable(name, f"#{len(outer)}", main.count) for name in ("step", "depth"))
        lets: Body = [] if begin is ZERO else [Let(number, indices.plus(begin, step))]
        place = indices.plus(number if lets else step, 0)
        clears = every(first, indices.less(step, 1))
        if inner:
            work = self.summed(length, {**outer, var: place}, clears)
        else:
            work = self.multiplied(main.window(place), outer, clears)
        body = _repeated(step, count, [*lets, *work])
        for tail in rest:
            reached = indices.clamp(indices.plus(stop, -tail.start), 2)
            once = variable("tail", "#tail", 1)
            body += _repeated(once, reached, self.multiplied(tail.window(ZERO), outer, FALSE))
        return body

    def multiplied(self, depth: Window, outer: Mapping[Var, Term], first: Term) -> Body:
        work, k = self.work, self.work.depth[-1]
        pairs = (
            (work.left, {work.rows: self.windows[work.rows], k: depth}),
            (work.right, {k: depth, work.columns: self.windows[work.columns]}),
        )
        copies, flips = [], []
        for load, windows in pairs:
            access, flipped = box(self.placed(load, outer), windows)
            shape = tuple(each.size for each in windows.values())[:: -1 if flipped else 1]
            tile = Tile(f"{load.tensor.name}_l1", shape, load.dtype, "operand", True)
            copies.append(self.copy(replace(access, inside=True), tile, inward=True))
            flips.append(flipped)
        return [
            *copies,
            Gemm(self.total, copies[0].tile, copies[1].tile, (flips[0], flips[1]), first),
        ]

    def placed(self, load: Load, outer: Mapping[Var, Term]) -> Load:
        return indices.moved(load, substitute_all(load.at, {**self.batch, **outer}))

    def copy(self, access: Access, tile: Tile, inward: bool) -> Copy:
        if not self.views.admit(access):
            name = access.element.tensor.name
            refuse(CONSTRUCT, f"no copy can move a tile of `{name}`", self.work.location)
        return Copy(access, tile, inward)
