"""Which tiles hold a value that is read later."""

from __future__ import annotations

import functools

from tileops import ir
from tileops.npuir.loops import Nest
from tileops.npuir.mode import Mode
from tileops.npuir.shapes import effective_operands, is_corner, is_whole

Tiles = frozenset[ir.Buffer]


def tiles_read(tree: object) -> Tiles:
    accesses = (node for node in ir.walk(tree) if isinstance(node, ir.Load | ir.Region))
    return frozenset(node.buffer for node in accesses if node.buffer.scope != "global")


def live_after(kernel: ir.Kernel, mode: Mode, surely: bool = False) -> dict[ir.Stmt, Tiles]:
    """For each statement, the tiles whose contents may be read before they are replaced.

    With `surely`, a write to the corner of a tile replaces it too, since the rest may go unread.
    """

    def flow_of(statement: ir.Stmt) -> ir.Flow[ir.Stmt, ir.Buffer]:
        match statement:
            case ir.Allocate(buffer):
                return ir.Flow(replaces=frozenset([buffer]))
            case ir.TileOp():
                return _effects(statement, mode, surely)
            case ir.If(condition, then, otherwise):
                return ir.Flow(tiles_read(condition), bodies=(then, otherwise))
            case ir.For(body=body):
                return ir.Flow(bodies=(body, ()), repeats=True)
            case ir.Parallel(body=body):
                return ir.Flow(tiles_read(body), _covered(statement), (body,), repeats=not surely)
            case ir.Block(body=body) | ir.Launch(body=body):
                return ir.Flow(bodies=(body,))
        return ir.Flow(tiles_read(statement))

    return ir.live_after(kernel.body, functools.cache(flow_of))


def _effects(op: ir.TileOp, mode: Mode, surely: bool) -> ir.Flow[ir.Stmt, ir.Buffer]:
    operands = effective_operands(op, mode)
    targets = [target for at in op.written if isinstance(target := operands[at], ir.Region)]
    sources = [operand for at, operand in enumerate(operands) if at not in op.written]
    read = tiles_read((sources, op.attributes, [(t.starts, t.extents) for t in targets]))
    if op.op == "gemm" and op.attributes["initC"] != ir.const(True):
        read |= tiles_read(targets)
    replaces = is_corner if surely else is_whole
    return ir.Flow(read, frozenset(target.buffer for target in targets if replaces(target)))


def _covered(loop: ir.Parallel) -> Tiles:
    """The tiles that `loop` stores every element of."""
    nest = Nest.deepening(loop)[-1]
    extents = dict(zip(nest.variables, nest.stops, strict=True))
    return frozenset(
        store.buffer
        for store in nest.body
        if isinstance(store, ir.Store)
        and tuple(extents.get(i, ir.const(1)) for i in store.indices) == store.buffer.shape  # type: ignore[call-overload]
    )
