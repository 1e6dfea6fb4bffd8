"""Scalar expressions, evaluated for many blocks and loop iterations at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tileops import ir
from tileops.diagnostics import Code
from tileops.npuir import codes, numerics
from tileops.sim.functions import FUNCTIONS
from tileops.sim.numeric import NUMPY, Array, convert, widen
from tileops.sim.numeric import select as blend

_TRUNCATING = {"floordiv": FUNCTIONS["truncdiv"], "floormod": FUNCTIONS["truncmod"]}
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **FUNCTIONS,
    **numerics.COMPARISONS,
    "min": np.minimum,
    "max": np.maximum,
}
_EXACT = {"add", "sub", "mul", "min", "max", "and", "or", *numerics.COMPARISONS}
_WHOLE = {"bool", *ir.dtypes.SIGNED}


class Data(NamedTuple):
    """Values, and a mask of those that are uninitialised or stale: None if none is."""

    values: Array
    stale: Array = None


def either(*masks: Array | None) -> Array | None:
    """The union of stale masks."""
    union = None
    for mask in masks:
        if mask is not None:
            union = mask if union is None else union | mask
    return union


@functools.lru_cache(maxsize=4096)
def _constant(text: str, dtype: str) -> Data:
    number = float(text) if ir.dtypes.is_float(dtype) else int(text)
    return Data(np.asarray(number).astype(NUMPY[dtype])[()])


class Scalars:
    """The variables of a group of blocks. A value has rank 0 if it is the same for all of them."""

    def __init__(self, variables: dict[ir.Var, Data]) -> None:
        self.variables = variables
        # Inside a T.Parallel that the fork vectorises: the expressions that vary in it.
        self.vectorised: Callable[[ir.Expr], bool] = lambda expr: False

    def load(self, load: ir.Load) -> Data:
        raise NotImplementedError

    def report(self, code: Code, message: str) -> None:
        raise NotImplementedError

    def evaluate(self, expr: ir.Expr) -> Data:
        match expr:
            case ir.Var():
                return self.variables[expr]
            case ir.Const(value, dtype):
                return _constant(repr(+value), dtype)
            case ir.Call(op, (left, right)) if op in _EXACT and left.dtype in _WHOLE:
                # Addresses and conditions: most of what is evaluated, and nothing to round.
                a, b = self.evaluate(left), self.evaluate(right)
                stale = a.stale if b.stale is None else either(a.stale, b.stale)
                return Data(_FUNCTIONS[op](a.values, b.values), stale)
            case ir.Call("select" | "Select", args):
                return select(*map(self.evaluate, args))
            case ir.Call(_, args):
                values, masks = zip(*map(self.evaluate, args), strict=True)
                return Data(self._call(expr, values), either(*masks))
            case ir.Cast(value):
                source = self.evaluate(value)
                return Data(self._cast(expr, np.asarray(source.values)), source.stale)
        assert isinstance(expr, ir.Load)
        return self.load(expr)

    def _call(self, call: ir.Call, values: tuple[Any, ...]) -> Array:
        if call.op in _TRUNCATING and ir.dtypes.is_integer(call.dtype):
            left, right = values
            if not np.count_nonzero((left | right) < 0):
                return FUNCTIONS[call.op](left, right)
            if (left % right != np.fmod(left, right)).any():
                self.report(codes.SIGNED_SCALAR, f"`{ir.show(call)}` has a negative operand.")
            return _TRUNCATING[call.op](left, right)
        if call.op == "reinterpret":
            return values[0].view(NUMPY[call.dtype])
        function = _FUNCTIONS[call.op]
        if call.op == "rsqrt" and self.vectorised(call):
            function = numerics.estimated_rsqrt
        return convert(function(*map(widen, values)), call.dtype)

    def _cast(self, cast: ir.Cast, value: Array) -> Array:
        if self.vectorised(cast):
            return numerics.cast(value.view(numerics.storage(cast.value.dtype)), cast.dtype)
        if value.dtype.kind in "bu" and cast.dtype in ir.dtypes.SIGNED:
            signed = (
                -value.astype(np.int8) if value.dtype == bool else value.view(f"i{value.itemsize}")
            )
            if value.dtype == bool or value.itemsize < ir.dtypes.item_bytes(cast.dtype):
                if (signed < 0).any():
                    self.report(codes.SIGNED_SCALAR, f"`{ir.show(cast)}` extends the top bit.")
                value = signed
        return convert(value, cast.dtype)


def select(condition: Data, chosen: Data, otherwise: Data) -> Data:
    """A stale element that is not chosen leaves no trace."""
    stale = None
    if chosen.stale is not None or otherwise.stale is not None:
        arms = (False if arm.stale is None else arm.stale for arm in (chosen, otherwise))
        stale = np.where(condition.values, *arms)
    values = blend(condition.values, chosen.values, otherwise.values)
    return Data(values, either(condition.stale, stale))
