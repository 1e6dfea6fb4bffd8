"""The kernel's own tensors. In one that is written, only the elements asked for are touched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import apply, cast, constant, every, negate, select
from tileops.lower.terms.nodes import INDEX, ZERO, Load, Tensor, Term, variable
from tileops.lower.tiles.nodes import Assign, Instruction, Loop, Tile

from .lanes import Lanes, element
from .memories import update_steps


@dataclass(frozen=True)
class Argument:
    """The scalar unit's cache misses what a copy stores, so it reads nothing that is `written`."""

    tensor: Tensor
    written: bool
    tiles: Sequence[Tile] = ()

    def at(self, address: Term) -> Load:
        return Load(self.tensor, (self.tensor.size,), (address,), STORAGE[self.tensor.dtype])

    def read(self, lanes: Lanes, address: Term, active: Term) -> Term:
        name, dtype = self.tensor.name, self.tensor.dtype
        if self.written:
            return self._singly(
                lanes,
                address,
                active,
                lambda cell, found, thread: [Assign(found, (thread,), element(cell, ZERO))],
            )
        start = indices.plus(address, lanes.thread, -1)
        if lanes.varies(start) or indices.bounds(start)[0] < 0:
            return lanes.once(
                (self.tensor, address), lambda: lanes.gather(name, dtype, address, self.at)
            )
        inside = indices.within(address, self.tensor.size)
        tile = lanes.blank(name, dtype) if inside else lanes.cleared(name, dtype)
        lanes.emit(lanes.copy(self.at(lanes.scalar(start)), tile, inward=True))
        return lanes.term(tile, dtype)

    def update(self, lanes: Lanes, address: Term, by: str, value: Term, active: Term) -> Term:
        amounts = lanes.tile(value)

        def steps(cell: Tile, found: Tile, thread: Term) -> list[Instruction]:
            back = lanes.copy(self.at(lanes.scalar(address, thread)), cell, inward=False)
            return [*update_steps(cell, ZERO, by, element(amounts, thread), found, thread), back]

        return self._singly(lanes, address, active, steps)

    def _singly(
        self,
        lanes: Lanes,
        address: Term,
        active: Term,
        use: Callable[[Tile, Tile, Term], list[Instruction]],
    ) -> Term:
        """Copy each thread's element to a cell, from which `use` takes what the thread found."""
        name, dtype = self.tensor.name, self.tensor.dtype
        cell, found = lanes.blank(name, dtype, 1), lanes.cleared("found", dtype)

        def steps(thread: Term) -> list[Instruction]:
            load = lanes.copy(self.at(lanes.scalar(address, thread)), cell, inward=True)
            return [load, *use(cell, found, thread)]

        lanes.in_turn(f"`{name}` is copied", active, steps)
        return lanes.term(found, dtype)

    def write(self, lanes: Lanes, address: Term, value: Term, active: Term) -> None:
        self.send(lanes, address, lanes.tile(value, lanes.threads), active)

    def send(self, lanes: Lanes, address: Term, line: Tile, active: Term) -> None:
        """Store each thread's equal share of `line`. Scalar stores fault, so a run is one copy."""
        width = line.shape[0] // lanes.threads
        if not (takers := len(lanes.span(active))):
            return
        run = lanes.blank(f"{self.tensor.name}_run", self.tensor.dtype, takers * width)
        begins, last = _runs(lanes, address, width, active) if takers > 1 else (active, None)

        def sent(thread: Term) -> list[Instruction]:
            more = indices.clamp(indices.plus(last(thread), thread, -1), takers) if last else ZERO
            size, offset = (
                indices.times(indices.plus(more, 1), width),
                variable("offset", "#sent", takers * width),
            )
            moved = Assign(run, (offset,), element(line, indices.plus(offset, thread, width)))
            start = self.at(lanes.scalar(address, thread))
            return [Loop(offset, size, [moved]), lanes.copy(start, run, False, size)]

        lanes.in_turn(f"`{self.tensor.name}` is stored", begins, sent)


def _runs(
    lanes: Lanes, address: Term, width: int, active: Term
) -> tuple[Term, Callable[[Term], Term]]:
    """Which threads begin a run of neighbouring elements, and the last thread of each one's run."""
    apart = constant(-width - 1, "int32")
    own = lanes.term(lanes.tile(select(active, cast(address, "int32"), apart), lanes.threads))
    before = lanes.of_thread(indices.plus(lanes.thread, -1), own)
    joins = apply("eq", own, apply("add", before, constant(width, "int32")))
    begins = lanes.tested(every(active, negate(joins)))
    ranks, lasts = lanes.ranks(begins), lanes.blank("lasts", "int32")
    lanes.each_thread(
        "a run is measured",
        active,
        lambda thread: [Assign(lasts, (lanes.earlier(ranks, thread),), cast(thread, "int32"))],
    )
    return begins, lambda thread: cast(element(lasts, lanes.earlier(ranks, thread)), INDEX)
