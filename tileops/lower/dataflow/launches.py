"""Ending a launch in the middle of a kernel, and carrying on-chip values over to the next."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tileops import ir
from tileops.ir import dtypes
from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import conjuncts, constant, every, rewriter
from tileops.lower.terms.nodes import (
    TRUE,
    Binder,
    Counter,
    Load,
    Product,
    Tensor,
    Term,
    Undefined,
    Var,
    age,
    find,
    scratch,
    walk,
)
from tileops.lower.terms.program import Nest, Program, Repeat, Store, keeping, tensors_in

from .execution import Execution
from .memory import Carried, Memory, linearised
from .totals import totals

# An operand past either of these is computed once, and not in each expression that uses it.
_DEEPEST_OPERAND, _LARGEST_OPERAND = 1, 400


class LoopIsOpen(Exception):
    """A launch cannot end inside a loop, unless the host runs that loop."""


def flush(state: Execution, beside: Iterable[Nest] = ()) -> None:
    """End the launch, so that every later load sees what has been stored so far."""
    if state.open_loops:
        raise LoopIsOpen
    outputs = [memory for memory in state.memories.values() if memory.scope == "global"]
    written = {memory.tensor for memory in outputs if memory.log}
    nests = [*beside, *_rescued(state, written)]
    for memory in outputs:
        stores = (nest for nest in memory.log if isinstance(nest, Nest) and not memory.by)
        nests += (nest.changed((*state.blocks, *state.threads, *nest.axes), {}) for nest in stores)
    later: list[Nest] = []
    for nest, by in totals(state):
        (store,) = nest.stores
        waits = any(store.tensor == each.tensor for other in nests for each in other.stores)
        value = kept(state, store.value, "addend") if waits else store.value
        total = replace(store, value=algebra.combine(by, store.target, value))
        (later if waits else nests).append(replace(nest, stores=(total,)))
    for stored in (nests, *([nest] for nest in later)):
        _launch(state, stored)
    for memory in outputs:
        memory.log = []


def kept(state: Execution, value: Term, name: str) -> Term:
    """The value, computed by a launch of its own. It must not depend on an open loop's state."""
    nest, element = keeping(value, _in_order(state, value.free), name, state.location)
    _launch(state, [nest])
    return element


def settle(state: Execution, buffer: ir.Buffer, deepest: int = _DEEPEST_OPERAND) -> None:
    """Move a buffer's contents to scratch, if they are costly to forward."""
    memory = state.memories[ir.owner(buffer)]
    if memory.scope == "global":
        return
    for position, entry in enumerate(memory.log):
        if isinstance(entry, Nest):
            (store,) = entry.stores
            if _depth(store.value) > deepest and not find(Carried, store.value):
                store = replace(store, value=kept(state, store.value, memory.tensor.name))
                memory.log[position] = replace(entry, stores=(store,))
    # What was stored before a loop or a branch stays there after it.
    newest = [entry.guard for entry in memory.log[-1:] if isinstance(entry, Nest)]
    known = every(*(each for each in conjuncts(state.path) if each in conjuncts(every(*newest))))
    axes, element, value = _contents(state, memory, known)
    costly = len(walk(value)) > _LARGEST_OPERAND
    # An index that takes a loop to find would be found again by every task of every launch.
    costly |= dtypes.is_integer(value.dtype) and bool(find(Binder, value)) and not _depth(value)
    if costly and not find(Carried, value):
        store = Store(element, kept(state, value, memory.tensor.name), state.location)
        memory.log.append(linearised(Nest(axes, known, (store,))))


