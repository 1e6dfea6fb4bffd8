"""What a ledger's entries come to at each element."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tileops.lower.terms import algebra
from tileops.lower.terms.algebra import HALVES, cast, conjuncts, every, identity, select
from tileops.lower.terms.axes import fused, nowhere
from tileops.lower.terms.nodes import Results
from tileops.lower.terms.program import Nest, Store

from .execution import Execution


def totals(state: Execution) -> Iterator[tuple[Nest, str]]:
    """For each entry, a nest of what its elements gain, and the operator by which they gain it."""
    for ledger in state.memories.values():
        for entry in ledger.log:
            if ledger.by and isinstance(entry, Nest):
                yield _total(entry.changed((*state.blocks, *entry.axes), {}), ledger.by), ledger.by


def _total(entry: Nest, by: str) -> Nest:
    # An axis that nothing uses still counts, so a second store holds on to them all.
    holder = Store(nowhere(), Results(entry.axes), entry.location)
    nest = fused(replace(entry, stores=(*entry.stores, holder)))
    store = nest.stores[0]
    own = tuple(axis for axis in nest.axes if axis in store.target.free)
    outer = [each for each in conjuncts(nest.guard) if each.free <= {*own}]
    inner = [each for each in conjuncts(nest.guard) if each not in outer]
    # Halves are summed in float32, and round once.
    value = cast(store.value, "float32") if store.value.dtype in HALVES else store.value
    value = select(every(*inner), value, identity(by, value.dtype))
    for axis in (axis for axis in reversed(nest.axes) if axis not in own):
        value = algebra.reduce(by, axis, value)
    return Nest(own, every(*outer), (replace(store, value=cast(value, store.value.dtype)),))
