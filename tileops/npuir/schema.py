"""What a row of the dialect table says about an operation."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tileops.npuir.casts import SIGNED

REQUIRED = inspect.Parameter.empty


class Role(enum.Enum):
    """What an argument is. The value is its annotation in the type stubs."""

    INPUT = "Tile"
    INPUT_OR_SCALAR = "Tile | Scalar"
    OUTPUT = "OutputTile"
    TILES = "*Tile"
    SCALAR = "Scalar"
    SCALARS = "Sequence[Scalar]"
    SIZE = "Sequence[Scalar] | None"
    AXIS = "int"
    AXES = "int | Sequence[int]"
    FLAG = "bool"
    TEXT = "str"


class Form(enum.Enum):
    """The family of an operation, which fixes how its operands' shapes relate."""

    ELEMENTWISE = "Elementwise"
    FILL = "Fills and broadcasts"
    REDUCTION = "Reductions and scans"
    MOVE = "Data movement"
    LAYOUT = "Layout"
    CUBE = "Matrix multiplication"
    CONTROL = "Synchronisation and debugging"


class Support(enum.Enum):
    """What the compiler makes of an operation on a dtype."""

    VECTOR = "vector"
    SCALAR_LOOP = "scalar loop"
    WIDENED = "through float32"
    ILLEGAL = "illegal"


@dataclass(frozen=True)
class Operand:
    name: str
    role: Role
    default: Any = REQUIRED
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dtypes:
    """Legal dtypes. The fork, not the compiler, wraps `widened` ones in casts to float32."""

    vector: tuple[str, ...] = ()
    scalar_loop: tuple[str, ...] = ()
    widened: tuple[str, ...] = ()

    def support(self, dtype: str) -> Support:
        dtype = SIGNED.get(dtype, dtype)
        if dtype in self.vector:
            return Support.VECTOR
        if dtype in self.scalar_loop:
            return Support.SCALAR_LOOP
        return Support.WIDENED if dtype in self.widened else Support.ILLEGAL


@dataclass(frozen=True)
class Operation:
    """One `T.<name>` of the dialect.

    `mlir` is the HIVM operation that the fork emits, and is empty where the fork expands the call
    into the operations of `expansion`. `variants` override `dtypes` for one way of calling it.
    `source` is where the fork's front end or code generator defines it. Where
    `needs_long_name`, its sources on TileLang 0.1.15 leave the short one to CUDA, or lack it.
    """

    name: str
    form: Form
    operands: tuple[Operand, ...]
    behaviour: str
    dtypes: Dtypes = Dtypes()
    variants: Mapping[str, Dtypes] = field(default_factory=dict)
    mlir: str = ""
    expansion: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    source: str = ""
    needs_long_name: bool = False

    @property
    def spelling(self) -> str:
        """The name that every version of the fork has for it."""
        return self.aliases[0] if self.needs_long_name else self.name

    def support(self, dtype: str, variant: str = "") -> Support:
        return self.variants.get(variant, self.dtypes).support(dtype)

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = []
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for operand in self.operands:
            if operand.role is Role.TILES:
                parameters.append(inspect.Parameter(operand.name, inspect.Parameter.VAR_POSITIONAL))
                kind = inspect.Parameter.KEYWORD_ONLY
            else:
                parameters.append(inspect.Parameter(operand.name, kind, default=operand.default))
        return inspect.Signature(parameters)
