"""A kernel as pure dataflow: what each element of each output is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tileops.ir import Location

from . import indices
from .algebra import cast, substitute_all
from .nodes import TRUE, ZERO, Counter, Load, Tensor, Term, Var, find, scratch


@dataclass(frozen=True)
class Store:
    """`target` is the load of the element that is written."""

    target: Load
    value: Term
    location: Location

    @property
    def tensor(self) -> Tensor:
        return self.target.tensor


@dataclass(frozen=True)
class Nest:
    """Stores that happen, in any order, at each point of the axes where the guard holds.

    Every load sees global memory as it was before the kernel.
    """

    axes: tuple[Var, ...]
    guard: Term
    stores: tuple[Store, ...]

    @property
    def terms(self) -> list[Term]:
        return [self.guard, *(term for each in self.stores for term in (each.target, each.value))]

    @property
    def location(self) -> Location:
        return self.stores[0].location

    @property
    def shape(self) -> list[int]:
        return [axis.extent for axis in self.axes]

    @property
    def read(self) -> set[Tensor]:
        parts = (term for each in self.stores for term in (*each.target.at, each.value))
        return tensors_in(self.guard, *parts)

    def uses(self, var: Var) -> bool:
        return any(var in term.free for term in self.terms)

    def over(self, axes: Sequence[Var]) -> Nest:
        """The nest with its axes renamed."""
        return self.changed(axes, dict(zip(self.axes, axes, strict=True)))

    def _holding(self, terms: Sequence[Term]) -> Nest:
        targets = (term for term in terms[1::2] if isinstance(term, Load))
        parts = zip(self.stores, targets, terms[2::2], strict=True)
        stores = tuple(Store(target, value, old.location) for old, target, value in parts)
        return Nest(self.axes, terms[0], stores)

    def mapped(self, function: Callable[[Term], Term]) -> Nest:
        return self._holding([function(term) for term in self.terms])

    def changed(self, axes: Iterable[Var], values: Mapping[Var, Term]) -> Nest:
        """The nest over new axes, given the old ones in terms of them. Unit axes vanish."""
        axes = tuple(axes)
        assert len(set(axes)) == len(axes)
        nest = self._holding(substitute_all(self.terms, values))
        if units := {axis: ZERO for axis in axes if axis.extent == 1}:
            nest = nest._holding(substitute_all(nest.terms, units))
        return replace(nest, axes=tuple(axis for axis in axes if axis not in units))


class Stage:
    """Work that must be complete before the next begins."""

    @property
    def written(self) -> set[Tensor]:
        raise NotImplementedError


@dataclass(frozen=True)
class Program(Stage):
    """Stores that need no order among them."""

    name: str
    location: Location
    nests: tuple[Nest, ...]

    @property
    def terms(self) -> list[Term]:
        return [term for nest in self.nests for term in nest.terms]

    @property
    def read(self) -> set[Tensor]:
        return set().union(*(nest.read for nest in self.nests))

    @property
    def written(self) -> set[Tensor]:
        return {store.tensor for nest in self.nests for store in nest.stores}

    def having(self, nests: Iterable[Nest]) -> Program:
        return replace(self, nests=tuple(nests))

    def mapped(self, function: Callable[[Term], Term]) -> Program:
        return self.having(nest.mapped(function) for nest in self.nests)


def tensors_in(*terms: Term) -> set[Tensor]:
    return {load.tensor for load in find(Load, *terms)}


def keeping(value: Term, axes: Sequence[Var], name: str, location: Location) -> tuple[Nest, Term]:
    """A nest that stores the value in new scratch, and the term that reads it back."""
    tensor = scratch(name, [axis.extent for axis in axes], value.dtype)
    element = indices.load(tensor, tensor.dtype, axes, tensor.shape)
    store = Store(element, cast(value, tensor.dtype), location)
    return Nest((), TRUE, (store,)).changed(axes, {}), cast(element, value.dtype)


Step = TypeVar("Step")
New = TypeVar("New")


@dataclass(frozen=True)
class Repeat(Generic[Step]):
    """A loop of the host, around launches."""

    counter: Counter
    steps: Sequence[Step | Repeat[Step]]


def each_step(steps: Sequence[Step | Repeat[Step]], times: int = 1) -> Iterator[tuple[Step, int]]:
    """The steps in order, with how often each runs."""
    for step in steps:
        if isinstance(step, Repeat):
            inner: Sequence[Step | Repeat[Step]] = step.steps
            yield from each_step(inner, times * step.counter.extent)
        else:
            yield step, times


def expanded(
    steps: Sequence[Step | Repeat[Step]], function: Callable[[Step], Iterable[New]]
) -> list[New | Repeat[New]]:
    """The steps with each replaced by what the function makes of it. An empty loop goes."""
    found: list[New | Repeat[New]] = []
    for step in steps:
        if isinstance(step, Repeat):
            inner: Sequence[Step | Repeat[Step]] = step.steps
            new = expanded(inner, function)
            found += [Repeat(step.counter, new)] if new else []
        else:
            found += function(step)
    return found
