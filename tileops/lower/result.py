"""What lowering returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tileops.diagnostics import Diagnostic


@dataclass(frozen=True)
class Parameter:
    """How the lowered kernel declares an argument. A tensor is passed as a view of this form."""

    name: str
    shape: tuple[int, ...] | None
    dtype: str


@dataclass(frozen=True)
class Kernel:
    """One of a module's jit functions. `launches` says how often a call launches it."""

    factory: str
    unit: Literal["vector", "cube"]
    cores: int
    ub_bytes: int
    scalar_loops: tuple[Diagnostic, ...]
    launches: int


@dataclass(frozen=True)
class Lowered:
    """`source` is a module whose function `factory` takes no argument.

    It returns the kernel, or a function that allocates scratch tensors and launches several.
    """

    source: str
    factory: str
    parameters: tuple[Parameter, ...]
    kernels: tuple[Kernel, ...]
    scratch_bytes: int
    # The value of TILELANG_ASCEND_MODE for which it is written.
    mode: str
    # The run-time sizes of this call, to be passed after the parameters.
    sizes: tuple[int, ...]

    @property
    def cores(self) -> int:
        return max((kernel.cores for kernel in self.kernels), default=0)

    @property
    def ub_bytes(self) -> int:
        return max((kernel.ub_bytes for kernel in self.kernels), default=0)

    @property
    def scalar_loops(self) -> tuple[Diagnostic, ...]:
        return tuple(loop for kernel in self.kernels for loop in kernel.scalar_loops)
