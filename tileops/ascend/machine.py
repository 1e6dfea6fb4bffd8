"""Runs a kernel, as the GPU kernel that does the same.

A region is then a block's threads, a DMA a copy that has been clipped, and the second vector core
of a mixed kernel a second set of tiles.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tileops import ir, sim
from tileops.ascend.checks import check, regions
from tileops.ascend.dialect import VECTOR_CORES
from tileops.frontend.gpu.tiles import spanned
from tileops.npuir.findings import report
from tileops.npuir.units import Unit

_ZERO = ir.const(0)


def run(kernel: ir.Kernel, arguments: Sequence[Any]) -> sim.Counts:
    for found in check(kernel):
        report(found)
    return sim.run(meaning(kernel), arguments)


def unit_of(kernel: ir.Kernel) -> Unit:
    used = (n for n in ir.walk(kernel) if isinstance(n, ir.TileOp) and n.op != "versions")
    scopes = {
        each.buffer.scope for op in used for each in op.operands if isinstance(each, ir.Region)
    }
    if "l0c" not in scopes:
        return Unit.VECTOR
    return Unit.MIXED if "shared" in scopes or regions(kernel) else Unit.CUBE


@functools.lru_cache(maxsize=256)
def meaning(kernel: ir.Kernel) -> ir.Kernel:
    is_mixed = unit_of(kernel) is Unit.MIXED

    def rule(node: ir.Node) -> ir.Stmt | ir.Body | None:
        match node:
            case ir.TileOp("dma"):
                return _copied(node)
            case ir.TileOp("versions" | "unlimited"):
                return ()
            case ir.Launch(body=body, thread_vars=(half,)):
                body = _on_both(body, half) if is_mixed else ir.substitute(body, {half: _ZERO})
                return _with_threads(replace(node, body=body))
        return None

    return replace(ir.rewrite(kernel, rule), dialect="gpu")


def _copied(dma: ir.TileOp) -> ir.Stmt:
    source, target = (each for each in dma.operands if isinstance(each, ir.Region))
    place, by = dma.location, dma.attributes["by"]
    if dma.attributes["transpose"]:
        steps = tuple(ir.Var("step") for _ in spanned(target))
        value = ir.cast(ir.Load(source.buffer, _at(source, steps[::-1])), target.buffer.dtype)
        store = ir.Store(target.buffer, _at(target, steps), value, location=place)
        return ir.Parallel(steps, tuple(spanned(target)), (store,), location=place)
    if by and target.buffer.scope == "global":
        return ir.TileOp("atomic", (target, source), {"kind": by}, (0,), location=place)
    if (source.buffer.scope, target.buffer.scope) != ("global", "shared"):
        # A GPU's copy drops what is outside a tensor, and reads it as zero, as these do.
        return ir.TileOp("copy", (source, target), written=(1,), location=place)
    lengths = []
    inside: ir.Expr = ir.const(True, "bool")
    for start, extent, size in zip(source.starts, source.extents, source.buffer.shape, strict=True):
        if ir.as_int(extent) == 1:
            inside = ir.call("and", inside, ir.call("lt", start, size))
        else:
            lengths.append(ir.call("max", ir.call("min", extent, ir.call("sub", size, start)), 0))
    clipped = tuple(_with_lengths(each, lengths) for each in (source, target))
    return ir.If(
        inside, (ir.TileOp("copy", clipped, written=(1,), location=place),), location=place
    )


def _at(region: ir.Region, steps: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    rest, axes = iter(steps), zip(region.starts, region.extents, strict=True)
    return tuple(at if ir.as_int(n) == 1 else ir.call("add", at, next(rest)) for at, n in axes)


def _with_lengths(region: ir.Region, lengths: Sequence[ir.Expr]) -> ir.Region:
    rest = iter(lengths)
    return replace(
        region, extents=tuple(n if ir.as_int(n) == 1 else next(rest) for n in region.extents)
    )


def _with_threads(launch: ir.Launch) -> ir.Launch:
    most = max((math.prod(each.attributes["threads"]) for each in regions(launch)), default=1)
    thread = ir.Var("thread")

    def rule(node: ir.Node) -> ir.Body | None:
        if not isinstance(node, ir.Block):
            return None
        nodes, counts = [*ir.walk(node.body)], node.attributes["threads"]
        places = zip(
            node.attributes["variables"], counts, ir.strides(counts[::-1])[::-1], strict=True
        )
        lets = [
            ir.Let(var, ir.call("floormod", ir.call("floordiv", thread, step), count))
            for var, count, step in places
            if var in nodes
        ]
        counted = lets or any(isinstance(each, ir.TileOp) and each.op == "atomic" for each in nodes)
        if counted and math.prod(counts) < most:
            return (ir.If(ir.call("lt", thread, math.prod(counts)), (*lets, *node.body)),)
        return (*lets, *node.body)

    inside = {
        node
        for region in regions(launch)
        for node in ir.walk(region)
        if isinstance(node, ir.TileOp)
    }

    def once(node: ir.Node) -> ir.Stmt | None:
        """The core itself makes an update that stands outside every region."""
        if isinstance(node, ir.TileOp) and node.op == "atomic" and node not in inside:
            return ir.Parallel((ir.Var("once"),), (ir.const(1),), (node,))
        return None

    body = ir.rewrite(ir.rewrite(launch.body, once), rule)
    return replace(launch, body=body, thread_vars=(thread,), threads=(most,))


def _on_both(body: ir.Body, half: ir.Var) -> ir.Body:
    """Each statement that concerns a vector core, once for each, on names and tiles of its own."""
    nodes = [*ir.walk(body)]
    own: dict[Any, Any] = {half: ir.const(VECTOR_CORES - 1)}
    for node in nodes:
        match node:
            case ir.Buffer(scope="shared") if node not in own:
                owner = ir.owner(node)
                own.setdefault(owner, replace(owner))
                own.setdefault(node, replace(node, base=own[owner]))
            case ir.Let(var, value) if not own.keys().isdisjoint(ir.walk(value)):
                own[var] = replace(var)

    def doubled(statements: ir.Body) -> Iterator[ir.Stmt]:
        for each in statements:
            suites = {name: suite for name, suite in vars(each).items() if name in ir.SUITES}
            heading = [part for name, part in vars(each).items() if name not in suites]
            if isinstance(each, ir.Block) or not own.keys().isdisjoint(ir.walk(heading)):
                yield from (ir.substitute(each, {half: _ZERO}), ir.substitute(each, own))
            else:
                inner: dict[str, Any] = {name: (*doubled(suite),) for name, suite in suites.items()}
                yield replace(each, **inner)

    return (*doubled(body),)
