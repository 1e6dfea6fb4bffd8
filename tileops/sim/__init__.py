"""Runs traced kernels on CPU tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tileops import ir
from tileops.frontend.arguments import reject

from .arguments import bind
from .counter import Counter
from .counts import Counts
from .machine import Machine
from .prepare import prepared

__all__ = ["MACHINES", "Counts", "count", "run"]


def _run_on_gpu(kernel: ir.Kernel, arguments: Sequence[Any]) -> Counts:
    machine = Machine(kernel, bind(kernel, arguments))
    machine.execute(prepared(kernel).body)
    return machine.counts


Runner = Callable[[ir.Kernel, Sequence[Any]], Counts]

# What runs each dialect. The package that defines another dialect adds its machine.
MACHINES: dict[str, Runner] = {"gpu": _run_on_gpu}


def run(kernel: ir.Kernel, arguments: Sequence[Any], machine: Runner | None = None) -> Counts:
    """Run on one tensor or number for each parameter. Outputs are written in place."""
    packed = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in arguments]
    # Devices overflow and divide by zero without a word, and so do lanes that are masked off.
    with np.errstate(all="ignore"):
        counts = (machine or MACHINES[kernel.dialect])(kernel, packed)
    for param, given, used in zip(kernel.params, arguments, packed, strict=True):
        if used is not given and param in ir.written_buffers(kernel):
            given.detach().copy_(used)
    return counts


def count(kernel: ir.Kernel, sizes: Mapping[str, Any] | None = None) -> Counts:
    """What `run` would count if every tensor held zeros, with no tensor allocated.

    `sizes` gives the dynamic sizes and the scalar parameters by name.
    """
    variables, sizes = ir.unknowns(kernel), sizes or {}
    if missing := sorted({var.name for var in variables} - set(sizes)):
        reject(kernel, f"counting needs a value for {', '.join(missing)}")
    counter = Counter(kernel, {var: sizes[var.name] for var in variables})
    with np.errstate(all="ignore"):
        counter.execute(prepared(kernel).body)
    return counter.counts
