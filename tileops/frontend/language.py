"""`T`, for any dialect."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from tileops import ir
from tileops.diagnostics import DiagnosticError

from .dialect import Dialect
from .interface import Interface
from .tracer import macro, trace
from .values import Unavailable


@dataclass(frozen=True, eq=False)
class PrimFunc:
    """What `@T.prim_func` makes of a function."""

    kernel: ir.Kernel
    # The positions of the tensors that the body makes with `T.empty`, as it returns them.
    outputs: tuple[int, ...] = ()
    # How many of the last parameters are from `T.alloc_global`.
    scratch: int = 0
    # What the jit function was passed that gave it.
    arguments: tuple[tuple[str, Any], ...] = ()

    # What a pass of the caller's own reads, in order to build the function again.
    params = property(lambda self: self.kernel.params)
    body = property(lambda self: self.kernel.body)
    attrs = property(lambda self: {"global_symbol": self.kernel.name, "kernel": self.kernel})
    ret_type = None
    buffer_map = property(lambda self: {})

    def script(self) -> str:
        return ir.show(self.kernel)

    __str__ = script

    def with_attr(self, _key: object, _value: object = None) -> PrimFunc:
        """Attributes steer TVM's code generation only."""
        return self


class Language(ModuleType):
    def __init__(self, dialect: Dialect, name: str = "tilelang.language") -> None:
        super().__init__(name)
        self._dialect = dialect
        vars(self).update(dialect.names)

    def __getattr__(self, name: str) -> Any:
        return getattr(Unavailable("T"), name)

    def prim_func(self, function: Any = None, **_options: object) -> Any:
        if function is None:
            return self.prim_func
        # A name that only a postponed annotation uses is in no closure.
        postponed = any(type(hint) is str for hint in function.__annotations__.values())
        outer = sys._getframe(1).f_locals if postponed else {}
        try:
            return PrimFunc(*trace(function, self._dialect, {}, Interface(), outer))
        except DiagnosticError as error:
            self._dialect.refused(error.diagnostic)
            raise

    def macro(self, function: Any = None, **_options: object) -> Any:
        decorate = functools.partial(macro, dialect=self._dialect)
        return decorate if function is None else decorate(function)
