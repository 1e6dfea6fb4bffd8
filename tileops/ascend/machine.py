"""Runs a kernel, as the GPU kernel that does the same.

A region is then a block's threads, a DMA a copy that has been clipped, and the second vector core
of a mixed kernel a second set of tiles. Parts that wait for each other's flags take turns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tileops import ir, sim
from tileops.ascend import watching
from tileops.ascend.checks import check, regions
from tileops.ascend.dialect import ATOMICS
from tileops.ascend.table import ALIGNMENT_BYTES
from tileops.frontend.gpu.tiles import spanned
from tileops.npuir.findings import report
from tileops.npuir.units import Unit

_ZERO, _ONE = ir.const(0), ir.const(1)
_PRIVATE = ("var", "local", "fragment")
# A core has this many flags. In mode 4, the cube's next ones are for its second vector core.
_FLAGS = 16


def run(kernel: ir.Kernel, arguments: Sequence[Any], outputs: Sequence[int]) -> sim.Counts:
    for found in check(kernel):
        report(found)
    return sim.run(meaning(kernel), arguments, functools.partial(watching.run, outputs=outputs))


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
    settings = (n for n in ir.walk(kernel) if isinstance(n, ir.TileOp) and n.op == "set_atomic")
    kinds = sorted({each.attributes["by"] for each in settings} - {None})
    # A register, since a branch may set it for some cores only.
    mode = ir.Buffer("atomic", (_ONE,), "int32", "var")

    def set_mode(by: str | None) -> ir.Body:
        return (ir.Store(mode, (_ZERO,), _number(by)),) if kinds else ()

    def rule(node: ir.Node) -> ir.Stmt | ir.Body | None:
        match node:
            case ir.TileOp("dma", (source, ir.Region(ir.Buffer(scope="global")) as target)):
                body = _copied(node)
                for kind in kinds:
                    operands, place = (target, source), node.location
                    update = ir.TileOp("atomic", operands, {"kind": kind}, (0,), location=place)
                    is_set = ir.call("eq", ir.Load(mode, (_ZERO,)), _number(kind))
                    body = (ir.If(is_set, (update,), body),)
                return body
            case ir.TileOp("dma"):
                return _copied(node)
            case ir.TileOp("set_atomic", (), {"by": by}):
                return set_mode(by)
            case ir.TileOp("set_pad", (ir.Region(register), ir.Expr() as value)):
                return ir.Store(register, (_ZERO,), value, location=node.location)
            case ir.TileOp("versions" | "unlimited"):
                return ()
            case ir.Launch(body=body, thread_vars=(half,), threads=(count,)):
                body = (ir.Allocate(mode), *set_mode(None), *body) if kinds else body
                return _with_threads(replace(node, body=_on_cores(body, half, count)))
        return None

    return replace(ir.rewrite(kernel, rule), dialect="gpu")


def _number(atomic: str | None) -> ir.Expr:
    return ir.const((None, *ATOMICS).index(atomic))


def _copied(dma: ir.TileOp) -> ir.Body:
    source, target = (each for each in dma.operands if isinstance(each, ir.Region))
    place = dma.location
    if dma.attributes["transpose"]:
        steps = tuple(ir.Var("step") for _ in spanned(target))
        value = ir.cast(ir.Load(source.buffer, _at(source, steps[::-1])), target.buffer.dtype)
        store = ir.Store(target.buffer, _at(target, steps), value, location=place)
        return (ir.Parallel(steps, tuple(spanned(target)), (store,), location=place),)
    if (source.buffer.scope, target.buffer.scope) != ("global", "shared"):
        # A GPU's copy drops what is outside a tensor, and reads it as zero, as these do.
        return (ir.TileOp("copy", (source, target), written=(1,), location=place),)
    lengths = []
    inside: ir.Expr = ir.const(True, "bool")
    for start, extent, size in zip(source.starts, source.extents, source.buffer.shape, strict=True):
        if ir.as_int(extent) == 1:
            inside = ir.call("and", inside, ir.call("lt", start, size))
        else:
            lengths.append(ir.call("max", ir.call("min", extent, ir.call("sub", size, start)), 0))
    source, target = (_with_lengths(each, lengths) for each in (source, target))
    body: ir.Body = (ir.TileOp("copy", (source, target), written=(1,), location=place),)
    if "pad" in dma.attributes:
        unit = ALIGNMENT_BYTES // ir.dtypes.item_bytes(target.buffer.dtype)
        *rows, width = target.extents
        padded = ir.call("mul", ir.build.ceildiv(width, ir.const(unit)), unit)
        operands = replace(target, extents=(*rows, padded), form="slice"), dma.attributes["pad"]
        body = (ir.TileOp("fill", operands, written=(0,), location=place), *body)
    return (ir.If(inside, body, location=place),)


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
        if not isinstance(node, ir.Block) or node.kind != "region":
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


def _on_cores(body: ir.Body, half: ir.Var, count: int) -> ir.Body:
    """The work of a cube core and of `count` vector cores. `half` is the index of those."""
    nodes = [*ir.walk(body)]
    second = {half: _ONE, **_twins(nodes, ("shared",))}
    cores = [{half: _ZERO}, second][:count]
    parts = (node for node in nodes if isinstance(node, ir.Block) and node.kind != "region")
    if any(_is_flag(node) for part in parts for node in ir.walk(part)):
        return _in_turns(body, cores)

    def in_order(node: ir.Node) -> ir.Body | None:
        if isinstance(node, ir.Block) and node.kind == "cube":
            return node.body
        return _barrier(node) if isinstance(node, ir.TileOp) and _is_flag(node) else None

    return _on_each(ir.rewrite(body, in_order), cores)


def _twins(nodes: Iterable[ir.Node], scopes: Container[str]) -> dict[Any, Any]:
    """A buffer of another core's for each of these, views included."""
    twins: dict[Any, Any] = {}
    for node in nodes:
        if isinstance(node, ir.Buffer) and node.scope in scopes:
            owner = ir.owner(node)
            twins.setdefault(owner, replace(owner))
            twins.setdefault(node, replace(node, base=twins[owner]))
    return twins


