"""Recurrences as loops, with a tile for each state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import apply, identity, substitute_all
from tileops.lower.terms.nodes import ZERO, Binder, Fold, Reduce, Term, Var, node, variable
from tileops.lower.tiles.nodes import Tile, whole

from .builder import Builder
from .sweeps import sweep

# A state variable, its initial value and its update.
Cell = tuple[Var, Term, Term]


@node
class _State(Term):
    """What a state holds at one step of a loop, in each of these lanes."""

    variables: tuple[Var, ...]
    serial: int
    dtype: str


def follows(builder: Builder, term: Binder, axis: Var) -> bool:
    """Whether a term is a running result, which each step along the axis extends by one."""
    if term.count not in (axis, indices.plus(axis, 1)):
        return False
    inside = term.having((term.var, ZERO, *term.inside))
    return axis not in inside.free and builder.knows(inside)


def iterate(
    builder: Builder, var: Var, terms: Sequence[Binder], inside: Callable[[], None] = lambda: None
) -> None:
    """One loop over `var` that advances the terms, and runs `inside` at each step."""
    states, held, updates = _started(builder, var, terms)

    def publish(term: Binder, tiles: Mapping[Term, Tile]) -> None:
        outcome = [tiles[state] for state in states[term]]
        builder.remember(term, outcome if isinstance(term, Fold) else outcome[0])

    for _ in sweep(builder, var, None):
        for state, tile in held.items():
            builder.remember(state, tile)
        with builder.together([*updates.values()]):
            new = {state: builder.filled(updates[state], held[state].shape) for state in held}
        for term in (term for term in terms if var in term.free):
            publish(term, held if term.count is var else new)
        inside()
        changed = {state: tile for state, tile in new.items() if tile is not held[state]}
        for state, tile in changed.items():
            if tile in held.values():
                changed[state] = builder.map(replace(tile), whole(tile))
        for state, tile in changed.items():
            builder.map(held[state], whole(tile))
    for term in (term for term in terms if var not in term.free):
        publish(term, held)


def _started(
    builder: Builder, var: Var, terms: Sequence[Binder]
) -> tuple[dict[Term, list[Term]], dict[Term, Tile], dict[Term, Term]]:
    """The states of each term, their tiles with the initial values, and their updates."""
    states: dict[Term, list[Term]] = {}
    held: dict[Term, Tile] = {}
    updates: dict[Term, Term] = {}
    begun: list[dict[Cell, Term]] = []
    for term in sorted(terms, key=lambda term: -len(term.args)):
        cells = _cells(term)
        # A recurrence that is part of a larger one is not run twice.
        named = next((each for each in begun if each.keys() >= set(cells)), None)
        if named is None:
            lanes = builder.lanes(term.free - {var}).values()
            named = {
                cell: _State((var, *lanes), next(builder.serials), cell[0].dtype) for cell in cells
            }
            begun.append(named)
            values = {term.var: var, **{cell[0]: named[cell] for cell in cells}}
            advanced = substitute_all((update for _, _, update in cells), values)
            updates.update(zip(named.values(), advanced, strict=True))
            for (source, initial, _), state in named.items():
                tile = Tile(source.name, builder.shape(lanes), source.dtype)
                held[state] = builder.map(tile, builder.operand(initial))
        states[term] = [named[cell] for cell in cells]
    return states, held, updates


def _cells(term: Binder) -> list[Cell]:
    if isinstance(term, Fold):
        return list(zip(term.states, term.initial, term.updates, strict=True))
    assert isinstance(term, Reduce)
    state = variable(term.label or "running", "#running", 0, term.dtype)
    return [(state, identity(term.by, term.dtype), apply(term.by, state, term.body))]
