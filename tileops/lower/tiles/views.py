"""The shape in which each tensor is declared, so that its accesses are slices.

A copy can step only along the axes of a tensor. The launcher passes bare pointers, so a tensor may
be declared in any shape of the same size: a flat one that is read in rows is declared with rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod

from tileops import ir
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import substitute
from tileops.lower.terms.nodes import TRUE, Const, Division, Load, Tensor, Term, find

from .nodes import Access, Copy, Launch, Shape, declared_shape

# For each axis of the tensor: a start, and for an axis of the tile, its slot and its length.
Slices = list[tuple[Term, tuple[int, Term] | None]]


@dataclass
class Views:
    accesses: dict[Tensor, tuple[Access, ...]] = field(default_factory=dict)
    shapes: dict[Tensor, Shape] = field(default_factory=dict)

    def copy(self) -> Views:
        return Views(dict(self.accesses), dict(self.shapes))

    def shape(self, tensor: Tensor) -> Shape:
        return self.shapes.get(tensor) or declared_shape(tensor)

    def admit(self, access: Access) -> bool:
        """Make the access a slice, if some shape suits both it and the earlier ones."""
        tensor = access.element.tensor
        accesses = (*self.accesses.get(tensor, ()), access)
        if slices(access, self.shape(tensor)) is None:
            shape = next(
                (
                    shape
                    for shape in _shapes(tensor, accesses)
                    if all(slices(each, shape) is not None for each in accesses)
                ),
                None,
            )
            if shape is None:
                return False
            self.shapes[tensor] = shape
        self.accesses[tensor] = accesses
        return True


def _shapes(tensor: Tensor, accesses: tuple[Access, ...]) -> Iterator[Shape]:
    """With an axis for each lane. Failing that, also for each coordinate that may be clamped."""
    steps = {
        indices.stride(indices.address(access.element), var) or 1
        for access in accesses
        for var, _ in access.lanes
    }
    steps.update(*(_edges(access) for access in accesses))
    steps.update(prod(tensor.shape[axis:]) for axis, _ in tensor.varying)
    own = {step for access in accesses for step in ir.strides(access.element.shape)}
    for strides in (steps, steps | own):
        cuts = list(pairwise(sorted({tensor.size, 1, *strides}, reverse=True)))
        if min(strides, default=1) > 0 and not any(outer % inner for outer, inner in cuts):
            shape = tuple(outer // inner for outer, inner in cuts)
            yield from (shape, (*shape, 1))


def _edges(access: Access) -> set[int]:
    """The strides that a shape must have for the access to be clipped."""
    return set(ir.strides(access.element.shape)) if access.clipped else set()


def coordinates(element: Load, shape: Shape) -> list[Term]:
    """Where a load's element is in another shape of its tensor, if it exists."""
    own = {element.tensor.size, *ir.strides(element.shape)}
    found = []
    for size, stride in zip(shape, ir.strides(shape), strict=True):
        position = _counted(element, stride)
        if stride * size in own:
            # No remainder: that would hide that a lane which leaves the axis is simply dead.
            found.append(indices.plus(position, _counted(element, stride * size), -size))
        else:
            found.append(indices.remainder(position, size))
    return found


def is_reachable(element: Load, shape: Shape) -> bool:
    """Whether int32 can name the element, in a tensor whose addresses may pass it."""
    if element.tensor.size < 2**31:
        return True
    divisions = find(Division, *coordinates(element, shape))
    return indices.is_addressable(shape) and all(
        indices.fits(each.dividend, "int32") for each in divisions
    )


def _counted(element: Load, unit: int) -> Term:
    """The element's address // unit."""
    parts, shape = [], element.shape
    for coordinate, size, stride in zip(element.at, shape, ir.strides(shape), strict=True):
        if unit % (stride * size) == 0:
            break
        if stride % unit == 0:
            parts.append((coordinate, stride // unit))
        elif unit % stride == 0 and stride * size % unit == 0:
            parts.append((indices.quotient(coordinate, unit // stride), 1))
        else:
            return indices.quotient(indices.address(element), unit)
    return indices.total(parts)


def slices_in(launch: Launch, copy: Copy) -> Slices:
    """A launch declares each tensor in a shape that has admitted all of its copies."""
    found = slices(copy.access, launch.shape(copy.access.element.tensor))
    assert found is not None
    return found


def slices(access: Access, shape: Shape) -> Slices | None:
    """The access as slices that stay inside a tensor of this shape, or None."""
    found: Slices = []
    pending = list(access.lanes)
    every_lane = {var for var, _ in pending}
    strides, ends = ir.strides(shape), indices.extents(access.element.tensor, shape)
    if not (ends and _edges(access) <= set(strides) and is_reachable(access.element, shape)):
        return None
    for axis, position in enumerate(coordinates(access.element, shape)):
        end = Const(shape[axis]) if access.inside else ends[axis]
        if position.free.isdisjoint(every_lane):
            found.append((indices.clamp(position, end), None))
            continue
        if not pending or position.free & every_lane != {pending[0][0]}:
            return None
        var, window = pending.pop(0)
        assert window.slot is not None
        # A copy cannot start part of the way into a tile, step along the tile's last axis, or
        # turn a column into a row.
        innermost = window.slot == access.rank - 1
        if indices.stride(position, var) != 1 or indices.bounds(position)[0] < 0:
            return None
        if strides[axis] != 1 if innermost else axis == len(shape) - 1:
            return None
        length: Term
        start, length = substitute(position, {var: window.start}), window.live
        if indices.less(position, end) is not TRUE:
            start = indices.clamp(start, end)
            length = indices.extreme("min", length, indices.plus(end, start, -1))
        found.append((start, (window.slot, length)))
    return None if pending else found
