"""Sweeps and scans as parallel loops over elements.

Reductions go in stages through the unified buffer. TileLang's own reducers fail on most lengths
that are no power of two, and their maximum may drop a NaN.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, isqrt, prod

from tileops.ir import dtypes
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    apply,
    cast,
    identity,
    labelled,
    replacer,
    rewriter,
    substitute,
)
from tileops.lower.terms.nodes import INDEX, TRUE, ZERO, Const, Term, Var, find, variable, walk
from tileops.lower.tiles.nodes import (
    ANONYMOUS,
    Assign,
    Body,
    Branch,
    Element,
    Instruction,
    Lanes,
    Let,
    Loop,
    Map,
    Scan,
    Shape,
    Tile,
)

from .arithmetic import legal

THREADS, WARP = 1024, 32
# A thread combines at least so many values in a stage, since each stage ends at a barrier.
_LEAST_RUN = 16
# With so many rows, or rows so short, each thread scans a whole one.
_MANY_ROWS, _SHORT_ROW = 128, 32
# TileLang inlines every name, and takes minutes over what that can grow to. A register stops it.
MOST_INLINED = {"float32": 60, "int32": 200, "uint32": 200, "int64": 200}
# Deeper expressions are named, for the reader and for Python's parser.
_DEEPEST = 4


@dataclass
class Total:
    """A fused reduction: the `value` at every point of `shape`, combined along one axis."""

    tile: Tile
    value: Term
    shape: Shape
    by: str
    axis: int


def lanes_of(shape: Shape) -> tuple[Term, ...]:
    names = "ijklmnop"
    return tuple(
        variable(names[at], f"#lane{at}", n) if n > 1 else ZERO for at, n in enumerate(shape)
    )


def at_lanes(tile: Tile, shape: Shape) -> Element:
    """The tile's element for one point of `shape`. Its unit axes are broadcast."""
    at = (
        lane if size > 1 else ZERO for lane, size in zip(lanes_of(shape), tile.shape, strict=True)
    )
    return Element(tile, tuple(at), tile.dtype)


def swept(shape: Shape, steps: Sequence[Map | Total], kept: Collection[Tile]) -> Body:
    stored: dict[Tile, Term] = {}
    totals: list[Total] = []
    for step in steps:
        value = replacer({at_lanes(tile, shape): new for tile, new in stored.items()})(step.value)
        if isinstance(step, Total):
            totals.append(replace(step, value=value))
        else:
            stored[step.tile] = labelled(
                value, None if step.tile.name in ANONYMOUS else step.tile.name
            )
    stores = [
        Assign(tile, lanes_of(shape), value) for tile, value in stored.items() if tile in kept
    ]
    if totals:
        return _reduced(stores, totals)
    return in_parallel(lanes_of(shape), named(stores)) if stores else []


def in_parallel(lanes: Sequence[Term], body: Body) -> Body:
    for lane in reversed(
        [each for each in lanes if isinstance(each, Var)] or [variable("only", "#one", 1)]
    ):
        body = [Lanes(lane, Const(lane.extent), body)]
    return body


def nest_of(lanes: Lanes) -> tuple[list[Var], Body]:
    match lanes.body:
        case [Lanes() as inner]:
            variables, body = nest_of(inner)
            return [lanes.var, *variables], body
    return [lanes.var], lanes.body


def new_register(name: str, dtype: str) -> Element:
    """PTODSL cannot carry a half through a loop."""
    wide = "float32" if dtypes.is_float(dtype) else dtype
    return Element(Tile(name, (), wide, "register", pinned=True), (), wide)


def _gains(register: Element, by: str, value: Term) -> Assign:
    return Assign(register.tile, (), apply(by, register, cast(value, register.dtype)))


