"""Reductions and scans as tiles. Those that walk the same memory share a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import conjuncts, every, identity, select, substitute
from tileops.lower.terms.nodes import (
    TRUE,
    ZERO,
    Apply,
    Binder,
    Const,
    Fold,
    Load,
    Reduce,
    Result,
    Select,
    Term,
    Var,
    find,
    walk,
)
from tileops.lower.tiles.nodes import Branch, Map, Move, Reduction, Scan, Tile, whole

from .builder import Builder, Rules
from .folds import follows, iterate
from .sweeps import counter, sweep
from .values import element, scalar, uniform_parts


def scans(builder: Builder, term: Binder, axis: Var) -> bool:
    """Whether a running result can be computed along one tile."""
    inclusive = isinstance(term, Reduce) and term.count is not axis and follows(builder, term, axis)
    return inclusive and axis.extent <= builder.capacity.get(builder.rank - 1, 0)


def _looped(builder: Builder, term: Binder) -> Any:
    if not term.is_whole:
        lane = builder.lanes(term.count.free).get(builder.rank - 1)
        if lane and isinstance(term, Reduce) and scans(builder, term, lane):
            return _scan(builder, term, lane)
        return builder.value(_masked(term))
    if isinstance(term, Reduce) and term.by == "chain" and (last := _end_of_scan(builder, term)):
        return last
    siblings = _siblings(builder, term)
    unordered = [each for each in siblings if isinstance(each, Reduce) and each.by != "chain"]
    if len(unordered) < len(siblings):
        iterate(builder, counter(builder, term.var, None), siblings)
    else:
        slot = _slot_for(builder, unordered[0])
        _reduce(builder, [each for each in unordered if _slot_for(builder, each) == slot], slot)
    return builder.recall(term)


def _slot_for(builder: Builder, term: Reduce) -> int | None:
    """The tile axis for the variable of a reduction, or None if it is to be a loop."""
    var, body = term.var, term.body
    free = [slot for slot in builder.capacity if slot not in builder.lanes(term.free)]
    # Of two nested reductions, the last axis goes to the one that walks memory in order.
    nested = any(var in inner.free for inner in find(Reduce, body))
    loads = [
        load for load in find(Load, body) if var in load.free and not load.free <= term.free | {var}
    ]
    steps = {indices.stride(indices.address(load), var) for load in loads or find(Load, body)}
    if free and (not nested or 1 in steps):
        return free[-1]
    return free[0] if len(free) > 1 else None


def _siblings(builder: Builder, term: Binder) -> list[Binder]:
    """The term, and the others that can run in its loop."""
    group = [term]
    for other in find(Binder, *builder.roots):
        if other.count is not term.count or not builder.knows(other):
            continue
        if builder.home(other) != builder.home(term) or builder.recall(other):
            continue
        if other not in walk(*group) and set(group).isdisjoint(walk(other)):
            group.append(other)
    return group


def _reduce(builder: Builder, terms: Sequence[Reduce], slot: int | None) -> None:
    var = counter(builder, terms[0].var, slot)
    bodies = [substitute(term.body, {term.var: var}) for term in terms]
    totals = [builder.tile_for(term) for term in terms]
    at_once = slot is not None and var.extent <= builder.capacity[slot]
    if not at_once:
        for term, total in zip(terms, totals, strict=True):
            builder.map(total, identity(term.by, term.dtype))
    masks = [conjuncts(_mask(body, term.by)) for term, body in zip(terms, bodies, strict=True)]
    needed = every(*(each for each in masks[0] if all(each in mask for mask in masks)))
    for window in sweep(builder, var, slot, needed):
        # A turned tile may be changed under a branch, which is cheaper than a choice.
        tests = uniform_parts(builder, needed) if builder.tiling.turned and slot is None else []
        steps = [_assuming(tests, body) for body in bodies]
        with builder.together(steps):
            for term, body, total in zip(terms, steps, totals, strict=True):
                part = builder.filled(body, builder.shape(term.free | {var}))
                if slot is not None and window.size > 1:
                    output = total if at_once else Tile("partial", total.shape, total.dtype)
                    builder.emit(Reduction(output, part, term.by, slot))
                    part = output
                if not at_once:
                    step = Map(total, Apply(term.by, (whole(total), whole(part)), total.dtype))
                    builder.emit(Branch(scalar(builder, every(*tests)), [step]) if tests else step)
    for term, total in zip(terms, totals, strict=True):
        builder.remember(term, total)


def _mask(body: Term, by: str) -> Term:
    """A condition outside which the body adds nothing to its reduction."""
    if isinstance(body, Reduce) and body.by == by:
        return _mask(body.body, by)
    if isinstance(body, Select) and body.otherwise is identity(by, body.dtype):
        return every(body.condition, _mask(body.chosen, by))
    return TRUE


def _assuming(tests: Sequence[Term], body: Term) -> Term:
    return algebra.replacer(dict.fromkeys(tests, TRUE))(body) if tests else body


def _end_of_scan(builder: Builder, term: Reduce) -> Tile | None:
    """A reduction in order, as the last element of its scan, if that fits a tile."""
    var, last = term.var, builder.rank - 1
    if _slot_for(builder, term) != last or var.extent > builder.capacity[last]:
        return None
    lane = counter(builder, var, last)
    for _ in sweep(builder, lane, last):
        scan = builder.value(algebra.reduce(term.by, var, term.body, indices.plus(lane, 1)))
    tile, lanes = builder.tile_for(term), builder.lanes(term.free)
    if builder.tiling.turned:
        builder.emit(Move(tile, scan, 1, ZERO, Const(var.extent - 1)))
        return tile

    def end(position: Mapping[int, Term]) -> Term:
        return element(scan, {**position, last: Const(var.extent - 1)})

    return builder.each_element(tile, lanes, end, "a carry is taken")


def _scan(builder: Builder, term: Reduce, lane: Var) -> Tile:
    output = builder.tile_for(term)
    source = builder.filled(substitute(term.body, {term.var: lane}), output.shape)
    builder.emit(Scan(output, source, term.by, builder.rank - 1))
    return output


def _masked(term: Binder) -> Term:
    """A reduction or a fold of variable length, as one of the greatest length."""
    runs = indices.less(term.var, term.count)
    if isinstance(term, Reduce):
        body = select(runs, term.body, identity(term.by, term.dtype))
        return algebra.reduce(term.by, term.var, body)
    assert isinstance(term, Fold)
    kept = [select(runs, *each) for each in zip(term.updates, term.states, strict=True)]
    return algebra.fold(term.var, Const(term.var.extent), term.states, term.initial, kept)


RULES: Rules = {
    Reduce: _looped,
    Fold: _looped,
    Result: lambda builder, term: builder.value(term.fold)[term.position],
}
