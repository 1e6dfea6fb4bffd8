"""Which sizes of a kernel vary, as far as this process has seen.

A kernel's first shapes get a kernel made for them alone. If later ones differ in one count, of rows
or tokens, that count is taken to keep changing. The last axis of a matrix is a model's own size.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction

from tileops import ir
from tileops.frontend.arguments import Sizes, grid_sizes
from tileops.frontend.jit import Program
from tileops.frontend.recent import Recent

Axes = frozenset[tuple[int, int]]

# Of one function and its dtypes: a model has few sizes of weights.
_MOST_FAMILIES = 64


@dataclass
class _Family:
    """Calls that differ from the first only in counts."""

    lengths: dict[tuple[int, int], int]
    sizes: dict[str, int]
    axes: Axes = frozenset()
    names: frozenset[str] = frozenset()


_FAMILIES: Recent[Hashable, list[_Family]] = Recent()


def varied(program: Program, sizes: Sizes) -> ir.Variation | None:
    """Note a call, and say what has varied among those like it."""
    kernel = program.kernel
    shapes = [each.shape if isinstance(each, ir.Buffer) else () for each in kernel.params]
    values = {var: dict(sizes)[var.name] for var in ir.unknowns(kernel) if var.name in dict(sizes)}
    # A dynamic size that the grid follows is a count of rows like any other.
    symbolic = {var for var in values if var not in (*grid_sizes(kernel), *kernel.params)}
    lengths = {
        (at, axis): length
        for at, shape in enumerate(shapes)
        for axis, length in enumerate(ir.sized(shape, values) or ())
        if shape[axis] not in symbolic
    }
    call = _Family(lengths, {var.name: values[var] for var in symbolic})
    if program.factory is None or 0 in (*lengths.values(), *call.sizes.values()):
        return None
    dtypes = tuple(each.dtype for each in kernel.params)
    key = program.factory.__code__, dtypes, tuple(lengths), frozenset(call.sizes)
    families = _FAMILIES.get(key) or _FAMILIES.keep(key, [call])
    widths = {(at, len(shape) - 1) for at, shape in enumerate(shapes) if len(shape) > 1}
    for family in families:
        axes = {axis for axis in lengths if lengths[axis] != family.lengths[axis]}
        ratios = {Fraction(lengths[axis], family.lengths[axis]) for axis in axes}
        if len(ratios) <= 1 and axes.isdisjoint(widths):
            family.axes = frozenset(axes) or family.axes
            family.names |= {name for name, n in call.sizes.items() if n != family.sizes[name]}
            return ir.Variation(family.axes, family.names) if family.axes or family.names else None
    families[:] = [*families[1 - _MOST_FAMILIES :], call]
    return None
