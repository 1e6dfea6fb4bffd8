"""Pure expressions, shared as a graph. Equal terms are the same object.

Besides the scalar operators of `tileops.ir`, a term's `op` is one of:

| op | args | data | meaning |
|---|---|---|---|
| const | | value | |
| var | | name, identity, extent | an integer in [0, extent), or the state of a fold |
| parameter | | name | a scalar argument of the kernel |
| sum | atoms | factors, constant | a linear form |
| quotient, remainder | x | divisor | rounding down |
| negative | x | | x < 0, the only comparison of indices |
| rounded | x | | a half that ends a chain of arithmetic |
| reinterpret | x | location | the bits of a float as an integer, or the reverse |
| load | coordinates | tensor, shape | arbitrary if a coordinate is out of range |
| reduce | var, count, body | operator | combined over var < count; "chain" is "mul" in order |
| fold | var, count, *states, *initial, *updates | | a recurrence, as a tuple of final states |
| result | fold | position | |
| pair | value, index | | what "argmax" and "argmin" combine |
| best | pair | position | its value or its index |
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import Any

# Integers that address memory or count iterations. They never overflow, so they obey algebra.
INDEX = "index"
BINDERS = ("reduce", "fold")
MOST_TERMS = 40_000


class TooManyTerms(Exception):
    """Forwarding every buffer has made the kernel's expressions grow past all use."""


class Term:
    __slots__ = ("args", "bounds", "data", "dtype", "free", "label", "op", "rank")

    def __init__(self, op: str, dtype: str, args: tuple[Term, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.bounds: tuple[int, int] | None = None
        # The source's name for this value, if it had one.
        self.label: str | None = None
        # An order that is the same in every process, so that the emitted text is too.
        seed = zlib.crc32(f"{op} {dtype} {data}".encode())
        self.rank: int = hash((seed, *(arg.rank for arg in args)))
        self.free: frozenset[Term]
        if op == "var":
            self.free = frozenset((self,))
        elif op in BINDERS:
            inside = frozenset().union(*(arg.free for arg in args[2:]))
            self.free = (inside - {args[0], *states(self)}) | args[1].free
        else:
            self.free = frozenset().union(*(arg.free for arg in args))

    @property
    def name(self) -> str:
        return self.data[0]

    @property
    def identity(self) -> str:
        return self.data[1]

    @property
    def extent(self) -> int:
        return self.data[2]

    def __repr__(self) -> str:
        if self.op in ("const", "var"):
            return repr(self.data) if self.op == "const" else f"{self.name}<{self.extent}"
        parts = [*map(repr, self.args), *([] if self.data is None else [repr(self.data)])]
        return f"{self.op}({', '.join(parts)})"


@dataclass(frozen=True)
class Tensor:
    """A parameter in global memory."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return prod(self.shape)


_CONSTANTS: dict[tuple[str, str], Term] = {}
_TERMS: ContextVar[dict[tuple[Any, ...], Term]] = ContextVar("terms")


@contextmanager
def workspace() -> Iterator[None]:
    """The lifetime of one kernel's terms."""
    token = _TERMS.set({})
    try:
        yield
    finally:
        _TERMS.reset(token)


def make(op: str, dtype: str, args: Iterable[Term] = (), data: Any = None) -> Term:
    """The term exactly as given. `algebra.build` simplifies it first."""
    table, key = _TERMS.get(), (op, dtype, tuple(args), data)
    if key not in table:
        if len(table) == MOST_TERMS:
            raise TooManyTerms
        table[key] = Term(*key)
    return table[key]


def literal(value: bool | int | float, dtype: str = INDEX) -> Term:
    # By repr, so that 0.0 differs from -0.0 and a NaN equals itself.
    key = (repr(value), dtype)
    return _CONSTANTS.get(key) or _CONSTANTS.setdefault(key, Term("const", dtype, (), value))


TRUE, FALSE = literal(True, "bool"), literal(False, "bool")
ZERO, ONE = literal(0), literal(1)


def variable(name: str, identity: str, extent: int, dtype: str = INDEX) -> Term:
    return make("var", dtype, (), (name, identity, extent))


def derived(var: Term, extent: int, suffix: str = "") -> Term:
    """A variable that replaces `var`, or the part of it that `suffix` names."""
    return variable(var.name, var.identity + suffix, extent)


def states(term: Term) -> tuple[Term, ...]:
    return fold_parts(term)[0] if term.op == "fold" else ()


def fold_parts(fold: Term) -> tuple[tuple[Term, ...], tuple[Term, ...], tuple[Term, ...]]:
    """The state variables, their initial values and their updates."""
    rest = fold.args[2:]
    width = len(rest) // 3
    return rest[:width], rest[width : 2 * width], rest[2 * width :]


def walk(*roots: Term) -> list[Term]:
    """Every distinct term under the roots, operands first."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for arg in term.args:
                visit(arg)
            seen[term] = None

    for root in roots:
        visit(root)
    return list(seen)


def find(op: str, *roots: Term) -> list[Term]:
    return [term for term in walk(*roots) if term.op == op]
