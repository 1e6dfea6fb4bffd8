"""Where a block's buffers live: in tiles as far as they fit, and otherwise in scratch memory.

Each kind is read and written at an address for each thread, by the threads that are `active`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from tileops.ir import dtypes
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import constant, every, in_range, select
from tileops.lower.terms.nodes import TRUE, ZERO, Apply, Const, Load, Tensor, Term, scratch
from tileops.lower.tiles.nodes import Assign, Instruction, Tile, whole

from .lanes import Lanes, element

PAGE_BYTES = 16384


class Memory(Protocol):
    @property
    def tiles(self) -> Sequence[Tile]:
        """What of it is on the chip."""

    def read(self, lanes: Lanes, address: Term, active: Term) -> Term: ...

    def write(self, lanes: Lanes, address: Term, value: Term, active: Term) -> None: ...

    def update(self, lanes: Lanes, address: Term, by: str, value: Term, active: Term) -> Term:
        """An atomic update by one thread after another. It gives what each of them found."""


def assign(lanes: Lanes, tile: Tile, value: Term, active: Term) -> None:
    """Change the active lanes of a tile."""
    new = lanes.tile(select(active, value, lanes.term(tile, value.dtype)), tile.shape[0])
    if new is not tile:
        lanes.map(tile, whole(new))
    lanes.forget()


def update_steps(
    cell: Tile, at: Term, by: str, value: Term, found: Tile, thread: Term
) -> list[Instruction]:
    """One thread's atomic update of an element of a tile."""
    old = element(cell, at)
    new = Apply(by, (element(found, thread), value), cell.dtype)
    return [Assign(found, (thread,), old), Assign(cell, (indices.clamp(at, cell.shape[0]),), new)]


