"""The names that a kernel's body can see."""

from __future__ import annotations

import builtins
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

from tileops import ir

from .builder import refuse
from .codes import OUT_OF_SCOPE
from .values import BufferRef, Value

# Stands for a run-time value whose loop or branch has ended.
_EXPIRED = object()


class Scope:
    def __init__(self, outer: Mapping[str, Any]) -> None:
        self.locals: dict[str, Any] = {}
        self.visible = ChainMap(self.locals, outer)  # type: ignore[arg-type]

    @classmethod
    def of(cls, function: FunctionType) -> Scope:
        captured = {}
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            # A factory may bind a name only on the path where its kernel reads it.
            with suppress(ValueError):
                captured[name] = cell.cell_contents
        return cls(ChainMap(captured, function.__globals__, vars(builtins)))

    def has(self, name: str) -> bool:
        return self.visible.get(name, _EXPIRED) is not _EXPIRED

    def read(self, name: str) -> Any:
        value = self.visible.get(name, _EXPIRED)
        if value is not _EXPIRED:
            return value
        if name in self.visible:
            refuse(OUT_OF_SCOPE, f"`{name}` is used outside the loop or branch that binds it")
        refuse(OUT_OF_SCOPE, f"`{name}` is not defined here")

    @contextmanager
    def nested(self, *, restoring: bool) -> Iterator[None]:
        """A body. Afterwards its names either revert, or keep only what Python itself knows."""
        before = dict(self.locals)
        yield
        for name, value in list(self.locals.items()):
            if before.get(name, _EXPIRED) is value:
                continue
            if restoring and (name in before or name in self.visible.parents):
                self.locals[name] = before[name] if name in before else self.visible.parents[name]
            elif restoring or isinstance(value, Value | BufferRef | ir.Region):
                self.locals[name] = _EXPIRED