def repeat(
    state: Execution, counter: Counter, written: Collection[Memory], iterate: Callable[[], None]
) -> None:
    """A loop of the host. Between its iterations, the buffers that it writes are in scratch."""
    outputs = {memory.tensor for memory in written if memory.scope == "global"}
    carried = [memory for memory in written if memory.scope != "global"]
    flush(state)
    _launch(state, _rescued(state, outputs))
    steps, values = state.steps, dict(state.values)
    logs = {memory: [*memory.log] for memory in state.memories.values()}
    by_thread: set[Memory] = set()
    while True:
        before = {memory: _contents(state, memory) for memory in carried}
        by_thread |= _differing(state, before)
        homes = {m: _home(state, m, m in by_thread) for m in carried}
        state.steps = []
        _launch(state, [homes[memory](*parts) for memory, parts in before.items()])
        start, state.steps = state.steps, []
        iterate()
        after = {memory: _contents(state, memory) for memory in carried}
        if _differing(state, after) <= by_thread:
            break
        # What began the same in every thread has not stayed so.
        by_thread |= _differing(state, after)
        state.values = dict(values)
        for memory in state.memories.values():
            memory.log = [*logs[memory]]
    flush(state, [homes[memory](*parts) for memory, parts in after.items()])
    state.steps = [*steps, *start, Repeat(counter, state.steps)]


Contents = tuple[tuple[Var, ...], Load, Term]


def _contents(state: Execution, memory: Memory, known: Term = TRUE) -> Contents:
    """Axes over a buffer, its element there, and that element's value."""
    shape = memory.tensor.shape
    axes = tuple(state.fresh(chr(ord("i") + n), size) for n, size in enumerate(shape) if size > 1)
    element = memory.element(indices.flatten(axes, [axis.extent for axis in axes]))
    return axes, element, memory.read(element, known)


def _differing(state: Execution, contents: Mapping[Memory, Contents]) -> set[Memory]:
    return {m for m, (_, _, value) in contents.items() if not value.free.isdisjoint(state.threads)}


def _home(state: Execution, memory: Memory, by_thread: bool) -> Callable[..., Nest]:
    """Scratch for a buffer, as a function that moves the buffer's contents there."""
    owners = [*state.blocks, *(state.threads if by_thread else ())]
    shape = [*(axis.extent for axis in owners), *(n for n in memory.tensor.shape if n > 1)]
    tensor = scratch(memory.tensor.name, shape, memory.tensor.dtype)

    def move(axes: tuple[Var, ...], element: Load, value: Term) -> Nest:
        place = indices.load(tensor, tensor.dtype, [*owners, *axes], shape)
        memory.log = [Nest(axes, TRUE, (Store(element, place, state.location),))]
        return Nest((), TRUE, (Store(place, value, state.location),)).changed((*owners, *axes), {})

    return move


def _rescued(state: Execution, written: Collection[Tensor]) -> list[Nest]:
    """Keep in scratch whatever was read from tensors that are about to change."""
    nests = []
    if not tensors_in(state.path).isdisjoint(written):
        refuse(
            DEPENDENCE,
            "a condition is read from a tensor that it guards a store to",
            state.location,
        )
    for var, value in state.values.items():
        if not tensors_in(value).isdisjoint(written):
            axes = _in_order(state, value.free)
            nest, state.values[var] = keeping(value, axes, var.name, state.location)
            nests.append(nest)
    for memory in state.memories.values():
        stores = (entry for entry in memory.log if isinstance(entry, Nest))
        if memory.scope != "global" and any(not each.read.isdisjoint(written) for each in stores):
            contents = _contents(state, memory)
            nests.append(
                _home(state, memory, bool(_differing(state, {memory: contents})))(*contents)
            )
    return nests


def _in_order(state: Execution, variables: Iterable[Var]) -> list[Var]:
    """The slowest first: blocks and threads, and then the others as they were made."""
    places = {axis: at for at, axis in enumerate((*state.blocks, *state.threads))}
    return sorted(variables, key=lambda v: (places.get(v, len(places)), age(v)))


def _depth(value: Term) -> int:
    """The longest chain of matrix products that leads to the value."""
    depths: dict[Term, int] = {}
    for term in walk(value):
        depths[term] = isinstance(term, Product) + max(
            map(depths.__getitem__, term.args), default=0
        )
    return depths[value]


def _launch(state: Execution, nests: Sequence[Nest]) -> None:
    defined = rewriter(lambda t: constant(0, t.dtype) if isinstance(t, Undefined) else None)
    if nests:
        program = Program(nests[-1].stores[0].tensor.name, nests[-1].location, tuple(nests))
        state.steps.append(program.mapped(defined))
