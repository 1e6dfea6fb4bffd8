"""The nodes of a traced kernel.

All are immutable. Expressions compare by structure, so equal ones can share a tile or a cache
entry. Variables, buffers and statements compare by identity: a name is only a hint.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Location("<generated>", 0)


class Node:
    """Anything that `walk` visits."""


class Expr(Node):
    """A scalar with no side effect."""

    dtype: str


@dataclass(frozen=True)
class Const(Expr):
    value: bool | int | float
    dtype: str

    # By repr, so that 0.0 differs from -0.0 and a NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """Bound once: by a `Let`, a loop, a launch, a parameter, or as a dynamic size."""

    name: str
    dtype: str = "int32"


@dataclass(frozen=True, eq=False)
class Buffer(Node):
    """Row-major memory. With a `base`, it is another shape or dtype over that buffer's bytes.

    GPU scopes: "global"; "shared", "fragment" and "barrier" (one per block); "local" and "var"
    (one per thread, or per lane inside a `Parallel`; a "var" has the shape (1,)).
    """

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    scope: str = "global"
    base: Buffer | None = None


@dataclass(frozen=True)
class Load(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype


@dataclass(frozen=True)
class Cast(Expr):
    value: Expr
    dtype: str


@dataclass(frozen=True)
class Call(Expr):
    """An operator or a function: `op` is a key of `build.OPERATORS`, or a dialect's own."""

    op: str
    args: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True)
class Region(Node):
    """A box in a buffer, with one start and one extent for each of the buffer's axes.

    `form` is how the source wrote it: `A`, `A[i, 0:n]` or `A[i, j]`. `points` lists the axes
    that were indexed and not sliced.
    """

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    form: Literal["whole", "slice", "point"] = "slice"
    points: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extents of the sliced axes, as integers where they are constant."""
        sliced = (extent for axis, extent in enumerate(self.extents) if axis not in self.points)
        return tuple(extent.value if isinstance(extent, Const) else extent for extent in sliced)


@dataclass(frozen=True, eq=False)
class Stmt(Node):
    location: Location = field(default=NOWHERE, kw_only=True)


Body = tuple[Stmt, ...]
# The fields in which a statement holds others.
SUITES = ("body", "then", "otherwise")


@dataclass(frozen=True, eq=False)
class Let(Stmt):
    """Evaluates `value` here, for the statements that follow."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """`value` already has the buffer's dtype."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False)
class TileOp(Stmt):
    """Any other operation with an effect. Its dialect gives `op` its meaning.

    `written` holds the positions of the operands that it writes. An attribute is a Python
    constant, an expression, a region or a tuple of those. `result` is bound like a `Let`.
    """

    op: str
    operands: tuple[Region | Expr, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    written: tuple[int, ...] = ()
    result: Var | None = None


@dataclass(frozen=True, eq=False)
class For(Stmt):
    """`var` takes start, start + 1, ..., stop - 1, in order unless the kind is "vectorized"."""

    var: Var
    start: Expr
    stop: Expr
    body: Body
    kind: Literal["serial", "pipelined", "unrolled", "vectorized"] = "serial"


@dataclass(frozen=True, eq=False)
class Parallel(Stmt):
    """A nest of loops from zero whose iterations are independent."""

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Body


@dataclass(frozen=True, eq=False)
class While(Stmt):
    condition: Expr
    body: Body


@dataclass(frozen=True, eq=False)
class Break(Stmt):
    """Leaves the innermost `For` or `While`."""


@dataclass(frozen=True, eq=False)
class If(Stmt):
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False)
class Block(Stmt):
    """A `with` statement that a dialect gives meaning to, such as `T.Scope("Cube")`."""

    kind: str
    body: Body
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Launch(Stmt):
    """`T.Kernel`: the body runs once for each point of the grid, on `threads` threads."""

    block_vars: tuple[Var, ...]
    grid: tuple[Expr, ...]
    body: Body
    thread_vars: tuple[Var, ...] = ()
    threads: tuple[int, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Kernel(Stmt):
    """A traced `T.prim_func`. A variable in a parameter's shape is a dynamic size."""

    name: str
    params: tuple[Buffer | Var, ...]
    body: Body
    dialect: str = "gpu"
