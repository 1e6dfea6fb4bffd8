"""What the text of a kernel has in every dialect: its parameters, scalars and control flow."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Sequence

from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import INDEX, ZERO, Const, Tensor, Term
from tileops.lower.tiles.memory import allocate
from tileops.lower.tiles.nodes import (
    Argument,
    Assign,
    Body,
    Branch,
    Instruction,
    Launch,
    Let,
    Loop,
    Tile,
)

from . import outline
from .scalars import PRODUCT, Names, Scalars, indented


class Printer(abc.ABC):
    def __init__(self, launch: Launch, scalars: type[Scalars] = Scalars) -> None:
        self.launch, self.names = launch, Names()
        self.symbols: dict[Term, str] = {}
        self.allocation = allocate(launch.body, launch.buffering)
        written = scalars(self.names, self.tile, launch.shape, launch.location)
        self.scalar, self.listed = written.scalar, written.listed

    @abc.abstractmethod
    def opening(self) -> str: ...

    @abc.abstractmethod
    def allocations(self) -> Iterable[str]: ...

    def kernel(self, arguments: Sequence[Argument]) -> list[str]:
        """The body of the jit function. The launch's instructions must be legal."""
        declared, opening = [*map(self.declaration, arguments)], self.opening()
        body = self.launch.body
        lines = [*self.allocations(), "", *self.block(body)] if body else ["T.evaluate(0)"]
        symbols = [f'{name} = T.symbolic("{name}")' for name in self.symbols.values()]
        return [*symbols, *[""] * bool(symbols), *outline.prim_func(declared, opening, lines)]

    def declaration(self, argument: Argument) -> str:
        name = self.names(argument, argument.name)
        if isinstance(argument, Tensor):
            ends = indices.extents(argument, self.launch.shape(argument)) or ()
            axes = [self.length(name, end) for end in ends]
            return outline.parameter(name, STORAGE[argument.dtype], axes)
        return outline.parameter(name, "int32" if argument.dtype == INDEX else argument.dtype, None)

    def length(self, tensor: str, end: Term) -> str:
        """The launcher reads a run-time size from a tensor only if it is the whole of an axis."""
        if isinstance(end, Const):
            return str(end.value)
        return self.symbols.setdefault(end, self.names(("axis", end), f"{tensor}_length"))

    def tile(self, tile: Tile) -> str:
        home = self.allocation.homes[tile]
        return self.names(home, home.name)

    def block(self, body: Body) -> Iterator[str]:
        for instruction in body:
            yield from self.instruction(instruction)

    def instruction(self, instruction: Instruction) -> Iterator[str]:
        """A subclass has those on whole tiles."""
        match instruction:
            case Assign(tile, at, value):
                yield f"{self.tile(tile)}[{self.listed(at)}] = {self.scalar(value)}"
            case Let(var, value):
                yield f"{self.scalar(var)} = {self.scalar(value)}"
            case Loop(var, count, inner):
                yield f"for {self.scalar(var)} in T.serial({self.scalar(count)}):"
                yield from indented(self.block(inner))
            case Branch(condition, inner):
                yield f"if {self.scalar(condition)}:"
                yield from indented(self.block(inner))

    def span(self, start: Term, length: Term) -> str:
        if isinstance(start, Const) and isinstance(length, Const):
            return f"{start.value}:{start.value + length.value}"
        if start is ZERO:
            return f"0:{self.scalar(length)}"
        return f"{self.scalar(start)} : {self.scalar(start)} + {self.scalar(length, PRODUCT)}"
