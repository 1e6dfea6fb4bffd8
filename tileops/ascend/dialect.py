"""The names of `tilelang.ascend.language`. Those that mean what they do on a GPU are the GPU's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tileops import ir
from tileops.ascend import codes
from tileops.ascend.table import EXTERNAL, MEMORIES, MOST_THREADS, NOT_SIMULATED, PLACES, SHUFFLES
from tileops.diagnostics import Diagnostic
from tileops.frontend import UNNAMED, BufferRef, Dialect, Frame, allocate, common, emit, gpu, refuse
from tileops.frontend.builder import current, is_tracing
from tileops.frontend.gpu import tiles
from tileops.frontend.gpu.threads import shuffle
from tileops.frontend.values import (
    Unavailable,
    apply,
    operand,
    to_dtype,
    to_index,
    to_region,
    to_shape,
)
from tileops.npuir import findings

VECTOR_CORES = 2
ATOMICS = ("add", "max", "min")


def _in_region() -> bool:
    return "launch" in current().notes


def _kernel(*grid: object, **hints: object) -> Frame:
    if len(grid) != 1:
        refuse(codes.MISPLACED, f"the grid has {len(grid)} axes, and the chip's has one")
    if "threads" in hints:
        refuse(codes.MISPLACED, "a core has no `threads`: T.SimtVF takes them")
    block, half, notes = ir.Var(UNNAMED), ir.Var(UNNAMED), current().notes
    notes.update(half=half, pads={}, vector_cores=None)

    def close(body: ir.Body) -> ir.Stmt:
        body = (*map(ir.Allocate, notes["pads"].values()), *body)
        return ir.Launch((block,), to_shape(grid), body, (half,), (notes["vector_cores"] or 1,))

    return Frame((block,), close)


def _use_vector_cores(count: int) -> ir.Var:
    """The first word on their number holds. Gives the index of the one that is running."""
    if count not in (1, VECTOR_CORES):
        raise ValueError(f"a cube core has 1 or {VECTOR_CORES} vector cores, not {count}")
    notes = current().notes
    notes["vector_cores"] = notes["vector_cores"] or count
    return notes["half"]


def _mixed_kernel(*grid: object, sids: int = VECTOR_CORES, **hints: object) -> Frame:
    frame = _kernel(*grid, **hints)
    return Frame((*frame.targets, _use_vector_cores(sids)), frame.close)


def _vector(vector: int = VECTOR_CORES) -> Frame:
    return Frame((_use_vector_cores(vector),), lambda body: ir.Block("vector", body))


def region(threads: object = 128, **_hints: object) -> Frame:
    counts = ir.static_shape(to_shape(threads))
    if counts is None or not 0 < math.prod(counts) <= MOST_THREADS:
        refuse(codes.MISPLACED, f"a region has 1 to {MOST_THREADS} threads, not {threads}")
    variables, notes = tuple(ir.Var(UNNAMED) for _ in counts), current().notes
    # The GPU's operations on threads ask this for their indices.
    notes["launch"] = ir.Launch((), (), (), variables, counts)

    def close(body: ir.Body) -> ir.Stmt:
        del notes["launch"]
        return ir.Block("region", body, {"threads": counts, "variables": variables})

    return Frame((), close)


def copy(
    src: object,
    dst: object,
    transpose: bool = False,
    pad_value: object = None,
    data_select: bool = False,
    sub_blockid: object = None,
    **_hints: object,
) -> None:
    if _in_region():
        return tiles.copy(src, dst)
    source, target = to_region(src), to_region(dst)
    if pad_value is not None:
        if data_select:
            raise ValueError("T.copy takes `pad_value` or `data_select`, not both")
        _set_pad(pad_value, target.buffer.dtype)
    if (source.buffer.scope, target.buffer.scope) != ("l0c", "shared"):
        return _dma(source, target, transpose, is_padded=data_select or pad_value is not None)
    # It reaches one vector core only.
    half = current().notes["half"] if sub_blockid is None else _use_vector_cores(VECTOR_CORES)
    chosen = ir.call("eq", half, to_index(0 if sub_blockid is None else sub_blockid))
    with Frame((), lambda body: ir.If(chosen, body)):
        return _dma(source, target, transpose)


def _dma(
    source: ir.Region,
    target: ir.Region,
    transpose: bool = False,
    is_padded: bool = False,
    is_dual: bool = False,
) -> None:
    if transpose:
        # The tile's extents, the other way round, are those of the box that is read.
        across = iter(tiles.spanned(target)[::-1])
        turned = (each if ir.as_int(each) == 1 else next(across) for each in target.extents)
        source = tiles.paired(source, replace(target, extents=tuple(turned), form="slice"))[0]
    else:
        source, target = tiles.paired(source, target)
    attributes: dict[str, Any] = {"transpose": transpose, "dual": is_dual}
    if is_padded:
        attributes["pad"] = ir.Load(_pad_register(target.buffer.dtype), (ir.const(0),))
    emit(ir.TileOp("dma", (source, target), attributes, written=(1,)))


def dual_copy(src: object, dst: object, **_hints: object) -> None:
    sides = [to_region(src), to_region(dst)]
    whole = int(sides[0].buffer.scope == "shared")
    large, small = sides[whole], sides[1 - whole]
    axes = range(-1, -1 - min(len(large.extents), len(small.extents), 2), -1)
    halved = [
        at for at in axes if ir.as_int(large.extents[at]) == 2 * (ir.as_int(small.extents[at]) or 0)
    ]
    if len(halved) != 1:
        raise ValueError("T.dual_copy needs one side to be half of the other along one axis")
    (axis,), starts, extents = halved, [*large.starts], [*large.extents]
    extents[axis] = small.extents[axis]
    starts[axis] = ir.call(
        "add", starts[axis], ir.call("mul", current().notes["half"], extents[axis])
    )
    sides[whole] = replace(large, starts=tuple(starts), extents=tuple(extents), form="slice")
    _use_vector_cores(VECTOR_CORES)
    _dma(sides[0], sides[1], is_dual=True)


def _set_atomic(op: str = "add", dtype: object = "float32") -> None:
    if op not in ATOMICS:
        raise ValueError(f"T.set_atomic takes one of {', '.join(ATOMICS)}, not {op!r}")
    emit(ir.TileOp("set_atomic", attributes={"by": op}))


def _pad_register(dtype: str) -> ir.Buffer:
    register = ir.Buffer("pad", (ir.const(1),), dtype, "var")
    return current().notes["pads"].setdefault(dtype, register)


def _set_pad(value: Any, dtype: object = None) -> None:
    register = _pad_register(to_dtype(dtype or value.dtype))
    operands = ir.whole(register), ir.cast(operand(value), register.dtype)
    emit(ir.TileOp("set_pad", operands, written=(0,)))


def _flag(op: str, mode_id: int, pipe: str, flag_id: object) -> None:
    if mode_id not in (0, 1, 2, 4):
        raise ValueError(f"a flag's mode is 0, 1, 2 or 4, not {mode_id}")
    emit(ir.TileOp(op, (to_index(flag_id),), {"mode": mode_id}))


class _Scheduler:
    """TileLang's swizzle serves the cache. Any order gives each tile to one core, as that does."""

    def __init__(
        self,
        *,
        block_m: Any,
        block_n: Any,
        num_cores: Any,
        shape_m: Any,
        shape_n: Any,
        num_groups: Any = 1,
        **_hints: object,
    ) -> None:
        self._sides = (shape_m, block_m), (shape_n, block_n)
        self._rows, self._columns = (common.ceildiv(*side) for side in self._sides)
        self._cores, self._batches = num_cores, num_groups
        self._cursor = allocate(1, "int32", "var")

    linear_idx = property(lambda self: self._cursor[0])
    current_iter = property(lambda self: self.linear_idx // self._cores)
    m_idx = property(lambda self: self.coord(self.linear_idx)[0])
    n_idx = property(lambda self: self.coord(self.linear_idx)[1])

    def init(self, core_id: object) -> None:
        common.buffer_store(self._cursor, core_id, 0)

    def next_block(self) -> None:
        self.init(self.linear_idx + self._cores)

    def valid(self) -> Any:
        return self.linear_idx < self._batches * self._rows * self._columns

    def coord(self, block_idx: Any) -> tuple[Any, Any]:
        return block_idx // self._columns % self._rows, block_idx % self._columns

    def _extent(self, axis: int, index: Any) -> Any:
        size, step = self._sides[axis]
        return common.NAMES["min"](size - index * step, step)

    get_actual_m = functools.partialmethod(_extent, 0)
    get_actual_n = functools.partialmethod(_extent, 1)

    def tile(self) -> tuple[Any, ...]:
        """Its first row and column, and how many of each are inside the tensor."""
        place = self.coord(self.linear_idx)
        starts = (index * step for index, (_, step) in zip(place, self._sides, strict=True))
        return *starts, *(self._extent(axis, index) for axis, index in enumerate(place))

    def batch(self) -> Any:
        return self.linear_idx // (self._rows * self._columns)

    get_batch_idx = batch


def _allocator(scope: str) -> Callable[..., BufferRef]:
    return lambda shape, dtype, *_scope, **_hints: allocate(shape, dtype, scope)


def _versions(versions: Mapping[BufferRef, Any]) -> None:
    for tile, count in versions.items():
        number = count[0] if isinstance(count, tuple) else count
        if isinstance(number, int):
            emit(ir.TileOp("versions", (ir.whole(tile.buffer),), {"count": number}))


def _unlimited(*scopes: str) -> None:
    named = tuple(scope.removesuffix(".dyn").rpartition(".")[2] for scope in scopes)
    emit(ir.TileOp("unlimited", attributes={"scopes": named}))


_EXTERNS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(shuffle, kind) for kind, name in SHUFFLES.items()},
    **{name: functools.partial(apply, op) for op, name in EXTERNAL.items()},
}