@dataclass
class Registers:
    """A private buffer whose indices are all constants, with a tile for each element."""

    cells: dict[int, Tile]
    dtype: str

    @property
    def tiles(self) -> Sequence[Tile]:
        return [*self.cells.values()]

    def _cell(self, lanes: Lanes, address: Term) -> Tile:
        return self.cells[indices.bounds(address)[0] // lanes.threads]

    def read(self, lanes: Lanes, address: Term, active: Term) -> Term:
        return lanes.term(self._cell(lanes, address), self.dtype)

    def write(self, lanes: Lanes, address: Term, value: Term, active: Term) -> None:
        assign(lanes, self._cell(lanes, address), value, active)

    def update(self, lanes: Lanes, address: Term, by: str, value: Term, active: Term) -> Term:
        raise AssertionError("no thread shares a register")


@dataclass
class Table:
    """A buffer in one tile, which the scalar unit addresses."""

    tile: Tile
    dtype: str

    @property
    def tiles(self) -> Sequence[Tile]:
        return [self.tile]

    def read(self, lanes: Lanes, address: Term, active: Term) -> Term:
        name, source = self.tile.name, partial(element, self.tile)
        return lanes.once(
            (self.tile, address), lambda: lanes.gather(name, self.dtype, address, source)
        )

    def write(self, lanes: Lanes, address: Term, value: Term, active: Term) -> None:
        source = lanes.tile(value)

        def store(thread: Term) -> list[Instruction]:
            at = indices.clamp(lanes.scalar(address, thread), self.tile.shape[0])
            return [Assign(self.tile, (at,), element(source, thread))]

        if not lanes.varies(address, value, active):
            active = every(active, indices.less(lanes.thread, 1))
        lanes.each_thread(f"`{self.tile.name}` is written", active, store)

    def update(self, lanes: Lanes, address: Term, by: str, value: Term, active: Term) -> Term:
        amounts, found = lanes.tile(value), lanes.cleared("found", self.dtype)

        def steps(thread: Term) -> list[Instruction]:
            at = lanes.scalar(address, thread)
            return update_steps(self.tile, at, by, element(amounts, thread), found, thread)

        lanes.in_turn(f"`{self.tile.name}` is updated", active, steps)
        return lanes.term(found, self.dtype)


@dataclass
class Paged:
    """A buffer in a row of a scratch tensor, which no other core touches."""

    tensor: Tensor
    row: Term
    page: int
    tiles: Sequence[Tile] = ()

    @classmethod
    def of(cls, lanes: Lanes, name: str, dtype: str, size: int, row: Term, rows: int) -> Paged:
        pages = -(-size * dtypes.item_bytes(dtype) // PAGE_BYTES)
        page = -(-size // pages)
        paged = cls(scratch(name, (rows, pages * page), dtype), row, page)
        zeros = lanes.tile(constant(0, dtype), page)
        with lanes.steps("page", Const(pages)) as number:
            lanes.emit(lanes.copy(paged.at(lanes, indices.times(number, page)), zeros, False))
        return paged

    def at(self, lanes: Lanes, address: Term) -> Load:
        tensor = self.tensor
        place = lanes.scalar(self.row), lanes.scalar(address)
        return Load(tensor, tensor.shape, place, STORAGE[tensor.dtype])

    def _run(self, lanes: Lanes, address: Term) -> Load | None:
        """The first of the threads' elements, if they lie side by side."""
        start = indices.plus(address, lanes.thread, -1)
        whole_run = not lanes.varies(start) and indices.within(address, self.tensor.shape[1])
        return self.at(lanes, start) if whole_run else None

    def _loaded(self, lanes: Lanes, start: Load, size: int = 0) -> Tile:
        tile = lanes.blank(self.tensor.name, self.tensor.dtype, size)
        lanes.emit(lanes.copy(start, tile, inward=True))
        return tile

    @contextmanager
    def _pages(
        self, lanes: Lanes, address: Term, active: Term, changed: bool
    ) -> Iterator[tuple[Table, Term, Term]]:
        """Each page that is addressed, with the addresses in it and the threads that have one."""
        pages = self.tensor.shape[1] // self.page
        ends: list[Term] = [*map(Const, indices.bounds(address))]
        if pages > 1:
            ends = [lanes.extreme(by, address, active) for by in ("min", "max")]
        first, last = (
            indices.quotient(indices.clamp(each, pages * self.page), self.page) for each in ends
        )
        count = indices.extreme("max", indices.plus(indices.plus(last, first, -1), 1), ZERO)
        with lanes.steps("page", count) as step:
            start = indices.times(indices.clamp(indices.plus(first, step), pages), self.page)
            place, offset = self.at(lanes, start), indices.plus(address, start, -1)
            table = Table(self._loaded(lanes, place, self.page), self.tensor.dtype)
            yield table, offset, every(active, in_range(offset, self.page) if pages > 1 else TRUE)
            if changed:
                lanes.emit(lanes.copy(place, table.tile, inward=False))

    def read(self, lanes: Lanes, address: Term, active: Term) -> Term:
        dtype = self.tensor.dtype
        if run := self._run(lanes, address):
            return lanes.once((run,), lambda: lanes.term(self._loaded(lanes, run), dtype))
        if not lanes.varies(address):
            return lanes.term(self._loaded(lanes, self.at(lanes, address), 1), dtype)
        found = lanes.cleared(self.tensor.name, dtype)
        with self._pages(lanes, address, active, changed=False) as (table, offset, here):
            assign(lanes, found, table.read(lanes, offset, here), here)
        return lanes.term(found, dtype)

    def write(self, lanes: Lanes, address: Term, value: Term, active: Term) -> None:
        if run := self._run(lanes, address):
            old = value if active is TRUE else self.read(lanes, address, TRUE)
            new = lanes.tile(select(active, value, old), lanes.threads)
            lanes.emit(lanes.copy(run, new, inward=False))
            return
        lanes.tile(value)
        with self._pages(lanes, address, active, changed=True) as (table, offset, here):
            table.write(lanes, offset, value, here)

    def update(self, lanes: Lanes, address: Term, by: str, value: Term, active: Term) -> Term:
        found = lanes.cleared("found", self.tensor.dtype)
        with self._pages(lanes, address, active, changed=True) as (table, offset, here):
            assign(lanes, found, table.update(lanes, offset, by, value, here), here)
        return lanes.term(found, self.tensor.dtype)
