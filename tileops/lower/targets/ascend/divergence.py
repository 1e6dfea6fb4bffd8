"""Whether only some of a block's threads may reach a barrier.

A GPU kernel does that with a warp's barrier, which is traced as the block's. That one would hang.
"""

from __future__ import annotations

from tileops import ir

# The names and registers that may differ from thread to thread, and the `sync` and `break`
# statements that only some threads may reach.
Apart = frozenset[ir.Node]


def has_divergent_barrier(launch: ir.Launch) -> bool:
    found = _after(launch.body, frozenset(launch.thread_vars), divided=False)
    return any(isinstance(each, ir.TileOp) for each in found)


def _after(body: ir.Body, apart: Apart, divided: bool) -> Apart:
    for statement in body:
        apart = _step(statement, apart, divided)
    return apart


def _step(statement: ir.Stmt, apart: Apart, divided: bool) -> Apart:
    heading = [part for name, part in vars(statement).items() if name not in ir.SUITES]
    if isinstance(statement, ir.Store):
        heading = [statement.indices, statement.value]
    named = (n for n in ir.walk(heading) if isinstance(n, ir.Var | ir.Buffer))
    divided |= any((ir.owner(n) if isinstance(n, ir.Buffer) else n) in apart for n in named)
    match statement:
        case ir.If(_, then, otherwise):
            return _after(then, apart, divided) | _after(otherwise, apart, divided)
        case ir.Parallel(variables, _, body):
            return _after(body, apart.union(variables), divided=True)
        case ir.For(body=body) | ir.While(body=body):
            # Its later statements can divide its earlier ones.
            divided |= any(isinstance(each, ir.Break) and each in apart for each in ir.walk(body))
            grown = apart | _after(body, apart, divided)
            return apart if grown == apart else _step(statement, grown, divided)
        case ir.TileOp(result=ir.Var() as var):
            return apart | {var}
        case ir.Let(var) if divided:
            return apart | {var}
        case ir.TileOp("sync") | ir.Break() if divided:
            return apart | {statement}
        case ir.Store(buffer) if not divided and ir.static_shape(ir.owner(buffer).shape) == (1,):
            return apart if buffer.base else apart - {buffer}
    written = ir.written_buffers(statement) if divided else ()
    return apart.union(each for each in written if each.scope not in ("global", "shared"))
