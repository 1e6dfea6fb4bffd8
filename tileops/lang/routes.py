"""`tilelang` for extracted kernels, and what runs when one of them is launched.

| Kernels  | Simulator                  | NPU                            |
|----------|----------------------------|--------------------------------|
| original | the kernel                 | only as a reference, simulated |
| lowered  | the text that it lowers to | that text, through TileLang    |

An integrated file comes first: one for this very call, or else one that `replacement` chooses.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from tileops import sim
from tileops.device import get_device_backend
from tileops.device.fork import card_of
from tileops.device.launches import Launch, note
from tileops.frontend import facades
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Compiled, Program
from tileops.frontend.recent import Recent
from tileops.lang import cache, exact, tuned
from tileops.lang.choice import is_simulated, selected_kernels, selected_target
from tileops.lang.files import KernelFile
from tileops.lang.history import varied
from tileops.lang.record import current_rehearsal
from tileops.lang.tensors import Packing, copied, written_positions
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc

# The compiled functions that serve many sizes.
_SHARED: Recent[Hashable, Callable[..., Any]] = Recent()


class Routed(Compiled):
    """A GPU kernel whose route is chosen at each launch."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.poisons = get_device_backend().is_simulator
        self._lowered: Recent[tuple[str, Sizes], Lowered] = Recent()

    def default_device(self) -> torch.device:
        return torch.device(get_device_backend().name)

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        program = self.program
        if integrated := exact.serving(program, sizes):
            integrated.launch(arguments)
        elif rehearsal := current_rehearsal():
            rehearsal.note(program.function, program, Mode.DEVELOPER, arguments, sizes)
        elif selected_kernels() == "original":
            _simulate(program, arguments)
        else:
            target = selected_target()
            key = target.name, sizes
            lowered = self._lowered.get(key) or self._lowered.keep(key, self._lower(target, sizes))
            if _watchers:
                _watchers[-1](lowered, arguments, sizes)
            else:
                lowered.launch(arguments)

    def _lower(self, target: TargetSoc, sizes: Sizes) -> Lowered:
        program = self.program
        if not is_simulated() and (entry := tuned.winner(program, target, dict(sizes))):
            return Lowered(program, entry)
        if varying := varied(program, sizes):
            return Lowered(program, cache.fetch_shared(program, target, dict(sizes), varying))
        return Lowered(program, cache.fetch(program, target, dict(sizes)))


def _simulate(program: Program, arguments: Sequence[Any]) -> None:
    on_host = arguments if get_device_backend().is_simulator else copied(arguments, "cpu")
    counts = sim.run(program.kernel, on_host)
    for at in () if on_host is arguments else written_positions(program.kernel):
        arguments[at].detach().copy_(on_host[at])
    note(Launch(program.function, "original", "sim", counts.bytes_moved, counts.operations))


class Lowered:
    """A cache entry, loaded: one npuir kernel, or a function that launches several."""

    def __init__(self, program: Program, entry: cache.Entry) -> None:
        self.program, self.entry = program, entry
        self._packing = Packing(entry.views, written_positions(program.kernel))
        self._function: Callable[..., Any] | None = None

    def launch(self, arguments: Sequence[Any]) -> None:
        function = self._function or self.load(arguments)
        packed = self._packing.packed(arguments)
        function(*packed, *self.entry.sizes)
        self._packing.write_back(packed, arguments)

    @property
    def is_loaded(self) -> bool:
        return self._function is not None

    def load(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        program, entry = self.program, self.entry
        key = entry.path, program.function, get_device_backend(), is_simulated()
        # The fork loads a kernel onto the current card, which may be somebody else's.
        with card_of(arguments):
            function = _SHARED.get(key) or _compiled(program, entry)
        self._function = _SHARED.keep(key, function) if entry.sizes else function
        return function


# It is given a lowered kernel with its arguments and sizes, and makes the launch.
Watcher = Callable[[Lowered, Sequence[Any], Sizes], None]
_watchers: list[Watcher] = []


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()


def _compiled(program: Program, entry: cache.Entry) -> Callable[..., Any]:
    file = KernelFile(entry.path, program.function, "lowered", entry.mode)
    # Every kernel is traced and compiled here, so a launch needs neither mode nor source.
    with file.in_its_mode():
        function = file.load(entry.source, entry.factory)()
    file.unload()
    file.expect_writes(function, program.outputs)
    return file.launching(function)


tilelang = facades.package(Routed)
