"""One block's names and buffers, and the threads that are active."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

from tileops import ir
from tileops.ir import dtypes
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.dataflow.execution import Execution
from tileops.lower.passes.bits import reinterpreted
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, conjuncts, constant, every, given, select
from tileops.lower.terms.nodes import ONE, TRUE, ZERO, Const, Term, Var
from tileops.lower.terms.operators import INDEX_DTYPES, convert, is_of_indices
from tileops.lower.terms.program import Store

from .arguments import Argument
from .lanes import Lanes, is_fixed
from .memories import PAGE_BYTES, Memory, Paged, Registers, Table
from .races import Races

PRIVATE = ("local", "var")


class Block(Execution):
    """Here a load is made at once, and its term names the tile that it fills."""

    lanes: Lanes
    races: Races
    # The row of each scratch tensor that is this block's, and how many there are.
    row: Term
    rows: int

    def __init__(
        self, kernel: ir.Kernel, sizes: Mapping[str, int], tile_bytes: int, dtypes: Container[str]
    ) -> None:
        super().__init__(kernel.location, sizes, dtypes=dtypes)
        self.places: dict[ir.Buffer, Memory] = {}
        self.outputs = {each for each in ir.written_buffers(kernel) if each.scope == "global"}
        self.used: set[ir.Buffer] = set()
        self.kernel, self.tile_bytes = kernel, tile_bytes
        self.residents: dict[ir.Buffer, set[int]] = {}
        # The conjuncts of the path that one mask stands for.
        self.summary: tuple[tuple[Term, ...], Term] = (), TRUE

    @property
    def active(self) -> Term:
        """The path, with one mask for as much of it as has been tested."""
        covered, mask = self.summary
        return every(mask, *(each for each in conjuncts(self.path) if each not in covered))

    @contextmanager
    def among(self, condition: Term) -> Iterator[None]:
        """Run with only the threads for which a condition holds. It must not change meanwhile."""
        outer = self.summary
        with self.where(condition):
            mask = self.lanes.tested(self.active)
            self.summary = conjuncts(self.path), mask
            yield
        self.summary = outer

    def choose_residents(self, body: ir.Body, threads: int) -> None:
        """The buffers that stay in tiles: those updated atomically, and then the smallest."""
        cells: dict[ir.Buffer, set[int | None]] = defaultdict(set)
        updated = set()
        for node in ir.walk(body):
            match node:
                case ir.Load(buffer, at) | ir.Store(buffer, at) if buffer.scope in PRIVATE:
                    fixed = ir.static_shape(at) if buffer.base is None else None
                    shape = [*map(self.size, buffer.shape)]
                    cell = fixed and indices.flatten([*map(Const, fixed)], shape)
                    cells[ir.owner(buffer)].add(cell.value if isinstance(cell, Const) else None)
                case ir.Region(buffer) | ir.Load(buffer) | ir.Store(buffer):
                    cells[ir.owner(buffer)].add(None)
                case ir.TileOp("atomic", (ir.Region(buffer), _)):
                    updated.add(ir.owner(buffer))
        self.used, costs = {*cells}, {}
        for buffer, used in cells.items():
            size = prod(map(self.size, buffer.shape)) if buffer.scope != "global" else 0
            if buffer.scope in PRIVATE:
                used = cells[buffer] = {0} if size == 1 else used
                size = len(used) * threads * used.issubset(range(size))
            if size:
                costs[buffer] = size * dtypes.item_bytes(buffer.dtype)
        room = self.tile_bytes
        for buffer in sorted(costs, key=lambda each: (each not in updated, costs[each])):
            # The back end may keep several copies of a tile that loops change.
            large = buffer.scope not in PRIVATE and costs[buffer] > PAGE_BYTES
            if costs[buffer] <= room and (buffer in updated or not large):
                room -= costs[buffer]
                self.residents[buffer] = {cell for cell in cells[buffer] if cell is not None}

    def place(self, buffer: ir.Buffer) -> Memory:
        """A buffer, cleared: kernels rely on registers that start as zero."""
        lanes, name = self.lanes, buffer.name
        dtype = self.checked(buffer.dtype, f"`{name}`")
        size = prod(map(self.size, buffer.shape))
        if buffer in self.residents and buffer.scope in PRIVATE:
            cells = sorted(self.residents[buffer])
            return Registers({cell: lanes.cleared(name, dtype) for cell in cells}, dtype)
        if buffer in self.residents:
            return Table(lanes.cleared(name, dtype, size), dtype)
        size *= lanes.threads if buffer.scope in PRIVATE else 1
        return Paged.of(lanes, name, dtype, size, self.row, self.rows)

    def term(self, expression: ir.Expr) -> Term:
        if isinstance(expression, ir.Cast) and expression.dtype in INDEX_DTYPES:
            value = self.term(expression.value)
            # As an index, it leaves the addresses that it enters open to algebra.
            counts = is_of_indices(value) and value.dtype == "bool"
            return select(value, ONE, ZERO) if counts else convert(value, expression.dtype)
        return super().term(expression)

    def named(self, name: str, value: Term) -> Term:
        if is_fixed(value):
            return value
        return self.lanes.snapshot(name, algebra.labelled(algebra.rounded(value), name))

    def address(self, buffer: ir.Buffer, at: Sequence[Term]) -> tuple[Term, Term]:
        """An element's offset, and whether it exists. Only global memory is guarded."""
        shape = [*map(self.size, buffer.shape)]
        inside = every(*map(algebra.in_range, at, shape)) if buffer.scope == "global" else TRUE
        return indices.flatten(at, shape), given(self.path, inside)

    def _own(self, owner: ir.Buffer, address: Term) -> Term:
        """The threads' copies of a private element lie side by side."""
        if owner.scope not in PRIVATE:
            return address
        element = indices.clamp(address, prod(map(self.size, owner.shape)))
        return indices.plus(self.lanes.thread, element, self.lanes.threads)

    def _read(self, owner: ir.Buffer, address: Term) -> Term:
        return self.places[owner].read(self.lanes, self._own(owner, address), self.active)

    def _bits(self, value: Term) -> Term:
        return reinterpreted(value, f"uint{dtypes.BITS[value.dtype]}")

    def _field(self, word: Term, position: Term, dtype: str) -> Term:
        """One of the narrower elements that a word holds, the lowest first."""
        bits, width = self._bits(word), dtypes.BITS[dtype]
        part = apply("shift_right", bits, cast(indices.times(position, width), bits.dtype))
        return reinterpreted(cast(part, f"uint{width}"), dtype)

    def _placed(self, field: Term, position: Term, dtype: str) -> Term:
        """The bits of a word in which all but this field is zero."""
        wide, shift = f"uint{dtypes.BITS[dtype]}", indices.times(position, dtypes.BITS[field.dtype])
        return apply("shift_left", cast(self._bits(field), wide), cast(shift, wide))

    def ratios(self, buffer: ir.Buffer) -> tuple[int, int]:
        """How many of a view's elements make one of its owner's, and the reverse. One is 0."""
        view, own = (self.checked(b.dtype, f"`{b.name}`") for b in (buffer, ir.owner(buffer)))
        if view != own and "bool" in (view, own):
            refuse(CONSTRUCT, f"`{buffer.name}` views {own} as {view}", self.location)
        sizes = dtypes.item_bytes(view), dtypes.item_bytes(own)
        return (sizes[1] // sizes[0], 0) if sizes[0] < sizes[1] else (0, sizes[0] // sizes[1])

    def read(self, buffer: ir.Buffer, at: Sequence[Term]) -> Term:
        owner, (address, inside) = ir.owner(buffer), self.address(buffer, at)
        fields, parts = self.ratios(buffer)
        with self.where(inside):
            if fields:
                word = self._read(owner, indices.quotient(address, fields))
                value = self._field(word, indices.remainder(address, fields), buffer.dtype)
            else:
                first = indices.times(address, parts)
                found = [self._read(owner, indices.plus(first, each)) for each in range(parts)]
                if parts > 1:
                    placed = (self._placed(f, Const(n), buffer.dtype) for n, f in enumerate(found))
                    found = [algebra.combined("bitwise_or", placed)]
                value = reinterpreted(found[0], buffer.dtype)
        return select(inside, value, constant(0, buffer.dtype))

    def pieces(self, buffer: ir.Buffer, value: Term) -> list[Term]:
        """An element of a view as those of its owner, which must be no wider."""
        value, dtype = cast(convert(value, buffer.dtype), buffer.dtype), ir.owner(buffer).dtype
        parts = self.ratios(buffer)[1]
        if parts == 1:
            return [reinterpreted(value, dtype)]
        value = self.named(buffer.name, value)
        return [self._field(value, Const(position), dtype) for position in range(parts)]

    def write(
        self, buffer: ir.Buffer, at: Sequence[Term], value: Term, axes: Sequence[Var] = ()
    ) -> None:
        owner, (address, inside) = ir.owner(buffer), self.address(buffer, at)
        fields, parts = self.ratios(buffer)
        if not fields:
            address, pieces = indices.times(address, parts), self.pieces(buffer, value)
        elif owner.scope in PRIVATE:
            address, position = (
                indices.quotient(address, fields),
                indices.remainder(address, fields),
            )
            ones = constant(-1, f"uint{dtypes.BITS[buffer.dtype]}")
            others = apply("bitwise_not", self._placed(ones, position, owner.dtype))
            kept = apply("bitwise_and", self._bits(self._read(owner, address)), others)
            new = self._placed(
                cast(convert(value, buffer.dtype), buffer.dtype), position, owner.dtype
            )
            pieces = [reinterpreted(apply("bitwise_or", kept, new), owner.dtype)]
        else:
            message = f"`{buffer.name}` writes a part of an element that threads share"
            refuse(CONSTRUCT, message, self.location)
        with self.where(inside):
            if isinstance(memory := self.places[owner], Argument):
                self.races.note(Store(memory.at(address), value, self.location), parts, self.path)
            for offset, piece in enumerate(pieces):
                own = self._own(owner, indices.plus(address, offset))
                memory.write(self.lanes, own, piece, self.active)
                self.lanes.forget()
