"""What a traced kernel must satisfy, beyond where its names stand."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from tileops import ir
from tileops.ascend import codes
from tileops.ascend.table import DEPTH_UNITS, MEMORIES, THREADS_KEEP_BYTES
from tileops.diagnostics import Diagnostic
from tileops.npuir.findings import finding


@functools.lru_cache(maxsize=256)
def check(kernel: ir.Kernel) -> list[Diagnostic]:
    operations = [node for node in ir.walk(kernel) if isinstance(node, ir.TileOp)]
    found = [*_capacities(kernel), *_fragments(kernel)]
    found += (each for op in operations if op.op == "dma" for each in _dma(op))
    found += (each for op in operations if op.op == "gemm" for each in _gemm(op))
    return sorted(found, key=lambda each: each.line or 0)


def regions(tree: object) -> list[ir.Block]:
    return [node for node in ir.walk(tree) if isinstance(node, ir.Block) and node.kind == "region"]


def is_by_thread(region: ir.Block) -> bool:
    """Whether its threads go by their own indices."""
    return any(node in region.attributes["variables"] for node in ir.walk(region.body))


def allocated_bytes(kernel: ir.Kernel) -> Counter[str]:
    """By scope, if no two tiles share memory, and with the versions that the kernel asks for."""
    return _by_scope(_sizes(kernel))


def _sizes(kernel: ir.Kernel) -> dict[ir.Buffer, int]:
    sizes = dict.fromkeys(_tiles(kernel.body), 1)
    for node in ir.walk(kernel):
        match node:
            case ir.TileOp("versions", (ir.Region(tile),), {"count": count}) if tile in sizes:
                sizes[tile] = count
    return {tile: count * ir.static_bytes(tile) for tile, count in sizes.items()}


def _by_scope(sizes: dict[ir.Buffer, int]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for tile, size in sizes.items():
        totals[tile.scope] += size
    return totals


def _tiles(tree: object) -> list[ir.Buffer]:
    """Those on the chip that it reads or writes."""
    nodes = [*ir.walk(tree)]
    hinted = {id(n.operands[0]) for n in nodes if isinstance(n, ir.TileOp) and n.op == "versions"}
    uses = (
        n for n in nodes if isinstance(n, ir.Load | ir.Store | ir.Region) and id(n) not in hinted
    )
    owners = dict.fromkeys(ir.owner(each.buffer) for each in uses)
    return [each for each in owners if each.scope in MEMORIES and each.scope != "global"]


def _capacities(kernel: ir.Kernel) -> Iterator[Diagnostic]:
    sizes, nodes = _sizes(kernel), [*ir.walk(kernel)]
    leaves = [n for n in nodes if isinstance(n, ir.Store | ir.TileOp) and _tiles(n)]
    # A tile is certainly in use from its first statement to its last.
    spans: dict[ir.Buffer, list[int]] = defaultdict(list)
    for at, leaf in enumerate(leaves):
        for tile in _tiles(leaf):
            spans[tile].append(at)
    unlimited = {
        scope
        for n in nodes
        if isinstance(n, ir.TileOp) and n.op == "unlimited"
        for scope in n.attributes["scopes"]
    }
    for scope, total in _by_scope(sizes).items():
        memory = MEMORIES[scope]
        room = memory.capacity - THREADS_KEEP_BYTES * (scope == "shared" and bool(regions(kernel)))
        if total <= room or scope in unlimited:
            continue
        own = {tile: span for tile, span in spans.items() if tile.scope == scope}
        peak, at = max(
            (sum(sizes[tile] for tile, span in own.items() if span[0] <= first <= span[-1]), -first)
            for first, *_ in own.values()
        )
        needed = peak if peak > room else total
        message = f"the tiles need {needed:,} bytes of {memory.name}, which has {room:,} for them."
        yield finding(
            codes.OVERFLOW, message, leaves[-at].location, "error" if peak > room else "warning"
        )


def _fragments(kernel: ir.Kernel) -> Iterator[Diagnostic]:
    homes = {node: region for region in regions(kernel) for node in ir.walk(region)}
    written: set[tuple[ir.Buffer, ir.Block | None]] = set()
    for statement in (n for n in ir.walk(kernel) if isinstance(n, ir.Store | ir.Let | ir.TileOp)):
        region, outputs = homes.get(statement), ir.written_buffers(statement)
        named = (ir.owner(n) for n in ir.walk(statement) if isinstance(n, ir.Buffer))
        for tile in dict.fromkeys(each for each in named if each.scope == "fragment"):
            if region is None or (tile not in outputs and (tile, region) not in written):
                where = "in a region that has not set it" if region else "outside every region"
                yield finding(
                    codes.ESCAPED_FRAGMENT, f"`{tile.name}` is used {where}.", statement.location
                )
            written.add((tile, region))


def _dma(op: ir.TileOp) -> Iterator[Diagnostic]:
    source, target = (each.buffer for each in op.operands if isinstance(each, ir.Region))
    if source.dtype != target.dtype and (source.scope != "l0c" or op.attributes["dual"]):
        message = f"this copy would turn {source.dtype} into {target.dtype}."
        yield finding(codes.CAST_IN_COPY, message, op.location)
    if {source.scope, target.scope} <= MEMORIES.keys():
        near, far = MEMORIES[source.scope], MEMORIES[target.scope]
        if target.scope not in near.feeds:
            yield finding(
                codes.NO_PATH, f"no DMA goes from {near.name} to {far.name}.", op.location
            )


def _gemm(op: ir.TileOp) -> Iterator[Diagnostic]:
    left, right, total = (each for each in op.operands if isinstance(each, ir.Region))
    scopes, dtype = tuple(each.buffer.scope for each in (left, right, total)), left.buffer.dtype
    fault = None
    if scopes not in (("l1", "l1", "l0c"), ("l0a", "l0b", "l0c")):
        fault = f"its tiles are in {', '.join(scopes)}"
    elif dtype not in DEPTH_UNITS or right.buffer.dtype != dtype:
        fault = f"the cube unit has no product of {dtype} and {right.buffer.dtype}"
    elif scopes[0] == "l1" and (op.attributes["transpose_a"] or not op.attributes["transpose_b"]):
        fault = "an operand in L1 does not have its depth last"
    elif scopes[0] == "l1" and (depth := ir.as_int(left.extents[-1]) or 0) % DEPTH_UNITS[dtype]:
        fault = f"a depth of {depth} is no multiple of {DEPTH_UNITS[dtype]}"
    if fault:
        yield finding(codes.GEMM_FORM, f"T.gemm cannot run: {fault}.", op.location)
