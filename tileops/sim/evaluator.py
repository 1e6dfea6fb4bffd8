"""Expressions and memory accesses, for all lanes at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tileops import ir
from tileops.diagnostics import Code, DiagnosticError

from . import affine, functions, numeric
from .affine import Affine, Integer
from .codes import OUTSIDE_TILE
from .counts import Counts
from .lanes import BLOCK, THREAD, Lanes
from .memory import Mask, both, inverse, simplest
from .numeric import NUMPY, Array
from .plan import PRIVATE
from .storage import Storage

# Values of these types may be Python integers or `Affine`. All others are arrays.
_INDEX_RANGES = {dtype: ir.dtypes.integer_range(dtype) for dtype in ("int32", "int64")}


class Evaluator:
    def __init__(self, location: ir.Location) -> None:
        self.location = location
        self.lanes = Lanes(2, 1, 1)
        self.values: dict[ir.Var, Any] = {}
        self.storage: dict[ir.Buffer, Storage] = {}
        self.counts = Counts()
        self.generators: dict[int, np.random.Generator] = {}
        # The branches whose arms run as strands, and a block's arrivals at each barrier so far.
        self.divergent: frozenset[ir.Stmt] = frozenset()
        self.arrivals: Counter[Any] = Counter()
        self._shapes: dict[ir.Buffer, list[int]] = {}

    def fail(self, code: Code, message: str) -> NoReturn:
        raise DiagnosticError(code.at(message, self.location.file, self.location.line))

    def evaluate(self, node: Any) -> Any:
        kind = type(node)
        if kind is ir.Var:
            return self.values[node]
        if kind is ir.Const:
            return constant(node.value, node.dtype)
        if kind is ir.Call:
            return self.call(node)
        if kind is ir.Load:
            return self.load(node.buffer, [self.integer(index) for index in node.indices])
        return self.cast(self.evaluate(node.value), node.value.dtype, node.dtype)

    def array(self, node: ir.Expr) -> Array:
        return as_array(self.evaluate(node), node.dtype)

    def integer(self, node: ir.Expr) -> Integer:
        value = self.evaluate(node)
        return value if type(value) in (int, Affine) or value.size > 1 else int(value.item())

    def snapshot(self, node: ir.Expr) -> Any:
        """A value that later stores leave alone, although a load may be a view."""
        value = self.evaluate(node)
        return value.copy() if isinstance(value, np.ndarray) and value.base is not None else value

    def condition(self, node: ir.Expr) -> Mask:
        return simplest(self.snapshot(node))

    def cast(self, value: Any, source: str, target: str) -> Any:
        if target in _INDEX_RANGES and type(value) in (int, Affine) and _fits(value, "int32"):
            return value
        return numeric.convert(as_array(value, source), target)

    def call(self, node: ir.Call) -> Any:
        op, dtype = node.op, node.args[0].dtype
        if op == "select":
            return self.select(*node.args)
        if op in ("and", "or"):
            return self.connect(op, *node.args)
        operands = [self.evaluate(arg) for arg in node.args]
        if dtype in _INDEX_RANGES and (result := _symbolic(op, operands, dtype)) is not None:
            return result
        return functions.apply(op, [as_array(each, dtype) for each in operands], node.dtype)

    def select(self, test: ir.Expr, chosen: ir.Expr, otherwise: ir.Expr) -> Any:
        condition = self.condition(test)
        if type(condition) is bool:
            return self.evaluate(chosen if condition else otherwise)
        arms = self.guarded(chosen, condition), self.guarded(otherwise, ~condition)
        return numeric.select(condition, *arms)

    def connect(self, op: str, left: ir.Expr, right: ir.Expr) -> Array:
        first = self.condition(left)
        undecided = first if op == "and" else inverse(first)
        if type(first) is bool:
            return self.evaluate(right) if undecided else np.bool_(first)
        second = simplest(self.guarded(right, undecided))
        if type(second) is bool:
            return first if second == (op == "and") else np.bool_(second)
        return functions.FUNCTIONS[op](first, second)

    def guarded(self, node: ir.Expr, mask: Mask) -> Array:
        """An operand that only the lanes in `mask` evaluate."""
        if type(node) in (ir.Const, ir.Var):
            return self.array(node)
        with self.lanes.restricted(mask):
            return self.array(node)

    def shape(self, buffer: ir.Buffer) -> list[int]:
        if buffer not in self._shapes:
            self._shapes[buffer] = [self.lanes.greatest(self.integer(n)) for n in buffer.shape]
        return self._shapes[buffer]

    def locate(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> tuple[Integer, Mask]:
        """The offsets in the buffer, and the lanes for which they are in range."""
        shape = self.shape(buffer)
        offset, stride = 0, 1
        for index, size in zip(reversed(indices), reversed(shape), strict=True):
            offset = affine.add(offset, index, stride)
            stride *= size
        # TileLang deals a parallel loop out by its fragment's layout, so that the iterations
        # outside the fragment go to no thread.
        if buffer.scope == "global" or (buffer.scope == "fragment" and len(self.lanes.axes) > 2):
            valid = True
            for index, size in zip(indices, shape, strict=True):
                valid = both(valid, _within(index, size))
            return offset, valid
        valid = _within(offset, stride)
        if valid is not True and both(self.lanes.mask, inverse(valid)) is not False:
            self.fail(OUTSIDE_TILE, f"an access is outside `{buffer.name}`, of shape {shape}")
        return offset, valid

    def traffic(self, buffer: ir.Buffer, offset: Integer, mask: Mask) -> int:
        """Bytes that an access moves. Lanes of a block that repeat an address share it."""
        if buffer.scope != "global":
            return 0
        shape = affine.shape(offset, self.lanes.rank)
        shape[BLOCK] = self.lanes.axes[BLOCK].extent
        return self.lanes.count(mask, shape) * ir.dtypes.item_bytes(buffer.dtype)

    def load(self, buffer: ir.Buffer, indices: Sequence[Integer]) -> Array:
        """A load from outside a global buffer gives zero."""
        offset, valid = self.locate(buffer, indices)
        zero = NUMPY[buffer.dtype].type(0)
        if valid is False:
            return zero
        active = both(self.lanes.mask, valid)
        self.counts.bytes_read += self.traffic(buffer, offset, active)
        memory, origin = self.storage[ir.owner(buffer)].view(buffer.dtype)
        value = memory.read(affine.add(offset, origin) if origin else offset, valid is True)
        if valid is True or self.lanes.count(active) == self.lanes.count(self.lanes.mask):
            return value
        return numeric.select(valid, value, zero)

    def store(self, buffer: ir.Buffer, indices: Sequence[Integer], value: Array) -> None:
        """A store outside a global buffer is dropped."""
        offset, valid = self.locate(buffer, indices)
        active = both(self.lanes.mask, valid)
        if active is False:
            return
        self.counts.bytes_written += self.traffic(buffer, offset, active)
        storage = self.storage[ir.owner(buffer)]
        shared_so_far = buffer.scope in PRIVATE and not storage.has(THREAD)
        if shared_so_far and any(map(self.lanes.varies_by_thread, (offset, value, active))):
            storage.replicate(self.lanes.axes[THREAD])
        memory, origin = storage.view(buffer.dtype)
        memory.write(affine.add(offset, origin) if origin else offset, value, active, valid is True)

    def allocate(self, buffer: ir.Buffer) -> None:
        axes = self.lanes.axes[:1]
        if buffer.scope in PRIVATE:
            # Threads share one copy until they store different values.
            axes += [affine.Axis(THREAD, 1, self.lanes.rank), *self.lanes.axes[2:]]
        size = math.prod(self.shape(buffer))
        self.storage[buffer] = Storage.allocate(buffer, size, axes, self.lanes.rank)


def constant(value: Any, dtype: str) -> Any:
    return value if dtype in _INDEX_RANGES else NUMPY[dtype].type(value)


def as_array(value: Any, dtype: str) -> Array:
    if type(value) is Affine:
        value = affine.dense(value)
    if type(value) is int:
        return NUMPY[dtype].type(ir.dtypes.wrap(value, dtype))
    return value.astype(NUMPY[dtype], copy=False)


def _fits(value: Integer, dtype: str) -> bool:
    least, most = affine.bounds(value)
    return _INDEX_RANGES[dtype][0] <= least and most <= _INDEX_RANGES[dtype][1]


def _symbolic(op: str, operands: list[Any], dtype: str) -> Any:
    """The result of an operator on indices, if it can be had without spelling out every lane."""
    kinds = set(map(type, operands))
    if op in affine.RING and (kinds == {int} or Affine in kinds):
        result = affine.RING[op](*operands)
        if type(result) is int:
            return ir.dtypes.wrap(result, dtype)
        # Steps beyond the type's range are hashing, not indexing, and must wrap.
        if result is not None and all(abs(step) < 2**31 for step in result.steps.values()):
            return result if type(result.base) is not int or abs(result.base) < 2**62 else None
    elif op in affine.ORDERED and kinds <= {int, Affine}:
        exact = all(type(each) is int or _fits(each, dtype) for each in operands)
        return affine.ORDERED[op](*operands) if exact else None
    return None


def _within(index: Integer, size: int) -> Mask:
    least, most = affine.bounds(index)
    if least >= 0 and most < size:
        return True
    if most < 0 or least >= size:
        return False
    # A negative index is a huge unsigned one.
    return simplest(affine.dense(index).view(np.uint64) < size)
