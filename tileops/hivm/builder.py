"""MLIR types, values and text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from tileops import ir
from tileops.diagnostics import Code, Refused
from tileops.hivm import codes
from tileops.npuir.casts import MLIR_TYPES, SIGNED

# None stands for a number that is known only at run time.
Dimension = int | None


def _spelt(dimension: Dimension) -> str:
    return "?" if dimension is None else str(dimension)


@dataclass(frozen=True)
class Shaped:
    """The type of a tensor, which is an immutable value, or the base of a `Memref`."""

    shape: tuple[Dimension, ...]
    element: str

    def __str__(self) -> str:
        return f"tensor<{self._box}>"

    @property
    def _box(self) -> str:
        return "x".join((*map(_spelt, self.shape), self.element))


@dataclass(frozen=True)
class Memref(Shaped):
    """With no `strides` the layout is left to the compiler, and with no `space` the memory is."""

    space: str = ""
    strides: tuple[Dimension, ...] | None = None
    offset: Dimension = 0

    def __str__(self) -> str:
        parts = [self._box]
        if self.strides is not None:
            offset = "" if self.offset == 0 else f", offset: {_spelt(self.offset)}"
            parts.append(f"strided<[{', '.join(map(_spelt, self.strides))}]{offset}>")
        if self.space:
            parts.append(f"#hivm.address_space<{self.space}>")
        return f"memref<{', '.join(parts)}>"


@dataclass(frozen=True)
class Value:
    name: str
    type: str | Shaped

    def __str__(self) -> str:
        return self.name

    @property
    def shaped(self) -> Shaped:
        assert isinstance(self.type, Shaped)
        return self.type

    @property
    def is_tensor(self) -> bool:
        return type(self.type) is Shaped


# An offset, size or stride: a literal, or a value of type `index`.
Index = int | Value


def dimensions(sizes: Iterable[Index]) -> tuple[Dimension, ...]:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def row_major(shape: Sequence[Dimension]) -> tuple[Dimension, ...]:
    return ir.strides(shape, lambda a, b: None if a is None or b is None else a * b)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def typed(*values: Value) -> str:
    """`%a, %b : type of a, type of b`."""
    return f"{listed(values)} : {listed(value.type for value in values)}"


class Builder:
    """Lines of MLIR, each with the kernel line that it came from."""

    def __init__(self, location: ir.Location) -> None:
        self.lines: list[str] = []
        self.origins: list[ir.Location] = []
        self.location = location
        self._numbers = itertools.count()
        self._depth = 0

    def fresh(self, kind: str | Shaped) -> Value:
        return Value(f"%v{next(self._numbers)}", kind)

    def emit(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)
        self.origins.append(self.location)

    def define(self, text: str, kind: str | Shaped) -> Value:
        value = self.fresh(kind)
        self.emit(f"{value} = {text}")
        return value

    @contextmanager
    def region(self, header: str) -> Iterator[None]:
        self.emit(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.emit("}")

    def element(self, dtype: str) -> str:
        if (name := MLIR_TYPES.get(SIGNED.get(dtype, dtype))) is None:
            self.refuse(f"the chip has no `{dtype}`.")
        return name

    def refuse(self, message: str, code: Code = codes.REJECTED) -> NoReturn:
        raise Refused(code.at(message, self.location.file, self.location.line))
