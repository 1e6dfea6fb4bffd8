"""The instructions of one launch, in which each value is a tile with a lane for each thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tileops.ir import NOWHERE, Location
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.passes.elementwise import elementwise_passes
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    apply,
    cast,
    conjuncts,
    constant,
    every,
    identity,
    select,
    substitute,
)
from tileops.lower.terms.axes import nowhere
from tileops.lower.terms.nodes import (
    FALSE,
    INDEX,
    ONE,
    TRUE,
    ZERO,
    Const,
    Load,
    Negative,
    Tensor,
    Term,
    Var,
    find,
    node,
    variable,
)
from tileops.lower.terms.operators import as_index
from tileops.lower.terms.program import Nest, Program, Store
from tileops.lower.tiles.nodes import (
    Access,
    Assign,
    Branch,
    Copy,
    Instruction,
    Let,
    Loop,
    Reduction,
    Scan,
    Tile,
    Window,
    whole,
)
from tileops.lower.tiles.views import Views
from tileops.lower.vector import reductions, values
from tileops.lower.vector.builder import Builder, Tiling

Made = TypeVar("Made")


@dataclass(frozen=True)
class Held(Tensor):
    """A tile under the guise of a tensor, so that the passes over terms know its type."""

    tile: Tile = field(repr=False, kw_only=True)


@node
class Mask(Term):
    """A condition as it stood when it was tested. `over` is the thread, unless it is uniform."""

    tile: Tile
    over: tuple[Var, ...]
    # It holds for no thread outside this range, and if it is `exact`, for all within it.
    span: range
    exact: bool
    dtype = "bool"


def _held(builder: Builder, load: Load) -> Tile:
    assert isinstance(load.tensor, Held)
    return load.tensor.tile


_RULES = {**values.RULES, **reductions.RULES, Load: _held, Mask: lambda _, mask: mask.tile}


class Lanes(Builder):
    """Tiles change, so a value is computed where it is asked for, and shared for one statement."""

    def __init__(self, threads: int) -> None:
        super().__init__(Tiling((), (threads,)), Views(), _RULES)
        self.threads, self.location = threads, NOWHERE
        self.lane = values.ramp(0, threads)
        self.windows[self.lane] = Window(ZERO, 0, threads, Const(threads))
        self.thread = indices.plus(self.lane, 0)
        self.slow: dict[tuple[str, Location], None] = {}

    def home(self, term: Term) -> int:
        return 0 if isinstance(term, values.Lane) else self.depth

    def recall(self, term: Term) -> Any:
        key = self.key(term)
        return next((scope.made[key] for scope in self.scopes if key in scope.made), None)

    def forget(self) -> None:
        for scope in self.scopes:
            scope.made = {key: t for key, t in scope.made.items() if type(key[0]) is values.Lane}

    def once(self, key: tuple[object, ...], make: Callable[[], Made]) -> Made:
        """Something that the rest of the statement shares."""
        found = next((scope.made[key] for scope in self.scopes if key in scope.made), None)
        return found or self.scopes[-1].made.setdefault(key, make())

    def varies(self, *terms: Term) -> bool:
        return any(self.lane in term.free for term in terms)

    def _legal(self, condition: Term, number: Term = FALSE) -> Nest:
        nest = Nest((), condition, (Store(nowhere(), number, self.location),))
        program = Program("", self.location, (nest,))
        for step in elementwise_passes():
            program = step(program)
        return program.nests[0]

    def tile(self, number: Term, size: int = 0) -> Tile:
        """A number as memory would hold it, in as many lanes as it needs or in `size`."""
        stored = self._legal(TRUE, number).stores[0].value
        return self.filled(stored, (size,) if size else self.shape(number.free))

    def term(self, tile: Tile, dtype: str = "") -> Load:
        """What a tile holds now."""
        tensor = Held(tile.name, tile.shape, dtype or tile.dtype, tile=tile)
        return indices.load(tensor, tensor.dtype, [self.thread], tile.shape)

    def blank(self, name: str, dtype: str, size: int = 0) -> Tile:
        return Tile(name, (size or self.threads,), STORAGE[dtype])

    def cleared(self, name: str, dtype: str, size: int = 0) -> Tile:
        """Zeros in a tile that may be changed."""
        tile = self.blank(name, dtype, size)
        return self.map(tile, whole(self.tile(constant(0, dtype), tile.shape[0])))

    def snapshot(self, name: str, number: Term) -> Term:
        """A number that later stores leave as it is."""
        if isinstance(number, Const):
            return number
        tile = self.tile(number)
        if any(_held(self, load) is tile for load in find(Load, number)):
            tile = self.map(Tile(name, tile.shape, tile.dtype), whole(tile))
        return self.term(tile, number.dtype)

    def tested(self, condition: Term) -> Term:
        legal = self._legal(condition).guard
        if isinstance(legal, Const | Mask):
            return legal
        exact = all(map(self._is_range, conjuncts(condition)))
        return Mask(
            self.value(legal), (self.lane,) * self.varies(legal), self.span(condition), exact
        )

    def _is_range(self, condition: Term) -> bool:
        if isinstance(condition, Mask):
            return condition.exact
        atoms = indices.linear(condition.index)[0] if isinstance(condition, Negative) else ()
        return [*atoms] == [self.lane]

    def scalar(self, term: Term, thread: Term = ZERO) -> Term:
        """One thread's index or condition."""
        return values.scalar(self, self._legal(term).guard, {0: thread})

    def extreme(self, by: str, index: Term, among: Term) -> Term:
        """The least or the greatest index of the threads for which `among` holds."""
        chosen = select(among, cast(index, "int32"), identity(by, "int32"))
        if not self.varies(chosen):
            return as_index(chosen)
        total = self.blank(by, "int32", 1)
        self.emit(Reduction(total, self.tile(chosen), by, 0))
        return as_index(self.term(total))

    def anywhere(self, condition: Term) -> Term:
        """Whether it holds for some thread. A limit does if it holds for the first or the last."""
        if not self.varies(condition):
            return condition
        if isinstance(condition, Negative) and (step := indices.stride(condition.index, self.lane)):
            return substitute(condition, {self.lane: Const((self.threads - 1) * (step < 0))})
        total = self.blank("anyone", "float32", 1)
        self.emit(Reduction(total, self.tile(cast(condition, "float32")), "max", 0))
        return apply("lt", constant(0, "float32"), self.term(total))

    @contextmanager
    def steps(self, name: str, count: Term) -> Iterator[Term]:
        """A loop, unless it would run just once."""
        if count is ONE:
            yield ZERO
            return
        with self.loop(name, self.scalar(count)) as step:
            yield indices.plus(step, 0)

    @contextmanager
    def branch(self, condition: Term) -> Iterator[None]:
        """`condition` is a scalar."""
        with self.scope(lambda body: _guarded(condition, body)):
            yield

    def each_thread(
        self, what: str, among: Term, make: Callable[[Term], Sequence[Instruction]]
    ) -> None:
        """A scalar loop. `make` takes the thread, and may ask for vector work, which goes ahead."""
        span = self.span(among)
        if not span:
            return
        step = variable("thread", "#each", len(span))
        thread = indices.plus(step, span.start)
        rest = every(*(each for each in conjuncts(among) if not self._is_range(each)))
        body = _guarded(self.scalar(rest, thread), [*make(thread)])
        if len(span) > 1:
            self.slow[what, self.location] = None
            body = [Loop(step, Const(len(span)), body)]
        self.scopes[-1].body += body

    def in_turn(
        self, what: str, among: Term, make: Callable[[Term], Sequence[Instruction]]
    ) -> None:
        """As `each_thread`, for long work: the threads that take part are listed first."""
        if len(self.span(among)) < 2 or all(map(self._is_range, conjuncts(among))):
            return self.each_thread(what, among, make)
        among, listed = self.tested(among), self.blank("listed", "int32")
        ranks = self.ranks(among)
        self.each_thread(
            what,
            among,
            lambda each: [Assign(listed, (self.earlier(ranks, each),), cast(each, "int32"))],
        )
        turn, thread = (variable(name, "#turn", self.threads) for name in ("turn", "taker"))
        taken = Let(thread, indices.clamp(cast(element(listed, turn), INDEX), self.threads))
        count = cast(element(ranks, Const(self.threads - 1)), INDEX)
        self.emit(Loop(turn, count, [taken, *make(thread)]))

    def ranks(self, among: Term) -> Tile:
        """For each thread, how many up to it meet a condition."""

        def scanned() -> Tile:
            ranks = self.blank("ranks", "int32")
            self.emit(Scan(ranks, self.tile(cast(among, "int32"), self.threads), "add", 0))
            return ranks

        return self.once((Scan, among), scanned)

    def earlier(self, ranks: Tile, thread: Term) -> Term:
        return indices.clamp(indices.plus(cast(element(ranks, thread), INDEX), -1), self.threads)

    def span(self, among: Term) -> range:
        """The threads outside which a condition cannot hold."""
        starts, stops = [0], [self.threads * (among is not FALSE)]
        for limit in conjuncts(among):
            if isinstance(limit, Mask):
                starts.append(limit.span.start)
                stops.append(limit.span.stop)
            elif isinstance(limit, Negative) and (step := indices.stride(limit.index, self.lane)):
                least = indices.bounds(indices.plus(limit.index, self.lane, -step))[0]
                starts.append(least // -step + 1 if step < 0 else 0)
                stops.append(-(least // step) if step > 0 else self.threads)
        return range(max(starts), min(stops))

    def gather(self, name: str, dtype: str, index: Term, source: Callable[[Term], Term]) -> Load:
        """`source` gives the scalar at an index, which it must keep in range."""
        tile = self.blank(name, dtype, self.shape(index.free)[0])
        if self.varies(index):
            self.each_thread(
                f"`{name}` is gathered",
                TRUE,
                lambda thread: [Assign(tile, (thread,), source(self.scalar(index, thread)))],
            )
        else:
            self.emit(Assign(tile, (ZERO,), source(self.scalar(index))))
        return self.term(tile, dtype)

    def of_thread(self, other: Term, number: Term) -> Term:
        """Another thread's number."""
        if not self.varies(number):
            return number
        tile = self.tile(number)
        return self.gather(tile.name, number.dtype, other, lambda at: element(tile, at))

    def copy(self, start: Load, tile: Tile, inward: bool, length: Term | None = None) -> Copy:
        """Between a tile and the elements from `start` on, whose coordinates are scalars."""
        tensor, size = start.tensor, tile.shape[0]
        lane = variable("lane", "#copied", size)
        *row, column = start.at
        at = (*row, indices.plus(indices.clamp(column, start.shape[-1]), lane))
        run = Load(tensor, start.shape, at, STORAGE[tensor.dtype])
        window = Window(ZERO, 0, size, length or Const(size))
        return Copy(Access(run, ((lane, window),) * (size > 1), 1), tile, inward)


def element(tile: Tile, at: Term) -> Term:
    return values.element(tile, {0: indices.clamp(at, tile.shape[0])})


def is_fixed(term: Term) -> bool:
    """Whether it is an index, or a condition on indices, which no store can change."""
    return term.dtype in (INDEX, "bool") and not find(Load, term) and not find(Mask, term)


def _guarded(condition: Term, body: list[Instruction]) -> list[Instruction]:
    return body if condition is TRUE else [Branch(condition, body)] if body else []
