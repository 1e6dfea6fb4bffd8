"""One kernel for many counts of rows.

A trace has its sizes as plain numbers. Given which tensors grow with a count, the axis that walks
them is lengthened to the capacity of the count's class, and ended by a guard at a run-time size.
Where that guard holds, every point computes what it did, from the same elements. So the result is
right for the count that was traced, and two counts share a kernel only by coming to the same text.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import product
from math import gcd, prod
from typing import Any

from tileops.lower.matrix.cube import Multiplication
from tileops.lower.matrix.layout import natural_order
from tileops.lower.matrix.slabs import Stages
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    constant,
    every,
    replacer,
    select,
)
from tileops.lower.terms.axes import sequential
from tileops.lower.terms.inequalities import implies
from tileops.lower.terms.nodes import (
    Division,
    Load,
    Scalar,
    Size,
    Tensor,
    Term,
    Var,
    age,
    derived,
    find,
    free_in,
)
from tileops.lower.terms.program import Nest, Program, Stage, each_step, expanded, keeping
from tileops.lower.tiles.views import coordinates

# A product of fewer rows than this costs as much.
_SMALLEST_CLASS = 16
# Classes are four times apart, and past this twice, since scratch is as large as they allow.
_LARGEST_WIDE_CLASS = 1024


class Unshareable(Exception):
    """The count is not only the length of an axis whose points are independent."""


def size_of(name: str, count: int, has_scratch: bool = True) -> Size:
    """The run-time size for the class of a count."""
    capacity = _SMALLEST_CLASS
    while capacity < count:
        capacity *= 2 if has_scratch and capacity >= _LARGEST_WIDE_CLASS else 4
    return Size(name, "int32", capacity)


class Widening:
    """The stages and parameters at capacity. What a growing axis writes grows too."""

    def __init__(
        self, stages: Stages, parameters: Sequence[Tensor | Scalar], axes: Iterable[tuple[int, int]]
    ) -> None:
        pairs = ((parameters[at], axis) for at, axis in sorted(axes))
        growing = {each: axis for each, axis in pairs if isinstance(each, Tensor)}
        steps = [stage for stage, _ in each_step(stages)]
        self.walkers = {
            var
            for free, terms in (part for stage in steps for part in _parts(stage))
            for load, var in product(find(Load, *terms), free)
            if load.tensor in growing
            if _span(load, var) == prod(load.tensor.shape[growing[load.tensor] :])
        }
        self.count = gcd(*(tensor.shape[axis] for tensor, axis in growing.items()))
        if all(var.extent % self.count for var in self.walkers):
            # A flat tensor shows only the product of its rows and their length.
            self.count = gcd(self.count, *(var.extent for var in self.walkers))
        if not self.walkers or self.count == 1:
            raise Unshareable
        self.size = size_of("rows", self.count, has_scratch=len(steps) > 1)
        self.growing, self.stages = set(growing), stages
        # How much of each tensor its axis walks, and the tensor at capacity.
        self.layouts: dict[Tensor, tuple[int, Tensor]] = {}
        # Scratch may have been used before the stage that makes it grow.
        known: set[Tensor] = set()
        while known != self.growing:
            known = set(self.growing)
            self.stages = expanded(stages, lambda stage: [self._stage(stage)])
        if any(tensor not in growing and not tensor.serial for tensor in self.growing):
            raise Unshareable
        # A kernel may be passed a tensor that it never touches.
        for tensor, axis in growing.items():
            self._laid(tensor, self.layouts.get(tensor, (prod(tensor.shape[axis:]),))[0])
        wide: dict[Any, Tensor] = {tensor: layout[1] for tensor, layout in self.layouts.items()}
        self.parameters = tuple(wide.get(each, each) for each in parameters)

    def _stage(self, stage: Stage) -> Stage:
        if isinstance(stage, Program):
            return stage.having([self._nest(nest) for nest in stage.nests])
        assert isinstance(stage, Multiplication)
        ((axes, terms),) = _parts(stage)
        if not (var := self._walker(axes, terms)):
            return stage
        # A tile of an operand that stays as it is could not be loaded past its end.
        operands = (each for each in (stage.left, stage.right) if var in each.free)
        if any(each.tensor not in self.growing for each in operands):
            raise Unshareable
        limit, widened = self._widened(var, terms, [stage.target])
        return replace(
            stage,
            batch=tuple(map(widened, stage.batch)),
            rows=widened(stage.rows),
            columns=widened(stage.columns),
            left=widened(stage.left),
            right=widened(stage.right),
            target=widened(stage.target),
            wanted=[limit, *map(widened, stage.wanted)],
            nonzero=[*map(widened, stage.nonzero)],
        )

    def _nest(self, nest: Nest) -> Nest:
        if not (var := self._walker(_independent(nest), nest.terms)):
            return nest
        limit, widened = self._widened(var, nest.terms, [each.target for each in nest.stores])
        nest = nest.mapped(widened)
        return replace(nest, axes=tuple(map(widened, nest.axes)), guard=every(limit, nest.guard))

    def _walker(self, axes: Collection[Var], terms: Sequence[Term]) -> Var | None:
        """The one axis that walks all the growing tensors among the terms."""
        loads = [load for load in find(Load, *terms) if load.tensor in self.growing]
        if not loads:
            return None

        def walks(var: Var, load: Load) -> bool:
            if load.tensor in self.layouts:
                return _span(load, var) == self.layouts[load.tensor][0]
            return var in self.walkers and _span(load, var) > 0

        for var in axes:
            if var.extent % self.count == 0 and all(walks(var, load) for load in loads):
                return var
        raise Unshareable

    def _widened(
        self, var: Var, terms: Sequence[Term], targets: Iterable[Load]
    ) -> tuple[Term, Callable[[Any], Any]]:
        """The guard that ends the longer axis, and the function that takes a term to it."""
        self.growing.update(target.tensor for target in targets)
        share = var.extent // self.count
        known: dict[Term, Term] = {var: derived(var, share * self.size.capacity)}
        for load in find(Load, *terms):
            if load.tensor in self.growing:
                known[load] = self._moved(load, var, replacer(known))
        return indices.less(known[var], indices.times(self.size.index, share)), replacer(known)

    def _moved(self, load: Load, var: Var, widened: Callable[[Term], Term]) -> Load:
        """The same element, in the tensor at its capacity."""
        span, (length, *others) = _span(load, var), load.shape
        wide, inside = self._laid(load.tensor, span), [*map(indices.within, load.at, load.shape)]
        if span == load.tensor.size and inside[0] and var not in free_in(*load.at[1:]):
            shape = length // self.count * self.size.capacity, *others
            return indices.load(wide, load.dtype, [*map(widened, load.at)], shape)
        block, offset = coordinates(load, (load.tensor.size // span, span))
        divides = len(find(Division, offset)) > len(find(Division, load))
        if not all(inside) or divides or var in block.free:
            raise Unshareable
        step = span // self.count * self.size.capacity
        address = indices.plus(widened(offset), widened(block), step)
        return indices.load(wide, load.dtype, [address], [wide.size])

    def _laid(self, tensor: Tensor, span: int) -> Tensor:
        """With an axis for the count. Any that varies already must lie within that one."""
        first = min((axis for axis, _ in tensor.varying), default=len(tensor.shape))
        kept = tensor.shape[first:]
        if not span or tensor.size % span or span % (self.count * prod(kept)):
            raise Unshareable
        outer, inner = tensor.size // span, span // (self.count * prod(kept))
        shape = (*[outer] * (outer > 1), self.size.capacity, *[inner] * (inner > 1), *kept)
        moved = ((axis - len(tensor.shape) + len(shape), size) for axis, size in tensor.varying)
        # Scratch is ours, and is simply as large as the class allows.
        varying = () if tensor.serial else ((int(outer > 1), self.size), *moved)
        layout = span, replace(tensor, shape=shape, varying=varying)
        if self.layouts.setdefault(tensor, layout) != layout or not indices.is_addressable(shape):
            raise Unshareable
        return layout[1]


def _parts(stage: Stage) -> list[tuple[list[Var], list[Term]]]:
    """Sets of axes whose points are independent, each with its terms."""
    if isinstance(stage, Multiplication):
        terms = [stage.left, stage.right, stage.target, *stage.wanted, *stage.nonzero]
        return [([*stage.batch, stage.rows, stage.columns], terms)]
    assert isinstance(stage, Program)
    return [(_independent(nest), nest.terms) for nest in stage.nests]


def _independent(nest: Nest) -> list[Var]:
    return [axis for axis in nest.axes if axis not in sequential(nest)]


def _span(load: Load, var: Var) -> int:
    """How much of the tensor the variable walks, or 0 if it does not step evenly forward."""
    return max(indices.stride(indices.address(load), var) or 0, 0) * var.extent


def with_whole_tiles(stage: Stage) -> list[Stage]:
    """A product loads whole tiles, so an operand that may end within one goes through scratch."""
    if not isinstance(stage, Multiplication):
        return [stage]
    copies: list[Nest] = []
    tiled, wanted = {stage.rows, stage.columns, stage.depth[-1]}, every(*stage.wanted)

    def whole(load: Load) -> Any:
        at = coordinates(load, load.tensor.shape)
        limits = [indices.less(at[axis], size.index) for axis, size in load.tensor.varying]
        if all(tiled.isdisjoint(each.free) and implies(wanted, each) for each in limits):
            return load
        # Along the depth, what is past the end must add nothing.
        deep = every(*(each for each in limits if stage.depth[-1] in each.free))
        axes = sorted(sorted(load.free, key=age), key=natural_order(load))
        value = select(deep, load, constant(0, load.dtype))
        nest, element = keeping(value, axes, load.tensor.name, stage.location)
        ends = (each for each in stage.wanted if len(each.free) == 1 and find(Size, each))
        copies.append(replace(nest, guard=every(*(each for each in ends if each.free <= {*axes}))))
        return element

    padded = replace(stage, left=whole(stage.left), right=whole(stage.right))
    return [Program("", stage.location, tuple(copies)), padded] if copies else [stage]
