"""Matrices for the cube unit: which variables make rows, columns and depth, and where each lies.

An operand is read in place if it is a plain load whose tiles are boxes of its tensor. Any other is
staged: a vector launch first writes it to scratch, masked and padded.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from tileops.ir import Location
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    conjuncts,
    constant,
    every,
    in_range,
    rebuilt,
    select,
    substitute,
)
from tileops.lower.terms.nodes import (
    TRUE,
    ZERO,
    Cast,
    Const,
    Load,
    Product,
    Rounded,
    Term,
    Var,
    find,
    free_in,
    scratch,
    variable,
)
from tileops.lower.terms.program import Nest, Store
from tileops.lower.tiles.nodes import Access, Window
from tileops.lower.tiles.views import Views

from .frames import Frame, Operand

# The cube unit works on blocks this deep, and what lies past a shallower tile's end leaks in.
_DEPTH_UNIT = {"int8": 32, "float8_e4m3fn": 32, "float16": 16, "bfloat16": 16, "float32": 16}
# A variable this long stays a side of its own if a condition on it can skip tiles.
_WORTH_SKIPPING = 64
# An operand is staged rather than read in tiles narrower than this.
_SHORTEST_SIDE = 16
# A tile of one row is loaded as a vector, and the cube core cannot reshape it.
LEAST_SIDE = 2

# Variables that count as one, the slowest first.
Chain = tuple[Var, ...]


@dataclass(frozen=True)
class Sides:
    """The chains of a product, and for each operand its load if that is read in place."""

    rows: Chain
    columns: Chain
    depth: Chain
    operands: tuple[Operand, Operand]
    in_place: tuple[Load | None, Load | None]

    @property
    def padded_depth(self) -> int:
        unit = _DEPTH_UNIT[self.operands[0].value.dtype]
        return -(-size(self.depth) // unit) * unit

    @property
    def swapped(self) -> Sides:
        """The sides of the transposed product."""
        return Sides(self.columns, self.rows, self.depth, self.operands[::-1], self.in_place[::-1])


def size(chain: Chain) -> int:
    return prod(var.extent for var in chain)


def sides_of(frame: Frame, target: Load | None = None) -> Sides:
    """As many operands in place as can be. A target's rows and columns must be chains too."""
    loads = [_in_place(frame.left), _in_place(frame.right)]
    best = _sides(frame, [None, None], target)
    while True:
        sides = _sides(frame, loads, target)
        views, fit = Views(), [*sides.in_place]
        deep = sides.padded_depth == size(sides.depth) >= min(size(best.depth), _SHORTEST_SIDE)
        for at, (chain, most) in enumerate(
            ((sides.rows, best.rows), (sides.columns, best.columns))
        ):
            load, wide = fit[at], size(chain) >= max(min(size(most), _SHORTEST_SIDE), LEAST_SIDE)
            if load and not (deep and wide and is_box(load, chain, sides.depth, views)):
                fit[at] = None
        if fit == loads:
            return sides
        loads = fit


def _sides(frame: Frame, loads: Sequence[Load | None], target: Load | None) -> Sides:
    loads, operands = _masking(frame, loads)
    left, right = (each.free for each in operands)
    fixed = [[indices.address(each) for each in (load, target) if each] for load in loads]
    order = natural_order(*(each.value for each in operands))
    conditions = free_in(frame.wanted, frame.guard, *(each.guard for each in operands))
    rows, columns = (
        _chain(sorted((v for v in frame.axes if v not in other), key=order), addresses, conditions)
        for other, addresses in zip((right, left), fixed, strict=True)
    )
    depth = _chain(
        sorted(frame.depth, key=order), [indices.address(each) for each in loads if each], ()
    )
    if indices.from_data(frame.nonzero) and depth and depth[-1].extent == frame.grain:
        # The kernel's own tiles, so that each is skipped, or read, as the kernel would.
        depth = depth[-1:]
    return Sides(rows, columns, depth, (operands[0], operands[1]), (loads[0], loads[1]))


def _masking(frame: Frame, loads: Sequence[Load | None]) -> tuple[list[Load | None], list[Operand]]:
    """Give each condition that is not an operand's own to one that is staged, if need be for it."""
    loads, operands = [*loads], [frame.left, frame.right]
    shared = every(
        frame.guard, *(each.guard for each, load in zip(operands, loads, strict=True) if load)
    )
    for condition in conjuncts(shared):
        side = min(
            (0, 1),
            key=lambda at: (
                len(condition.free - operands[at].free - {*frame.depth}),
                bool(loads[at]),
            ),
        )
        loads[side] = None
        operands[side] = replace(operands[side], guard=every(operands[side].guard, condition))
    return loads, [
        Operand(load, TRUE) if load else each for each, load in zip(operands, loads, strict=True)
    ]


def _in_place(operand: Operand) -> Load | None:
    """The operand as a load that is always in range, if no mask but that range is its own."""
    load = operand.value
    if not isinstance(load, Load):
        return None
    ranges = conjuncts(every(*map(in_range, load.at, load.shape)))
    if not {*conjuncts(operand.guard)} <= {*ranges}:
        return None
    at = [*map(_kept_inside, load.at, load.shape)]
    return indices.moved(load, at) if all(map(indices.within, at, load.shape)) else None


