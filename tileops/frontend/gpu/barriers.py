"""Warp specialisation: groups of threads that run different code and meet at barriers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tileops import ir

from ..builder import emit
from ..common import buffer_store
from ..frames import Frame
from ..values import BufferRef, allocate, apply, to_expr, to_index, to_region, unsupported
from .threads import open_launch, thread_index

WARP_GROUP = 128


def alloc_barrier(arrive_count: Any) -> BufferRef:
    """Each barrier holds the number of arrivals that complete one of its phases."""
    counts = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    barriers = allocate(len(counts), "int32", "barrier")
    for position, count in enumerate(counts):
        buffer_store(barriers, count, position)
    return barriers


def arrive(mbarrier: object, cta_id: object = None) -> None:
    if cta_id is not None:
        unsupported("a barrier of another block in the cluster")
    emit(ir.TileOp("arrive", (_first(mbarrier),)))


def wait(mbarrier: object, parity: object) -> None:
    emit(ir.TileOp("wait", (_first(mbarrier), to_index(parity))))


def _first(barrier: object) -> ir.Load:
    region = to_region(barrier)
    return ir.Load(region.buffer, region.starts)


def named_barrier_arrive(barrier_id: object, thread_count: object) -> None:
    emit(ir.TileOp("signal", (to_index(barrier_id), to_index(thread_count))))


def warp_groups(*groups: int) -> Frame:
    member: Any = False
    for group in groups:
        member = apply("or", member, thread_index() // WARP_GROUP == group)
    return Frame((), lambda body: ir.If(to_expr(member), body))


def shuffle_elect(thread_extent: int) -> Any:
    """True for one thread in every `thread_extent`, or for one in the block."""
    return thread_index() % (thread_extent or math.prod(open_launch().threads)) == 0


NAMES: dict[str, Any] = {
    "alloc_barrier": alloc_barrier,
    **dict.fromkeys(("barrier_arrive", "mbarrier_arrive", "cp_async_barrier_noinc"), arrive),
    **dict.fromkeys(("barrier_wait", "mbarrier_wait_parity"), wait),
    "mbarrier_arrive_expect_tx": lambda mbarrier, tx: arrive(mbarrier),
    "named_barrier_arrive": named_barrier_arrive,
    "ws": warp_groups,
    "shuffle_elect": shuffle_elect,
}
