"""The GPU dialect's launches, thread indices and warp operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tileops import ir

from .. import exits
from ..builder import UNNAMED, current, emit, location
from ..common import buffer_store
from ..frames import Frame
from ..values import BufferRef, Value, allocate, apply, to_expr, to_index, to_region, to_shape

WARP = 32


def kernel(*grid: object, threads: object = 128, **_hints: object) -> Frame:
    extents = to_shape(grid or 1)
    counts = ir.static_shape(to_shape(128 if threads is None else threads))
    if counts is None:
        raise ValueError("the number of threads must be a constant")
    blocks = tuple(ir.Var(UNNAMED) for _ in extents)
    lanes = tuple(ir.Var(UNNAMED) for _ in counts)
    launch = ir.Launch(blocks, extents, (), lanes, counts)
    current().notes["launch"] = launch
    return Frame(blocks, lambda body: replace(launch, body=exits.resolved(body, "thread")))


def open_launch() -> ir.Launch:
    if "launch" not in current().notes:
        raise ValueError("there are no threads outside T.Kernel")
    return current().notes["launch"]


def _binding(variables: Sequence[ir.Var], dim: int) -> Value:
    return Value(variables[dim] if dim < len(variables) else ir.const(0))


class _Binding(Value):
    """`T.thread_binding` is assigned, or looped over once."""

    def __iter__(self) -> Iterator[Value]:
        yield Value(self.expr)


def thread_binding(start: object, stop: object = None, thread: str = "") -> Value:
    kind, _, axis = thread.partition(".")
    launch = open_launch()
    variables = launch.thread_vars if kind == "threadIdx" else launch.block_vars
    return _Binding(_binding(variables, "xyz".index(axis)).expr)


def thread_extents() -> list[int]:
    return [*open_launch().threads, 1, 1][:3]


def thread_index() -> Any:
    """The position in the block, with the first dimension fastest."""
    launch = open_launch()
    pairs = enumerate(launch.thread_vars)
    return sum(Value(var) * math.prod(launch.threads[:dim]) for dim, var in pairs)


def persistent(
    domain: Sequence[object], wave_size: Any, index: Any, *_order: object, **_hints: object
) -> Frame:
    """Block `index` takes every `wave_size`-th tile. The order of the tiles changes no result."""
    sizes: list[Any] = [Value(size) for size in to_shape(domain)]
    total = math.prod(sizes)
    wave = ir.Var("wave")
    tile = Value(wave) * wave_size + index
    coordinates = [tile // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    waves = ir.build.ceildiv(to_expr(total), to_expr(wave_size))

    def close(body: ir.Body) -> ir.Stmt:
        guarded = ir.If(to_expr(tile < total), body, location=location())
        return ir.For(wave, ir.const(0), waves, (guarded,))

    return Frame(tuple(map(to_expr, coordinates)), close)


def collective(op: str, dtype: str, *operands: ir.Expr, **attributes: object) -> Value:
    result = ir.Var(UNNAMED, dtype)
    emit(ir.TileOp(op, operands, attributes, result=result))
    return Value(result)


def shuffle(kind: str, value: object, lane: object, width: Any = WARP) -> Value:
    own = to_expr(value)
    return collective("shuffle", own.dtype, own, to_index(lane), kind=kind, width=int(width))


def _shuffle(kind: str) -> Callable[..., Value]:
    def named(value: object, delta: object, width: object = WARP, mask: object = None) -> Value:
        return shuffle(kind, value, delta, width)

    return named


def _tvm_shuffle(kind: str) -> Callable[..., Value]:
    return lambda _mask, value, lane, width, _warp: shuffle(kind, value, lane, width)


def _warp_reduction(op: str) -> Callable[[object], Any]:
    def reduce(value: object) -> object:
        for distance in (16, 8, 4, 2, 1):
            total = apply(op, value, shuffle("xor", value, distance)).expr
            var = ir.Var("partial", total.dtype)
            emit(ir.Let(var, total))
            value = Value(var)
        return value

    return reduce


def ballot(predicate: object, mask: object = None) -> Value:
    return collective("ballot", "uint64", ir.cast(to_expr(predicate), "bool"))


def comm_reducer(combine: Callable[..., Any], identities: Sequence[object]) -> None:
    current().notes["reducer"] = combine, identities[0]


def allreduce(
    _count: object, value: object, predicate: object, out: object, along: Value, **_: object
) -> None:
    """`T.tvm_thread_allreduce` along one thread dimension, by way of shared memory."""
    launch, (combine, identity) = open_launch(), current().notes["reducer"]
    target, step = to_region(out), ir.Var("step")
    exchange = allocate(launch.threads, target.buffer.dtype, "shared")
    buffer_store(exchange, apply("select", predicate, value, identity), launch.thread_vars)
    sync()
    buffer_store(BufferRef(target.buffer), identity, target.starts)
    peer = exchange[[step if var is along.expr else var for var in launch.thread_vars]]
    update = ir.Store(target.buffer, target.starts, to_expr(combine(out, peer)))
    extent = dict(zip(launch.thread_vars, launch.threads, strict=True))[along.expr]  # type: ignore[index]
    emit(ir.For(step, ir.const(0), ir.const(extent), (update,)))


def rng_init(seed: object, seq: object = None, off: object = 0, **_options: object) -> None:
    current().notes["seed"] = to_index(seed), to_index(off)


def sync(barrier_id: object = None, arrive_count: object = None) -> None:
    named = () if arrive_count is None else (to_index(barrier_id), to_index(arrive_count))
    emit(ir.TileOp("sync", named))


_WARP_REDUCTIONS = {
    "sum": "add",
    "max": "max",
    "min": "min",
    "bitand": "bitwise_and",
    "bitor": "bitwise_or",
}

NAMES: dict[str, Any] = {
    **{f"shfl_{kind}": _shuffle(kind) for kind in ("xor", "up", "down")},
    **{f"tvm_warp_shuffle_{kind}": _tvm_shuffle(kind) for kind in ("xor", "up", "down")},
    **{f"warp_reduce_{kind}": _warp_reduction(op) for kind, op in _WARP_REDUCTIONS.items()},
    "shfl_sync": _shuffle("index"),
    "tvm_warp_shuffle": _tvm_shuffle("index"),
    "Kernel": kernel,
    "Persistent": persistent,
    "get_thread_binding": lambda dim=0: _binding(open_launch().thread_vars, dim),
    "get_thread_bindings": lambda: [_binding(open_launch().thread_vars, dim) for dim in range(3)],
    "get_block_binding": lambda dim=0: _binding(open_launch().block_vars, dim),
    "get_block_bindings": lambda: [_binding(open_launch().block_vars, dim) for dim in range(3)],
    "thread_binding": thread_binding,
    "get_warp_idx_sync": lambda: thread_index() // WARP,
    "get_thread_extent": lambda dim=0: thread_extents()[dim],
    "get_thread_extents": thread_extents,
    "get_lane_idx": lambda: thread_index() % WARP,
    "get_warp_idx": lambda: thread_index() // WARP,
    "ballot": ballot,
    "ballot_sync": ballot,
    "__ffs": lambda bits: apply("select", bits == 0, 0, apply("popcount", bits ^ bits - 1)),
    "any_sync": lambda predicate, mask=None: (ballot(predicate) != 0).astype("int32"),
    "all_sync": lambda predicate, mask=None: (ballot(apply("not", predicate)) == 0).astype("int32"),
    "comm_reducer": comm_reducer,
    "tvm_thread_allreduce": allreduce,
    "rng_init": rng_init,
    "rng_rand_float": lambda: collective("random", "float32", *current().notes["seed"]),
    "thread_return": lambda: exits.leave("thread"),
    "sync_threads": sync,
    "sync_warp": lambda mask=None: sync(),
    "sync_grid": lambda: emit(ir.TileOp("sync_grid")),
}
