"""Atomic updates of one fixed element, such as a count of errors, as a reduction over everyone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tileops import ir
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, identity, select
from tileops.lower.terms.nodes import TRUE, ZERO, Load, Tensor, Term, Var
from tileops.lower.terms.program import Nest, Store

from .execution import Execution
from .memory import Memory


@dataclass(eq=False, kw_only=True)
class Ledger(Memory):
    """What one statement contributes to `element`. Loops close over it as over a global store."""

    element_of: Load
    by: str
    # In a `Parallel` the threads share the iterations. Elsewhere each makes its own update.
    by_each_thread: bool


def with_ledgers(state: Execution, body: ir.Body) -> ir.Body:
    """The body, with each such update aimed at a ledger of its own."""
    shared = {n for loop in ir.walk(body) if isinstance(loop, ir.Parallel) for n in ir.walk(loop)}

    def rule(node: ir.Node) -> ir.Stmt | None:
        match node:
            case ir.TileOp("atomic", (target, ir.Expr() as value), result=None) if _is_fixed(
                target
            ):
                assert isinstance(target, ir.Region)
                at = [*map(state.index, target.starts)]
                memory, element, inside = state.locate(target.buffer, at)
                if inside is not TRUE:
                    return None
                book = replace(target.buffer, base=None)
                state.memories[book] = Ledger(
                    memory.tensor,
                    "global",
                    ZERO,
                    element_of=element,
                    by=node.attributes["kind"],
                    by_each_thread=node not in shared,
                )
                return replace(node, op="tally", operands=(replace(target, buffer=book), value))
        return None

    return ir.rewrite(body, rule)


def _is_fixed(target: ir.Region | ir.Expr) -> bool:
    return (
        isinstance(target, ir.Region)
        and target.buffer.scope == "global"
        and target.buffer.dtype in algebra.REDUCIBLE
        and ir.static_shape(target.starts) is not None
        and ir.static_shape(target.extents) == (1,) * len(target.extents)
    )


def tally(state: Execution, operation: ir.TileOp) -> None:
    target, value = operation.operands
    assert isinstance(target, ir.Region) and isinstance(value, ir.Expr)
    log, dtype = state.memories[target.buffer].log, target.buffer.dtype
    # With a place of its own, a later entry does not pass for an overwrite of this one.
    place = indices.load(Tensor(f"entry {len(log)}", (1,), dtype), dtype, (), ())
    entry = Store(place, cast(state.term(value), dtype), state.location)
    log.append(Nest((), state.path, (entry,)))


def totals(state: Execution, blocks: Sequence[Var]) -> Iterator[Nest]:
    """Close the ledgers, with one store for each element that they update."""
    stores: dict[Term, Store] = {}
    for book, ledger in [*state.memories.items()]:
        if not isinstance(ledger, Ledger):
            continue
        del state.memories[book]
        element, everyone = ledger.element_of, state.threads if ledger.by_each_thread else ()
        for nest in (each for each in ledger.log if isinstance(each, Nest)):
            (entry,) = nest.stores
            part = select(nest.guard, entry.value, identity(ledger.by, element.dtype))
            for axis in reversed((*blocks, *everyone, *nest.axes)):
                part = algebra.reduce(ledger.by, axis, part)
            before = stores[element].value if element in stores else element
            total = algebra.combine(ledger.by, before, part)
            stores[element] = Store(element, total, entry.location)
    return (Nest((), TRUE, (store,)) for store in stores.values())
