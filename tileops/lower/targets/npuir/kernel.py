"""One launch as the text of a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import INDEX, ONE, ZERO, Const, Tensor, Term, variable
from tileops.lower.tiles.memory import allocate
from tileops.lower.tiles.nodes import (
    Argument,
    Assign,
    Body,
    Branch,
    Copy,
    Gemm,
    Launch,
    Let,
    Loop,
    Map,
    Move,
    Reduction,
    Scan,
    Tile,
    Transpose,
    Whole,
    tiles,
)
from tileops.lower.tiles.views import slices
from tileops.npuir.mode import Mode
from tileops.npuir.table import OPERATIONS

from .instructions import Computation, by_rows, call_for
from .scalars import PRODUCT, Names, Scalars, number

# These wrap a Python number in the tile's dtype themselves. The others want a traced constant.
_TAKING_NUMBERS = ("vadd", "vsub", "vmul", "vdiv", "vmax", "vmin", "vshl")


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line if line else line for line in lines]


def kernel_lines(launch: Launch, arguments: Sequence[Argument], mode: Mode) -> list[str]:
    """The body of the jit function. The launch's instructions must be legal."""
    return _Printer(launch, mode).kernel(arguments)


class _Printer:
    def __init__(self, launch: Launch, mode: Mode) -> None:
        self.launch, self.mode, self.names = launch, mode, Names()
        self.symbols: dict[Term, str] = {}
        self.allocation = allocate(launch.body, launch.buffering)
        scalars = Scalars(self.names, self.tile, launch.shape, launch.location)
        self.scalar, self.listed = scalars.scalar, scalars.listed

    def kernel(self, arguments: Sequence[Argument]) -> list[str]:
        core, body = self.launch.core, self.launch.body
        declared = [*map(self.declaration, arguments)]
        opening = f"with T.Kernel({core.extent}, is_npu=True) as ({self.scalar(core)}, _):"
        lines = [*self.allocations(), "", *self.block(body)] if body else ["T.evaluate(0)"]
        main = ["def main(", *indented(declared), "):", *indented([opening, *indented(lines)])]
        symbols = [f'{name} = T.symbolic("{name}")' for name in self.symbols.values()]
        return [*symbols, *[""] * bool(symbols), "@T.prim_func", *main, "", "return main"]

    def declaration(self, argument: Argument) -> str:
        name = self.names(argument, argument.name)
        if isinstance(argument, Tensor):
            ends = indices.extents(argument, self.launch.shape(argument)) or ()
            axes = [self.length(name, end) for end in ends]
            shape = f"({', '.join(axes)}{',' * (len(axes) == 1)})"
            return f'{name}: T.Tensor({shape}, "{STORAGE[argument.dtype]}"),'
        return f"{name}: T.{'int32' if argument.dtype == INDEX else argument.dtype},"

    def length(self, tensor: str, end: Term) -> str:
        """The launcher reads a run-time size from a tensor only if it is the whole of an axis."""
        if isinstance(end, Const):
            return str(end.value)
        return self.symbols.setdefault(end, self.names(("axis", end), f"{tensor}_length"))

    def allocations(self) -> Iterator[str]:
        staged = self.allocation.staged
        for tile in dict.fromkeys(self.allocation.homes.values()):
            kind = "shared" if tile in staged and tile.space != "accumulator" else "fragment"
            kind = "ub" if self.mode is Mode.EXPERT else kind
            yield f'{self.tile(tile)} = T.alloc_{kind}({tile.shape}, "{tile.dtype}")'

    def tile(self, tile: Tile) -> str:
        home = self.allocation.homes[tile]
        return self.names(home, home.name)

    def block(self, body: Body) -> Iterator[str]:
        for instruction in body:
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
                case Assign(tile, at, value):
                    yield f"{self.tile(tile)}[{self.listed(at)}] = {self.scalar(value)}"
                case Let(var, value):
                    yield f"{self.scalar(var)} = {self.scalar(value)}"
                case Loop(var, count, inner):
                    yield f"for {self.scalar(var)} in T.serial({self.scalar(count)}):"
                    yield from indented(self.block(inner))
                case Branch(condition, inner):
                    yield f"if {self.scalar(condition)}:"
                    yield from indented(self.block(inner))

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
            return number(operand)
        return self.scalar(operand)

    def gemm(self, gemm: Gemm) -> str:
        operands = [*map(self.tile, (gemm.left, gemm.right, gemm.tile))]
        flags = zip("ab", gemm.transposed, strict=True)
        options = [f"{side}_transpose=True" for side, transposed in flags if transposed]
        return f"T.gemm({', '.join([*operands, f'initC={self.scalar(gemm.first)}', *options])})"

    def copy(self, copy: Copy) -> str:
        tensor = copy.access.element.tensor
        found = slices(copy.access, self.launch.shape(tensor))
        assert found is not None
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

    def span(self, start: Term, length: Term) -> str:
        if isinstance(start, Const) and isinstance(length, Const):
            return f"{start.value}:{start.value + length.value}"
        if start is ZERO:
            return f"0:{self.scalar(length)}"
        return f"{self.scalar(start)} : {self.scalar(start)} + {self.scalar(length, PRODUCT)}"
