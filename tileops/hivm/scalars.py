"""Scalar expressions, in the arith and math dialects."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import ml_dtypes
import numpy as np

from tileops import ir
from tileops.hivm.builder import Builder, Index, Value
from tileops.ir import dtypes

# Operator -> its spelling on integers and on floats. The fork's floor division truncates.
_BINARY = {
    "add": ("addi", "addf"),
    "sub": ("subi", "subf"),
    "mul": ("muli", "mulf"),
    "div": ("divsi", "divf"),
    "floordiv": ("divsi", "divf"),
    "truncdiv": ("divsi", "divf"),
    "floormod": ("remsi", "remf"),
    "truncmod": ("remsi", "remf"),
    "min": ("minsi", "minimumf"),
    "max": ("maxsi", "maximumf"),
    "and": ("andi", "andi"),
    "or": ("ori", "ori"),
}
_COMPARISONS = {
    "eq": ("cmpi eq", "cmpf oeq"),
    "ne": ("cmpi ne", "cmpf one"),
    **{order: (f"cmpi s{order}", f"cmpf o{order}") for order in ("lt", "le", "gt", "ge")},
}
# The only functions that the fork can compute on a scalar.
_FUNCTIONS = ("exp", "exp2", "log", "log2")

_FLOAT_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


class Scalars:
    """Renders expressions. `load` reads an element, which is the business of whoever has tiles."""

    def __init__(self, builder: Builder, load: Callable[[ir.Load], Value]) -> None:
        self.builder = builder
        self.load = load
        self.variables: dict[ir.Var, Value] = {}

    def value(self, expression: ir.Expr) -> Value:
        match expression:
            case ir.Const(number, dtype):
                return self.constant(number, self.builder.element(dtype))
            case ir.Var():
                return self.variables[expression]
            case ir.Load():
                return self.load(expression)
            case ir.Cast(operand, dtype):
                return self._cast(operand, dtype)
        assert isinstance(expression, ir.Call)
        return self._call(expression)

    def constant(self, number: float, kind: str) -> Value:
        literal = str(int(number)) if kind not in _FLOAT_TYPES else _float_bits(number, kind)
        return self.builder.define(f"arith.constant {literal} : {kind}", kind)

    def index(self, expression: ir.Expr) -> Value:
        value = self.value(expression)
        return self.builder.define(f"arith.index_cast {value} : {value.type} to index", "index")

    def indices(self, expressions: Iterable[ir.Expr]) -> list[Index]:
        """Literals where the expressions are constant, since those become part of a type."""
        return [self.index(e) if (n := ir.as_int(e)) is None else n for e in expressions]

    def _cast(self, operand: ir.Expr, dtype: str) -> Value:
        if dtype == "bool":
            return self.value(ir.call("ne", operand, ir.const(0, operand.dtype)))
        value, kind = self.value(operand), self.builder.element(dtype)
        if value.type == kind:
            return value
        widens = operand.dtype == "bool" or dtypes.BITS[dtype] > dtypes.BITS[operand.dtype]
        match dtypes.is_float(operand.dtype), dtypes.is_float(dtype):
            case True, True if dtypes.BITS[dtype] == dtypes.BITS[operand.dtype]:
                return self._cast(ir.Cast(operand, "float32"), dtype)
            case True, True:
                name = "extf" if widens else "truncf"
            case True, False:
                name = "fptosi"
            case False, True:
                name = "uitofp" if operand.dtype == "bool" else "sitofp"
            case _:
                name = "extsi" if widens else "trunci"
        return self.builder.define(f"arith.{name} {value} : {value.type} to {kind}", kind)

    def _call(self, call: ir.Call) -> Value:
        first = call.args[0]
        if call.op == "neg":
            return self._call(ir.Call("mul", (first, ir.const(-1, call.dtype)), call.dtype))
        if call.op == "not":
            return self._call(ir.Call("eq", (first, ir.const(False)), "bool"))
        is_float = dtypes.is_float(first.dtype)
        if call.op in _BINARY:
            name = f"arith.{_BINARY[call.op][is_float]}"
        elif call.op in _COMPARISONS:
            name = f"arith.{_COMPARISONS[call.op][is_float]},"
        elif call.op in _FUNCTIONS:
            name = f"math.{call.op}"
        elif call.op == "Select":
            name = "arith.select"
        else:
            self.builder.refuse(f"the fork has no scalar form of `{call.op}`.")
        values = [self.value(argument) for argument in call.args]
        text = f"{name} {', '.join(map(str, values))} : {values[-1].type}"
        return self.builder.define(text, self.builder.element(call.dtype))


def _float_bits(number: float, kind: str) -> str:
    # Hexadecimal is the one spelling that MLIR has for infinities and NaN.
    with np.errstate(over="ignore"):
        rounded = np.array(number, _FLOAT_TYPES[kind])
    return f"0x{int(rounded.view(f'u{rounded.itemsize}')):X}"
