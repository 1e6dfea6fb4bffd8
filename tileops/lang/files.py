"""Files of npuir kernels, lowered or integrated. Every launch of a project's kernels ends here.

A file is ordinary TileLang. It alone is given a `tilelang` whose kernels are noted as they run:
the fork's on an NPU, and the stand-in elsewhere.
"""

from __future__ import annotations

import functools
import importlib
import linecache
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tileops.device.fork import OnDevice, is_compiled
from tileops.device.launches import Kernels, Launch, note
from tileops.diagnostics import BadInput
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Compiled, Program
from tileops.lang.choice import is_simulated, selected_target
from tileops.lang.codes import NO_TILELANG
from tileops.lang.record import current_rehearsal
from tileops.lang.tensors import Scratch
from tileops.npuir import machine
from tileops.npuir.mode import Mode
from tileops.npuir.source import empty_module, importing, overlaid
from tileops.npuir.standin import Fork
from tileops.npuir.units import Unit, labelled_unit


@dataclass(frozen=True)
class KernelFile:
    """Its launches are noted as those of the extracted `function`."""

    path: Path
    function: str
    kernels: Kernels
    mode: Mode

    def in_its_mode(self) -> AbstractContextManager[None]:
        return self.mode.applied()

    def load(self, source: str, name: str) -> Any:
        """Run the file's text, and return what it defines as `name`."""
        path = self.path
        module = empty_module(path, _Simulator(self)) if is_simulated() else _fork_module(self)
        # Both front ends parse a kernel from its source, which `inspect` finds by these two tables.
        # With no timestamp the lines outlive the file, which `cache clear` may delete at any time.
        linecache.cache[str(path)] = (len(source), None, source.splitlines(True), str(path))
        module.__name__ = self._module_name
        sys.modules[module.__name__] = module
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        return getattr(module, name)

    def unload(self) -> None:
        """Take the file out of those tables, once it has no kernel left to trace."""
        linecache.cache.pop(str(self.path), None)
        del sys.modules[self._module_name]

    @functools.cached_property
    def _module_name(self) -> str:
        return f"tileops_kernel_{uuid.uuid4().hex}"

    def expect_writes(self, function: Any, outputs: tuple[int, ...]) -> None:
        """Have the simulator require that a kernel writes all of these arguments.

        In a sequence no one launch does, so a missing store is left to show as poison.
        """
        if isinstance(function, _Simulated):
            function.outputs = outputs

    def launching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """How to call one of the file's kernels, or a function of the file that launches some."""
        if is_simulated():
            is_kernel = isinstance(function, _Simulated)
            return function if is_kernel else functools.partial(_watched, function)
        # The fork's autotuner, for one, compiles kernels behind the file's back.
        return self.on_device(function) if is_compiled(function) else function

    def on_device(self, compiled: Any) -> OnDevice:
        return OnDevice(compiled, self.function, self.kernels)


def _watched(host_function: Callable[..., Any], *arguments: Any) -> Any:
    with Scratch() as scratch:
        results = host_function(*arguments)
    if rehearsal := current_rehearsal():
        rehearsal.scratch_bytes = max(rehearsal.scratch_bytes, scratch.peak_bytes(results))
    return results


class _Simulated(Compiled):
    def __init__(self, program: Program, file: KernelFile) -> None:
        super().__init__(program)
        self.file, self.outputs = file, program.outputs

    @functools.cached_property
    def unit(self) -> Unit:
        return labelled_unit(self.program.kernel, self.file.mode)

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        file, kernel = self.file, self.program.kernel
        if rehearsal := current_rehearsal():
            rehearsal.note(file.function, self.program, file.mode, arguments, sizes)
            return
        # A lowered kernel is passed its outputs; an integrated one has the fork allocate them.
        setting, out_idx = (file.mode, selected_target()), file.kernels != "lowered"
        # The simulator's own tensors are no scratch of the host function's.
        with torch._C.DisableTorchFunction():
            counts = machine.run(kernel, arguments, self.outputs, *setting, out_idx=out_idx)
        work = counts.bytes_moved, counts.operations
        note(Launch(file.function, file.kernels, "sim", *work, self.unit.word))


class _Simulator(Fork):
    def __init__(self, file: KernelFile) -> None:
        super().__init__(file.mode, selected_target())
        self.file = file

    def launcher(self, program: Program) -> Compiled:
        return _Simulated(program, self.file)


def _fork_module(file: KernelFile) -> ModuleType:
    """A module in which `tilelang.jit` and `tilelang.compile` give kernels that are `OnDevice`."""
    fork = installed_fork()

    def on_device(build: Callable[..., Any]) -> Callable[..., OnDevice]:
        return functools.wraps(build)(lambda *a, **k: file.on_device(build(*a, **k)))

    def jit(func: Callable[..., Any] | None = None, **options: Any) -> Any:
        if func is None:
            return functools.partial(jit, **options)
        return on_device(fork.jit(**options)(func))

    tilelang = overlaid("tilelang", fork, jit=jit, compile=on_device(fork.compile))

    def import_(*arguments: Any, **keywords: Any) -> Any:
        imported = __import__(*arguments, **keywords)
        return tilelang if imported is fork else imported

    return importing(file.path, import_)


def installed_fork() -> Any:
    try:
        is_fork = hasattr(importlib.import_module("tilelang.language"), "vadd")
    except ImportError as error:
        raise BadInput(NO_TILELANG.at(f"an NPU needs TileLang's npuir fork: {error}.")) from error
    if not is_fork:
        raise BadInput(NO_TILELANG.at("the installed TileLang is not the npuir fork."))
    return importlib.import_module("tilelang")
