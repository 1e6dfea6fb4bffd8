"""Blocks dealt out to the cores, with at least one launch between any two grid barriers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import prod

from tileops import ir
from tileops.lower.codes import CONSTRUCT, SIZE, refuse
from tileops.lower.dataflow.kernels import parameter
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import (
    ZERO,
    Const,
    Load,
    Tensor,
    TooManyTerms,
    find,
    scratch,
    variable,
)
from tileops.lower.tiles.nodes import Launch, Tile, TileProgram, Window, core_index, flattened
from tileops.lower.tiles.target import Target
from tileops.lower.vector.vectorise import tasks

from .arguments import Argument
from .block import PRIVATE
from .collectives import COLLECTIVES
from .lanes import Held, Lanes
from .plain import in_pieces, plain, waits_for_grid
from .races import Races
from .statements import Lockstep

_KNOWN = {*COLLECTIVES, "copy", "fill", "sync_grid"}
# The shares of the unified buffer that the kernel's own buffers may take, in the order tried.
_SHARES = (0.5, 0.25, 0.0625)
# A kernel is cut only if so much scratch holds its buffers, and so much for each thread's names.
_MOST_BYTES_KEPT, _NAMED_BYTES = 2**29, 64
_MOST_INSTRUCTIONS = 4000


def runs_as_written(kernel: ir.Kernel) -> bool:
    """Whether this route knows all of the kernel's operations."""
    return all(node.op in _KNOWN for node in ir.walk(kernel) if isinstance(node, ir.TileOp))


def as_written(kernel: ir.Kernel, target: Target, sizes: Mapping[str, int]) -> TileProgram:
    for share in _SHARES:
        program = _Grids(kernel, sizes, int(target.vector_bytes * share), target.dtypes).program(
            target
        )
        launches = [each for each in program.steps if isinstance(each, Launch)]
        if any(len([*flattened(each.body)]) > _MOST_INSTRUCTIONS for each in launches):
            raise TooManyTerms
        assessed = [target.assess(each.body, each.buffering) for each in launches]
        if all(each.safe and each.vector_bytes <= target.vector_bytes for each in assessed):
            return program
    refuse(SIZE, "the values of one block's threads overflow the unified buffer", kernel.location)


class _Grids(Lockstep):
    def program(self, target: Target) -> TileProgram:
        parameters = tuple(parameter(self, each) for each in self.kernel.params)
        self.tensors = {
            source: passed
            for source, passed in zip(self.kernel.params, parameters, strict=True)
            if isinstance(source, ir.Buffer) and isinstance(passed, Tensor)
        }
        for tensor in (each for each in self.tensors.values() if each.size >= 2**31):
            refuse(SIZE, f"`{tensor.name}` has 2**31 elements or more", self.location)
        launches: list[Launch] = []
        for statement in self.kernel.body:
            self.location = statement.location
            match statement:
                case ir.Let(var, value) if not any(isinstance(n, ir.Load) for n in ir.walk(value)):
                    self.values[var] = self.term(value)
                case ir.Launch():
                    launches += self.grid(statement, target.vector_cores)
                case _:
                    refuse(CONSTRUCT, "this statement stands outside `T.Kernel`", self.location)
        return TileProgram(self.kernel.name, parameters, launches)

    def grid(self, launch: ir.Launch, cores: int) -> Iterator[Launch]:
        body, grid = plain(launch.body), [*map(self.size, launch.grid)]
        blocks, threads = prod(grid), prod(launch.threads)
        if min(grid) < 1:
            return
        self.choose_residents(body, threads)
        # Cores cannot take turns at an element, so one of them makes all the atomic updates.
        alone = any(map(_updates_globally, ir.walk(body)))
        cores = 1 if alone else min(cores, blocks)
        stretches = [tuple(part) for waits, part in groupby(body, _is_grid_barrier) if not waits]
        cut = blocks * self.block_bytes(body, threads) <= _MOST_BYTES_KEPT
        cuts = [[*in_pieces(each)] if cut else [each] for each in stretches]
        pieces = [piece for each in cuts for piece in each]
        block = variable("block", "#block", blocks)
        own = block if len(pieces) > 1 else core_index(cores)
        self.row, self.rows = indices.plus(own, 0), own.extent
        kept: dict[Tile, Tensor] = {}
        for number, piece in enumerate(pieces):
            lanes = self.lanes = Lanes(threads)
            if any(piece is each[0] for each in cuts):
                self.races = Races(block)
            written = ir.written_buffers(piece)
            for buffer, tensor in self.tensors.items():
                self.places[buffer] = Argument(tensor, buffer in written)
            for names, index, extents in (
                (launch.block_vars, block, grid),
                (launch.thread_vars, lanes.thread, launch.threads),
            ):
                digits = indices.unflatten(indices.plus(index, 0), extents[::-1])[::-1]
                self.values.update(zip(names, [*digits, ZERO, ZERO], strict=False))
            with tasks(lanes, Const(blocks), cores) as task, lanes.bound({block: Window(task)}):
                self.carry(self.tiles_of(piece), kept, inward=True)
                self.run(piece)
                later = self.tiles_of(pieces[number + 1 :])
                self.carry(
                    [tile for tile in self.tiles_of(piece) if tile in later], kept, inward=False
                )
            yield Launch(
                self.kernel.name,
                "vector",
                core_index(cores),
                lanes.scopes[0].body,
                {tensor: (tensor.size,) for tensor in self.tensors.values()},
                launch.location,
                (("the GPU's threads are followed", launch.location), *lanes.slow),
                buffering="frugal",
            )

    def block_bytes(self, body: ir.Body, threads: int) -> int:
        buffers = (node.buffer for node in ir.walk(body) if isinstance(node, ir.Allocate))
        sizes = (ir.static_bytes(each) * threads ** (each.scope in PRIVATE) for each in buffers)
        return sum(sizes) + threads * _NAMED_BYTES

    def tiles_of(self, tree: object) -> list[Tile]:
        """The tiles behind the buffers and the names that it mentions."""
        tiles: list[Tile] = []
        for node in dict.fromkeys(n for n in ir.walk(tree) if isinstance(n, ir.Buffer | ir.Var)):
            if isinstance(node, ir.Buffer) and (memory := self.places.get(ir.owner(node))):
                tiles += memory.tiles
            elif isinstance(node, ir.Var) and node in self.values:
                tensors = (load.tensor for load in find(Load, self.values[node]))
                tiles += (tensor.tile for tensor in tensors if isinstance(tensor, Held))
        return [*dict.fromkeys(tiles)]

    def carry(self, tiles: Sequence[Tile], kept: dict[Tile, Tensor], inward: bool) -> None:
        """Between one launch and the next, a tile waits in the block's row of a scratch tensor."""
        for tile in tiles:
            if tile not in kept:
                kept[tile] = scratch(tile.name, (self.rows, *tile.shape), tile.dtype)
            start = Load(
                kept[tile], kept[tile].shape, (self.lanes.scalar(self.row), ZERO), tile.dtype
            )
            self.lanes.emit(self.lanes.copy(start, tile, inward))


def _is_grid_barrier(statement: ir.Stmt) -> bool:
    return isinstance(statement, ir.TileOp) and waits_for_grid(statement)


def _updates_globally(node: ir.Node) -> bool:
    atomic = isinstance(node, ir.TileOp) and node.op == "atomic"
    return atomic and any(buffer.scope == "global" for buffer in ir.written_buffers(node))
