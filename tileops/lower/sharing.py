"""One kernel for many counts of rows.

A trace has its sizes as plain numbers. Given which tensors grow with a count, the axis that walks
them is lengthened to the capacity of the count's class, and ended by a guard at a run-time size.
Where that guard holds, every point computes what it did, from the same elements. So the result is
right for the count that was traced, and two counts share a kernel only by coming to the same text.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Any

from tileops.lower.matrix.cube import Multiplication
from tileops.lower.matrix.layout import natural_order
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import (
    constant,
    every,
    replacer,
    select,
    substitute,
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
)
from tileops.lower.terms.program import Nest, Program, Repeat, Stage, each_step, expanded, keeping
from tileops.lower.tiles.views import coordinates

Stages = Sequence[Stage | Repeat[Stage]]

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
        self.growing = set(growing)
        self.count = gcd(*(tensor.shape[axis] for tensor, axis in growing.items()))
        steps = [stage for stage, _ in each_step(stages)]
        walkers = [
            var
            for free, terms in (part for stage in steps for part in _parts(stage))
            for load in find(Load, *terms)
            if load.tensor in growing
            for var in free
            if _span(load, var) == _block(load.tensor, growing[load.tensor])
        ]
        if not any(var.extent % self.count == 0 for var in walkers):
            # A flat tensor shows only the product of its rows and their length.
            self.count = gcd(self.count, *(var.extent for var in walkers))
        if not walkers or self.count == 1:
            raise Unshareable
        self.size = size_of("rows", self.count, has_scratch=len(steps) > 1)
        # What one unit of the count takes of each tensor's blocks, and the tensor at capacity.
        self.layouts: dict[Tensor, tuple[int, Tensor]] = {}
        self.walkers = set(walkers)
        self.stages = expanded(stages, lambda stage: [self._stage(stage)])
        if any(tensor not in growing and not tensor.serial for tensor in self.layouts):
            raise Unshareable
        # A kernel may be passed a tensor that it never touches.
        for tensor in growing.keys() - self.layouts.keys():
            self.layouts[tensor] = self._laid(tensor, _block(tensor, growing[tensor]))
        wide: dict[Any, Tensor] = {tensor: layout[1] for tensor, layout in self.layouts.items()}
        self.parameters = tuple(wide.get(each, each) for each in parameters)

    def _stage(self, stage: Stage) -> Stage:
        if isinstance(stage, Program):
            return stage.having([self._nest(nest) for nest in stage.nests])
        assert isinstance(stage, Multiplication)
        ((axes, loads),) = _parts(stage)
        if not (var := self._walker(axes, loads)):
            return stage
        long, limit, widened = self._widened(var, loads, [stage.target])
        renamed = {var: long}
        return replace(
            stage,
            batch=tuple(renamed.get(each, each) for each in stage.batch),
            rows=renamed.get(stage.rows, stage.rows),
            columns=renamed.get(stage.columns, stage.columns),
            left=widened(stage.left),
            right=widened(stage.right),
            target=widened(stage.target),
            wanted=[limit, *map(widened, stage.wanted)],
            nonzero=[*map(widened, stage.nonzero)],
        )

    def _nest(self, nest: Nest) -> Nest:
        ((axes, terms),) = _parts(Program("", nest.location, (nest,)))
        if not (var := self._walker(axes, terms)):
            return nest
        long, limit, widened = self._widened(var, terms, [each.target for each in nest.stores])
        nest = nest.mapped(widened)
        longer = tuple(long if axis is var else axis for axis in nest.axes)
        return replace(nest, axes=longer, guard=every(limit, nest.guard))

    def _walker(self, axes: Collection[Var], terms: Sequence[Term]) -> Var | None:
        """The one axis that walks all the growing tensors among the terms."""
        loads = [load for load in find(Load, *terms) if load.tensor in self.growing]
        for var in axes if loads else ():
            fits = (
                _span(load, var) == self.layouts[load.tensor][0] * self.count
                if load.tensor in self.layouts
                else _span(load, var) and var in self.walkers
                for load in loads
            )
            if var.extent % self.count == 0 and all(fits):
                return var
        if loads:
            raise Unshareable
        return None

    def _widened(
        self, var: Var, terms: Sequence[Term], targets: Iterable[Load]
    ) -> tuple[Var, Term, Callable[[Any], Any]]:
        self.growing.update(target.tensor for target in targets)
        per_unit = var.extent // self.count
        long = derived(var, per_unit * self.size.capacity)
        loads = (load for load in find(Load, *terms) if load.tensor in self.growing)
        widened = replacer({var: long} | {load: self._moved(load, var, long) for load in loads})
        return long, indices.less(long, indices.times(self.size.index, per_unit)), widened

    def _moved(self, load: Load, var: Var, long: Var) -> Load:
        """The same element, in the tensor at its capacity."""
        tensor, span = load.tensor, _span(load, var)
        inside = all(map(indices.within, load.at, load.shape))
        if not (span and inside) or tensor.size % span or find(Load, *load.at):
            raise Unshareable
        unit, wide = self.layouts.setdefault(tensor, self._laid(tensor, span))
        block, offset = coordinates(load, (tensor.size // span, span))
        if (
            unit * self.count != span
            or var in block.free
            or len(find(Division, offset)) > len(find(Division, load))
        ):
            raise Unshareable
        address = indices.plus(substitute(offset, {var: long}), block, unit * self.size.capacity)
        return indices.load(wide, load.dtype, [address], [wide.size])

    def _laid(self, tensor: Tensor, span: int) -> tuple[int, Tensor]:
        """Its rows are the count's. Axes that vary already keep their places, within a row."""
        unit, blocks = span // self.count, tensor.size // span
        first = min((axis for axis, _ in tensor.varying), default=len(tensor.shape))
        kept = tensor.shape[first:]
        if unit % _block(tensor, first):
            raise Unshareable
        own = (
            [blocks] * (blocks > 1),
            [unit // _block(tensor, first)] * (unit > _block(tensor, first)),
        )
        shape = (*own[0], self.size.capacity, *own[1], *kept)
        moved = ((axis - len(tensor.shape) + len(shape), size) for axis, size in tensor.varying)
        # Scratch is ours, and is simply as large as the class allows.
        varying = () if tensor.serial else ((len(own[0]), self.size), *moved)
        if not indices.is_addressable(shape):
            raise Unshareable
        return unit, replace(tensor, shape=shape, varying=varying)


def _parts(stage: Stage) -> list[tuple[list[Var], list[Term]]]:
    """Sets of axes whose points are independent, each with its terms."""
    if isinstance(stage, Multiplication):
        return [
            ([*stage.batch, stage.rows, stage.columns], [stage.left, stage.right, stage.target])
        ]
    assert isinstance(stage, Program)
    return [
        ([axis for axis in nest.axes if axis not in sequential(nest)], nest.terms)
        for nest in stage.nests
    ]


def _span(load: Load, var: Var) -> int:
    """How much of the tensor the variable walks, or 0 if it does not step evenly forward."""
    return max(indices.stride(indices.address(load), var) or 0, 0) * var.extent


def _block(tensor: Tensor, axis: int) -> int:
    return prod(tensor.shape[axis:])


def with_whole_tiles(stage: Stage) -> list[Stage]:
    """A product loads whole tiles, so an operand that may end within one goes through scratch."""
    if not isinstance(stage, Multiplication):
        return [stage]
    copies, operands = [], []
    for load in (stage.left, stage.right):
        at = coordinates(load, load.tensor.shape)
        tiled = {stage.rows, stage.columns, stage.depth[-1]}
        limits = [indices.less(at[axis], size.index) for axis, size in load.tensor.varying]
        if any(tiled & each.free or not implies(every(*stage.wanted), each) for each in limits):
            # Along the depth, what is past the end must add nothing.
            deep = every(*(each for each in limits if stage.depth[-1] in each.free))
            value = select(deep, load, constant(0, load.dtype))
            axes = sorted(sorted(load.free, key=age), key=natural_order(load))
            nest, load = keeping(value, axes, load.tensor.name, stage.location)
            wanted = (each for each in stage.wanted if len(each.free) == 1 and each.free <= {*axes})
            copies.append(replace(nest, guard=every(*(w for w in wanted if find(Size, w)))))
        operands.append(load)
    first = [Program("", stage.location, tuple(copies))] if copies else []
    return [*first, replace(stage, left=operands[0], right=operands[1])]
