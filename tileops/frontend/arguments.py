"""Matches a call's tensors and numbers to a kernel's parameters."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.diagnostics import DiagnosticError

from .codes import BAD_ARGUMENT

# The dynamic sizes of one call, by name.
Sizes = tuple[tuple[str, int], ...]


class BadArgument(DiagnosticError, ValueError):
    """Callers that expect TileLang's own error catch it as a ValueError."""


def reject(kernel: ir.Kernel, message: str) -> NoReturn:
    place = kernel.location
    raise BadArgument(BAD_ARGUMENT.at(f"{kernel.name}: {message}", place.file, place.line))


def bind_sizes(kernel: ir.Kernel, given: Mapping[ir.Buffer | ir.Var, Any]) -> dict[ir.Var, Any]:
    """Check the arguments, and return the values of scalar parameters and dynamic sizes."""
    scalars: dict[ir.Var, Any] = {}
    shapes: dict[ir.Buffer, tuple[int, ...]] = {}
    for param, value in given.items():
        if isinstance(param, ir.Var):
            if (number := _number(value)) is None:
                reject(kernel, f"`{param.name}` must be a number, not {type(value).__name__}")
            scalars[param] = ir.const(number, param.dtype).value
            continue
        if not isinstance(value, torch.Tensor):
            reject(kernel, f"`{param.name}` must be a tensor, not {type(value).__name__}")
        if not _same_dtype(param.dtype, value.dtype):
            reject(kernel, f"`{param.name}` must be {param.dtype}, not {value.dtype}")
        shapes[param] = tuple(value.shape)
    sizes = ir.solve_sizes((param.shape, shape) for param, shape in shapes.items()) | scalars
    for param, shape in shapes.items():
        if (wanted := ir.sized(param.shape, sizes)) != shape:
            expected = wanted or [ir.show(extent) for extent in param.shape]
            reject(kernel, f"`{param.name}` must have shape {expected}, not {shape}")
    return sizes


def dynamic_sizes(kernel: ir.Kernel, values: Mapping[ir.Var, Any]) -> Sizes:
    """Those of `bind_sizes`' values that a lowered kernel is made for.

    A number is one too if it sizes a tensor or the grid, or only says how often a loop repeats.
    """
    sizes = (var for var in values if var not in kernel.params or var in grid_sizes(kernel))
    return tuple((var.name, int(values[var])) for var in sizes)


def form_of(
    kernel: ir.Kernel, params: Sequence[ir.Buffer | ir.Var]
) -> Callable[[Sequence[Any]], Hashable]:
    """A function of a call's inputs, which gives all that their checks and sizes depend on."""
    counts = [at for at, param in enumerate(params) if param in grid_sizes(kernel)]

    def form(inputs: Sequence[Any]) -> Hashable:
        parts: list[object] = [
            (each.shape, each.dtype) if isinstance(each, torch.Tensor) else type(each)
            for each in inputs
        ]
        for at in counts if len(inputs) == len(params) else ():
            parts.append(_number(inputs[at]))
        return tuple(parts)

    return form


def _number(value: Any) -> Any:
    """None if it is no number."""
    number = value.item() if isinstance(value, torch.Tensor) else value
    return number if isinstance(number, numbers.Real) else None


@functools.lru_cache(maxsize=256)
def grid_sizes(kernel: ir.Kernel) -> set[ir.Var]:
    nodes = [*ir.walk(kernel)]
    grids = [each.grid for each in nodes if isinstance(each, ir.Launch)]
    loops = (each for each in nodes if isinstance(each, ir.For))
    trips = [loop.stop for loop in loops if loop.var not in ir.walk(loop.body)]
    shapes = [param.shape for param in kernel.params if isinstance(param, ir.Buffer)]
    return {each for each in ir.walk([grids, trips, shapes]) if isinstance(each, ir.Var)}


def poisoned(fresh: torch.Tensor) -> torch.Tensor:
    """On a CPU, fresh memory may hold a reference's results, which would hide a missing store."""
    if fresh.device.type == "cpu":
        fresh.fill_(math.nan if fresh.is_floating_point() else 0x55)
    return fresh


def _same_dtype(declared: str, actual: torch.dtype) -> bool:
    # TileLang lets a byte tensor stand for a bool parameter.
    is_flag = declared == "bool" and actual in (torch.int8, torch.uint8)
    return is_flag or getattr(torch, declared) == actual
