"""Which `T.v*` call computes what, and the rewriting of a body until each map is one call."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod

from tileops.ir import dtypes
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import apply, constant
from tileops.lower.terms.nodes import INDEX, ZERO, Apply, Cast, Const, Select, Term, find, variable
from tileops.lower.tiles.nodes import (
    ANONYMOUS,
    Assign,
    Body,
    Branch,
    Buffering,
    Element,
    Instruction,
    Loop,
    Map,
    Ramp,
    Reduction,
    Scan,
    Shape,
    Tile,
    Transpose,
    Whole,
    tiles,
    whole,
)
from tileops.npuir.casts import cast_route
from tileops.npuir.schema import Support
from tileops.npuir.table import OPERATIONS

Computation = Map | Reduction | Scan | Transpose

_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq"}
_COMMUTATIVE = ("add", "mul", "max", "min", "and", "or", "bitwise_and", "bitwise_or", "bitwise_xor")
_BROADCASTING = ("add", "sub", "mul", "div", "max", "min")
_TAKING_SCALARS = (*_BROADCASTING, *_MIRRORED, *_MIRRORED.values(), "shift_left", "shift_right")
_REDUCE_MODES = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "bitwise_or": "ori"}
_CALLS: dict[str, tuple[str, dict[str, object]]] = {
    **{op: (f"v{op}", {}) for op in (*_BROADCASTING, "and", "or", "not", "exp", "sqrt", "abs")},
    **{f"bitwise_{op}": (f"v{op}", {}) for op in ("and", "or", "xor", "not")},
    **{op: ("vcmp", {"cmp_mod": op}) for op in ("lt", "le", "eq", "gt", "ge")},
    **{op: ("vcast", {"round_mode": op}) for op in ("floor", "ceil", "trunc", "round")},
    "nearbyint": ("vcast", {"round_mode": "rint"}),
    "log": ("vln", {}),
    "shift_left": ("vshl", {}),
    "shift_right": ("vshr", {"round": False}),
}


@dataclass(frozen=True)
class Call:
    """`T.<name>(*inputs, output, **keywords)`"""

    name: str
    inputs: tuple[Term, ...]
    keywords: Mapping[str, object] = field(default_factory=dict)


def call_for(instruction: Computation) -> Call:
    """The instruction must be legal."""
    match instruction:
        case Reduction(_, source, by, axis):
            return Call(
                "reduce", (whole(source),), {"dims": [axis], "reduce_mode": _REDUCE_MODES[by]}
            )
        case Scan(_, source, _, axis):
            return Call("cumsum", (whole(source),), {"dim": axis})
        case Transpose(_, source):
            return Call("transpose", (whole(source),), {"permutation": [1, 0]})
        case Map(_, value) if is_reshape(instruction):
            return Call("reshape", (value,))
        case Map(tile, Whole(source) as value) if source.shape >= tile.shape:
            return Call("copy", (value,))
        case Map(_, Ramp()):
            return Call("arange", (), {"strides": [1], "offset": 0})
        case Map(_, Cast(Whole() as source, dtype)):
            # The device rounds by default, where a GPU truncates.
            truncates = dtypes.is_float(source.dtype) and dtypes.is_integer(dtype)
            return Call("vcast", (source,), {"round_mode": "trunc"} if truncates else {})
        case Map(_, Select() as value):
            return Call("vselect", value.args)
        case Map(_, Apply(op, operands)):
            return Call(_CALLS[op][0], operands, _CALLS[op][1])
    return Call("vbrc", (instruction.value,))


def is_reshape(step: Map) -> bool:
    return isinstance(step.value, Whole) and len(step.value.tile.shape) < len(step.tile.shape)


def runs_by_element(instruction: Instruction) -> str | None:
    """What a legal instruction does at scalar speed, though its text has no loop over elements."""
    if not isinstance(instruction, Computation):
        return None
    call, dtype = call_for(instruction), tiles(instruction)[0].dtype
    slow = OPERATIONS[call.name].support(dtype, variant_of(call)) is Support.SCALAR_LOOP
    return f"`T.{call.name}` on {dtype} is compiled to run" if slow else None


def variant_of(call: Call) -> str:
    """Which of the table's variants of its operation a call is."""
    if call.name == "cumsum":
        (source,) = find(Whole, *call.inputs)
        return "last" if call.keywords["dim"] == len(source.tile.shape) - 1 else ""
    if call.name in ("vshl", "vshr"):
        return "" if isinstance(call.inputs[1], Whole) else "scalar"
    return str(call.keywords.get("cmp_mod") or call.keywords.get("reduce_mode", ""))


