"""Decides whether undefined or wrong data that a launch met has changed its result.

Marks on data err towards suspicion: they cannot tell that a huge penalty has swamped a value. So
the launch runs again with other data in its place, and only a result that changes is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.findings import finding
from tileops.npuir.machine.frame import Device
from tileops.npuir.machine.memory import Tensor
from tileops.npuir.machine.trials import OTHER_DATA, Trial
from tileops.sim.numeric import Array

Replay = Callable[[Trial], Mapping[ir.Buffer, Tensor]]


def findings(
    device: Device, outputs: Collection[object], replay: Replay | None
) -> Iterator[Diagnostic]:
    """With no `replay`, whatever the marks suspect is an error."""
    if replay is None:
        yield from device.doubts
        for tensor in device.tensors.values():
            for location, offsets in tensor.undefined_stores():
                yield _undefined(tensor, offsets[0], location)
        return
    tensors_after = functools.cache(replay)
    results = _results(device, outputs)

    def changed(tensor: Tensor, trial: Trial) -> Array:
        first, second = tensor.data, tensors_after(trial)[tensor.buffer].data
        with np.errstate(invalid="ignore"):
            return (first != second) & ~((first != first) & (second != second))

    def witness(tensor: Tensor, offsets: Array) -> int | None:
        moved = (offsets[changed(tensor, trial)[offsets]] for trial in OTHER_DATA)
        return next((int(some[0]) for some in moved if some.size), None)

    for doubt in device.doubts:
        if any(changed(tensor, Trial(mended=doubt)).any() for tensor in results):
            yield doubt
    for tensor in device.tensors.values():
        for location, offsets in tensor.undefined_stores():
            if tensor not in results:
                yield _undefined(tensor, offsets[0], location, "that is a scratch tensor")
            elif (proven := witness(tensor, offsets)) is None:
                yield _undefined(tensor, offsets[0], location, "other data gave the same result")
            else:
                yield _undefined(tensor, proven, location)


def _undefined(tensor: Tensor, offset: int, store: ir.Location, excuse: str = "") -> Diagnostic:
    message = f"uninitialised or stale data reaches {tensor.element(offset)}"
    if excuse:
        return finding(codes.UNDEFINED_DATA, f"{message}, but {excuse}.", store, "warning")
    return finding(codes.UNDEFINED_DATA, f"{message}.", store)


def _results(device: Device, outputs: Collection[object]) -> list[Tensor]:
    """The written tensors, less those that the kernel only fills in order to read them back."""
    written = [tensor for tensor in device.tensors.values() if tensor.bytes_written]
    results = [t for t in written if t.buffer in outputs or t.is_input or not t.bytes_read]
    return results or written
