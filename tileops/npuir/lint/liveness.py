"""Which tiles hold a value that is read later."""

from __future__ import annotations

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
    result: dict[ir.Stmt, Tiles] = {}

    def before(body: ir.Body, live: Tiles) -> Tiles:
        for statement in reversed(body):
            result[statement] = live
            live = transfer(statement, live)
        return live

    def transfer(statement: ir.Stmt, live: Tiles) -> Tiles:
        match statement:
            case ir.Allocate(buffer):
                return live - {buffer}
            case ir.TileOp():
                replaced, read = _effects(statement, mode, surely)
                return live - replaced | read
            case ir.If(condition, then, otherwise):
                return before(then, live) | before(otherwise, live) | tiles_read(condition)
            case ir.For(body=body):
                # What one more iteration would read is live at the end of the body too.
                return live | before(body, live | before(body, live))
            case ir.Parallel(body=body):
                read = tiles_read(body)
                before(body, live if surely else live | read)
                return live - _covered(statement) | read
            case ir.Block(body=body) | ir.Launch(body=body):
                return before(body, live)
        return live | tiles_read(statement)

    before(kernel.body, frozenset())
    return result


def _effects(op: ir.TileOp, mode: Mode, surely: bool) -> tuple[Tiles, Tiles]:
    """The tiles that `op` replaces, and those that it reads."""
    operands = effective_operands(op, mode)
    targets = [target for at in op.written if isinstance(target := operands[at], ir.Region)]
    sources = [operand for at, operand in enumerate(operands) if at not in op.written]
    read = tiles_read((sources, op.attributes, [(t.starts, t.extents) for t in targets]))
    if op.op == "gemm" and op.attributes["initC"] != ir.const(True):
        read |= tiles_read(targets)
    replaces = is_corner if surely else is_whole
    return frozenset(target.buffer for target in targets if replaces(target)), read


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
