"""The tile program: a sequence of launches, each a nest of loops over operations on tiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Literal

from tileops.ir import Location, dtypes
from tileops.lower.terms.nodes import (
    ONE,
    ZERO,
    Counter,
    Load,
    Scalar,
    Size,
    Tensor,
    Term,
    Var,
    find,
    node,
    variable,
    walk,
)
from tileops.lower.terms.program import Repeat, each_step

Space = Literal["vector", "operand", "accumulator", "register"]
Unit = Literal["vector", "cube"]
# A tile that a loop copies has two buffers or one to itself, so that copies overlap the arithmetic.
# In a frugal launch it has none, and every value lives as briefly as it can.
Buffering = Literal["double", "single", "frugal"]
Shape = tuple[int, ...]
Argument = Tensor | Scalar | Counter

# The names of tiles whose value has none in the source: for numbers, and for conditions.
ANONYMOUS = ("tmp", "mask")


@dataclass(eq=False)
class Tile:
    """A value on the chip. A `pinned` tile never shares its memory."""

    name: str
    shape: Shape
    dtype: str
    space: Space = "vector"
    pinned: bool = False

    @property
    def bits(self) -> int:
        return 1 if self.dtype == "bool" else dtypes.BITS[self.dtype]

    @property
    def bytes(self) -> int:
        return prod(self.shape) * self.bits // 8

    def converted(self, dtype: str) -> Tile:
        """A tile for the same value in another dtype."""
        old, new = (f"_{each[0]}{dtypes.BITS[each]}" for each in (self.dtype, dtype))
        return Tile(self.name.removesuffix("_ub").removesuffix(old) + new, self.shape, dtype)


class Read(Term):
    """Of a tile."""

    tile: Tile


@node
class Whole(Read):
    """In a map, a tile at the position of the output. Its unit axes are broadcast."""

    tile: Tile
    dtype: str


@node
class Ramp(Term):
    """In a map, the position along the output's one long axis."""

    dtype: str


@node
class Element(Read):
    """One element of a tile, as a scalar."""

    tile: Tile
    at: tuple[Term, ...]
    dtype: str


@dataclass(frozen=True)
class Window:
    """The values that a variable has in a tile: `live` of them from `start`, along axis `slot`.

    With no slot the variable is a scalar. `depth` is the scope in which the window is known. Loads
    through a `resident` window outlive that scope.
    """

    start: Term
    slot: int | None = None
    size: int = 1
    live: Term = ONE
    depth: int = field(default=0, compare=False)
    resident: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Access:
    """A box of global memory: `element` at every point of the windows, in the tile's order.

    A `clipped` access must stop where any of the element's coordinates leaves its axis. Otherwise
    it need only stay inside the tensor. One that is `inside` is known to end with its varying axes.
    """

    element: Load
    lanes: tuple[tuple[Var, Window], ...]
    rank: int
    clipped: bool = False
    inside: bool = False


@dataclass
class Copy:
    """Between global memory and a tile. One out of an accumulator may narrow."""

    access: Access
    tile: Tile
    inward: bool


@dataclass
class Map:
    """Every element of `tile` becomes `value`, an expression over whole tiles and scalars."""

    tile: Tile
    value: Term


@dataclass
class Reduction:
    tile: Tile
    source: Tile
    by: str
    axis: int


@dataclass
class Scan:
    """The running result along one axis."""

    tile: Tile
    source: Tile
    by: str
    axis: int


@dataclass
class Gather:
    """Column `lane` of the tile is column `index` of the source.

    The index may leave the source by its `margins`. If it has a step, `fill` is found there.
    """

    tile: Tile
    source: Tile
    lane: Var
    index: Term
    margins: tuple[int, int]
    fill: Term


@dataclass
class Transpose:
    tile: Tile
    source: Tile


