"""Loading and calling npuir kernels: through the fork on an NPU, and our stand-in elsewhere."""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import sys
import threading
import types
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tileops import ir
from tileops.device import get_device_backend
from tileops.diagnostics import BadInput
from tileops.lang.codes import NO_TILELANG
from tileops.npuir.mode import MODE_VARIABLE, Mode
from tileops.sim.numeric import TORCH

# The shape and dtype in which a kernel takes a tensor. None leaves an argument as it is.
View = tuple[tuple[int, ...], str] | None

_mode_lock = threading.RLock()


@contextmanager
def ascend_mode(mode: Mode) -> Iterator[None]:
    """The fork reads its mode from the environment while it traces, compiles and launches."""
    with _mode_lock:
        before = os.environ.get(MODE_VARIABLE)
        os.environ[MODE_VARIABLE] = mode.value
        try:
            yield
        finally:
            if before is None:
                os.environ.pop(MODE_VARIABLE, None)
            else:
                os.environ[MODE_VARIABLE] = before


def load(path: Path, source: str, function: str) -> Any:
    """A function of a kernel file. In the simulator that file alone imports the stand-ins."""
    if get_device_backend().is_simulator:
        # The stand-ins are built on this package's jit, which imports this module.
        from tileops.lang.simulated import simulated_module

        module = simulated_module(path, function)
    else:
        _require_fork()
        module = types.ModuleType(path.stem)
    # Both front ends parse a kernel from its source, which `inspect` finds by these two tables.
    # With no timestamp the lines outlive the file, which `cache clear` may delete at any time.
    linecache.cache[str(path)] = (len(source), None, source.splitlines(True), str(path))
    module.__name__, module.__file__ = f"tileops_kernel_{uuid.uuid4().hex}", str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return getattr(module, function)


def _require_fork() -> None:
    try:
        fork = hasattr(importlib.import_module("tilelang.language"), "vadd")
    except ImportError as error:
        raise BadInput(NO_TILELANG.at(f"an NPU needs TileLang's npuir fork: {error}.")) from error
    if not fork:
        raise BadInput(NO_TILELANG.at("the installed TileLang is not the npuir fork."))


@functools.lru_cache(maxsize=1024)
def written_positions(kernel: ir.Kernel) -> frozenset[int]:
    written = ir.written_buffers(kernel)
    return frozenset(at for at, param in enumerate(kernel.params) if param in written)


@contextmanager
def packed(
    arguments: Sequence[Any], views: Sequence[View], written: Collection[int]
) -> Iterator[list[Any]]:
    """Arguments fit for a launcher that passes raw pointers, with writes brought back after."""
    dense = [a.detach().contiguous() if isinstance(a, torch.Tensor) else a for a in arguments]
    yield [viewed(argument, view) for argument, view in zip(dense, views, strict=True)]
    for at in written:
        if isinstance(arguments[at], torch.Tensor) and not arguments[at].is_contiguous():
            arguments[at].detach().copy_(dense[at])


def viewed(argument: Any, view: View) -> Any:
    return argument if view is None else argument.view(TORCH[view[1]]).view(view[0])


def launch(compiled: Any, arguments: Sequence[Any]) -> Any:
    """Call one of the fork's kernels, which would keep to the device and stream of its birth."""
    backend = get_device_backend()
    device = next((a.device for a in arguments if isinstance(a, torch.Tensor)), None)
    with backend.device(device):
        compiled.utils_device = backend.current_device()
        compiled.launch_stream = backend.current_stream().npu_stream  # type: ignore[attr-defined]
        return compiled(*arguments)
