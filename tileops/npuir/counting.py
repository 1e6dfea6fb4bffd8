"""The bytes and operations that the machine would count for a kernel, without running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tileops import ir
from tileops.npuir import numerics
from tileops.npuir.mode import Mode
from tileops.npuir.runs import Runs, executions, own_parts
from tileops.npuir.shapes import effective_operands, gemm_depth
from tileops.sim.counts import Counts

# These count as one operation for each element of their destination.
_ARITHMETIC = {*numerics.ELEMENTWISE, "vshr", "vcmp", "vselect", "vcast", "cumsum"}


def count(kernel: ir.Kernel, launches: Sequence[Mapping[str, Any]], mode: Mode) -> Counts:
    """The sum over launches, each given by its scalar parameters and dynamic sizes by name."""
    counts = Counts()
    for statement, runs in executions(kernel, launches):
        loads = (part for part in own_parts(statement) if isinstance(part, ir.Load))
        counts.bytes_read += sum(_moved(runs, load.buffer, 1) for load in loads)
        if isinstance(statement, ir.Store):
            counts.bytes_written += _moved(runs, statement.buffer, 1)
        elif isinstance(statement, ir.TileOp):
            counts += _operation(runs, statement, mode)
    return counts


def _operation(runs: Runs, op: ir.TileOp, mode: Mode) -> Counts:
    counts, operands = Counts(), enumerate(effective_operands(op, mode))
    regions = {at: each for at, each in operands if isinstance(each, ir.Region)}
    sizes = {at: runs.elements(region.extents) for at, region in regions.items()}
    for at, region in regions.items():
        moved = _moved(runs, region.buffer, sizes[at])
        counts.bytes_written += moved * (at in op.written)
        counts.bytes_read += moved * (at not in op.written)
    if op.op == "gemm":
        counts.operations = runs.total(2 * sizes[2] * runs.elements([gemm_depth(op)]))
    elif op.op == "reduce":
        counts.operations = runs.total(sizes[0])
    elif op.op in _ARITHMETIC:
        counts.operations = runs.total(sizes[len(op.operands) - 1])
    return counts


def _moved(runs: Runs, buffer: ir.Buffer, elements: Any) -> int:
    is_global = buffer.scope == "global"
    return runs.total(elements) * ir.dtypes.item_bytes(buffer.dtype) if is_global else 0
