"""The tasks behind `lower --install`: emit a file for each call that an operator's cases make."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tileops.catalog.ported import Meta
from tileops.lang import cache
from tileops.lang.choice import selected_target
from tileops.lang.record import Call, rehearsing
from tileops.lang.tensors import written_positions
from tileops.port.host.support import lowered
from tileops.port.judge.assess import Assessment
from tileops.port.judge.capture import Capture
from tileops.port.verify.session import run_cases

Emit = Callable[..., None]

_CALLING = """

# How tileops.support.lowered passes the GPU kernel's arguments.
FACTORY = {entry.factory}
VIEWS = {views}
OUTPUTS = {outputs}
WRITTEN = {written}
"""


def of_tests(emit: Emit, meta: dict[str, Any]) -> None:
    _record(emit)
    run_cases(emit, meta["test_path"], [])


def of_workloads(emit: Emit, meta: dict[str, Any]) -> None:
    _record(emit)
    Capture(emit, Meta(**meta), lambda _: Assessment()).run()


def _record(emit: Emit) -> None:
    """For the rest of this process."""
    seen = set()

    def launch(call: lowered.Call, inputs: Sequence[Any]) -> Any:
        kernel = call.original()
        try:
            name = call.module(inputs)
        except TypeError as error:
            emit(left_out=f"{call.function.__qualname__.partition('.')[0]} has no file: {error}.")
            return kernel(*inputs)
        if name not in seen:
            seen.add(name)
            with rehearsing() as rehearsal:
                outputs = kernel(*inputs)
            emit(file=[name, _text(rehearsal.calls[0], outputs)])
        # That text is now in the cache, so it is the one that the test goes on to check.
        return kernel(*inputs)

    # The host's copy, since that is the one which will look for the files.
    vars(importlib.import_module("tileops.support.lowered"))["launch"] = launch


def _text(call: Call, results: Any) -> str:
    program = call.program
    entry = cache.fetch(program, selected_target(), dict(call.sizes))
    tensors = [results] if isinstance(results, torch.Tensor) else results
    outputs = {
        at: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for at, tensor in zip(program.outputs, tensors, strict=True)
    }
    written = sorted(written_positions(program.kernel) - {*outputs})
    fields = {"views": list(entry.views), "outputs": outputs, "written": written}
    return entry.source.rstrip("\n") + "\n" + _CALLING.format(entry=entry, **fields)
