"""Matches a call's tensors and numbers to a kernel's parameters."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.diagnostics import DiagnosticError

from .codes import BAD_ARGUMENT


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
            number = value.item() if isinstance(value, torch.Tensor) else value
            if not isinstance(number, numbers.Real):
                reject(kernel, f"`{param.name}` must be a number, not {type(value).__name__}")
            scalars[param] = ir.const(number, param.dtype).value  # type: ignore[arg-type]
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


def dynamic_sizes(kernel: ir.Kernel, arguments: Sequence[Any]) -> dict[str, int]:
    """By name, from arguments that have been checked.

    A number that sizes the grid is one too, as is one that only says how often a loop repeats.
    """
    passed = [*zip(kernel.params, arguments, strict=True)]
    sizes = ir.solve_sizes((p.shape, a.shape) for p, a in passed if isinstance(p, ir.Buffer))
    numbers = {p.name: int(a) for p, a in passed if isinstance(p, ir.Var) and p in _counts(kernel)}
    return {var.name: size for var, size in sizes.items() if var not in kernel.params} | numbers


@functools.lru_cache(maxsize=256)
def _counts(kernel: ir.Kernel) -> set[ir.Var]:
    nodes = [*ir.walk(kernel)]
    grids = [each.grid for each in nodes if isinstance(each, ir.Launch)]
    loops = (each for each in nodes if isinstance(each, ir.For))
    trips = [loop.stop for loop in loops if loop.var not in ir.walk(loop.body)]
    return {each for each in ir.walk([grids, trips]) if isinstance(each, ir.Var)}


def poisoned(fresh: torch.Tensor) -> torch.Tensor:
    """On a CPU, fresh memory may hold a reference's results, which would hide a missing store."""
    if fresh.device.type == "cpu":
        fresh.fill_(math.nan if fresh.is_floating_point() else 0x55)
    return fresh


def _same_dtype(declared: str, actual: torch.dtype) -> bool:
    # TileLang lets a byte tensor stand for a bool parameter.
    is_flag = declared == "bool" and actual in (torch.int8, torch.uint8)
    return is_flag or getattr(torch, declared) == actual
