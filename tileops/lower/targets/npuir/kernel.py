"""A tile program as npuir text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tileops.lower.targets.module import Module
from tileops.lower.targets.printer import Printer
from tileops.lower.targets.scalars import number
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import ONE, ZERO, Const, Term, variable
from tileops.lower.terms.program import each_step
from tileops.lower.tiles.nodes import (
    Argument,
    Copy,
    Gemm,
    Instruction,
    Launch,
    Map,
    Move,
    Reduction,
    Scan,
    Tile,
    TileProgram,
    Transpose,
    Whole,
    flattened,
    tiles,
)
from tileops.lower.tiles.views import slices_in
from tileops.npuir.mode import Mode
from tileops.npuir.table import OPERATIONS

from .capacity import needed_bytes
from .instructions import Computation, by_rows, call_for, legalised

_SINGLE_BUFFERS = '{"npuir.enable_auto_multi_buffer": False}'
# These wrap a Python number in the tile's dtype themselves. The others want a traced constant.
_TAKING_NUMBERS = ("vadd", "vsub", "vmul", "vdiv", "vmax", "vmin", "vshl")


class NpuirModule(Module):
    language, suffix = "tilelang.language", "npuir"

    def __init__(self, program: TileProgram) -> None:
        super().__init__(program)
        # In Developer mode, the fork's sources of June and August drop the result of a transpose.
        steps = (each for launch, _ in each_step(program.steps) for each in flattened(launch.body))
        turns = any(isinstance(each, Transpose | Move) for each in steps)
        self.mode = (Mode.EXPERT if turns else Mode.DEVELOPER).value
        self.settings = "", f'ASCEND_MODE = "{self.mode}"'

    def written(self, launch: Launch, arguments: Sequence[Argument]) -> tuple[list[str], int]:
        launch = replace(launch, body=legalised(launch.body, launch.buffering))
        options = "" if launch.buffering == "double" else f", pass_configs={_SINGLE_BUFFERS}"
        lines = _Printer(launch, Mode(self.mode)).kernel(arguments)
        size = needed_bytes(launch.body, launch.buffering)
        return [f'@tilelang.jit(target="npuir"{options})', *lines], size


class _Printer(Printer):
    def __init__(self, launch: Launch, mode: Mode) -> None:
        super().__init__(launch)
        self.mode = mode

    def opening(self) -> str:
        core = self.launch.core
        return f"with T.Kernel({core.extent}, is_npu=True) as ({self.scalar(core)}, _):"

    def allocations(self) -> Iterator[str]:
        staged = self.allocation.staged
        for tile in dict.fromkeys(self.allocation.homes.values()):
            kind = "shared" if tile in staged and tile.space != "accumulator" else "fragment"
            kind = "ub" if self.mode is Mode.EXPERT else kind
            yield f'{self.tile(tile)} = T.alloc_{kind}({tile.shape}, "{tile.dtype}")'

    def instruction(self, instruction: Instruction) -> Iterator[str]:
        match instruction:
            case Scan(tile, source) if call := by_rows(instruction):
                yield from self.scan(tile, source, call)
            case Map() | Reduction() | Scan() | Transpose():
                yield self.call(instruction)
            case Move(tile, source, count, first, start, phase):
                taken = self.rows(source, start, count, phase)
                yield f"T.copy({taken}, {self.rows(tile, first, count)})"
            case Copy():
                yield self.copy(instruction)
            case Gemm():
                yield self.gemm(instruction)
            case _:
                yield from super().instruction(instruction)

    def scan(self, tile: Tile, source: Tile, call: str) -> Iterator[str]:
        row = variable("row", "#scan", tile.shape[0] - 1)
        before, after = (self.rows(tile, indices.plus(row, shift), 1) for shift in (0, 1))
        yield f"T.copy({self.tile(source)}, {self.tile(tile)})"
        yield f"for {self.scalar(row)} in T.serial({row.extent}):"
        yield f"    T.{call}({before}, {after}, {after})"

    def rows(self, tile: Tile, start: Term, count: int, phase: Term = ZERO) -> str:
        if (count, *tile.shape[-1:]) == tile.shape:
            return self.tile(tile)
        middle = [self.scalar(phase)] if len(tile.shape) == 3 else []
        axes = self.span(start, Const(count)), *middle, f"0:{tile.shape[-1]}"
        return f"{self.tile(tile)}[{', '.join(axes)}]"

    def call(self, instruction: Computation) -> str:
        call, output = call_for(instruction), instruction.tile
        operands = [*(self.operand(call.name, each) for each in call.inputs), self.tile(output)]
        if call.name == "copy" and tiles(instruction)[0].shape != output.shape:
            operands[0] += f"[{', '.join(f'0:{size}' for size in output.shape)}]"
        options = [f"{key}={value!r}".replace("'", '"') for key, value in call.keywords.items()]
        return f"T.{OPERATIONS[call.name].spelling}({', '.join(operands + options)})"

    def operand(self, call: str, operand: Term) -> str:
        if isinstance(operand, Whole):
            return self.tile(operand.tile)
        if call in _TAKING_NUMBERS and isinstance(operand, Const) and abs(operand.value) < 2**31:
            return number(operand.value)
        return self.scalar(operand)

    def gemm(self, gemm: Gemm) -> str:
        operands = [*map(self.tile, (gemm.left, gemm.right, gemm.tile))]
        flags = zip("ab", gemm.transposed, strict=True)
        options = [f"{side}_transpose=True" for side, transposed in flags if transposed]
        return f"T.gemm({', '.join([*operands, f'initC={self.scalar(gemm.first)}', *options])})"

    def copy(self, copy: Copy) -> str:
        tensor = copy.access.element.tensor
        found = slices_in(self.launch, copy)
        lengths = dict(lane for _, lane in found if lane)
        # An axis that the tile does not run along is a point, but one axis must be a slice.
        spans = [(start, lane[1] if lane else None) for start, lane in found]
        if not lengths or copy.tile.shape[-1] == 1:
            spans[-1] = spans[-1][0], ONE
        axes = (
            self.span(start, length) if length else self.scalar(start) for start, length in spans
        )
        memory, tile = f"{self.names(tensor, tensor.name)}[{', '.join(axes)}]", self.tile(copy.tile)
        live = [lengths.get(slot, ONE) for slot in range(len(copy.tile.shape))]
        # A whole tile takes the extents of a slice that has its rank, even in another order.
        extents = [length or ONE for _, length in spans]
        reordered = len(extents) == len(live) and extents != live
        if reordered or live != [*map(Const, copy.tile.shape)]:
            tile += f"[{', '.join(f'0:{self.scalar(each)}' for each in live)}]"
        return f"T.copy({memory}, {tile})" if copy.inward else f"T.copy({tile}, {memory})"
