"""What the simulator works out about a launch before it runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tileops import ir

PRIVATE = ("local", "var")

# A statement should span about this many lanes: enough to hide the interpreter, and few enough
# for its operands to stay in cache.
TYPICAL_LANES = 2**18
# Bounds on a batch of blocks, and so on the memory that a run needs beside its arguments.
MOST_LANES = 2**22
MOST_TILE_BYTES = 2**27
# Stands for an extent that is known only while running.
_GUESS = 16

_BODIES = ("body", "then", "otherwise")
_NOT_ARITHMETIC = ("select", "reinterpret")


@dataclass(frozen=True)
class Effects:
    """What a statement needs from outside itself, and what it changes there."""

    uses: frozenset[ir.Var | ir.Buffer]
    writes_private: bool
    operations: int
    has_barriers: bool


@functools.lru_cache(maxsize=2**14)
def effects(node: ir.Stmt) -> Effects:
    nodes = list(ir.walk(node))
    own = {each.buffer for each in nodes if isinstance(each, ir.Allocate)}
    buffers = {ir.owner(each) for each in nodes if isinstance(each, ir.Buffer)} - own
    variables = {each for each in nodes if isinstance(each, ir.Var)}
    written = ir.written_buffers(node) - own
    operations = sum(
        isinstance(each, ir.Call) and each.op not in _NOT_ARITHMETIC
        for each in nodes
        if isinstance(each, ir.Expr) and ir.dtypes.is_float(each.dtype)
    )
    private = any(buffer.scope in PRIVATE for buffer in written)
    barriers = any(isinstance(each, ir.TileOp) and _is_barrier(each) for each in nodes)
    return Effects(frozenset(buffers | variables), private, operations, barriers)


@functools.lru_cache(maxsize=2**12)
def is_independent(loop: ir.For, inner: tuple[ir.Var, ...] = ()) -> bool:
    """Whether the iterations can be an array axis: each has its own place in what is written."""
    inlined: dict[ir.Node, ir.Node] = {}
    accesses: dict[ir.Buffer, set[tuple[ir.Buffer, tuple[ir.Expr, ...]]]] = {}
    varying: set[ir.Node] = {loop.var, *inner}
    for node in ir.walk(loop.body):
        if isinstance(node, ir.TileOp | ir.Parallel | ir.Break | ir.While | ir.Allocate):
            return False
        if isinstance(node, ir.For):
            varying.add(node.var)
        elif isinstance(node, ir.Let) and ir.dtypes.is_integer(node.var.dtype):
            inlined[node.var] = ir.substitute(node.value, inlined)
        elif isinstance(node, ir.Let):
            varying.add(node.var)
        elif isinstance(node, ir.Load | ir.Store):
            accesses.setdefault(ir.owner(node.buffer), set()).add((node.buffer, node.indices))
    written = ir.written_buffers(loop.body)

    def separates(index: ir.Expr) -> bool:
        terms = ir.build.linear_terms(ir.substitute(index, inlined))
        others = [term for term in terms if term is not loop.var]
        return loop.var in terms and not (varying | written).intersection(ir.walk(others))

    return all(
        len(accesses[buffer]) == 1 and any(map(separates, next(iter(accesses[buffer]))[1]))
        for buffer in written
    )


def spread_extent(loop: ir.For) -> int | None:
    """The extent of the axis that a short loop becomes, or None if it runs step by step."""
    extent = ir.as_int(loop.stop) if ir.as_int(loop.start) == 0 else None
    return extent if extent is not None and 1 < extent <= 256 and is_independent(loop) else None


def _derived(launch: ir.Launch, sources: Iterable[ir.Node]) -> set[ir.Node]:
    """`sources`, and the variables that are computed from them."""
    derived = set(sources)
    for node in ir.walk(launch.body):
        match node:
            case ir.Let(var, value) | ir.For(var, value) if not derived.isdisjoint(ir.walk(value)):
                derived.add(var)
            case ir.TileOp(result=ir.Var() as var):
                derived.add(var)
    return derived


def _divergent_branches(launch: ir.Launch) -> frozenset[ir.Stmt]:
    """The branches on the thread index in which threads use barriers."""
    derived = _derived(launch, launch.thread_vars)
    return frozenset(
        node
        for node in ir.walk(launch.body)
        if isinstance(node, ir.If)
        and effects(node).has_barriers
        and not derived.isdisjoint(ir.walk(node.condition))
    )


def _blocks_keep_step(launch: ir.Launch) -> bool:
    """Whether all blocks meet the same barriers in the same order, and so can wait together."""
    nodes = list(ir.walk(launch.body))
    memory = (node for node in nodes if isinstance(node, ir.Buffer) and node.scope != "barrier")
    varying = _derived(launch, (*launch.block_vars, *memory))

    def deciding(node: ir.Node) -> object:
        if isinstance(node, ir.Break):
            return launch.block_vars
        if not isinstance(node, ir.Stmt) or not effects(node).has_barriers:
            return ()
        return [part for name, part in vars(node).items() if name not in _BODIES]

    return varying.isdisjoint(ir.walk([deciding(node) for node in nodes]))


@dataclass(frozen=True)
class Plan:
    rank: int
    # 1 where nothing can tell one thread from another.
    threads: int
    batch: int
    # Branches whose arms must take turns.
    divergent: frozenset[ir.Stmt]


def plan(launch: ir.Launch, known: Callable[[ir.Expr], int | None]) -> Plan:
    """`known` evaluates an expression of the kernel's parameters."""
    nodes = list(ir.walk(launch.body))
    specialised = any(map(_needs_turns, nodes))
    by_thread = specialised or any(
        node in launch.thread_vars
        if isinstance(node, ir.Var)
        else (isinstance(node, ir.TileOp) and _is_per_thread(node))
        or (isinstance(node, ir.Parallel) and effects(node).writes_private)
        for node in nodes
    )
    threads = math.prod(launch.threads) if by_thread else 1

    def size(extents: tuple[ir.Expr, ...]) -> int:
        return math.prod(max(known(extent) or _GUESS, 1) for extent in extents)

    def steps(body: ir.Body, depth: int, lanes: int, trips: int) -> Iterator[tuple[int, int, int]]:
        """For each statement: the axes that it needs, its lanes in a block, how often it runs."""
        collective = lanes if depth else 1
        for node in body:
            match node:
                case ir.Parallel(variables, extents, inner):
                    yield from steps(
                        inner, depth + len(variables), collective * size(extents), trips
                    )
                case ir.For(body=inner) if extent := spread_extent(node):
                    yield from steps(inner, depth + 1, lanes * extent, trips)
                case ir.For(_, start, stop, inner):
                    count = size((ir.build.difference(stop, start),))
                    yield from steps(inner, depth, lanes, trips * count)
                case ir.If(_, then, otherwise):
                    yield from steps(then + otherwise, depth, lanes, trips)
                case ir.While(body=inner) | ir.Block(body=inner):
                    yield from steps(inner, depth, lanes, trips)
                case ir.TileOp(operands=operands):
                    yield depth, lanes, trips
                    for region in (each for each in operands if isinstance(each, ir.Region)):
                        width = lanes if region.buffer.scope in PRIVATE else collective
                        yield depth + len(region.extents), width * size(region.extents), trips
                case ir.Store() | ir.Let():
                    yield depth, lanes, trips

    depths, widths, counts = zip((0, threads, 1), *steps(launch.body, 0, threads, 1), strict=True)
    mean = sum(map(math.prod, zip(widths, counts, strict=True))) / sum(counts)
    tiles = sum(
        size(buffer.shape)
        * ir.dtypes.item_bytes(buffer.dtype)
        * (threads if buffer.scope in PRIVATE else 1)
        for buffer in (node.buffer for node in nodes if isinstance(node, ir.Allocate))
    )
    batch = min(TYPICAL_LANES / mean, MOST_LANES / max(widths), MOST_TILE_BYTES / (tiles + 1))
    if specialised and not _blocks_keep_step(launch):
        batch = 1
    if any(isinstance(node, ir.TileOp) and node.op == "sync_grid" for node in nodes):
        batch = size(launch.grid)
    divergent = _divergent_branches(launch) if specialised else frozenset()
    return Plan(2 + max(depths), threads, max(int(batch), 1), divergent)


def _is_barrier(node: ir.TileOp) -> bool:
    return node.op in ("arrive", "wait", "signal") or (node.op == "sync" and bool(node.operands))


def _needs_turns(node: ir.Node) -> bool:
    """A numbered sync that stands in one arm only is among threads that are in step already."""
    if isinstance(node, ir.If):
        arms = node.then, node.otherwise
        return all(any(effects(each).has_barriers for each in arm) for arm in arms)
    return isinstance(node, ir.TileOp) and _is_barrier(node) and node.op != "sync"


def _is_per_thread(node: ir.TileOp) -> bool:
    return node.result is not None or (
        node.op == "atomic" and not isinstance(node.operands[1], ir.Region)
    )
