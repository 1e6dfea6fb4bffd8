"""Runs traced kernels on CPU tensors."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tileops import ir

from .arguments import bind, reject
from .counter import Counter
from .counts import Counts
from .machine import Machine
from .prepare import prepared

__all__ = ["Counts", "count", "run"]


def run(kernel: ir.Kernel, arguments: Sequence[Any]) -> Counts:
    """Run on one tensor or number for each parameter. Outputs are written in place."""
    packed = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in arguments]
    # Devices overflow and divide by zero without a word, and so do lanes that are masked off.
    with np.errstate(all="ignore"):
        if kernel.dialect == "gpu":
            machine = Machine(kernel, bind(kernel, packed))
            machine.execute(prepared(kernel).body)
            counts = machine.counts
        else:
            counts = importlib.import_module(f"tileops.{kernel.dialect}.machine").run(
                kernel, packed
            )
    for param, given, used in zip(kernel.params, arguments, packed, strict=True):
        if used is not given and param in ir.written_buffers(kernel):
            given.detach().copy_(used)
    return counts


def count(kernel: ir.Kernel, sizes: Mapping[str, Any] | None = None) -> Counts:
    """What `run` would count if every tensor held zeros, with no tensor allocated.

    `sizes` gives the dynamic sizes and the scalar parameters by name.
    """
    declared = [each.shape if isinstance(each, ir.Buffer) else each for each in kernel.params]
    variables = [node for node in ir.walk(declared) if isinstance(node, ir.Var)]
    sizes = sizes or {}
    if missing := sorted({var.name for var in variables} - set(sizes)):
        reject(kernel, f"counting needs a value for {', '.join(missing)}")
    counter = Counter(kernel, {var: sizes[var.name] for var in variables})
    with np.errstate(all="ignore"):
        counter.execute(prepared(kernel).body)
    return counter.counts
