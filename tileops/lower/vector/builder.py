"""Where instructions go: nested scopes, the windows of variables, and the tiles already made.

A term is computed in the outermost scope that knows its variables, and once there. That is both
loop-invariant code motion and the sharing of common work.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tileops.lower.terms import indices
from tileops.lower.terms.nodes import INDEX, ZERO, Const, Load, Term, Var, find, node, variable
from tileops.lower.tiles.nodes import (
    ANONYMOUS,
    Assign,
    Body,
    Buffering,
    Instruction,
    Let,
    Loop,
    Map,
    Shape,
    Tile,
    Window,
    whole,
)
from tileops.lower.tiles.views import Views


class Unsuitable(Exception):
    """This tiling cannot express the kernel. Another one may."""


@node
class Filled(Term):
    """A tile of one constant. It has no variable, so it is made once, outside every loop."""

    value: Const
    shape: Shape
    dtype: str


@dataclass
class Scope:
    body: Body = field(default_factory=list)
    made: dict[Any, Any] = field(default_factory=dict)
    trips: int = 1


@dataclass(frozen=True)
class Tiling:
    """`lanes` are task axes with their sizes in a tile, and `inner` the sizes of the other axes.

    A row that is longer than a tile goes by in chunks. If it is `resident`, each chunk has a tile
    of its own and is read once, however many passes use it. Unless it is `persistent`, the kernel
    has a block for each task, and so keeps nothing from one to the next. A `turned` tile has its
    two axes exchanged on the chip, so that a scan or a window steps from row to row.
    """

    lanes: tuple[tuple[Var, int], ...]
    inner: tuple[int, ...]
    resident: bool = False
    buffering: Buffering = "double"
    persistent: bool = True
    turned: bool = False


# For each kind of term, the function of a builder and a term that computes it.
Rules = Mapping[type[Term], Callable[..., Any]]


class Builder:
    """A tile's leading axes are lanes of the task axes. Its last ones, the inner slots, are for
    what is walked within a task: reductions, scans and the output's columns take turns on them.
    """

    def __init__(self, tiling: Tiling, views: Views, rules: Rules) -> None:
        self.tiling, self.views, self.rules = tiling, views, rules
        self.rank = max(1, len(tiling.lanes) + len(tiling.inner))
        # How many elements each inner slot holds.
        self.capacity = dict(enumerate(tiling.inner, len(tiling.lanes)))
        # The terms that are being computed together. Their loops may share one pass over memory.
        self.roots: Sequence[Term] = ()
        self.serials = itertools.count()
        self.scopes = [Scope()]
        # The last map holds the variables of the emitted code, which mean the same everywhere.
        self.windows: ChainMap[Var, Window] = ChainMap({})
        self.scalar_loops: list[str] = []
        # The task axes that end at a run-time size, each with its last value.
        self.lasts: dict[Var, Term] = {}

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def emit(self, instruction: Instruction) -> None:
        self.scopes[-1].body.append(instruction)

    def map(self, tile: Tile, value: Term) -> Tile:
        self.emit(Map(tile, value))
        return tile

    def fresh(self, name: str, extent: int, dtype: str = INDEX) -> Var:
        """A variable of the emitted code, known from the current scope inwards."""
        var = variable(name, f"#{len(self.windows.maps[-1])}", extent, dtype)
        self.windows.maps[-1][var] = Window(var, depth=self.depth)
        return var

    def let(self, name: str, value: Term, extent: int) -> Term:
        if not value.args:
            return value
        var = self.fresh(name, extent)
        self.emit(Let(var, value))
        return var

    @contextmanager
    def scope(self, close: Callable[[Body], Body] = list) -> Iterator[None]:
        self.scopes.append(Scope())
        yield
        body = self.scopes.pop().body
        self.scopes[-1].body.extend(close(body))

    @contextmanager
    def loop(self, name: str, count: Term) -> Iterator[Var]:
        with self.scope(lambda body: [Loop(var, count, body)] if body else []):
            var = self.fresh(name, indices.bounds(count)[1])
            self.scopes[-1].trips = var.extent
            yield var

    @contextmanager
    def bound(self, windows: Mapping[Var, Window]) -> Iterator[None]:
        outer, self.windows = self.windows, self.windows.new_child(dict(windows))
        yield
        self.windows = outer

    def knows(self, term: Term) -> bool:
        return all(var in self.windows for var in term.free)

    def home(self, term: Term) -> int:
        """The depth of the scope in which a term belongs."""
        windows = [self.windows[var] for var in term.free]
        return max(
            (w.depth for w in windows if not (w.resident and isinstance(term, Load))), default=0
        )

    def key(self, term: Term) -> Any:
        return term, frozenset((var, self.windows[var]) for var in term.free)

    def recall(self, term: Term) -> Any:
        return self.scopes[self.home(term)].made.get(self.key(term))

    def remember(self, term: Term, made: Any) -> None:
        self.scopes[self.home(term)].made[self.key(term)] = made

    def value(self, term: Term) -> Any:
        """The term's tile, made in its own scope, ahead of the inner ones that are still open."""
        made = self.recall(term)
        if made is None:
            outer, self.scopes = self.scopes, self.scopes[: self.home(term) + 1]
            made = self.rules[type(term)](self, term)
            self.scopes = outer
            self.remember(term, made)
        return made

    def operand(self, term: Term) -> Term:
        return term if isinstance(term, Const) else whole(self.value(term))

    def filled(self, term: Term, shape: Shape) -> Tile:
        """The term as a tile of exactly this shape."""
        if isinstance(term, Const):
            return self.value(Filled(term, shape, term.dtype))
        tile = self.value(term)
        return (
            tile
            if tile.shape == shape
            else self.map(Tile(tile.name, shape, tile.dtype), whole(tile))
        )

    def tile_for(self, term: Term) -> Tile:
        name = term.label or ANONYMOUS[term.dtype == "bool"]
        return Tile(name, self.shape(term.free), term.dtype)

    @contextmanager
    def together(self, roots: Sequence[Term]) -> Iterator[None]:
        outer, self.roots = self.roots, roots
        # Loading first lets the copies overlap the arithmetic. A turned load depends on its use.
        for load in () if self.tiling.turned else filter(self.knows, find(Load, *roots)):
            self.value(load)
        yield
        self.roots = outer

    def lanes(self, variables: Iterable[Var]) -> dict[int, Var]:
        """Those of the variables that run along a tile's axes, by slot."""
        lanes: dict[int, Var] = {}
        for var in variables:
            slot = self.windows[var].slot
            if slot is not None and lanes.setdefault(slot, var) is not var:
                raise Unsuitable("two loops would run along one axis of a tile")
        return dict(sorted(lanes.items()))

    def shape(self, variables: Iterable[Var]) -> Shape:
        lanes = self.lanes(variables)
        return tuple(self.windows[lanes[s]].size if s in lanes else 1 for s in range(self.rank))

    def each_element(
        self,
        tile: Tile,
        lanes: Mapping[int, Var],
        value: Callable[[dict[int, Var]], Term],
        why: str,
    ) -> Tile:
        """The last resort: fill a tile by a scalar loop. `value` takes the position by slot."""
        position: dict[int, Var] = {}
        counts = {slot: self.windows[var].live for slot, var in lanes.items()}
        for slot, var in lanes.items():
            position[slot] = self.fresh(f"{var.label or var.name}_lane", self.windows[var].size)
        at = tuple(position.get(slot, ZERO) for slot in range(self.rank))
        instruction: Instruction = Assign(tile, at, value(position))
        for slot in reversed(position):
            instruction = Loop(position[slot], counts[slot], [instruction])
        self.emit(instruction)
        self.scalar_loops += [why] if position else []
        return tile
