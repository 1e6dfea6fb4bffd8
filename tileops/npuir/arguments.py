"""The fork's launcher passes raw pointers, so it takes arguments that differ from the declared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from tileops import ir
from tileops.npuir import codes
from tileops.npuir.findings import finding, report
from tileops.sim.numeric import TORCH


def as_declared(
    kernel: ir.Kernel, params: Sequence[ir.Buffer | ir.Var], arguments: Sequence[Any]
) -> list[Any]:
    """Views that have their parameters' shapes and dtypes, wherever the same bytes can."""
    passed = zip(params, arguments, strict=False)
    tensors = ((p, a) for p, a in passed if isinstance(p, ir.Buffer) and torch.is_tensor(a))
    sizes = ir.solve_sizes((param.shape, tensor.shape) for param, tensor in tensors)

    def viewed(param: ir.Buffer | ir.Var, argument: Any) -> Any:
        shape = ir.sized(param.shape, sizes) if isinstance(param, ir.Buffer) else None
        if shape is None:
            return argument
        dtype, count = TORCH[param.dtype], math.prod(shape)
        if argument is None and param not in ir.walk(kernel.body):
            return torch.empty(shape, dtype=dtype)
        if not isinstance(argument, torch.Tensor) or not argument.is_contiguous():
            return argument
        integral = not (dtype.is_floating_point or argument.is_floating_point())
        if integral and argument.itemsize == dtype.itemsize:
            argument = argument.view(dtype)
        # A workspace is often sized for the largest case. An input's rows must still line up.
        if argument.numel() > count and (
            argument.shape[1:] == shape[1:] or param in ir.written_buffers(kernel)
        ):
            message = f"{param.name} has {argument.numel()} elements, and the kernel sees {count}."
            report(finding(codes.BAD_ARGUMENT, message, kernel.location, "warning"))
            argument = argument.view(-1)[:count]
        return argument.view(shape) if argument.numel() == count else argument

    return [*map(viewed, params, arguments), *arguments[len(params) :]]
