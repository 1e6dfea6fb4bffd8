"""A tile program as the text of `tilelang.ascend.language`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

from tileops.ascend.table import FUNCTIONS
from tileops.lower.targets.module import Module
from tileops.lower.targets.printer import Printer
from tileops.lower.targets.scalars import indented
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import (
    INDEX,
    ONE,
    ZERO,
    Apply,
    Cast,
    Const,
    Division,
    Load,
    Term,
    Var,
    find,
    variable,
    walk,
)
from tileops.lower.tiles.nodes import (
    Argument,
    Assign,
    Body,
    Copy,
    Element,
    Gemm,
    Instruction,
    Lanes,
    Launch,
    Let,
    Loop,
    Shape,
    Tile,
    flattened,
    terms,
)
from tileops.lower.tiles.views import slices_in

from .arithmetic import Arithmetic
from .fusion import fused
from .memory import held_shapes, is_pipelined, needed_bytes, steps_of
from .sweeps import THREADS, WARP, nest_of
from .tasks import batches, is_crowded, is_threaded

LANGUAGE, DECORATOR = "tilelang.ascend.language", '@tilelang.jit(target="ascend")'
_BARRIER = "T.sync_threads()"
_VECTORS = ("float16", "bfloat16", "float32")


class AscendModule(Module):
    language, suffix = LANGUAGE, "ascend"

    def written(self, launch: Launch, arguments: Sequence[Argument]) -> tuple[list[str], int]:
        legal = replace(launch, body=fused(launch.body), buffering="double")
        printer = _Cube if launch.unit == "cube" else _Vector
        lines = printer(legal, overlaps=launch.buffering == "double").kernel(arguments)
        return [DECORATOR, *lines], needed_bytes(legal.body, launch.buffering)


class _Core(Printer):
    def __init__(self, launch: Launch, overlaps: bool) -> None:
        super().__init__(launch, Arithmetic)
        self.overlaps, self.in_region = overlaps, False

    def opening(self) -> str:
        return f"with T.Kernel({self.launch.core.extent}) as {self.scalar(self.launch.core)}:"

    def instruction(self, instruction: Instruction) -> Iterator[str]:
        if not isinstance(instruction, Loop) or self.in_region:
            yield from super().instruction(instruction)
            return
        var, body, count = instruction.var, instruction.body, self.scalar(instruction.count)
        if any(find(kind, instruction.count) for kind in (Element, Load)):
            # The scheduler would take seconds over what such a count is made of.
            name = self.names((var, "count"), f"{var.name}s")
            yield from (f'{name} = T.alloc_var("int32")', f"{name} = {count}")
            count = f"T.min({name}, {var.extent})"
        lines = [*self.block(body)]
        if self.overlaps and is_pipelined(instruction):
            loop = f"T.Pipelined({count}, num_stages=2)"
        else:
            loop = f"T.serial({count})"
            # One stage, in the order written, leaves the scheduler nothing to search for.
            lines = ["with T.Stage(0):", *indented(lines)] if is_crowded(body) else lines
        yield from (f"for {self.scalar(var)} in {loop}:", *indented(lines))

    def box(self, copy: Copy) -> tuple[list[tuple[Term, int | None]], dict[int, Term]]:
        """For each of the tensor's axes a start and the tile's axis along it, and their lengths."""
        found = slices_in(self.launch, copy)
        starts = [(start, lane[0] if lane else None) for start, lane in found]
        return starts, dict(lane for _, lane in found if lane)

    def sliced(self, name: str, spans: Sequence[tuple[Term, Term | None]]) -> str:
        """A copy between two points would be a scalar's, so the last axis is always a slice."""
        spans = [*spans[:-1], (spans[-1][0], spans[-1][1] or ONE)]
        axes = (self.span(start, size) if size else self.scalar(start) for start, size in spans)
        return f"{name}[{', '.join(axes)}]"

    def tensor(self, copy: Copy) -> str:
        return self.names(copy.access.element.tensor, copy.access.element.tensor.name)


