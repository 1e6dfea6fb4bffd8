"""What a block of code launches: a record of what ran, or a rehearsal in which nothing does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tileops import ir
from tileops.device.launches import Launch, listening
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Program
from tileops.npuir.mode import Mode


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """Collect the launches made inside the block. Recordings nest."""
    launches: list[Launch] = []
    with listening(launches.append):
        yield launches


@dataclass(frozen=True)
class Call:
    """A launch without its tensors. `function` is the extracted function that it serves."""

    function: str
    program: Program
    mode: Mode
    sizes: Sizes
    # For each parameter, the number that was passed, or None for a tensor.
    numbers: tuple[Any, ...]

    @property
    def values(self) -> dict[str, Any]:
        """The dynamic sizes and the scalar parameters, by name."""
        passed = zip(self.program.kernel.params, self.numbers, strict=True)
        return dict(self.sizes) | {param.name: n for param, n in passed if n is not None}


@dataclass
class Rehearsal:
    calls: list[Call] = field(default_factory=list)
    # The most that one call of a kernel file's function has held between its launches.
    scratch_bytes: int = 0

    def note(
        self, function: str, program: Program, mode: Mode, arguments: Sequence[Any], sizes: Sizes
    ) -> None:
        passed = zip(program.kernel.params, arguments, strict=True)
        numbers = tuple(value if isinstance(p, ir.Var) else None for p, value in passed)
        self.calls.append(Call(function, program, mode, sizes, numbers))


_rehearsals: list[Rehearsal] = []


@contextmanager
def rehearsing() -> Iterator[Rehearsal]:
    """Note every launch inside the block, and run none. A GPU kernel is not even lowered."""
    _rehearsals.append(Rehearsal())
    try:
        yield _rehearsals[-1]
    finally:
        _rehearsals.pop()


def current_rehearsal() -> Rehearsal | None:
    return _rehearsals[-1] if _rehearsals else None
