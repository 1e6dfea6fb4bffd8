"""From a product's frame to its stages: the operands that must be staged, then the cube's work."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from tileops.ir import Location
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import conjuncts, substitute
from tileops.lower.terms.inequalities import solved, somewhere
from tileops.lower.terms.nodes import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Load,
    Negative,
    Product,
    Term,
    Var,
    derived,
    find,
    free_in,
    variable,
)
from tileops.lower.terms.program import Program

from .borders import bordered
from .cube import Multiplication
from .frames import Frame
from .layout import LEAST_SIDE, Chain, Sides, counted, size, staged


@dataclass(frozen=True)
class Plan:
    """`flattened` gives the frame's variables in terms of the multiplication's."""

    operands: list[Program]
    multiplication: Multiplication
    flattened: Mapping[Var, Term]


def planned(frame: Frame, sides: Sides, target: Load, location: Location) -> Plan:
    chains = sides.rows, sides.columns, sides.depth
    extents = *(max(size(chain), LEAST_SIDE) for chain in chains[:2]), sides.padded_depth
    m, n, k = (variable(name, "#side", each) for name, each in zip("mnk", extents, strict=True))
    flattened = {
        var: digit
        for chain, whole in zip(chains, (m, n, k), strict=True)
        for var, digit in zip(chain, _digits(whole, chain), strict=True)
    }
    batch, loops = ([v for v in part if v not in flattened] for part in (frame.axes, frame.depth))
    wanted, nonzero = (
        [each for each in conjuncts(substitute(condition, flattened)) if _decides(each, (m, n, k))]
        for condition in (frame.wanted, frame.nonzero)
    )
    # If data ends the outermost loop and nothing delays its start, no later tile is staged.
    ends = bool(loops and indices.from_data(*nonzero))
    delays = [each for each in nonzero if ends and solved(loops[0], each)[0] is not ZERO]
    ends &= free_in(*delays).isdisjoint((m, n))
    nonzero = [each for each in nonzero if not (ends and each in delays)]

    programs, loads = [], []
    for operand, load, chain, var in zip(
        sides.operands, sides.in_place, chains, (m, n), strict=False
    ):
        if not load:
            chain = chain or (derived(var, LEAST_SIDE, "twin."),)
            copies, operand = bordered(frame.cleared(operand), location)
            read = _reached(loops[0], nonzero, operand.free) if ends else TRUE
            nests, load = staged(operand, chain, sides, (*batch, *loops), read, location)
            programs += [*copies, Program(load.tensor.name, location, tuple(nests))]
        loads.append(counted(load, [(chain, var), (sides.depth, k)]))
    # Past a length that data gives, an operand may hold anything, and 0 * NaN is NaN.
    deepest = frame.grain if any(sides.in_place) and indices.from_data(frame.nonzero) else k.extent
    result = counted(target, [(sides.rows, m), (sides.columns, n)])
    work = Multiplication(
        tuple(batch),
        m,
        n,
        (*loops, k),
        loads[0],
        loads[1],
        result,
        wanted,
        nonzero,
        deepest,
        location,
    )
    return Plan(programs, work, flattened)


def _reached(loop: Var, nonzero: Sequence[Term], fixed: Container[Var]) -> Term:
    """Whether some block's loop gets this far. Its first step always runs."""
    others = (var for var in free_in(*nonzero) if var not in fixed and var is not loop)
    spans = {var: (ZERO, Const(var.extent - 1)) for var in others}
    _, stop = solved(loop, somewhere(nonzero, spans))
    return indices.less(loop, indices.extreme("max", stop, ONE)) if loop in fixed else TRUE


def _digits(whole: Var, chain: Chain) -> list[Term]:
    shape = [var.extent for var in chain]
    return [indices.plus(whole, 0)] if len(chain) == 1 else indices.unflatten(whole, shape)


def _decides(condition: Term, sides: Sequence[Var]) -> bool:
    """Whether a condition can be tested once for a whole tile."""
    if not isinstance(condition, Negative) or find(Product, condition):
        return False
    return free_in(*indices.from_data(condition)).isdisjoint(sides)
