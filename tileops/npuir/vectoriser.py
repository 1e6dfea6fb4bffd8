"""`T.Parallel` as the fork compiles it: vector operations on hidden tiles, or serial loops."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tileops import ir
from tileops.npuir.loops import Nest, uses

_OPERATIONS = {
    **{name: f"v{name}" for name in ("add", "sub", "mul", "div", "min", "max")},
    **{name: f"v{name}" for name in ("exp", "sqrt", "rsqrt", "abs", "sigmoid")},
    **dict.fromkeys(ir.build.COMPARISONS, "vcmp"),
    "log": "vln",
    "select": "vselect",
    "floordiv": "vdiv",
}
_TAKE_SCALAR = {"vadd", "vsub", "vmul", "vdiv", "vmin", "vmax", "vcmp"}


def lower_parallels(body: ir.Body) -> ir.Body:
    """Outermost first, since a nest is judged as a whole."""
    lowered: list[ir.Stmt] = []
    for statement in body:
        if isinstance(statement, ir.Parallel):
            lowered += _lowered(Nest.deepening(statement)[-1], statement.location)
        else:
            suites: dict[str, Any] = {
                n: lower_parallels(s) for n, s in vars(statement).items() if n in ir.SUITES
            }
            lowered.append(replace(statement, **suites))
    return tuple(lowered)


def _lowered(nest: Nest, location: ir.Location) -> list[ir.Stmt]:
    store = nest.body[0] if nest.obstacle is None else None
    if isinstance(store, ir.Store):
        return _Vectoriser(nest, store).statements
    body = lower_parallels(nest.body)
    for var, extent in zip(reversed(nest.variables), reversed(nest.stops), strict=True):
        body = (ir.For(var, ir.const(0), extent, body, location=location),)
    return list(body)


class _Vectoriser:
    """Gives each sub-expression a tile as large as the nest, with the store's unit axes."""

    def __init__(self, nest: Nest, store: ir.Store) -> None:
        self.nest = nest
        axes = tuple(map(nest.axis_variable, store.indices))
        in_order = tuple(filter(None, axes)) == nest.variables
        self.axes = axes if in_order else nest.variables
        self.shape = self.extents(nest.variables)
        self.location = store.location
        self.statements: list[ir.Stmt] = []
        self.emit("copy", self.tile(store.value), self.region(store.buffer, store.indices))

    def extents(self, varying: Collection[ir.Var]) -> tuple[ir.Expr, ...]:
        stops = dict(zip(self.nest.variables, self.nest.stops, strict=True))
        return tuple(stops[var] if var and var in varying else ir.const(1) for var in self.axes)

    def emit(self, name: str, *operands: ir.Region | ir.Expr, **attributes: object) -> None:
        written = (len(operands) - 1,)
        operation = ir.TileOp(name, operands, attributes, written, location=self.location)
        self.statements.append(operation)

    def computed(
        self,
        dtype: str,
        name: str,
        *inputs: ir.Region | ir.Expr,
        shape: tuple[ir.Expr, ...] = (),
        **attributes: Any,
    ) -> ir.Region:
        output = ir.whole(ir.Buffer("hidden", shape or self.shape, dtype, "shared"))
        self.statements.append(ir.Allocate(output.buffer, location=self.location))
        self.emit(name, *inputs, output, **attributes)
        return output

    def region(self, buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> ir.Region:
        extents = dict(zip(self.nest.variables, self.nest.stops, strict=True))
        starts = ir.substitute(indices, dict.fromkeys(extents, ir.const(0)))
        axes = map(self.nest.axis_variable, indices)
        return ir.Region(buffer, starts, tuple(extents[v] if v else ir.const(1) for v in axes))

    def tile(self, value: ir.Expr) -> ir.Region:
        varying = uses(value, self.nest.variables)
        if not varying:
            return self.computed(value.dtype, "vbrc", value)
        match value:
            case ir.Var():
                strides = tuple(ir.const(int(var is value)) for var in self.axes)
                return self.computed(value.dtype, "arange", strides=strides, offset=ir.const(0))
            case ir.Load(buffer, indices):
                return self.loaded(self.region(buffer, indices), varying)
            case ir.Cast(operand, dtype):
                return self.computed(dtype, "vcast", self.tile(operand), round_mode="rint")
            case ir.Call("neg", (operand,)):
                return self.tile(ir.call("mul", operand, ir.const(-1, value.dtype)))
            case ir.Call("floormod", (left, right)):
                quotient = ir.call("floordiv", left, right)
                return self.tile(ir.call("sub", left, ir.call("mul", quotient, right)))
        assert isinstance(value, ir.Call)
        name = _OPERATIONS[value.op]
        first, *others = value.args
        if value.op in ("add", "mul") and not uses(first, self.nest.variables):
            first, others = others[0], [first]
        inputs = [self.tile(first), *(self.second(other, name) for other in others)]
        attributes: dict[str, Any] = {"cmp_mod": value.op} if name == "vcmp" else {}
        return self.computed(value.dtype, name, *inputs, **attributes)

    def second(self, value: ir.Expr, operation: str) -> ir.Region | ir.Expr:
        scalar = operation in _TAKE_SCALAR and not uses(value, self.nest.variables)
        return value if scalar else self.tile(value)

    def loaded(self, region: ir.Region, varying: set[ir.Var]) -> ir.Region:
        dtype, shape = region.buffer.dtype, self.extents(varying)
        on_chip = region.extents == shape and region.buffer.scope != "global"
        staged = region if on_chip else self.computed(dtype, "copy", region, shape=shape)
        return staged if shape == self.shape else self.computed(dtype, "vbrc", staged)