def _reduced(stores: Sequence[Assign], totals: Sequence[Total]) -> Body:
    """Each thread combines every `ways`-th value of a row. The next stage takes what they leave."""
    shape, axis = totals[0].shape, totals[0].axis
    length = shape[axis]
    ways = 1 << max(min(THREADS * length // prod(shape), length // _LEAST_RUN), 1).bit_length() - 1
    narrow = (*shape[:axis], ways, *shape[axis + 1 :])
    lanes, turn = lanes_of(narrow), variable("turn", "#turn", -(-length // ways))
    place = indices.plus(lanes[axis], turn, ways)
    moved = {each: place for each in lanes_of(shape)[axis : axis + 1] if isinstance(each, Var)}
    work = [
        Assign(
            each.tile, tuple(substitute(at, moved) for at in each.at), substitute(each.value, moved)
        )
        for each in stores
    ]
    starts: Body = []
    ends: Body = []
    rest = []
    for total in totals:
        dtype = total.tile.dtype
        so_far = new_register(f"{total.tile.name}_so_far", dtype)
        partial = Tile("partial", narrow, dtype) if ways > 1 else total.tile
        starts.append(Assign(so_far.tile, (), identity(total.by, so_far.dtype)))
        work.append(_gains(so_far, total.by, substitute(total.value, moved)))
        ends.append(Assign(partial, lanes, cast(so_far, dtype)))
        rest.append(replace(total, value=at_lanes(partial, narrow), shape=narrow))
    loop = Loop(turn, Const(turn.extent), _where(indices.less(place, length), named(work)))
    return [*in_parallel(lanes, [*starts, loop, *ends]), *(_reduced((), rest) if ways > 1 else ())]


def scanned(scan: Scan) -> Iterator[Instruction]:
    """Threads scan pieces of a row, then the pieces' ends, and add those to the pieces after."""
    tile, (*rows, length) = scan.tile, scan.tile.shape
    is_serial = scan.by == "chain" or prod(rows) >= _MANY_ROWS or length <= _SHORT_ROW
    run = length if is_serial else isqrt(length) | 1
    pieces = Tile("ends", (*rows, -(-length // run)), tile.dtype)
    *row, piece = lanes_of(pieces.shape)
    yield from _running(scan, (*row, piece), run, None if is_serial else pieces)
    if not is_serial:
        yield from _running(
            replace(scan, tile=pieces, source=pieces), (*row, ZERO), pieces.shape[-1]
        )
        *_, column = lanes = lanes_of(tile.shape)
        earlier = indices.clamp(indices.plus(indices.quotient(column, run), -1), pieces.shape[-1])
        carried = apply(
            scan.by, Element(pieces, (*row, earlier), tile.dtype), at_lanes(tile, tile.shape)
        )
        later = indices.less(Const(run - 1), column)
        yield from in_parallel(lanes, _where(later, named([Assign(tile, lanes, carried)])))


def _running(scan: Scan, lanes: Sequence[Term], run: int, ends: Tile | None = None) -> Body:
    dtype, step = scan.tile.dtype, variable("step", "#run", run)
    so_far, at = new_register("running", dtype), (*lanes[:-1], indices.plus(step, lanes[-1], run))
    update = _gains(so_far, scan.by, Element(scan.source, at, dtype))
    work = [*named([update]), Assign(scan.tile, at, cast(so_far, dtype))]
    loop = Loop(step, Const(run), _where(indices.less(at[-1], scan.tile.shape[-1]), work))
    end = [Assign(ends, tuple(lanes), cast(so_far, dtype))] if ends else []
    return in_parallel(
        lanes, [Assign(so_far.tile, (), identity(scan.by, so_far.dtype)), loop, *end]
    )


def _where(condition: Term, body: Body) -> Body:
    return body if condition is TRUE else [Branch(condition, body)]


def named(stores: Sequence[Assign]) -> Body:
    """Legal stores, after a name for each value that is used twice or that they overwrite."""
    values = [*map(rewriter(legal), (each.value for each in stores))]
    parts = walk(*values)
    uses = Counter([*values, *(arg for part in parts for arg in part.args)])
    changed = {
        store.tile
        for at, store in enumerate(stores[:-1], 1)
        if store.tile.shape or store.tile in {each.tile for each in find(Element, *values[at:])}
    }
    lets: Body = []
    new: dict[Term, Term] = {}
    depths: dict[Term, int] = {}
    inlined: dict[Term, int] = {}
    for part in parts:
        args = [new[arg] for arg in part.args]
        new[part] = part if args == [*part.args] else part.having(args)
        depths[part] = 1 + max(map(depths.__getitem__, part.args), default=0)
        inlined[part] = 1 + sum(map(inlined.__getitem__, part.args))
        is_stale = isinstance(part, Element) and part.tile in changed
        is_value = part.args and part.dtype != INDEX
        if is_stale or (
            is_value and (uses[part] > 1 or (depths[part] > _DEEPEST and part not in values))
        ):
            name = part.label or ("holds" if part.dtype == "bool" else "value")
            if inlined[part] > MOST_INLINED.get(part.dtype, inf):
                register = new_register(name, part.dtype)
                lets.append(Assign(register.tile, (), new[part]))
                new[part], inlined[part] = register, 1
            else:
                var = variable(name, f"#value{len(lets)}", 0, part.dtype)
                lets.append(Let(var, new[part]))
                new[part] = var
            depths[part] = 0
    return [
        *lets,
        *(replace(each, value=new[value]) for each, value in zip(stores, values, strict=True)),
    ]
