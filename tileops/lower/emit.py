"""Instructions as the text of a Developer-mode TileLang module."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from . import indices
from .allocate import Allocation
from .instructions import Assign, Branch, Call, Instruction, Let, Loop, Tile, Transfer, tiles
from .terms import INDEX, ZERO, Tensor, Term, literal
from .views import Views, coordinates, slices

_INDENT = "    "
_RESERVED = ("T", "tilelang", "main", "float", "_", *keyword.kwlist)
# These wrap a Python number in the tile's dtype themselves. The others want a traced constant.
_TAKING_NUMBERS = ("vadd", "vsub", "vmul", "vdiv", "vmax", "vmin", "vshl")
# How tightly an expression binds. One that binds less than its place needs gets parentheses.
_CONDITION, _SUM, _PRODUCT, _ATOM = range(4)


@dataclass(frozen=True)
class Parameter:
    """How the lowered kernel declares an argument. A tensor is passed as a view of this form."""

    name: str
    shape: tuple[int, ...] | None
    dtype: str


class Emitter:
    def __init__(self, views: Views, allocation: Allocation) -> None:
        self.views, self.allocation = views, allocation
        self.names: dict[object, str] = {}
        self.taken = set(_RESERVED)

    def name(self, thing: object, wish: str) -> str:
        if thing not in self.names:
            wish = wish if wish.isidentifier() else "value"
            numbered = (f"{wish}_{number}" for number in range(2, len(self.taken) + 3))
            self.names[thing] = next(n for n in (wish, *numbered) if n not in self.taken)
            self.taken.add(self.names[thing])
        return self.names[thing]

    def module(
        self, factory: str, parameters: Sequence[Parameter], core: Term, body: list[Instruction]
    ) -> str:
        declared = [self.declaration(parameter) for parameter in parameters]
        launch = f"with T.Kernel({core.extent}, is_npu=True) as ({self.scalar(core)}, _):"
        allocations = map(self.allocated, dict.fromkeys(self.allocation.homes.values()))
        kernel = [*allocations, "", *self.block(body)] if body else ["T.evaluate(0)"]
        main = ["def main(", *_indented(declared), "):", *_indented([launch, *_indented(kernel)])]
        lines = [
            '"""Lowered from a GPU kernel by tileops-port, for fixed shapes and dtypes."""',
            "",
            "import tilelang",
            "import tilelang.language as T",
            "",
            'ASCEND_MODE = "Developer"',
            "",
            "",
            '@tilelang.jit(target="npuir")',
            f"def {factory}():",
            *_indented(["@T.prim_func", *main, "", "return main"]),
        ]
        return "\n".join(lines) + "\n"

    def declaration(self, parameter: Parameter) -> str:
        name = self.name(parameter.name, parameter.name)
        if parameter.shape is None:
            return f"{name}: T.{parameter.dtype},"
        return f'{name}: T.Tensor({parameter.shape}, "{parameter.dtype}"),'

    def allocated(self, tile: Tile) -> str:
        kind = "shared" if tile in self.allocation.staged else "fragment"
        return f'{self.tile(tile)} = T.alloc_{kind}({tile.shape}, "{tile.dtype}")'

    def tile(self, tile: Tile) -> str:
        home = self.allocation.homes[tile]
        return self.name(home, home.name)

    def block(self, body: list[Instruction]) -> Iterator[str]:
        for instruction in body:
            match instruction:
                case Call(name, inputs, output, keywords):
                    operands = [*(self.operand(name, each) for each in inputs), self.tile(output)]
                    if name == "copy" and tiles(instruction)[0].shape != output.shape:
                        operands[0] += f"[{', '.join(f'0:{size}' for size in output.shape)}]"
                    options = [
                        f"{key}={value!r}".replace("'", '"') for key, value in keywords.items()
                    ]
                    yield f"T.{name}({', '.join(operands + options)})"
                case Transfer():
                    yield self.transfer(instruction)
                case Assign(tile, position, value):
                    yield f"{self.tile(tile)}[{self.listed(position)}] = {self.scalar(value)}"
                case Let(var, value):
                    yield f"{self.scalar(var)} = {self.scalar(value)}"
                case Loop(var, count, inner):
                    yield f"for {self.scalar(var)} in T.serial({self.scalar(count)}):"
                    yield from _indented(list(self.block(inner)))
                case Branch(condition, inner):
                    yield f"if {self.scalar(condition)}:"
                    yield from _indented(list(self.block(inner)))

    def operand(self, call: str, operand: Tile | Term) -> str:
        if isinstance(operand, Tile):
            return self.tile(operand)
        if call in _TAKING_NUMBERS and abs(operand.data) < 2**31:
            return _number(operand)
        return self.scalar(operand)

    def transfer(self, transfer: Transfer) -> str:
        tensor: Tensor = transfer.access.element.data[0]
        found = slices(transfer.access, self.views.shape(tensor))
        assert found is not None
        lengths = dict(lane for _, lane in found if lane)
        # An axis that the tile does not run along is a point, but one axis must be a slice.
        one = literal(1)
        spans = [(start, lane[1] if lane else None) for start, lane in found]
        if not lengths or transfer.tile.shape[-1] == 1:
            spans[-1] = spans[-1][0], one
        axes = (
            self.span(start, length) if length else self.scalar(start) for start, length in spans
        )
        memory = f"{self.name(tensor.name, tensor.name)}[{', '.join(axes)}]"
        tile = self.tile(transfer.tile)
        live = [lengths.get(slot, one) for slot in range(len(transfer.tile.shape))]
        # A whole tile takes the extents of a slice that has its rank, even in another order.
        extents = [length or one for _, length in spans]
        reordered = len(extents) == len(live) and extents != live
        if reordered or tuple(each.data for each in live) != transfer.tile.shape:
            tile += f"[{', '.join(f'0:{self.scalar(each)}' for each in live)}]"
        return f"T.copy({memory}, {tile})" if transfer.inward else f"T.copy({tile}, {memory})"

    def span(self, start: Term, length: Term) -> str:
        if start.op == length.op == "const":
            return f"{start.data}:{start.data + length.data}"
        if start is ZERO:
            return f"0:{self.scalar(length)}"
        return f"{self.scalar(start)} : {self.scalar(start)} + {self.scalar(length, _PRODUCT)}"

    def listed(self, terms: Sequence[Term]) -> str:
        return ", ".join(map(self.scalar, terms))

    def scalar(self, term: Term, place: int = _CONDITION) -> str:
        text, binds = self.expression(term)
        return text if binds >= place else f"({text})"

    def expression(self, term: Term) -> tuple[str, int]:
        match term.op:
            case "const" if term.dtype == INDEX:
                return str(term.data), _ATOM
            case "const":
                return _traced(term), _ATOM
            case "var":
                # Each part of a kernel has its own bound for the one core index.
                return self.name(term.data[:2], term.name), _ATOM
            case "parameter":
                return self.name(term.name, term.name), _ATOM
            case "sum":
                return self.sum(term), _SUM if len(term.args) > 1 or term.data[1] else _PRODUCT
            case "quotient" | "remainder":
                return self.division(term)
            case "mul":
                return " * ".join(self.scalar(arg, _ATOM) for arg in term.args), _PRODUCT
            case "negative":
                factors, constant = indices.linear(term.args[0])
                left = indices.total(item for item in factors.items() if item[1] > 0)
                right = indices.total(((a, -f) for a, f in factors.items() if f < 0), -constant)
                if left.op == "const":
                    left, right = literal(constant), indices.plus(right, constant)
                return f"{self.scalar(left)} < {self.scalar(right)}", _CONDITION
            case "lt":
                return " < ".join(map(self.scalar, term.args)), _CONDITION
            case "and" | "or":
                return f" {term.op} ".join(self.scalar(a, _SUM) for a in term.args), _CONDITION
            case "not":
                return f"not {self.scalar(term.args[0], _SUM)}", _CONDITION
            case "cast":
                dtype = "int32" if term.dtype == INDEX else term.dtype
                if term.args[0].dtype == dtype:
                    return self.expression(term.args[0])
                value = self.scalar(term.args[0])
                if term.dtype == INDEX and not indices.fits(term.args[0], "int32"):
                    # An index that is far out of range must not wrap back into it.
                    value = f"T.min(T.max({value}, T.int64(-{2**31})), T.int64({2**31 - 1}))"
                if term.args[0].dtype == "bool":
                    # The device widens a true bool to -1.
                    value = f"T.Select({value}, 1, 0)"
                    if dtype == "int32":
                        return value, _ATOM
                return f'T.cast({value}, "{dtype}")', _ATOM
            case "element":
                return f"{self.tile(term.data)}[{self.listed(term.args)}]", _ATOM
            case "load":
                tensor, shape = term.data[0], self.views.shape(term.data[0])
                inside = list(map(indices.clamp, coordinates(term, shape), shape))
                return f"{self.name(tensor.name, tensor.name)}[{self.listed(inside)}]", _ATOM
        function = {"min": "min", "max": "max", "select": "Select"}[term.op]
        return f"T.{function}({self.listed(term.args)})", _ATOM

    def sum(self, term: Term) -> str:
        factors, constant = indices.linear(term)
        parts = [
            (factor, self.scalar(atom, _PRODUCT) + (f" * {abs(factor)}" if abs(factor) > 1 else ""))
            for atom, factor in factors.items()
        ]
        parts += [(constant, str(abs(constant)))] if constant else []
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return text[2:] if text[0] == "+" else f"0 {text}"

    def division(self, term: Term) -> tuple[str, int]:
        # The device's scalar division truncates, so the dividend is first made non-negative.
        lift = max(0, -(indices.bounds(term.args[0])[0] // term.data))
        dividend = self.scalar(indices.plus(term.args[0], lift * term.data), _PRODUCT)
        if term.op == "remainder":
            return f"{dividend} % {term.data}", _PRODUCT
        return (
            (f"{dividend} // {term.data} - {lift}", _SUM)
            if lift
            else (f"{dividend} // {term.data}", _PRODUCT)
        )


def _indented(lines: Sequence[str]) -> list[str]:
    return [_INDENT + line if line else line for line in lines]


def _number(constant: Term) -> str:
    """The fewest digits that read back as the same float32."""
    if not isinstance(constant.data, float):
        return str(int(constant.data))
    short = float(str(np.float32(constant.data)))
    # TVM checks the range before it rounds.
    return repr(short if abs(short) <= np.finfo(np.float32).max.item() else constant.data)


def _traced(constant: Term) -> str:
    if math.isinf(constant.data):
        return f'{"-" * (constant.data < 0)}T.infinity("{constant.dtype}")'
    number = 'float("nan")' if math.isnan(constant.data) else _number(constant)
    if constant.dtype in ("float32", "int32", "int64"):
        return f"T.{constant.dtype}({number})"
    return f'T.cast({number}, "{constant.dtype}")'
