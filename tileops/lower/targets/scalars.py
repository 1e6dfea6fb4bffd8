"""Scalar expressions as text, and the names that they use."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tileops.ir import Location
from tileops.lower.codes import SIZE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import (
    INDEX,
    Apply,
    Cast,
    Const,
    Counter,
    Division,
    Load,
    Negative,
    Remainder,
    Scalar,
    Select,
    Sum,
    Tensor,
    Term,
    Var,
)
from tileops.lower.tiles.nodes import Element, Shape, Tile
from tileops.lower.tiles.views import coordinates, is_reachable

_RESERVED = ("T", "tilelang", "torch", "main", "float", "range", "_", *keyword.kwlist)
# How tightly an expression binds. One that binds less than its place needs gets parentheses.
CONDITION, SUM, PRODUCT, ATOM = range(4)


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line if line else line for line in lines]


class Names:
    """A distinct identifier for each thing, as near to its own name as may be."""

    def __init__(self) -> None:
        self.given: dict[object, str] = {}

    def __call__(self, thing: object, wish: str) -> str:
        if thing not in self.given:
            wish, taken = (
                wish if wish.isidentifier() else "value",
                {*_RESERVED, *self.given.values()},
            )
            numbered = (f"{wish}_{number}" for number in range(2, len(taken) + 3))
            self.given[thing] = next(name for name in (wish, *numbered) if name not in taken)
        return self.given[thing]


@dataclass(frozen=True)
class Scalars:
    names: Names
    tile: Callable[[Tile], str]
    shape: Callable[[Tensor], Shape]
    location: Location

    def listed(self, terms: Sequence[Term]) -> str:
        return ", ".join(map(self.scalar, terms))

    def scalar(self, term: Term, place: int = CONDITION) -> str:
        text, binds = self.expression(term)
        return text if binds >= place else f"({text})"

    def expression(self, term: Term) -> tuple[str, int]:
        match term:
            case Const(value, dtype):
                return str(value) if dtype in (INDEX, "bool") else literal(value, dtype), ATOM
            case Var(name, identity):
                # Each part of a kernel has its own bound for the one core index.
                return self.names((name, identity), name), ATOM
            case Scalar(name) | Counter(name):
                return self.names(term, name), ATOM
            case Sum(atoms, _, constant):
                return self.sum(term), SUM if len(atoms) > 1 or constant else PRODUCT
            case Division():
                return self.division(term)
            case Negative(index):
                return self.comparison(index), CONDITION
            case Cast():
                return self.cast(term)
            case Element(tile, at):
                return f"{self.tile(tile)}[{self.listed(at)}]", ATOM
            case Load(tensor):
                shape = self.shape(tensor)
                if not is_reachable(term, shape):
                    refuse(SIZE, f"`{tensor.name}` would be indexed past 2**31", self.location)
                ends = indices.extents(tensor, shape) or ()
                inside = [*map(indices.clamp, coordinates(term, shape), ends)]
                return f"{self.names(tensor, tensor.name)}[{self.listed(inside)}]", ATOM
            case Select():
                return f"T.Select({self.listed(term.args)})", ATOM
            case Apply("mul", operands):
                return " * ".join(self.scalar(each, ATOM) for each in operands), PRODUCT
            case Apply("add", operands):
                return " + ".join(self.scalar(each, PRODUCT) for each in operands), SUM
            case Apply("lt", operands):
                return " < ".join(map(self.scalar, operands)), CONDITION
            case Apply("and" | "or" as op, operands):
                return f" {op} ".join(self.scalar(each, SUM) for each in operands), CONDITION
            case Apply("not", (operand,)):
                return f"not {self.scalar(operand, SUM)}", CONDITION
        assert term.op in ("min", "max"), term
        return f"T.{term.op}({self.listed(term.args)})", ATOM

    def comparison(self, index: Term) -> str:
        factors, constant = indices.linear(index)
        left = indices.total(item for item in factors.items() if item[1] > 0)
        right = indices.total(((a, -f) for a, f in factors.items() if f < 0), -constant)
        if isinstance(left, Const):
            left, right = Const(constant), indices.plus(right, constant)
        return f"{self.scalar(left)} < {self.scalar(right)}"

    def cast(self, term: Cast) -> tuple[str, int]:
        dtype = "int32" if term.dtype == INDEX else term.dtype
        if term.value.dtype == dtype:
            return self.expression(term.value)
        value = self.scalar(term.value)
        if term.dtype == INDEX and not indices.fits(term.value, "int32"):
            # An index that is far out of range must not wrap back into it.
            value = f"T.min(T.max({value}, T.int64(-{2**31})), T.int64({2**31 - 1}))"
        if term.value.dtype == "bool":
            # The device widens a true bool to -1.
            value = f"T.Select({value}, 1, 0)"
            if dtype == "int32":
                return value, ATOM
        return f'T.cast({value}, "{dtype}")', ATOM

    def sum(self, term: Term) -> str:
        factors, constant = indices.linear(term)
        parts = [
            (factor, self.scalar(atom, PRODUCT) + (f" * {abs(factor)}" if abs(factor) > 1 else ""))
            for atom, factor in factors.items()
        ]
        parts += [(constant, str(abs(constant)))] if constant else []
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return text[2:] if text[0] == "+" else f"0 {text}"

    def division(self, term: Division) -> tuple[str, int]:
        """The device's scalar division truncates, so the dividend is first made non-negative."""
        if indices.bounds(term.dividend)[0] < -indices.UNKNOWN:
            # Below zero, x and -1 - x mirror each other, and the second cannot overflow.
            x, divisor = self.scalar(term.dividend, ATOM), term.divisor
            above, below = f"T.max({x}, 0)", f"T.max(-1 - {x}, 0)"
            sign = f"T.max(T.min({x}, 0), -1)"
            if isinstance(term, Remainder):
                return f"{above} % {divisor} - {below} % {divisor} - {sign} * {divisor - 1}", SUM
            return f"{above} // {divisor} - {below} // {divisor} + {sign}", SUM
        lift = max(0, -(indices.bounds(term.dividend)[0] // term.divisor))
        dividend = self.scalar(indices.plus(term.dividend, lift * term.divisor), PRODUCT)
        if isinstance(term, Remainder):
            return f"{dividend} % {term.divisor}", PRODUCT
        return (
            (f"{dividend} // {term.divisor} - {lift}", SUM)
            if lift
            else (f"{dividend} // {term.divisor}", PRODUCT)
        )


def number(value: float) -> str:
    """The fewest digits that read back as the same float32."""
    if not isinstance(value, float):
        return str(int(value))
    short = float(str(np.float32(value)))
    # TVM checks the range before it rounds.
    return repr(short if abs(short) <= np.finfo(np.float32).max.item() else value)


def literal(value: float, dtype: str) -> str:
    if math.isinf(value):
        return f'{"-" * (value < 0)}T.infinity("{dtype}")'
    digits = 'float("nan")' if math.isnan(value) else number(value)
    if dtype in ("float32", "int32", "int64", "uint32", "uint64"):
        return f"T.{dtype}({digits})"
    return f'T.cast({digits}, "{dtype}")'
