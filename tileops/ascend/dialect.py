"""The names of `tilelang.ascend.language`. Those that mean what they do on a GPU are the GPU's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tileops import ir
from tileops.ascend import codes
from tileops.ascend.table import ALIGNMENT_BYTES, MEMORIES, MOST_THREADS, PLACES
from tileops.frontend import UNNAMED, BufferRef, Dialect, Frame, allocate, common, emit, gpu, refuse
from tileops.frontend.builder import current
from tileops.frontend.gpu import tiles
from tileops.frontend.values import to_region, to_shape

VECTOR_CORES = 2


def _in_region() -> bool:
    return "launch" in current().notes


def _launch(grid: tuple[object, ...], is_mixed: bool) -> Frame:
    if len(grid) != 1:
        refuse(codes.MISPLACED, f"the grid has {len(grid)} axes, and the chip's has one")
    block, half = ir.Var(UNNAMED), ir.Var(UNNAMED)
    current().notes["half"] = half

    def close(body: ir.Body) -> ir.Stmt:
        return ir.Launch((block,), to_shape(grid), body, (half,), (VECTOR_CORES,))

    return Frame((block, half) if is_mixed else (block,), close)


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
    src: object, dst: object, transpose: bool = False, pad_value: object = None, **_hints: object
) -> None:
    if _in_region():
        return tiles.copy(src, dst)
    source, target = to_region(src), to_region(dst)
    if pad_value is not None:
        unit = ALIGNMENT_BYTES // ir.dtypes.item_bytes(target.buffer.dtype)
        *rows, width = tiles.paired(source, target)[1].extents
        padded = ir.call("mul", ir.build.ceildiv(width, ir.const(unit)), unit)
        tiles.fill(replace(target, extents=(*rows, padded), form="slice"), pad_value)
    if transpose:
        # The tile's extents, the other way round, are those of the box that is read.
        across = iter(tiles.spanned(target)[::-1])
        turned = (each if ir.as_int(each) == 1 else next(across) for each in target.extents)
        source = tiles.paired(source, replace(target, extents=tuple(turned), form="slice"))[0]
    else:
        source, target = tiles.paired(source, target)
    attributes = {"transpose": transpose, "by": current().notes.get("atomic")}
    return emit(ir.TileOp("dma", (source, target), attributes, written=(1,)))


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
    copy(sides[0], sides[1])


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


def _part(*_arguments: object, **_hints: object) -> Frame:
    return Frame((), lambda body: body)


_OWN: dict[str, Callable[..., Any]] = {
    "Kernel": lambda *grid, **_hints: _launch(grid, is_mixed=False),
    "MixedKernel": lambda *grid, **_hints: _launch(grid, is_mixed=True),
    "Vector": lambda vector=VECTOR_CORES: Frame((current().notes["half"],), lambda body: body),
    **dict.fromkeys(("Cube", "Stage", "Task", "PerCoreTask"), _part),
    "SimtVF": region,
    "SimdVF": lambda **_hints: region(),
    **{f"alloc_{scope}": _allocator(scope) for scope in MEMORIES if scope != "global"},
    "copy": copy,
    "dual_copy": dual_copy,
    "set_atomic": lambda op="add", dtype="float32": current().notes.update(atomic=op),
    "set_atomic_none": lambda: current().notes.update(atomic=None),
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


DIALECT = Dialect("ascend", {**common.NAMES, **{name: _placed(name) for name in PLACES}})