def is_serial_scan(instruction: Instruction) -> bool:
    """The only scan that the dialect has is a sum. Any other goes by rows, or else by elements."""
    match instruction:
        case Scan(tile, _, by, axis):
            return by != "add" and axis == len(tile.shape) - 1
    return False


def by_rows(instruction: Instruction) -> str | None:
    """The call that makes each row of a legal scan, if the dialect lacks that scan."""
    if not isinstance(instruction, Scan) or instruction.by == "add":
        return None
    return _CALLS["mul" if instruction.by == "chain" else instruction.by][0]


def legalised(body: Body, buffering: Buffering) -> Body:
    """If frugal, a tile of one constant is made at each use, and so lives less long."""
    legaliser = _Legaliser(hoisting=buffering != "frugal")
    for instruction in body:
        legaliser.add(instruction)
    return legaliser.outermost


class _Legaliser:
    def __init__(self, hoisting: bool) -> None:
        self.hoisting = hoisting
        self.outermost: Body = []
        self.body = self.outermost
        self.constants: dict[tuple[Term, Shape], Tile] = {}

    def add(self, instruction: Instruction) -> None:
        match instruction:
            case Loop() | Branch():
                outer, self.body = self.body, []
                for each in instruction.body:
                    self.add(each)
                outer.append(replace(instruction, body=self.body))
                self.body = outer
            case Map(tile, value):
                self.map(tile, value)
            case Scan() if is_serial_scan(instruction):
                self.body += _by_elements(instruction)
            case _:
                self.body.append(instruction)

    def emit(self, tile: Tile, value: Term) -> Whole:
        self.body.append(Map(tile, value))
        return whole(tile)

    def map(self, tile: Tile, value: Term) -> Whole:
        if prod(tile.shape) == 1 and _is_an_element(value):
            # The fork takes a bare element for a tile, and a broadcast must have an axis to repeat.
            self.body.append(Assign(tile, (ZERO,) * len(tile.shape), value))
            return whole(tile)
        match value:
            case Ramp() if len(tile.shape) > 1:
                # An arange of more than one axis runs at scalar speed.
                line = replace(tile, name="ramp", shape=(prod(tile.shape),))
                return self.emit(tile, self.emit(line, value))
            case Cast(source, dtype) if find(Whole, source):
                return self.convert(tile, self.operand(source, tile.shape), dtype)
            case Apply(op, (left, right)):
                return self.binary(tile, op, left, right)
            case Select(Whole(mask)) if tile.dtype == "int64" and _repeats(mask, tile) > 1:
                # The compiler fails on this choice if its mask is repeated along two axes at once.
                axis = next(at for at, n in enumerate(mask.shape) if n != tile.shape[at])
                wider = (*tile.shape[: axis + 1], *mask.shape[axis + 1 :])
                return self.map(
                    tile, value.having([self.operand(whole(mask), wider), *value.args[1:]])
                )
            case Apply() | Select():
                operands = [self.operand(each, tile.shape) for each in value.args]
                return self.emit(tile, value.having(operands))
        return self.emit(tile, value)

    def operand(self, value: Term, shape: Shape) -> Whole:
        """The value as a tile of exactly this shape."""
        if isinstance(value, Const) and self.hoisting:
            # The back end would hoist the fill anyway, and this way its memory is counted.
            if (value, shape) not in self.constants:
                tile = Tile("zeros" if value.value == 0 else "constant", shape, value.dtype)
                self.constants[value, shape] = tile
                self.outermost.append(Map(tile, value))
            return whole(self.constants[value, shape])
        if isinstance(value, Whole) and value.tile.shape == shape:
            return value
        name = value.tile.name if isinstance(value, Whole) else ANONYMOUS[value.dtype == "bool"]
        return self.map(Tile(name, shape, value.dtype), value)

    def binary(self, tile: Tile, op: str, left: Term, right: Term) -> Whole:
        if op in ("lt", "le") and left.dtype == "int32":
            # Of the comparisons of integers, only equality is a vector instruction.
            larger = Apply("max", (left, right), "int32")
            equal = Apply("eq", (larger, left if op == "lt" else right), "bool")
            return self.map(tile, Apply("not", (equal,), "bool") if op == "lt" else equal)
        if isinstance(left, Const) or (isinstance(left, Whole) and left.tile.shape != tile.shape):
            if op in _COMMUTATIVE or op in _MIRRORED:
                op, left, right = _MIRRORED.get(op, op), right, left
            elif op == "sub" and isinstance(left, Const):
                negated = Apply("mul", (right, constant(-1, tile.dtype)), tile.dtype)
                return self.binary(tile, "add", negated, left)
        # The fork passes an operand of one element as a scalar. What refuses one works on two.
        if op not in _TAKING_SCALARS and prod(tile.shape) == 1:
            pair = replace(tile, shape=(*tile.shape[:-1], 2))
            return self.emit(tile, self.binary(pair, op, left, right))
        first = self.operand(left, tile.shape)
        taken = _TAKING_SCALARS if isinstance(right, Const) else _BROADCASTING
        if op not in taken or not isinstance(right, Const | Whole):
            right = self.operand(right, tile.shape)
        return self.emit(tile, Apply(op, (first, right), tile.dtype))

    def convert(self, tile: Tile, source: Whole, dtype: str) -> Whole:
        route = cast_route(source.dtype, dtype)
        if (source.dtype, dtype) == ("float16", "int64"):
            # The way through int32 holds every finite half, but would stop an infinity short.
            route = ("float32", "int64")
        assert route
        for step in route[:-1]:
            source = self.emit(source.tile.converted(step), Cast(source, step))
        return self.emit(tile, Cast(source, dtype))


