"""Execute a GPU kernel symbolically, and keep only what it stores in global memory.

Fragments, shared memory and registers are forwarded into the expressions that read them. Block,
thread and loop indices all become plain axes, so nothing is left of the thread model.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tileops import ir
from tileops.lower.codes import CONSTRUCT, DEPENDENCE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import cast, every, given, labelled, negate, select, substitute
from tileops.lower.terms.nodes import FALSE, TRUE, ZERO, Const, Counter, Product, Term, Var, find
from tileops.lower.terms.operators import INDEX_DTYPES, operate
from tileops.lower.terms.program import Nest, tensors_in

from .collectives import COLLECTIVES
from .execution import LONGEST_LOOP, Execution
from .launches import LoopIsOpen, flush, repeat, settle
from .memory import Iteration, overwritten
from .recurrences import Entangled, Loop
from .selections import keep_best
from .tallies import tally
from .trips import most_trips

MOST_UNROLLED = 64
# Each unrolled step makes the expressions longer, where each step of the host costs launches.
_MOST_UNROLLED_IF_PATIENT = 8
_MOST_REPEATED = 2**14


def mentions(body: ir.Body) -> Mapping[ir.Buffer, int]:
    named = (node for node in ir.walk(body) if isinstance(node, ir.Load | ir.Store | ir.Region))
    return collections.Counter(ir.owner(node.buffer) for node in named)


def multiplies(tree: object) -> bool:
    return any(isinstance(node, ir.TileOp) and node.op == "gemm" for node in ir.walk(tree))


def _outputs(state: Execution) -> list[list[Nest | Iteration]]:
    return [m.log for m in state.memories.values() if m.scope == "global" and not m.by]


def run(state: Execution, body: ir.Body) -> None:
    for statement in body if state.path is not FALSE else ():
        state.location = statement.location
        if state.patient and not state.open_loops and _follows_scatter(state, statement):
            flush(state)
        if _overwrites_totals(state, statement):
            flush(state)
        logs = _outputs(state)
        lengths = [*map(len, logs)]
        execute(state, statement)
        for log, length in zip(logs, lengths, strict=True):
            match log[length - 1 :]:
                case [Nest() as old, Nest() as new] if both := overwritten(old, new):
                    log[-2:] = [both]


def _follows_scatter(state: Execution, statement: ir.Stmt) -> bool:
    """Whether the statement uses a tensor after stores to places that data chose."""
    scattered = {
        buffer
        for buffer, memory in state.memories.items()
        for entry in (memory.log if memory.scope == "global" and not memory.by else ())
        if isinstance(entry, Nest) and indices.from_data(entry.stores[0].target)
        # The two arms that store an edge tile and a whole one are better joined.
        if buffer in state.inputs or not find(Product, *entry.terms)
    }
    return bool(scattered) and not scattered.isdisjoint(mentions((statement,)))


def _overwrites_totals(state: Execution, statement: ir.Stmt) -> bool:
    """Whether the statement stores after atomic updates, which a launch makes after its stores."""
    ledgers = (memory for memory in state.memories.values() if memory.by)
    updated = {each.tensor for each in ledgers if any(isinstance(n, Nest) for n in each.log)}
    written = map(state.memories.get, ir.written_buffers((statement,)) if updated else ())
    return any(memory and not memory.by and memory.tensor in updated for memory in written)


def execute(state: Execution, statement: ir.Stmt) -> None:
    match statement:
        case ir.Let(var, value):
            state.values[var] = labelled(algebra.rounded(state.term(value)), var.name)
            state.definitions[var] = value
        case ir.Allocate(buffer):
            state.allocate(buffer)
        case ir.Store(buffer, at, value):
            state.write(buffer, [*map(state.index, at)], state.term(value))
        case ir.If(condition, then, otherwise):
            if not keep_best(state, statement):
                _branch(state, given(state.path, state.term(condition)), then, otherwise)
        case ir.For(var, start, stop, (ir.If(condition, (*then, ir.Break()), ()),)):
            _search(state, var, state.index(start), state.index(stop), condition, tuple(then))
        case ir.For(var, start, stop, body):
            _loop(state, var, state.index(start), state.index(stop), body, parallel=False)
            written = ir.written_buffers(body) if state.multiplies else ()
            for buffer in (b for b in state.memories if b in written and b.dtype in INDEX_DTYPES):
                settle(state, buffer)
        case ir.Parallel((var, *others), (extent, *extents), body):
            inner = replace(statement, vars=tuple(others), extents=tuple(extents))
            _loop(state, var, ZERO, state.index(extent), (inner,) if others else body, True)
        case ir.TileOp("sync_grid"):
            flush(state) if state.patient else _publish(state)
        case ir.TileOp("tally"):
            tally(state, statement)
        case ir.TileOp(op) if op in COLLECTIVES:
            COLLECTIVES[op](state, statement)
        case _:
            what = getattr(statement, "op", type(statement).__name__.lower())
            refuse(CONSTRUCT, f"`{what}` has no lowering", state.location)


def _publish(state: Execution) -> None:
    """Let a block read what every block has stored so far. It will compute that again."""
    if state.path is not TRUE or state.open_loops:
        refuse(DEPENDENCE, "`sync_grid` is inside a loop or a branch", state.location)

    def by_everyone(nest: Nest) -> Nest:
        used = [axis for axis in (*state.blocks, *state.threads) if nest.uses(axis)]
        others = {axis: state.fresh(axis.name, axis.extent) for axis in used}
        return nest.changed((*others.values(), *nest.axes), others)

    for log in _outputs(state):
        log[:] = [by_everyone(nest) for nest in log if isinstance(nest, Nest)]


def _branch(state: Execution, condition: Term, then: ir.Body, otherwise: ir.Body) -> None:
    logs, marks = _outputs(state), []
    for holds, body in ((condition, then), (negate(condition), otherwise)):
        marks.append([*map(len, logs)])
        with state.where(holds):
            run(state, body)
    for log, start, middle in zip(logs, *marks, strict=True):
        arms = [nest for nest in log[start:] if isinstance(nest, Nest)]
        if len(arms) == 2 == middle - start + 1 and (both := _joined(condition, *arms)):
            log[start:] = [both]


def _loop(
    state: Execution, var: ir.Var, start: Term, stop: Term, body: ir.Body, parallel: bool
) -> None:
    """Closed into an axis or a recurrence if it can be. Otherwise unrolled, or run by the host."""
    location, mentioned = state.location, mentions(body)
    start, counter, runs = _iterations(state, var, start, stop, body)
    written = ir.written_buffers(body)
    memories = {buffer: memory for buffer, memory in state.memories.items() if buffer in written}
    if counter.extent > 1:
        loop = Loop(counter, [*memories.values()], state.path, parallel)
        try:
            with state.in_loop():
                _iterate(state, var, indices.plus(start, counter), runs, body)
            return loop.close(
                [
                    memory
                    for buffer, memory in memories.items()
                    if memory.scope != "global" and mentioned[buffer] == state.mentions[buffer]
                ]
            )
        except (Entangled, LoopIsOpen):
            loop.abandon()
    most = 1 if parallel else _MOST_UNROLLED_IF_PATIENT if state.patient else MOST_UNROLLED
    if counter.extent <= (1 if multiplies(body) else most):
        for step in map(Const, range(counter.extent)):
            _iterate(state, var, indices.plus(start, step), substitute(runs, {counter: step}), body)
        return None
    if state.open_loops:
        # At one step of the loop around it, this one may be simple.
        raise LoopIsOpen
    outputs = {memory.tensor for memory in memories.values()}
    steady = tensors_in(start, runs).isdisjoint(outputs)
    if parallel or not state.patient or not steady or counter.extent > _MOST_REPEATED:
        message = f"iterations of the loop over `{var.name}` use each other's elements"
        refuse(DEPENDENCE, message, location)
    for buffer in (each for each in state.memories if each in mentioned and each not in written):
        # Or every iteration would multiply them again.
        settle(state, buffer, deepest=0)
    turn = Counter(var.name, counter.identity, counter.extent)
    runs = substitute(runs, {counter: turn})
    iterate = partial(_iterate, state, var, indices.plus(start, turn), runs, body)
    return repeat(state, turn, memories.values(), iterate)


def _iterations(
    state: Execution, var: ir.Var, start: Term, stop: Term, body: ir.Body
) -> tuple[Term, Var, Term]:
    """Where a counter starts, the counter, and whether the iteration at it runs."""
    count = indices.plus(stop, start, -1)
    if indices.bounds(count)[1] > LONGEST_LOOP:
        return start, *state.counted(var.name, count, most_trips(state, var, body))
    if state.patient and start.free and count.free and indices.within(start, LONGEST_LOOP):
        # Counted from zero, the blocks walk the same tiles, and those join into one operand.
        counter, runs = state.counted(var.name, stop)
        return ZERO, counter, every(negate(indices.less(counter, start)), runs)
    return start, *state.counted(var.name, count)


def _iterate(state: Execution, var: ir.Var, value: Term, runs: Term, body: ir.Body) -> None:
    values, memories = {*state.values}, dict(state.memories)
    state.values[var] = value
    try:
        with state.where(runs):
            run(state, body)
    finally:
        state.memories = memories
        state.values = {name: term for name, term in state.values.items() if name in values}


def _search(
    state: Execution, var: ir.Var, start: Term, stop: Term, test: ir.Expr, body: ir.Body
) -> None:
    """A loop that acts at the first match and breaks. That match is a minimum."""
    counter, runs = state.counted(var.name, indices.plus(stop, start, -1))
    state.values[var] = indices.plus(start, counter)
    dtype = "float32" if counter.extent <= LONGEST_LOOP else "int32"
    missing = algebra.constant(counter.extent, dtype)
    places = select(every(runs, state.term(test)), cast(counter, dtype), missing)
    first = algebra.reduce("min", counter, places)
    position = cast(first, var.dtype)
    position = position if start is ZERO else operate("add", (position, start), var.dtype)
    _iterate(state, var, position, algebra.apply("lt", first, missing), body)


def _joined(condition: Term, then: Nest, otherwise: Nest) -> Nest | None:
    """The two arms of an `if` as one store, if they write the same element."""
    if then.shape != otherwise.shape:
        return None
    otherwise = otherwise.over(then.axes)
    first, second = then.stores[0], otherwise.stores[0]
    if indices.address(first.target) is not indices.address(second.target):
        return None
    guards = given(condition, then.guard), given(negate(condition), otherwise.guard)
    value = select(condition, first.value, second.value)
    return Nest(then.axes, select(condition, *guards), (replace(first, value=value),))
