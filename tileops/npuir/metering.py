"""What a traced npuir kernel asks of the chip, for the cost model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tileops import ir
from tileops.cost import work
from tileops.cost.work import Core, Demand, Kind, Work
from tileops.npuir.grids import launch_of
from tileops.npuir.mode import Mode
from tileops.npuir.runs import Runs, executions, own_parts
from tileops.npuir.schema import Form, Support
from tileops.npuir.shapes import effective_operands, gemm_depth
from tileops.npuir.table import BINARY, OPERATIONS
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE, TargetSoc
from tileops.npuir.units import Unit, labelled_unit
from tileops.npuir.vectoriser import lower_parallels

_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*BINARY, "vxor", "vselect", "vexp", "vln", "vsqrt", "vrsqrt"), "binary"),
    **dict.fromkeys(("vdiv", "vrec"), "division"),
    **dict.fromkeys(("transpose", "gather", "flip", "interleave", "deinterleave"), "shuffle"),
}
# Past these, a sample stands for the rest.
_MOST_RUNS, _MOST_LAUNCHES = 1 << 14, 16


def vector_demand(
    name: str, shapes: Sequence[Sequence[Any]], dtypes: Sequence[str], variant: str = ""
) -> Demand:
    """Of `T.<name>` on tiles of these shapes and dtypes, the output last."""
    row = OPERATIONS[name]
    *leading, columns = max(shapes, key=lambda shape: np.max(np.prod(shape, axis=0)))
    rows = np.prod(leading, axis=0)
    if name == "arange" or row.support(dtypes[0], variant) is Support.SCALAR_LOOP:
        return work.scalar_operations(rows * columns)
    if name == "reshape":
        return {}
    bits = max(ir.dtypes.BITS[dtype] for dtype in dtypes)
    if name == "cumsum":
        # Each row waits for the one before it.
        one = work.vector_instruction("binary", 1, columns, bits, by_row=True)
        return {field: amount * rows for field, amount in one.items()}
    # An operand that lacks the last axis is spread along it, or is what is left of it.
    across = len(shapes) > 1 and any(np.all(shape[-1] == 1) for shape in shapes)
    kind = _KINDS.get(name, "simple")
    if row.form is Form.REDUCTION:
        kind = "reduction" if across else "binary"
    elif name in BINARY and kind == "binary" and len(shapes) == 2:
        kind = "simple"
    return work.vector_instruction(kind, rows, columns, bits, across and bool(np.any(columns > 1)))


def measure(
    kernel: ir.Kernel,
    launches: Sequence[Mapping[str, Any]],
    mode: Mode,
    target: TargetSoc,
    cached: Container[str] = (),
) -> Work:
    """The mean over launches. The tensors named in `cached` stay in L2 from one to the next."""
    kernel = replace(kernel, body=lower_parallels(kernel.body))
    launches = launches[:: -(-len(launches) // _MOST_LAUNCHES)]
    is_vector = labelled_unit(kernel, mode) is Unit.VECTOR
    cores = target.vector_cores if is_vector else target.cube_cores
    meter, blocks = _Meter(kernel, mode, cores), 0
    for statement, runs in executions(kernel, launches, cores, _MOST_RUNS):
        if isinstance(statement, ir.Launch):
            blocks += runs.total(-(-runs.each(statement.grid[0]) // cores))
        meter.statement(statement, runs)
    count, blocks = len(launches), max(blocks, len(launches))

    def busiest(unit: Unit) -> Core:
        sums = {name: float(each.max()) / count for name, each in meter.sums[unit].items()}
        return Core(**sums, steps=max(meter.steps[unit] / blocks, 1))

    def from_memory(moved: Mapping[ir.Buffer, int]) -> float:
        """What is touched again is taken to be still in L2."""
        cold = (each for each in moved if each.name not in cached)
        return sum(min(moved[each], _bytes(each, launches[0])) for each in cold) / count

    read = {tensor: size for tensor, size in meter.read.items() if tensor not in meter.exchanged}
    traffic = from_memory(read), from_memory(meter.written)
    return Work(busiest(Unit.VECTOR), busiest(Unit.CUBE), blocks / count, *traffic)


def _bytes(tensor: ir.Buffer, values: Mapping[str, Any]) -> int:
    sizes = {var: values[var.name] for var in ir.walk(tensor.shape) if isinstance(var, ir.Var)}
    return int(np.prod(ir.sized(tensor.shape, sizes) or ())) * ir.dtypes.item_bytes(tensor.dtype)


class _Meter:
    def __init__(self, kernel: ir.Kernel, mode: Mode, cores: int) -> None:
        self.mode, self.slots = mode, cores * VECTOR_CORES_PER_CUBE
        products = (n for n in ir.walk(kernel) if isinstance(n, ir.TileOp) and n.op == "gemm")
        self.cube_tiles = {region.buffer for op in products for region in _regions(op, mode)}
        self.sums: dict[Unit, dict[str, np.ndarray]] = {Unit.VECTOR: {}, Unit.CUBE: {}}
        # How often the busiest core makes each copy, and the most for each kind of core.
        self.copies: dict[ir.Stmt, Any] = defaultdict(int)
        self.steps: dict[Unit, float] = defaultdict(float)
        self.read: Counter[ir.Buffer] = Counter()
        self.written: Counter[ir.Buffer] = Counter()
        # Tensors that the kernel writes before it reads them.
        self.exchanged: set[ir.Buffer] = set()
        self.leading, self.stalling = set(_leading_copies(kernel)), set(_stalling_loads(kernel))
        # The runs of the statements that are in no loop or branch of a block.
        self.outermost: Runs

    def statement(self, statement: ir.Stmt, runs: Runs) -> None:
        if runs.launch and statement in runs.launch.body[:1]:
            self.outermost = runs
        if isinstance(statement, ir.TileOp):
            self.operation(statement, self.outermost if _is_hoisted(statement) else runs)
        elif isinstance(statement, ir.Store):
            parts = (p for p in own_parts(statement) if not isinstance(p, ir.Var | ir.Const))
            self.charge(Unit.VECTOR, runs, work.scalar_operations(sum(1 for _ in parts)))

    def operation(self, op: ir.TileOp, runs: Runs) -> None:
        row, regions = OPERATIONS.get(op.op), _regions(op, self.mode)
        if not row or row.form is Form.CONTROL:
            return
        shapes = [[np.maximum(runs.each(n), 0) for n in region.extents] for region in regions]
        if op.op == "gemm":
            sides = *shapes[2][-2:], runs.each(gemm_depth(op))
            self.charge(Unit.CUBE, runs, work.product(sides, regions[0].buffer.dtype))
            return
        dtypes = [region.buffer.dtype for region in regions]
        copy, on_cube = _as_copy(op), any(each.buffer in self.cube_tiles for each in regions)
        if copy:
            self.copy(copy, Unit.CUBE if on_cube else Unit.VECTOR, runs)
            if on_cube or len({*dtypes}) == 1:
                return
        # A copy between dtypes hides a cast.
        for name in ("vcast",) if copy else row.expansion or (op.op,):
            demand = vector_demand(name, shapes, dtypes, variant_of(op, len(shapes[0])))
            self.charge(Unit.VECTOR, runs, demand)

    def copy(self, copy: _Copy, unit: Unit, runs: Runs) -> None:
        op, tensor, inward = copy.op, copy.tensor.buffer, copy.inward
        extents = [np.maximum(runs.each(extent), 0) for extent in copy.tensor.extents]
        count, size = work.runs_of(extents, [*map(runs.each, tensor.shape)], tensor.dtype)
        self.charge(unit, runs, work.copy(count, size, inward, op in self.leading))
        self.charge(unit, runs, work.stall() if op in self.stalling else {})
        if inward and tensor in self.written and tensor not in self.read:
            self.exchanged.add(tensor)
        (self.read if inward else self.written)[tensor] += runs.total(count * size)
        self.copies[op] += self.by_core(runs, 1)
        self.steps[unit] = max(self.steps[unit], float(self.copies[op].max()))

    def charge(self, unit: Unit, runs: Runs, demand: Demand) -> None:
        sums = self.sums[unit]
        for name, amount in demand.items():
            sums[name] = sums.get(name, 0) + self.by_core(runs, amount)

    def by_core(self, runs: Runs, amount: Any) -> np.ndarray:
        return np.bincount(runs.core, runs.weights * amount, self.slots)


def _regions(op: ir.TileOp, mode: Mode) -> list[ir.Region]:
    return [each for each in effective_operands(op, mode) if isinstance(each, ir.Region)]


def variant_of(op: ir.TileOp, rank: int) -> str:
    if op.op == "cumsum":
        return "last" if op.attributes["dim"] % rank == rank - 1 else ""
    if op.op in ("vshl", "vshr"):
        return "" if isinstance(op.operands[1], ir.Region) else "scalar"
    return op.attributes.get("cmp_mod") or op.attributes.get("reduce_mode", "")


def _is_hoisted(op: ir.TileOp) -> bool:
    """The compiler makes a constant ramp once."""
    return op.op == "arange" and not any(isinstance(node, ir.Var) for node in ir.walk(op))


@dataclass(frozen=True)
class _Copy:
    """Between global memory and a tile."""

    op: ir.TileOp
    tensor: ir.Region
    tile: ir.Buffer
    inward: bool


def _as_copy(node: ir.Node) -> _Copy | None:
    match node:
        case ir.TileOp(operands=(ir.Region() as first, ir.Region() as second)):
            if first.buffer.scope == "global":
                return _Copy(node, first, second.buffer, 0 not in node.written)
            if second.buffer.scope == "global":
                return _Copy(node, second, first.buffer, 1 not in node.written)
    return None


def _leading_copies(kernel: ir.Kernel) -> Iterator[ir.Stmt]:
    """The copies that wait for memory, as they do not directly follow one in their direction."""
    for body in (vars(node).get(name, ()) for node in ir.walk(kernel) for name in ir.SUITES):
        steps = [_as_copy(each) for each in body if isinstance(each, ir.TileOp | ir.For)]
        for before, copy in pairwise([None, *steps]):
            if copy and not (before and before.inward == copy.inward):
                yield copy.op


def _stalling_loads(kernel: ir.Kernel) -> Iterator[ir.Stmt]:
    doubled = launch_of(kernel).attributes.get("multi_buffer", True)
    for loop in (node for node in ir.walk(kernel) if isinstance(node, ir.For)):
        copies = [*filter(None, map(_as_copy, _each_step(loop.body)))]
        uses = Counter(copy.tile for copy in copies)
        single = (copy for copy in copies if uses[copy.tile] > 1 or not doubled)
        yield from (copy.op for copy in single if copy.inward)


def _each_step(body: ir.Body) -> Iterator[ir.Stmt]:
    """The statements of one trip of a loop, without the loops inside it."""
    for statement in body:
        yield statement
        if isinstance(statement, ir.If):
            yield from _each_step(statement.then)
