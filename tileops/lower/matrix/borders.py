"""A convolution's input with its border of zeros in place, so that each tap is a plain copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import lcm

from tileops.ir import Location
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import conjuncts, constant, every, in_range
from tileops.lower.terms.inequalities import implies
from tileops.lower.terms.nodes import TRUE, Load, Term, Var, scratch, variable
from tileops.lower.terms.program import Nest, Program, Store

from .frames import Operand


def bordered(operand: Operand, location: Location) -> tuple[list[Program], Operand]:
    """Programs that fill and then copy, and the operand as a load from what they write."""
    load = operand.value
    if not isinstance(load, Load) or indices.from_data(load):
        return [], operand
    inside = every(*map(in_range, load.at, load.shape))
    starts = [max(0, -indices.bounds(each)[0]) for each in load.at]
    shape = [_length(*each) for each in zip(load.at, load.shape, starts, strict=True)]
    windowed = any(
        not indices.are_digits(
            (f, indices.bounds(a)[1] + 1) for a, f in indices.linear(each)[0].items()
        )
        for each in load.at
    )
    if not windowed or inside is TRUE or not implies(operand.guard, inside):
        return [], operand
    tensor = scratch(f"{load.tensor.name}_bordered", shape, load.dtype)

    def element(at: Iterable[Term]) -> Load:
        return indices.load(tensor, load.dtype, [*map(indices.plus, at, starts)], shape)

    def program(axes: Sequence[Var], target: Load, value: Term) -> Program:
        nest = Nest((), TRUE, (Store(target, value, location),)).changed(axes, {})
        return Program(tensor.name, location, (nest,))

    place = variable("i", "#border", tensor.size)
    axes = [variable("i", f"#border{n}.", length) for n, length in enumerate(load.shape)]
    programs = [
        program(
            [place],
            indices.load(tensor, load.dtype, [place], [tensor.size]),
            constant(0, load.dtype),
        ),
        program(axes, element(axes), indices.moved(load, axes)),
    ]
    rest = (each for each in conjuncts(operand.guard) if not implies(inside, each))
    return programs, Operand(element(load.at), every(*rest))


def _length(coordinate: Term, length: int, start: int) -> int:
    """A copy steps only along an axis, so the length is a multiple of the convolution's stride."""
    if indices.within(coordinate, length):
        return length
    factors = indices.linear(coordinate)[0]
    unit = abs(factors[max(factors, key=lambda atom: indices.bounds(atom)[1])])
    unit = lcm(unit, *(factor for factor in factors.values() if length % factor == 0))
    return -(-(start + max(length, indices.bounds(coordinate)[1] + 1)) // unit) * unit
