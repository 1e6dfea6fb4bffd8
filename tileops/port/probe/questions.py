"""What a probe is: small kernels, written as their bodies, and the values to run them on."""

from __future__ import annotations

import enum
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tileops.npuir.mode import Mode

Values = Literal["ordinary", "near one", "positive", "shifts", "special", "wide"]

_MODULE = """\
import tilelang
import {language} as T
import torch


@tilelang.jit(target="{dialect}"{options})
def kernel():
    n = T.symbolic("n")

    @T.prim_func
    def {name}({parameters}):
        with {opening}:
{body}

    return {name}


def build():
    launch = kernel()
{host}
    return launch
"""
# For each dialect, its module and how a launch opens.
_SPELLINGS = {
    "npuir": ("tilelang.language", "T.Kernel({}, is_npu=True) as (cid, _)"),
    "ascend": ("tilelang.ascend.language", "T.Kernel({}) as cid"),
}
_DECLARATION = re.compile(r"(\w+):(\w+)(?:\[(\S+)\])?")
# The value of the run-time size `n`, and of every scalar parameter.
RUN_TIME_VALUE = 5


@dataclass(frozen=True)
class Case:
    """One kernel. `form` is what it asks about: one of `forms_of`, or a code of the simulator's.

    `tensors` and `tiles` are written as `x:float32[4,64] y:int8[n,2] count:int32`. Tiles are
    `shared` in Developer mode, or in UB in Expert mode, unless the body allocates them itself.
    """

    form: str
    body: str
    tensors: str = "x:float32[8,64] y:float32[8,64]"
    tiles: str = "a:float32[8,64] b:float32[8,64]"
    grid: int = 1
    mode: Mode = Mode.DEVELOPER
    values: Values = "ordinary"
    # Relative, as generated tests apply it. At 0, even the signs of zeros must agree.
    tolerance: float = 0
    options: Mapping[str, object] = field(default_factory=dict)
    # Statements that end in returning a function which calls `launch`.
    host: str = ""
    name: str = "main"
    dialect: str = "npuir"

    @property
    def source(self) -> str:
        parameters = (
            f'{name}: T.Tensor(({shape},), "{dtype}")' if shape else f"{name}: T.{dtype}"
            for name, dtype, shape in _DECLARATION.findall(self.tensors)
        )
        language, opening = _SPELLINGS[self.dialect]
        return _MODULE.format(
            language=language,
            dialect=self.dialect,
            options="".join(f", {key}={value!r}" for key, value in self.options.items()),
            name=self.name,
            parameters=", ".join(parameters),
            opening=opening.format(self.grid),
            body=textwrap.indent("\n".join([*self._allocations(), _lines(self.body)]), " " * 12),
            host=textwrap.indent(_lines(self.host), " " * 4),
        )

    def _allocations(self) -> Iterator[str]:
        for name, dtype, shape in _DECLARATION.findall(self.tiles):
            # A mask in `shared` would label the kernel as Expert mode's tiles do.
            kind = "fragment" if dtype == "bool" or name == "total" else "shared"
            kind = "ub" if self.mode is Mode.EXPERT else kind
            yield f'{name} = T.alloc_{kind}(({shape},), "{dtype}")'

    @property
    def parameters(self) -> Iterator[tuple[str, tuple[int, ...] | None]]:
        """The dtype and shape of each that a call passes. The launcher makes those of `out_idx`."""
        declared = _DECLARATION.findall(self.tensors)
        for _, dtype, shape in declared[:-1] if "out_idx" in self.options else declared:
            sizes = shape.replace("n", str(RUN_TIME_VALUE)).split(",")
            yield dtype, tuple(map(int, sizes)) if shape else None


class Turn(enum.IntEnum):
    """When a probe runs."""

    # Beside others.
    SAFE = 0
    # With the card to itself.
    TIMED = 1
    # These may leave the card unusable, and the second kind is known to.
    MAY_FAULT = 2
    MAY_HANG = 3


@dataclass(frozen=True)
class Probe:
    """A timed one has two cases, and asks by how much the second takes longer."""

    name: str
    question: str
    cases: tuple[Case, ...]
    turn: Turn = Turn.SAFE
    # The field of `Speeds` that decides that time.
    constant: str = ""

    @property
    def dialect(self) -> str:
        return self.cases[0].dialect


def probe(name: str, question: str, *cases: Case, turn: Turn = Turn.SAFE) -> Probe:
    return Probe(name, question, cases, turn)


def between_copies(body: str) -> str:
    """The body, after a load of `x` into `a` and before a store of `b` into `y`."""
    return f"T.copy(x, a)\n{_lines(body)}\nT.copy(b, y)"


def _lines(text: str) -> str:
    return textwrap.dedent(text).strip()
