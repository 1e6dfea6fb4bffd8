"""Shapes in integers: dynamic sizes, strides and bytes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from . import build, dtypes
from .nodes import Buffer, Const, Expr, Kernel, Var
from .traverse import substitute, walk

Size = TypeVar("Size")


@dataclass(frozen=True)
class Variation:
    """What differs from call to call: axes, as (parameter, axis), and dynamic sizes by name."""

    axes: frozenset[tuple[int, int]] = frozenset()
    names: frozenset[str] = frozenset()


def unknowns(kernel: Kernel) -> list[Var]:
    """What a launch decides: the scalar parameters and the dynamic sizes."""
    declared = [param.shape if isinstance(param, Buffer) else param for param in kernel.params]
    return list(dict.fromkeys(node for node in walk(declared) if isinstance(node, Var)))


def solve_sizes(shapes: Iterable[tuple[Sequence[Expr], Sequence[int]]]) -> dict[Var, int]:
    """The sizes in declared shapes, from the actual ones. The first to mention a size decides.

    An extent may be linear in one size, as `pages * 8 + 1` is.
    """
    sizes: dict[Var, int] = {}
    for declared, actual in shapes:
        for extent, size in zip(declared, actual, strict=False):
            if not isinstance(extent, Const):
                terms = build.linear_terms(extent)
                constant = terms.pop(None, 0)
                match list(terms.items()):
                    case [(Var() as var, factor)]:
                        sizes.setdefault(var, (size - constant) // factor)
    return sizes


def sized(shape: Sequence[Expr], sizes: Mapping[Var, Any]) -> tuple[int, ...] | None:
    """A shape in integers, or None if `sizes` lacks one that it needs."""
    static = build.static_shape(shape)
    if static is not None:
        return static
    constants = {var: build.const(size, var.dtype) for var, size in sizes.items()}
    return build.static_shape(substitute(tuple(shape), constants))


def strides(
    shape: Sequence[Size], times: Callable[[Size, Size], Size] = operator.mul, one: Any = 1
) -> tuple[Size, ...]:
    """Row-major, in elements. Sizes that are not integers come with their `times` and `one`."""
    steps = itertools.accumulate(reversed(shape[1:]), times, initial=one)
    return tuple(steps)[::-1] if shape else ()


def static_bytes(buffer: Buffer) -> int:
    """With no padding. A buffer whose shape is not constant counts as one element."""
    return math.prod(build.static_shape(buffer.shape) or ()) * dtypes.item_bytes(buffer.dtype)
