"""`tilelang` for extracted kernels, and what runs when one of them is launched.

| Kernels  | Simulator                  | NPU                         |
|----------|----------------------------|-----------------------------|
| original | the kernel                 | refused                     |
| lowered  | the text that it lowers to | that text, through TileLang |

An integrated kernel is chosen before this, by `replacement`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tileops import sim
from tileops.device import get_device_backend
from tileops.device.launches import Launch, note
from tileops.frontend import facades
from tileops.frontend.arguments import dynamic_sizes
from tileops.frontend.jit import Compiled, Program
from tileops.lang import cache
from tileops.lang.choice import selected_kernels, selected_target
from tileops.lang.files import KernelFile
from tileops.lang.record import current_rehearsal
from tileops.lang.tensors import packed, written_positions
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc


class Routed(Compiled):
    """A GPU kernel whose route is chosen at each launch."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._lowered: dict[tuple[TargetSoc, tuple[int, ...]], Lowered] = {}

    def default_device(self) -> torch.device:
        return torch.device(get_device_backend().name)

    def launch(self, arguments: Sequence[Any]) -> None:
        program = self.program
        if rehearsal := current_rehearsal():
            rehearsal.note(program.function, program, arguments)
        elif selected_kernels() == "original":
            counts = sim.run(program.kernel, arguments)
            note(Launch(program.function, "original", "sim", counts.bytes_moved, counts.operations))
        else:
            target, sizes = selected_target(), dynamic_sizes(program.kernel, arguments)
            key = target, tuple(sizes.values())
            if key not in self._lowered:
                self._lowered[key] = Lowered(program, cache.fetch(program, target, sizes))
            self._lowered[key].launch(arguments)


class Lowered:
    """A cache entry, loaded: one npuir kernel, or a function that launches several."""

    def __init__(self, program: Program, entry: cache.Entry) -> None:
        self.views, self.written = entry.views, written_positions(program.kernel)
        self.file = KernelFile(entry.path, program.function, "lowered", Mode.DEVELOPER)
        with self.file.in_its_mode():
            self.function = self.file.load(entry.source, entry.factory)()
        self.file.expect_writes(self.function, program.outputs)

    def launch(self, arguments: Sequence[Any]) -> None:
        with packed(arguments, self.views, self.written) as views:
            self.file.call(self.function, views)


tilelang = facades.package(Routed)
