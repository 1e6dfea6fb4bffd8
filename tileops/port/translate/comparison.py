"""Holds one launch of a lowered kernel to its GPU original."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from tileops import ir, sim
from tileops.diagnostics import Diagnostic
from tileops.frontend.posing import tensors
from tileops.lang.tensors import written_positions
from tileops.port.translate.codes import DIFFERS
from tileops.port.verify.compare.calls import Call
from tileops.port.verify.compare.trials import Expected, Trial
from tileops.port.verify.compare.values import nudged
from tileops.spec.testing import agrees, input_tolerance


def snapshot(arguments: Sequence[Any]) -> list[Any]:
    """Copies, which share memory where the arguments do."""
    storages = {
        each.untyped_storage().data_ptr(): each.untyped_storage() for each in tensors(arguments)
    }
    copies = {address: storage.clone() for address, storage in storages.items()}

    def copied(x: torch.Tensor) -> torch.Tensor:
        storage = copies[x.untyped_storage().data_ptr()]
        return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())

    return [copied(each) if isinstance(each, torch.Tensor) else each for each in arguments]


def differences(
    kernel: ir.Kernel, before: Sequence[Any], after: Sequence[Any], hidden: Sequence[int]
) -> Iterator[Diagnostic]:
    """`after` is what the lowered kernel made of `before`. No caller sees those at `hidden`."""

    def original(change: Any = lambda x: x) -> list[Any]:
        copies = [change(x) if isinstance(x, torch.Tensor) else x for x in snapshot(before)]
        sim.run(kernel, copies)
        return copies

    results, least = original(), _tolerance(kernel)
    nearby = functools.cache(
        lambda: [original(functools.partial(nudged, direction=way)) for way in (1, -1)]
    )
    for at in sorted(written_positions(kernel) - set(hidden)):
        if not agrees(after[at], results[at], least).all():
            expected = Expected(
                kernel.params[at].name, results[at], None, [each[at] for each in nearby()]
            )
            for found in Trial(Call({}, (), {}), [expected], False, least).findings([after[at]]):
                place = kernel.location
                yield replace(DIFFERS.at(found.message), file=place.file, line=place.line)


def _tolerance(kernel: ir.Kernel) -> float:
    """That of the narrowest float in the kernel. Around a product it rounds several times."""
    nodes = [*ir.walk(kernel)]
    dtypes = {node.dtype for node in nodes if isinstance(node, ir.Buffer)}
    multiplies = any(isinstance(node, ir.TileOp) and node.op == "gemm" for node in nodes)
    samples = [torch.empty(0, dtype=getattr(torch, dtype)) for dtype in dtypes]
    return input_tolerance(samples, "inputs" if multiplies else "")
