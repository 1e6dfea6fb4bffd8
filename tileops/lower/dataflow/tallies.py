"""Atomic updates of global memory, as a reduction over everyone who updates an element."""

from __future__ import annotations

from dataclasses import replace

from tileops import ir
from tileops.ir import Location
from tileops.lower.codes import CONSTRUCT, DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import cast, every
from tileops.lower.terms.nodes import ZERO
from tileops.lower.terms.operators import convert
from tileops.lower.terms.program import Nest, Store

from .collectives import box, point
from .execution import Execution
from .memory import Memory


def with_ledgers(state: Execution, body: ir.Body) -> ir.Body:
    """The body, with each such update aimed at a ledger. Loops close over it as over a store."""
    shared = {n for loop in ir.walk(body) if isinstance(loop, ir.Parallel) for n in ir.walk(loop)}

    def rule(node: ir.Node) -> ir.Stmt | None:
        match node:
            case ir.TileOp("atomic", (ir.Region(buffer) as target, value), result=None):
                if buffer.scope != "global":
                    return None
                book, tensor = replace(buffer, base=None), state.memories[ir.owner(buffer)].tensor
                state.memories[book] = Memory(tensor, "global", ZERO, by=node.attributes["kind"])
                # The threads share a tile or a `Parallel`. Elsewhere each makes its own update.
                each = node not in shared and isinstance(value, ir.Expr)
                operands = replace(target, buffer=book), value
                return ir.TileOp("tally", operands, {"each": each}, (0,), location=node.location)
        return None

    return ir.rewrite(body, rule)


def check_ledgers(state: Execution, location: Location) -> None:
    read = {state.memories[buffer].tensor for buffer in state.inputs}
    for ledger in state.memories.values():
        if ledger.by and ledger.tensor in read:
            message = f"`{ledger.tensor.name}` is read while it is updated atomically"
            refuse(DEPENDENCE, message, location)


def tally(state: Execution, operation: ir.TileOp) -> None:
    target, source = operation.operands
    assert isinstance(target, ir.Region)
    axes, guard = box(state, target)
    with state.where(guard):
        if isinstance(source, ir.Region):
            value = state.read(source.buffer, point(state, source, axes))
        else:
            value = state.term(source)
        ledger, element, inside = state.locate(target.buffer, point(state, target, axes))
        if indices.from_data(element):
            refuse(CONSTRUCT, "data chooses the place of this `atomic`", state.location)
        entry = Store(element, cast(convert(value, element.dtype), element.dtype), state.location)
        everyone = state.threads if operation.attributes["each"] else ()
        ledger.log.append(Nest((*everyone, *axes), every(state.path, inside), (entry,)))