def _kept_inside(coordinate: Term, length: int) -> Term:
    """Where data picks a page or an expert, one out of range may as well be the nearest."""
    factors, offset = indices.linear(coordinate)
    step = gcd(*(factor for atom, factor in factors.items() if indices.from_data(atom)))
    if not step or length % step:
        return coordinate
    pick = indices.total(
        ((a, f // step) for a, f in factors.items() if f % step == 0), offset // step
    )
    rest = indices.plus(coordinate, pick, -step)
    whole = indices.within(rest, step)
    return indices.plus(rest, indices.clamp(pick, length // step), step) if whole else coordinate


def natural_order(*values: Term) -> Callable[[Var], tuple[int, float]]:
    """A key that sorts variables as the values lie in memory, the slowest first."""
    loads = sorted(find(Load, *values), key=lambda load: (-len(load.free), -load.tensor.size))
    free = free_in(*values)
    inner = sorted(find(Product, *values), key=lambda each: len(each.free & free))[-1:]

    def key(var: Var) -> tuple[int, float]:
        steps = [indices.stride(indices.address(load), var) for load in loads if var in load.free]
        side = sum((var not in each.right.free) + 2 * (var not in each.left.free) for each in inner)
        return side % 3, -abs((steps and steps[0]) or math.inf)

    return key


def _chain(
    variables: Sequence[Var], addresses: Sequence[Term], conditions: Container[Var]
) -> Chain:
    """The longest run of the variables that every address counts as one."""
    steps = {var: [indices.stride(address, var) or 0 for address in addresses] for var in variables}
    runs: list[Chain] = []
    for var in sorted(
        (var for var in variables if all(steps[var])),
        key=lambda var: [-each for each in steps[var]],
    ):
        if runs and steps[runs[-1][-1]] == [step * var.extent for step in steps[var]]:
            runs[-1] += (var,)
        else:
            runs.append((var,))
    # A tile must run along the axis on which its tensor is contiguous.
    chain = max(runs, key=lambda run: (1 in steps[run[-1]], size(run)), default=())
    skipping = [var for var in chain if var in conditions and var.extent >= _WORTH_SKIPPING]
    return (
        (skipping[-1],)
        if skipping and (skipping[-1] is chain[-1] or 1 not in steps[chain[-1]])
        else chain
    )


def counted(load: Load, chains: Iterable[tuple[Chain, Var]]) -> Load:
    """The load, with one variable for each chain."""
    address = indices.address(load)
    for chain, var in chains:
        step = indices.stride(address, chain[-1]) if chain else 0
        address = indices.plus(substitute(address, dict.fromkeys(chain, ZERO)), var, step or 0)
    return indices.load(load.tensor, load.dtype, [address], [load.tensor.size])


def is_box(load: Load, first: Chain, second: Chain, views: Views) -> bool:
    """Whether a copy can move the load's tiles over these two chains."""
    sides = [variable("side", f"#{n}", size(chain)) for n, chain in enumerate((first, second))]
    if any(indices.stride(indices.address(load), var) is None for var in (*first, *second)):
        return False
    element = counted(load, zip((first, second), sides, strict=True))
    windows = {var: Window(ZERO, None, var.extent, Const(var.extent)) for var in sides}
    return views.admit(box(element, windows)[0])


def box(element: Load, windows: Mapping[Var, Window]) -> tuple[Access, bool]:
    """The element over two windows, and whether the second is the slower in memory."""
    first, second = windows
    address = indices.address(element)
    flipped = indices.stride(address, first) == 1 and indices.stride(address, second) != 1
    order = enumerate((second, first) if flipped else (first, second))
    lanes = tuple((var, replace(windows[var], slot=slot)) for slot, var in order if var.extent > 1)
    return Access(element, lanes, 2), flipped


def staged(
    operand: Operand,
    side: Chain,
    sides: Sides,
    outer: Sequence[Var],
    read: Term,
    location: Location,
) -> tuple[list[Nest], Load]:
    """The nests that write an operand to scratch where it is `read`, and its load from there."""
    order = natural_order(operand.value)
    others = [(var,) for var in outer if var in operand.free and var not in (*side, *sides.depth)]
    chains = sorted(filter(None, (*others, side, sides.depth)), key=lambda chain: order(chain[-1]))

    def run(chain: Chain) -> tuple[int, float]:
        """How much of a copy along the chain's last variable is wanted."""
        group, step = order(chain[-1])
        return group, chain[-1].extent / step**2

    last = max(filter(None, (side, sides.depth)), key=run)
    chains.append(chains.pop(chains.index(last)))
    shape = [sides.padded_depth if chain == sides.depth else size(chain) for chain in chains]
    tensor = scratch(operand.value.label or "operand", shape, operand.value.dtype)
    zero = constant(0, tensor.dtype)

    def stored(value: Term, depth: Chain, start: int) -> Nest:
        walked = [depth if chain == sides.depth else chain for chain in chains]
        at = [
            indices.plus(
                indices.flatten(chain, [var.extent for var in chain]), start * (chain is depth)
            )
            for chain in walked
        ]
        store = Store(indices.load(tensor, tensor.dtype, at, shape), value, location)
        return Nest((), read, (store,)).changed((var for chain in walked for var in chain), {})

    nests = [stored(_zeroed(operand.value, operand.guard), sides.depth, 0)]
    if padding := sides.padded_depth - size(sides.depth):
        nests.append(stored(zero, (variable("k", "#padding", padding),), size(sides.depth)))
    return nests, nests[0].stores[0].target


def _zeroed(value: Term, guard: Term) -> Term:
    """The mask goes before the last rounding, while the value is still in float32."""
    if isinstance(value, Cast | Rounded):
        return rebuilt(value, [_zeroed(value.value, guard)])
    return select(guard, value, constant(0, value.dtype))