def _on_each(body: ir.Body, cores: Sequence[Mapping[Any, Any]]) -> ir.Body:
    """Each statement that concerns a vector core, once for each, on names and tiles of its own."""
    if len(cores) == 1:
        return ir.substitute(body, cores[0])
    first, own = cores[0], dict(cores[1])

    def doubled(statements: ir.Body) -> Iterator[ir.Stmt]:
        for each in statements:
            suites = {name: suite for name, suite in vars(each).items() if name in ir.SUITES}
            heading = [part for name, part in vars(each).items() if name not in suites]
            if isinstance(each, ir.Block) or not own.keys().isdisjoint(ir.walk(heading)):
                for old, new in _results(each).items():
                    own.setdefault(old, new)
                yield from (ir.substitute(each, first), ir.substitute(each, own))
            else:
                inner: dict[str, Any] = {name: (*doubled(suite),) for name, suite in suites.items()}
                yield replace(each, **inner)

    # What such a statement sets is a core's own too, and an earlier statement may use that.
    while True:
        known, result = len(own), (*doubled(body),)
        if len(own) == known:
            return result


def _results(statement: ir.Stmt) -> dict[Any, Any]:
    """A twin for each name and register that outlives the statement which sets it."""
    written = ir.written_buffers(statement)
    buffers = (n for n in ir.walk(statement) if isinstance(n, ir.Buffer) and ir.owner(n) in written)
    twins = _twins(buffers, _PRIVATE)
    match statement:
        case ir.Let(var) | ir.TileOp(result=ir.Var() as var):
            twins[var] = replace(var)
    return twins


def _is_flag(node: ir.Node) -> bool:
    return isinstance(node, ir.TileOp) and node.op in ("set_flag", "wait_flag")


def _barrier(flag: ir.TileOp) -> ir.Body:
    is_wait = flag.op == "wait_flag" and flag.attributes["mode"] == 0
    return (ir.TileOp("sync_grid"),) if is_wait else ()


def _in_turns(body: ir.Body, cores: Sequence[Mapping[Any, Any]]) -> ir.Body:
    """A program for each core. Its tiles are allocated first, since another's may fill them."""
    nodes = [*ir.walk(body)]
    tiles = [n for n in nodes if isinstance(n, ir.Allocate) and n.buffer.scope not in _PRIVATE]
    # By who sets them and who waits. The cube is the last.
    cube = len(cores)
    flags = ir.Buffer(
        "flags", tuple(map(ir.const, (cube + 1, cube + 1, _FLAGS))), "int32", "shared"
    )

    def flagged(flag: ir.TileOp, core: int) -> Iterator[ir.Stmt]:
        (number,), mode, place = flag.operands, flag.attributes["mode"], flag.location
        assert isinstance(number, ir.Expr)
        own, others = ir.const(core), [*map(ir.const, range(cube))]
        peers: Sequence[ir.Expr] = others
        if mode in (0, 1):
            peers = [own] if core == cube else others
        elif core != cube:
            peers = [ir.const(cube)]
        elif mode == 4:
            peers = [ir.call("floordiv", number, _FLAGS)]
        for peer in peers:
            ends = (own, peer) if flag.op == "set_flag" else (peer, own)
            at = *ends, ir.call("floormod", number, _FLAGS)
            if flag.op == "wait_flag":
                is_set = ir.call("gt", ir.Load(flags, at), 0)
                yield ir.TileOp("until", (is_set,), {"what": "this flag"}, location=place)
            step = 1 if flag.op == "set_flag" else -1
            yield ir.Store(flags, at, ir.call("add", ir.Load(flags, at), step), location=place)
        yield from _barrier(flag)

    def program(core: int) -> ir.Block:
        def rule(node: ir.Node) -> ir.Body | None:
            if isinstance(node, ir.Block) and node.kind != "region":
                return node.body if (node.kind == "cube") == (core == cube) else ()
            if isinstance(node, ir.TileOp) and _is_flag(node):
                return (*flagged(node, core),)
            return () if node in tiles else None

        own = ir.rewrite(body, rule)
        if core == cube:
            return ir.Block("core", _on_each(own, cores))
        return ir.Block("core", ir.substitute(own, {**cores[core], **_twins(nodes, _PRIVATE)}))

    cleared = ir.Allocate(flags), ir.TileOp("fill", (ir.whole(flags), _ZERO), written=(0,))
    programs = ir.Block("turns", tuple(map(program, range(cube + 1))))
    return (*cleared, *_on_each(tuple(tiles), cores), programs)