@dataclass
class Move:
    """`count` rows from `start` of the source go to `first` of the tile, which keeps its others.

    If the source has three axes, a row is one of those at `phase` of the second. In a body that is
    still to be turned, it is columns that move.
    """

    tile: Tile
    source: Tile
    count: int
    first: Term
    start: Term
    phase: Term = ZERO


@dataclass
class Gemm:
    """`tile` gains left @ right, or becomes it where `first` holds."""

    tile: Tile
    left: Tile
    right: Tile
    transposed: tuple[bool, bool]
    first: Term


@dataclass
class Assign:
    """One element, by the scalar unit. `value` may hold loads and elements."""

    tile: Tile
    at: tuple[Term, ...]
    value: Term


@dataclass
class Let:
    var: Var
    value: Term


@dataclass
class Loop:
    var: Var
    count: Term
    body: Body


class Lanes(Loop):
    """A loop whose iterations run side by side. Only a target that has threads makes one."""


@dataclass
class Branch:
    condition: Term
    body: Body


Rearrangement = Gather | Transpose | Move
Instruction = Copy | Map | Reduction | Scan | Rearrangement | Gemm | Assign | Let | Loop | Branch
Body = list[Instruction]


@dataclass(frozen=True)
class Launch:
    """`body` runs once on each of `core.extent` cores. `shapes` is how it sees each tensor."""

    name: str
    unit: Unit
    core: Var
    body: Body
    shapes: Mapping[Tensor, Shape]
    location: Location
    # What runs one element at a time, and where the source asks for it.
    scalar_loops: tuple[tuple[str, Location], ...] = ()
    buffering: Buffering = "double"

    @cached_property
    def arguments(self) -> list[Argument]:
        used = walk(*(term for each in flattened(self.body) for term in terms(each)))
        tensors = dict.fromkeys(each.tensor for each in used if isinstance(each, Load))
        sizes = (size for tensor in tensors for _, size in tensor.varying)
        numbers = (each for each in used if isinstance(each, Scalar | Counter))
        return [*tensors, *dict.fromkeys((*numbers, *sizes))]

    def shape(self, tensor: Tensor) -> Shape:
        return self.shapes.get(tensor) or declared_shape(tensor)


@dataclass(frozen=True)
class TileProgram:
    name: str
    parameters: tuple[Tensor | Scalar, ...]
    steps: Sequence[Launch | Repeat[Launch]]
    # What this call passes for its run-time sizes. Any others up to their capacities will do.
    sizes: Mapping[Size, int] = field(default_factory=dict)

    @property
    def scratch(self) -> list[Tensor]:
        used = (each for launch, _ in each_step(self.steps) for each in launch.arguments)
        tensors = (each for each in used if isinstance(each, Tensor))
        return [*dict.fromkeys(each for each in tensors if each not in self.parameters)]


def declared_shape(tensor: Tensor) -> Shape:
    """An empty tensor is flat, since an axis of no length would make a stride zero."""
    return (tensor.shape or (1,)) if tensor.size else (0,)


def whole(tile: Tile) -> Whole:
    return Whole(tile, tile.dtype)


def core_index(cores: int) -> Var:
    return variable("cid", "#core", cores)


def flattened(body: Body) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop | Branch):
            yield from flattened(instruction.body)


def terms(instruction: Instruction) -> list[Term]:
    """The expressions of an instruction, apart from those in its body."""
    if isinstance(instruction, Copy):
        windows = (window for _, window in instruction.access.lanes)
        return [instruction.access.element, *(t for w in windows for t in (w.start, w.live))]
    if isinstance(instruction, Assign):
        return [instruction.value, *instruction.at]
    return [each for each in vars(instruction).values() if isinstance(each, Term)]


def tiles(instruction: Instruction) -> list[Tile]:
    """The tiles that an instruction names, apart from those in its body. Its output is last."""
    read = [each.tile for each in find(Read, *terms(instruction))]
    named = [each for each in vars(instruction).values() if isinstance(each, Tile)]
    return [*read, *named[1:], *named[:1]]
