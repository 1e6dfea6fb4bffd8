"""The lowered form of a kernel: loops of copies and vector instructions on whole tiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod

from tileops.ir import dtypes

from .terms import Term, find

ROW_ALIGNMENT_BYTES = 32
# The names of tiles whose value has none in the source: for numbers, and for conditions.
ANONYMOUS = ("tmp", "mask")


@dataclass(eq=False)
class Tile:
    """A value in the unified buffer. A `pinned` tile never shares its memory."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    pinned: bool = False

    @property
    def bytes(self) -> int:
        return self.padded_bytes(self.bits)

    @property
    def bits(self) -> int:
        return 1 if self.dtype == "bool" else dtypes.BITS[self.dtype]

    def padded_bytes(self, narrowest_bits: int) -> int:
        """Its size if its rows are aligned as those of a tile of narrower elements must be."""
        unit = ROW_ALIGNMENT_BYTES * 8 // narrowest_bits
        return prod(self.shape[:-1]) * -(-self.shape[-1] // unit) * unit * self.bits // 8


@dataclass(frozen=True)
class Window:
    """The values that a variable has in a tile: `live` of them from `start`, along axis `slot`.

    With no slot the variable is a scalar. `depth` is the scope in which the window is known. Loads
    through a `resident` window outlive that scope.
    """

    start: Term
    slot: int | None = None
    size: int = 1
    live: Term | None = None
    depth: int = field(default=0, compare=False)
    resident: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Access:
    """A box of global memory: `element` at every point of the windows, in the tile's order.

    A `clipped` access must stop where any of the element's coordinates leaves its axis. Otherwise
    it need only stay inside the tensor.
    """

    element: Term
    lanes: tuple[tuple[Term, Window], ...]
    rank: int
    clipped: bool = False


@dataclass
class Call:
    """`T.<name>(*inputs, output, **keywords)`. An input that is a term is a scalar."""

    name: str
    inputs: tuple[Tile | Term, ...]
    output: Tile
    keywords: Mapping[str, object] = field(default_factory=dict)


@dataclass
class Transfer:
    access: Access
    tile: Tile
    inward: bool


@dataclass
class Assign:
    """One element. `value` may hold loads, and "element" terms whose data is a tile."""

    tile: Tile
    position: tuple[Term, ...]
    value: Term


@dataclass
class Let:
    var: Term
    value: Term


@dataclass
class Loop:
    var: Term
    count: Term
    body: list[Instruction]


@dataclass
class Branch:
    condition: Term
    body: list[Instruction]


Instruction = Call | Transfer | Assign | Let | Loop | Branch


def flattened(body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop | Branch):
            yield from flattened(instruction.body)


def tiles(instruction: Instruction) -> list[Tile]:
    """The tiles that an instruction names, apart from those in its body. Its output is last."""
    operands: tuple[Tile | Term, ...]
    match instruction:
        case Call(_, inputs, output):
            operands = (*inputs, output)
        case Transfer(access, tile):
            operands = (access.element, tile)
        case Assign(tile, _, value):
            operands = (value, tile)
        case Let(_, term) | Loop(_, term) | Branch(term):
            operands = (term,)
    scalars = (operand for operand in operands if isinstance(operand, Term))
    elements = [element.data for element in find("element", *scalars)]
    return [*elements, *(operand for operand in operands if isinstance(operand, Tile))]