def _call_extern(dtype: object, name: str, *operands: Any) -> Any:
    if name not in _EXTERNS:
        refuse(codes.NOT_SIMULATED, f"the C++ function {name} is not simulated")
    if not _in_region():
        refuse(codes.MISPLACED, f"{name} stands outside every region")
    return common.cast(_EXTERNS[name](*operands), dtype)


def _hint(*_arguments: object, **_hints: object) -> Frame:
    return Frame((), lambda body: body)


_OWN: dict[str, Callable[..., Any]] = {
    "Kernel": _kernel,
    "MixedKernel": _mixed_kernel,
    "Cube": lambda: Frame((), lambda body: ir.Block("cube", body)),
    "Vector": _vector,
    **dict.fromkeys(("Stage", "Task", "PerCoreTask"), _hint),
    "ascend_cross_core_set_flag": functools.partial(_flag, "set_flag"),
    "ascend_cross_core_wait_flag": functools.partial(_flag, "wait_flag"),
    "ascend_sync_inter_arrive": functools.partial(_flag, "set_flag", 0),
    "ascend_sync_inter_wait": functools.partial(_flag, "wait_flag", 0),
    "SimtVF": region,
    "SimdVF": lambda **_hints: region(),
    **{f"alloc_{scope}": _allocator(scope) for scope in MEMORIES if scope != "global"},
    **dict.fromkeys(
        ("AscendTileScheduler", "AscendBatchedTileScheduler"), lambda **sizes: _Scheduler(**sizes)
    ),
    **dict.fromkeys(("call_extern", "call_pure_extern"), _call_extern),
    "copy": copy,
    "dual_copy": dual_copy,
    "set_atomic": _set_atomic,
    "set_atomic_none": lambda: emit(ir.TileOp("set_atomic", attributes={"by": None})),
    "ascend_set_copy_pad_value": _set_pad,
    "annotate_buffer_versions": _versions,
    "annotate_unlimit_memory": _unlimited,
}


def _placed(name: str) -> Any:
    function, place = _OWN.get(name) or gpu.NAMES.get(name, common.ignore), PLACES[name]

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if _in_region() != (place == "region"):
            where = "outside every region" if place == "region" else "inside a region"
            refuse(codes.MISPLACED, f"T.{name} stands {where}")
        return function(*arguments, **keywords)

    return function if place == "anywhere" else checked


class _NotSimulated(Unavailable):
    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name)
        self._kind = kind

    def __getattr__(self, attribute: str) -> Any:
        return _NotSimulated(repr(super().__getattr__(attribute)), self._kind)

    def __call__(self, *_arguments: object, **_keywords: object) -> Unavailable:
        if is_tracing():
            refuse(codes.NOT_SIMULATED, f"{self} is {self._kind}, and is not simulated")
        return self


class _Ascend(Dialect):
    def refused(self, diagnostic: Diagnostic) -> None:
        findings.record(diagnostic)


DIALECT = _Ascend(
    "ascend",
    {
        **common.NAMES,
        **{name: _placed(name) for name in PLACES},
        **{
            name: _NotSimulated(f"T.{name}", kind)
            for kind, names in NOT_SIMULATED.items()
            for name in names
        },
    },
)
