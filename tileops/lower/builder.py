"""Where instructions go: nested scopes, the windows of variables, and the tiles already made.

A term is computed in the outermost scope that knows its variables, and once there. That is both
loop-invariant code motion and the sharing of common work.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import indices
from .instructions import Assign, Call, Instruction, Let, Loop, Tile, Window
from .terms import INDEX, ZERO, Term, literal, variable


class Unsuitable(Exception):
    """This tiling cannot express the kernel. Another one may."""


@dataclass
class Scope:
    body: list[Instruction] = field(default_factory=list)
    made: dict[Any, Any] = field(default_factory=dict)
    trips: int = 1


class Builder:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.scopes = [Scope()]
        # The last map holds the variables of the emitted code, which mean the same everywhere.
        self.windows: ChainMap[Term, Window] = ChainMap({})
        self.scalar_loops: list[str] = []

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def emit(self, instruction: Instruction) -> None:
        self.scopes[-1].body.append(instruction)

    def call(self, name: str, inputs: Iterable[Tile | Term], output: Tile, **keywords: Any) -> Tile:
        self.emit(Call(name, tuple(inputs), output, keywords))
        return output

    def fresh(self, name: str, extent: int, dtype: str = INDEX) -> Term:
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
    def scope(
        self, close: Callable[[list[Instruction]], list[Instruction]] = list
    ) -> Iterator[None]:
        self.scopes.append(Scope())
        yield
        body = self.scopes.pop().body
        self.scopes[-1].body.extend(close(body))

    @contextmanager
    def loop(self, name: str, count: Term) -> Iterator[Term]:
        with self.scope(lambda body: [Loop(var, count, body)] if body else []):
            var = self.fresh(name, indices.bounds(count)[1])
            self.scopes[-1].trips = var.extent
            yield var

    @contextmanager
    def bound(self, windows: Mapping[Term, Window]) -> Iterator[None]:
        outer, self.windows = self.windows, self.windows.new_child(dict(windows))
        yield
        self.windows = outer

    def home(self, term: Term) -> int:
        """The depth of the scope in which a term belongs."""
        windows = [self.windows[var] for var in term.free]
        return max((w.depth for w in windows if not (w.resident and term.op == "load")), default=0)

    def key(self, term: Term) -> Any:
        return term, frozenset((var, self.windows[var]) for var in term.free)

    def recall(self, term: Term) -> Any:
        return self.scopes[self.home(term)].made.get(self.key(term))

    def remember(self, term: Term, made: Any) -> None:
        self.scopes[self.home(term)].made[self.key(term)] = made

    @contextmanager
    def at_home(self, term: Term) -> Iterator[None]:
        """Emit into the term's scope, ahead of the inner scopes that are still open."""
        outer, self.scopes = self.scopes, self.scopes[: self.home(term) + 1]
        yield
        self.scopes = outer

    def lanes(self, variables: Iterable[Term]) -> dict[int, Term]:
        """Those of the variables that run along a tile's axes, by slot."""
        lanes: dict[int, Term] = {}
        for var in variables:
            slot = self.windows[var].slot
            if slot is not None and lanes.setdefault(slot, var) is not var:
                raise Unsuitable("two loops would run along one axis of a tile")
        return dict(sorted(lanes.items()))

    def shape(self, variables: Iterable[Term]) -> tuple[int, ...]:
        lanes = self.lanes(variables)
        return tuple(self.windows[lanes[s]].size if s in lanes else 1 for s in range(self.rank))

    def broadcast(self, tile: Tile, shape: tuple[int, ...]) -> Tile:
        if tile.shape == shape:
            return tile
        return self.call("vbrc", [tile], Tile(tile.name, shape, tile.dtype))

    def each_element(
        self,
        tile: Tile,
        lanes: Mapping[int, Term],
        value: Callable[[dict[int, Term]], Term],
        why: str,
    ) -> Tile:
        """The last resort: fill a tile by a scalar loop. `value` takes the position by slot."""
        position: dict[int, Term] = {}
        counts = {slot: self.windows[var].live or literal(1) for slot, var in lanes.items()}
        for slot, var in lanes.items():
            position[slot] = self.fresh(f"{var.label or var.name}_lane", self.windows[var].size)
        at = tuple(position.get(slot, ZERO) for slot in range(self.rank))
        instruction: Instruction = Assign(tile, at, value(position))
        for slot in reversed(position):
            instruction = Loop(position[slot], counts[slot], [instruction])
        self.emit(instruction)
        self.scalar_loops += [why] if position else []
        return tile
