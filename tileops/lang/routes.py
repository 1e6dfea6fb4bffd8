"""What runs when a kernel is launched.

| Traced kernel | Kernels  | Simulator                  | NPU                           |
|---------------|----------|----------------------------|-------------------------------|
| GPU dialect   | original | the kernel                 | refused                       |
| GPU dialect   | lowered  | the text that it lowers to | that text, through TileLang   |
| npuir dialect | any      | the kernel                 | TileLang's own jit, not this  |
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tileops import ir, sim
from tileops.device import get_device_backend
from tileops.lang import cache, npu
from tileops.lang.choice import selected_kernels, selected_target, using
from tileops.lang.record import Kernels, Launch, note
from tileops.npuir import machine
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc
from tileops.sim.arguments import bind_sizes

if TYPE_CHECKING:
    from tileops.lang.jit import Program

__all__ = ["build", "diverted", "selected_kernels", "using"]

Arguments = Sequence[Any]
Diversion = Callable[["Program", Arguments], None]

_diversions: list[Diversion] = []


def build(program: Program) -> Callable[[Arguments], None]:
    """A function that launches the program on all of its arguments, outputs included."""

    @functools.cache
    def lowered(target: TargetSoc, sizes: tuple[tuple[str, int], ...]) -> tuple[cache.Entry, Any]:
        entry = cache.fetch(program.kernel, target, dict(sizes), package_of(program))
        return entry, compile_entry(entry)

    def launch(arguments: Arguments) -> None:
        if _diversions:
            _diversions[-1](program, arguments)
        elif program.kernel.dialect != "gpu":
            _simulate_npuir(program, "integrated", program.kernel, arguments)
        elif selected_kernels() == "original":
            _note_simulated(program, "original", sim.run(program.kernel, arguments))
        else:
            sizes = tuple(dynamic_sizes(program.kernel, arguments).items())
            _launch_lowered(program, *lowered(selected_target(), sizes), arguments)

    return launch


@contextmanager
def diverted(diversion: Diversion) -> Iterator[None]:
    """Hand every launch inside the block to `diversion`, and run nothing."""
    _diversions.append(diversion)
    try:
        yield
    finally:
        _diversions.pop()


def compile_entry(entry: cache.Entry) -> Any:
    """The kernel of a cache entry, from the real TileLang on an NPU and from ours elsewhere."""
    with npu.ascend_mode(Mode.DEVELOPER):
        return npu.load(entry.path, entry.source, entry.factory)()


def dynamic_sizes(kernel: ir.Kernel, arguments: Arguments) -> dict[str, int]:
    if not any(
        isinstance(p, ir.Buffer) and ir.static_shape(p.shape) is None for p in kernel.params
    ):
        return {}
    bound = bind_sizes(kernel, dict(zip(kernel.params, arguments, strict=True)))
    return {var.name: size for var, size in bound.items() if var not in kernel.params}


def function_of(program: Program) -> str:
    """The top-level function that made the program: in a project, an extracted function."""
    return (
        program.factory.__qualname__.partition(".")[0] if program.factory else program.kernel.name
    )


def package_of(program: Program) -> str:
    module = program.factory.__module__ if program.factory else ""
    return module.rpartition(".")[0] or "other"


def _launch_lowered(
    program: Program, entry: cache.Entry, compiled: Any, arguments: Arguments
) -> None:
    written = npu.written_positions(program.kernel)
    with npu.ascend_mode(Mode.DEVELOPER), npu.packed(arguments, entry.views, written) as packed:
        if get_device_backend().is_simulator:
            _simulate_npuir(program, "lowered", compiled.program.kernel, packed)
        else:
            npu.launch(compiled, packed)
            note(Launch(function_of(program), "lowered", "npu"))


def _simulate_npuir(
    program: Program, kernels: Kernels, kernel: ir.Kernel, arguments: Arguments
) -> None:
    # A lowered kernel is passed its outputs; an integrated one has the fork allocate them.
    setting = Mode.current(), selected_target()
    counts = machine.run(kernel, arguments, program.outputs, *setting, out_idx=kernels != "lowered")
    _note_simulated(program, kernels, counts)


def _note_simulated(program: Program, kernels: Kernels, counts: sim.Counts) -> None:
    note(Launch(function_of(program), kernels, "sim", counts.bytes_moved, counts.operations))
