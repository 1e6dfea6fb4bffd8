"""Matches a call's arguments to a kernel's parameters."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.diagnostics import DiagnosticError

from .codes import BAD_ARGUMENT
from .numeric import TORCH, as_array


class BadArgument(DiagnosticError, ValueError):
    """Callers that expect TileLang's own error catch it as a ValueError."""


def reject(kernel: ir.Kernel, message: str) -> NoReturn:
    place = kernel.location
    raise BadArgument(BAD_ARGUMENT.at(f"{kernel.name}: {message}", place.file, place.line))


def sized(shape: Sequence[ir.Expr], sizes: Mapping[ir.Var, Any]) -> tuple[int, ...] | None:
    """A shape in integers, or None if `sizes` lacks one that it needs."""
    static = ir.static_shape(shape)
    if static is not None:
        return static
    constants = {var: ir.const(size, var.dtype) for var, size in sizes.items()}
    return ir.static_shape(ir.substitute(tuple(shape), constants))


def bind_sizes(kernel: ir.Kernel, given: Mapping[ir.Buffer | ir.Var, Any]) -> dict[ir.Var, Any]:
    """Check the arguments, and return the values of scalar parameters and dynamic sizes."""
    sizes: dict[ir.Var, Any] = {}
    for param, value in given.items():
        if isinstance(param, ir.Var):
            number = value.item() if isinstance(value, torch.Tensor) else value
            if not isinstance(number, numbers.Real):
                reject(kernel, f"`{param.name}` must be a number, not {type(value).__name__}")
            sizes[param] = ir.const(number, param.dtype).value  # type: ignore[arg-type]
            continue
        if not isinstance(value, torch.Tensor):
            reject(kernel, f"`{param.name}` must be a tensor, not {type(value).__name__}")
        if not _same_dtype(param.dtype, value.dtype):
            reject(kernel, f"`{param.name}` must be {param.dtype}, not {value.dtype}")
        for extent, size in zip(param.shape, value.shape, strict=False):
            if not isinstance(extent, ir.Const):
                sizes = _solved(extent, size) | sizes
    for param, value in given.items():
        if isinstance(param, ir.Buffer) and sized(param.shape, sizes) != tuple(value.shape):
            expected: object = sized(param.shape, sizes) or [ir.show(n) for n in param.shape]
            reject(kernel, f"`{param.name}` must have shape {expected}, not {tuple(value.shape)}")
    return sizes


def _solved(extent: ir.Expr, size: int) -> dict[ir.Var, Any]:
    """The variable of an extent such as `n` or `pages * 8 + 1`, from the size that it has."""
    terms = ir.build.linear_terms(extent)
    constant = terms.pop(None, 0)
    match list(terms.items()):
        case [(ir.Var() as var, factor)]:
            return {var: (size - constant) // factor}
    return {}


def _same_dtype(declared: str, actual: torch.dtype) -> bool:
    # TileLang lets a byte tensor stand for a bool parameter.
    return TORCH[declared] == actual or (declared == "bool" and actual in (torch.int8, torch.uint8))


def bind(kernel: ir.Kernel, arguments: Sequence[Any]) -> dict[Any, Any]:
    """Each tensor's own memory by its buffer, and each number by its variable."""
    if len(arguments) != len(kernel.params):
        reject(kernel, f"takes {len(kernel.params)} arguments, not {len(arguments)}")
    given = dict(zip(kernel.params, arguments, strict=True))
    bound: dict[Any, Any] = dict(bind_sizes(kernel, given))
    for param, value in given.items():
        if isinstance(param, ir.Buffer):
            if value.device.type != "cpu":
                reject(kernel, f"`{param.name}` is on {value.device}; the simulator needs the CPU")
            bound[param] = as_array(value.view(TORCH[param.dtype]))
    return bound
