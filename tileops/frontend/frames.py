"""Loops, launches and branches while their bodies are traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tileops import ir

from .builder import current, emit
from .values import Value


@dataclass(frozen=True)
class Frame:
    """What a `for` or a `with` opens: the values it binds, and what becomes of its body."""

    targets: tuple[ir.Expr, ...]
    close: Callable[[ir.Body], ir.Stmt | ir.Body]

    def finish(self, body: Sequence[ir.Stmt]) -> None:
        closed = self.close(tuple(body))
        for statement in closed if isinstance(closed, tuple) else (closed,):
            emit(statement)

    # A plain Python function that a kernel calls may use `with T.If(...)` too.
    def __enter__(self) -> Any:
        current().bodies.append([])
        values = [Value(target) for target in self.targets]
        return values[0] if len(values) == 1 else values

    def __exit__(self, error_type: object, *_error: object) -> None:
        body = current().bodies.pop()
        if error_type is None:
            self.finish(body)