def _repeats(source: Tile, target: Tile) -> int:
    """Along how many axes a broadcast repeats its source."""
    is_aligned = len(source.shape) == len(target.shape)
    return sum(map(operator.ne, source.shape, target.shape)) if is_aligned else 0


def _is_an_element(value: Term) -> bool:
    """Apart from casts between an index and int32, which are no operation."""
    match value:
        case Cast(inner, dtype) if {inner.dtype, dtype} == {INDEX, "int32"}:
            return _is_an_element(inner)
    return isinstance(value, Element)


def _by_elements(scan: Scan) -> Body:
    *rows, length = scan.tile.shape
    column = variable("column", "#scan", length - 1)
    lanes = [variable("row", f"#scan{axis}", size) for axis, size in enumerate(rows)]
    before, after = (
        Element(scan.tile, (*(indices.plus(lane, 0) for lane in lanes), at), scan.tile.dtype)
        for at in (column, indices.plus(column, 1))
    )
    step: Instruction = Assign(scan.tile, after.at, apply(scan.by, before, after))
    # The rows go inside, so that no step has to wait for the one just before it.
    for var in (*(lane for lane in reversed(lanes) if lane.extent > 1), column):
        step = Loop(var, Const(var.extent), [step])
    return [Map(scan.tile, whole(scan.source)), step]