class _Vector(_Core):
    def __init__(self, launch: Launch, overlaps: bool) -> None:
        super().__init__(launch, overlaps)
        self.held = held_shapes(launch.body, self.allocation)
        self.declared: set[Tile] = set()

    def allocations(self) -> Iterator[str]:
        for tile, shape in self.held.items():
            yield f'{self.tile(tile)} = T.alloc_shared({shape}, "{tile.dtype}")'

    def block(self, body: Body) -> Iterator[str]:
        if self.in_region:
            yield from super().block(body)
            return
        crowded = is_crowded(body)
        for threaded, run in groupby(body, is_threaded):
            instructions = [*run]
            if not threaded:
                yield from self.batched(instructions) if crowded else super().block(instructions)
                continue
            yield f"with T.SimtVF(threads={_threads(instructions)}):"
            self.in_region = True
            lines = [*super().block(instructions)]
            yield from indented(lines[:-1] if lines[-1] == _BARRIER else lines)
            self.in_region = False

    def batched(self, body: Body) -> Iterator[str]:
        for batch in batches(body, self.launch, self.allocation.homes):
            lines = [*super().block(batch)]
            # A copy of several lines is a loop, which is no part of a task.
            yield from (
                ["with T.Task():", *indented(lines)] if len(lines) == len(batch) > 1 else lines
            )

    def instruction(self, instruction: Instruction) -> Iterator[str]:
        match instruction:
            case Lanes():
                yield from self.parallel(instruction)
            case Assign(tile, (), value):
                if tile not in self.declared:
                    self.declared.add(tile)
                    yield f'{self.tile(tile)} = T.alloc_var("{tile.dtype}")'
                yield f"{self.tile(tile)} = {self.scalar(value)}"
            case Copy():
                yield from self.copy(instruction)
            case _:
                yield from super().instruction(instruction)

    def parallel(self, loop: Lanes) -> Iterator[str]:
        lanes, body = nest_of(loop)
        extents = [each.extent for each in lanes]
        if any(extent.bit_count() > 1 for extent in extents[1:]):
            # TileLang cannot always deal out axes whose lengths do not divide the threads.
            flat = variable("element", "#flat", prod(extents))
            body = [*map(Let, lanes, indices.unflatten(indices.plus(flat, 0), extents)), *body]
            lanes, extents = [flat], [flat.extent]
        options = [*map(str, extents), *["coalesced_width=1"] * (not _is_plain(body))]
        yield f"for {self.listed(lanes)} in T.Parallel({', '.join(options)}):"
        yield from indented(self.block(body))
        # Left to itself, TileLang may merge two loops' guards, and then has no place for this.
        yield _BARRIER

    def copy(self, copy: Copy) -> Iterator[str]:
        """A DMA steps along one axis beside its runs. Loops take any more."""
        (starts, lengths), held = self.box(copy), self.held[self.allocation.homes[copy.tile]]
        looped: dict[int | None, Var] = {}
        while steps_of(copy, held) > 1:
            (_, window), *rest = copy.access.lanes
            copy = replace(copy, access=replace(copy.access, lanes=tuple(rest)))
            if window.slot is not None and window.size > 1:
                row = variable("row", f"#row{window.slot}", window.size)
                count = self.scalar(lengths.pop(window.slot))
                yield "    " * len(looped) + f"for {self.scalar(row)} in T.serial({count}):"
                looped[window.slot] = row
        far = [(indices.plus(at, looped.get(slot, ZERO)), lengths.get(slot)) for at, slot in starts]  # type: ignore[arg-type]
        near = [(looped.get(slot, ZERO), lengths.get(slot)) for slot in range(len(held))]
        is_whole = [size or ONE for _, size in near] == [*map(Const, held)] and not looped
        tile = self.tile(copy.tile) if is_whole else self.sliced(self.tile(copy.tile), near)
        sides = self.sliced(self.tensor(copy), far), tile
        yield "    " * len(looped) + f"T.copy({', '.join(sides[:: 1 if copy.inward else -1])})"


def _is_plain(body: Body) -> bool:
    """Whether a thread may take several neighbours at once. Only floats have such vectors."""
    parts = walk(*(term for each in body for term in terms(each)))
    numbers = (part for part in parts if part.dtype != INDEX)
    return (
        all(isinstance(each, Let) or (isinstance(each, Assign) and each.at) for each in body)
        and all(
            part.dtype in _VECTORS and not (isinstance(part, Cast) and part.value.dtype == INDEX)
            for part in numbers
        )
        and not any(
            isinstance(p, Load | Division)
            or (isinstance(p, Apply) and (p.dtype == INDEX or p.op in FUNCTIONS))
            for p in parts
        )
    )


def _threads(body: Body) -> int:
    nests = (nest_of(each)[0] for each in flattened(body) if isinstance(each, Lanes))
    most = max(prod(lane.extent for lane in lanes) for lanes in nests)
    return min(THREADS, max(WARP, 1 << (most - 1).bit_length()))


class _Cube(_Core):
    """The left operand lies in L1 as rows by depth, and the right as columns by depth.

    TileLang gives every allocation memory of its own. So remainders use a corner of one
    accumulator, and operands of one side and shape share a tile.
    """

    def __init__(self, launch: Launch, overlaps: bool) -> None:
        super().__init__(launch, overlaps)
        self.products = [each for each in flattened(launch.body) if isinstance(each, Gemm)]
        self.turned: set[Tile] = set()
        self.operands: dict[Tile, tuple[str, Shape]] = {}
        for product in self.products:
            turns = product.transposed[0], not product.transposed[1]
            for side, tile, turn in zip(
                ("left", "right"), (product.left, product.right), turns, strict=True
            ):
                self.turned |= {tile} if turn else set()
                self.operands[tile] = side, tile.shape[:: -1 if turn else 1]
        self.whole = tuple(map(max, zip(*(each.tile.shape for each in self.products), strict=True)))

    def tile(self, tile: Tile) -> str:
        return self.names(self.operands.get(tile, "total"), tile.name)

    def allocations(self) -> Iterator[str]:
        for key, tile in {key: tile for tile, key in self.operands.items()}.items():
            yield f'{self.tile(tile)} = T.alloc_l1({key[1]}, "{tile.dtype}")'
        total = self.products[0].tile
        yield f'{self.tile(total)} = T.alloc_l0c({self.whole}, "{total.dtype}")'

    def used(self, tile: Tile) -> str:
        if tile in self.operands or tile.shape == self.whole:
            return self.tile(tile)
        return self.sliced(self.tile(tile), [(ZERO, Const(size)) for size in tile.shape])

    def instruction(self, instruction: Instruction) -> Iterator[str]:
        match instruction:
            case Gemm(total, left, right, _, first):
                operands = ", ".join(map(self.used, (left, right, total)))
                yield f"T.gemm({operands}, transpose_B=True, clear_accum={self.scalar(first)})"
            case Copy(_, tile, inward):
                starts, lengths = self.box(instruction)
                spans = [(start, lengths.get(slot)) for start, slot in starts]  # type: ignore[arg-type]
                sides = self.sliced(self.tensor(instruction), spans), self.used(tile)
                option = ", transpose=True" * (tile in self.turned)
                yield f"T.copy({', '.join(sides[:: 1 if inward else -1])}{option})"
            case _:
                yield from super().instruction(instruction)
