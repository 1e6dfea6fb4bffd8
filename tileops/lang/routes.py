"""Picks what runs when a kernel is launched."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tileops import sim

from .record import Launch, note

if TYPE_CHECKING:
    from .jit import Program


def selected_kernels() -> str:
    return "original"


def build(program: Program) -> Callable[[list[Any]], None]:
    def launch(arguments: list[Any]) -> None:
        counts = sim.run(program.kernel, arguments)
        note(Launch(program.kernel.name, "original", "sim", counts.bytes_moved, counts.operations))

    return launch
