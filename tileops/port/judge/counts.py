"""One file for every count of rows up to a limit, for a host, which cannot trace a new count.

The jit function is traced again with other numbers in the count's place. It is taken to be uniform
in the count if three of them lower to one text, which also agrees with the original at small ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import CellType, FunctionType
from typing import Any

import torch

from tileops import ir, sim
from tileops.frontend.arguments import poisoned
from tileops.frontend.jit import Program
from tileops.lang import cache, calls, routes
from tileops.lang.choice import selected_target
from tileops.lang.exact import declaration
from tileops.lang.signatures import is_back_end
from tileops.spec.testing import agrees, input_tolerance

_SMALL_COUNTS = (1, 5)
_LEAST_CAPACITY = 64


def for_any_count(program: Program, numbers: Sequence[Any]) -> tuple[str, calls.Serves] | None:
    """The text and what it serves, or None if the first input's first axis is no such count."""
    shapes = _shapes(program)
    first = next((shape for shape in shapes if shape), None)
    tensors = [param for param in program.inputs if isinstance(param, ir.Buffer)]
    # Random numbers make no valid indices or lengths, so those kernels could not be checked.
    if not first or None in shapes or not all("float" in each.dtype for each in tensors):
        return None
    count, most = first[0], _LEAST_CAPACITY
    if count == 1 or any(count in shape[1:] for shape in shapes if shape):
        return None  # Another size would change with it.
    while most < 2 * count:
        most *= 4
    try:
        # A power of two might be another size too.
        return _shared(program, numbers, count, most - 1)
    except Exception:  # The library's code may raise anything at a count that it did not choose.
        return None


def _shared(
    program: Program, numbers: Sequence[Any], count: int, most: int
) -> tuple[str, calls.Serves] | None:
    probes = {n: _retraced(program, count, n) for n in (most, (most + 1) // 4 * 3, most // 2 + 4)}
    pairs = zip(_shapes(program), _shapes(probes[most]), strict=True)
    axes = {(at, 0) for at, (old, new) in enumerate(pairs) if old != new}
    varying, target = ir.Variation(frozenset(axes)), selected_target()
    entries = {n: cache.fetch_shared(each, target, {}, varying) for n, each in probes.items()}
    entry = entries[most]
    if not entry.sizes or len({each.source for each in entries.values()}) > 1:
        return None
    told = [
        vars(replace(declaration(probes[n], {}, each.factory, each.views), sizes=each.sizes))
        for n, each in entries.items()
    ]
    serves = replace(calls.Serves(**_general(told, list(probes))), most=most)
    for small in _SMALL_COUNTS:
        if not _agrees(_retraced(program, count, small), numbers, entry, serves):
            return None
    return entry.source, serves


def _retraced(program: Program, count: int, other: int) -> Program:
    def changed(name: str, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(changed(name, each) for each in value)
        return other if type(value) is int and value == count and not is_back_end(name) else value

    old: Any = program.factory
    held = calls.closed_over(old)
    cells = (
        CellType(changed(n, held[n])) if n in held else CellType() for n in old.__code__.co_freevars
    )
    new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, tuple(cells))
    new.__qualname__ = old.__qualname__
    arguments = {name: changed(name, value) for name, value in program.arguments}
    return routes.tilelang.jit(out_idx=list(program.outputs))(new)(**arguments).program


def _general(values: Sequence[Any], counts: Sequence[int]) -> Any:
    """One value for all the counts, with the count as a symbol. It raises if there is none."""
    first = values[0]
    if all(each == first for each in values):
        return first
    if isinstance(first, dict):
        return {key: _general([each[key] for each in values], counts) for key in first}
    if isinstance(first, tuple | list):
        return type(first)(_general(parts, counts) for parts in zip(*values, strict=True))
    factor = first // counts[0]
    if list(values) != [factor * count for count in counts]:
        raise ValueError("this is no multiple of the count")
    return calls.COUNT if factor == 1 else f"{factor}*{calls.COUNT}"


def _agrees(
    program: Program, numbers: Sequence[Any], entry: cache.Entry, serves: calls.Serves
) -> bool:
    fitted = serves.fitted(declaration(program, {}, "", ()).calls[0])
    if fitted is None:
        return False
    theirs = [
        torch.empty(shape or (), dtype=getattr(torch, param.dtype)) if number is None else number
        for param, shape, number in zip(
            program.kernel.params, _shapes(program), numbers, strict=True
        )
    ]
    for at, each in enumerate(theirs):
        if torch.is_tensor(each):
            theirs[at] = (
                poisoned(each) if at in program.outputs else each.copy_(torch.rand(each.shape))
            )
    ours = [each.clone() if torch.is_tensor(each) else each for each in theirs]
    tolerance = input_tolerance([each for each in theirs if torch.is_tensor(each)])
    sim.run(program.kernel, theirs)
    lowered = replace(entry, views=tuple(fitted.views), sizes=tuple(fitted.sizes))
    routes.Lowered(program, lowered).launch(ours)
    pairs = zip(ours, theirs, strict=True)
    return all(agrees(a, b, tolerance).all() for a, b in pairs if torch.is_tensor(a))


def _shapes(program: Program) -> list[tuple[int, ...] | None]:
    """A number has none, and a tensor of dynamic size has None."""
    params = program.kernel.params
    return [ir.static_shape(each.shape) if isinstance(each, ir.Buffer) else () for each in params]
