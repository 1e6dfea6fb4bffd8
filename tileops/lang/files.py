"""Files of NPU kernels, lowered or integrated. Every launch of a project's kernels ends here.

A file is ordinary TileLang. It alone is given a `tilelang` whose kernels are noted as they run:
the real one on an NPU, and the stand-in elsewhere.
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

from tileops.device.fork import OnDevice, OnFork, is_compiled
from tileops.device.launches import Kernels, Launch, note
from tileops.diagnostics import BadInput
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Compiled, Program
from tileops.lang.choice import is_simulated, selected_target
from tileops.lang.codes import BAD_KERNEL_FILE, NO_TILELANG
from tileops.lang.record import current_rehearsal
from tileops.lang.tensors import Scratch
from tileops.npuir.mode import Mode
from tileops.npuir.parsing import declared_dialect, parse
from tileops.npuir.platform import Platform
from tileops.npuir.source import empty_module, importing, overlaid
from tileops.npuir.standin import Fork
from tileops.npuir.units import Unit

# For each dialect: the TileLang that has it, its module, and a name that no other has there.
_TILELANGS = {
    "npuir": ("the npuir fork", "tilelang.language", "vadd"),
    "ascend": ("mainline TileLang, from 0.1.16", "tilelang.ascend.language", "SimtVF"),
}


@dataclass(frozen=True)
class KernelFile:
    """Its launches are noted as those of the extracted `function`."""

    path: Path
    function: str
    kernels: Kernels
    mode: Mode

    def in_its_mode(self) -> AbstractContextManager[None]:
        return self.mode.applied()

    def suits_chip(self) -> bool:
        return self._dialect == selected_target().dialect

    @functools.cached_property
    def _dialect(self) -> str:
        return declared_dialect(parse(self.path, BAD_KERNEL_FILE)) or "npuir"

    def load(self, source: str, name: str) -> Any:
        """Run the file's text, and return what it defines as `name`."""
        path = self.path
        module = empty_module(path, _Simulator(self)) if is_simulated() else _device_module(self)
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
        kind = OnFork if selected_target().dialect == "npuir" else OnDevice
        return kind(compiled, self.function, self.kernels)


def _watched(host_function: Callable[..., Any], *arguments: Any) -> Any:
    with Scratch() as scratch:
        results = host_function(*arguments)
    if rehearsal := current_rehearsal():
        rehearsal.scratch_bytes = max(rehearsal.scratch_bytes, scratch.peak_bytes(results))
    return results


class _Simulated(Compiled):
    def __init__(self, program: Program, file: KernelFile, platform: Platform) -> None:
        super().__init__(program)
        self.file, self.platform, self.outputs = file, platform, program.outputs

    @functools.cached_property
    def unit(self) -> Unit:
        return self.platform.unit(self.program.kernel, self.file.mode)

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        file, kernel = self.file, self.program.kernel
        if rehearsal := current_rehearsal():
            rehearsal.note(file.function, self.program, file.mode, arguments, sizes)
            return
        # A lowered kernel is passed its outputs; an integrated one has the fork allocate them.
        out_idx = file.kernels != "lowered"
        # The simulator's own tensors are no scratch of the host function's.
        with torch._C.DisableTorchFunction():
            counts = self.platform.run(kernel, arguments, self.outputs, file.mode, out_idx)
        work = counts.bytes_moved, counts.operations
        note(Launch(file.function, file.kernels, "sim", *work, self.unit.word))


class _Simulator(Fork):
    def __init__(self, file: KernelFile) -> None:
        super().__init__(file.mode, selected_target())
        self.file = file

    def launcher(self, program: Program) -> Compiled:
        return _Simulated(program, self.file, self.platform)


def _device_module(file: KernelFile) -> ModuleType:
    """A module in which `tilelang.jit` and `tilelang.compile` give kernels that are `OnDevice`."""
    real = installed_tilelang()

    def on_device(build: Callable[..., Any]) -> Callable[..., OnDevice]:
        return functools.wraps(build)(lambda *a, **k: file.on_device(build(*a, **k)))

    def jit(func: Callable[..., Any] | None = None, **options: Any) -> Any:
        if func is None:
            return functools.partial(jit, **options)
        return on_device(real.jit(**options)(func))

    tilelang = overlaid("tilelang", real, jit=jit, compile=on_device(real.compile))

    def import_(*arguments: Any, **keywords: Any) -> Any:
        imported = __import__(*arguments, **keywords)
        return tilelang if imported is real else imported

    return importing(file.path, import_)


def installed_tilelang() -> Any:
    """The one that the chip needs. Both import under one name."""
    target = selected_target()
    wanted, language, mark = _TILELANGS[target.dialect]
    try:
        is_wanted = hasattr(importlib.import_module(language), mark)
    except ImportError as error:
        raise BadInput(NO_TILELANG.at(f"{target} needs {wanted}: {error}.")) from error
    if not is_wanted:
        raise BadInput(NO_TILELANG.at(f"the installed TileLang is not {wanted}."))
    return importlib.import_module("tilelang")
