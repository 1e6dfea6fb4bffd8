"""What differs between dialects of TileLang."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tileops import ir
from tileops.diagnostics import Diagnostic

from .values import plain


@dataclass(eq=False)
class Dialect:
    """The names of `T`, and rules that are mainline TileLang's unless a subclass changes them."""

    name: str
    names: Mapping[str, Any]

    # Whether each branch and loop is a scope of its own, even a branch that Python decides.
    branch_scopes = False
    # Whether `a if c else b` evaluates both arms even when Python decides `c`.
    eager_ternary = False

    def statement(self, node: ast.stmt) -> None:
        """Called before each statement is traced, to refuse it."""

    def discarded(self, value: Any) -> None:
        """Called with the value of an expression that is a statement of its own."""

    def refused(self, diagnostic: Diagnostic) -> None:
        """Called when a trace fails, before the error is raised."""

    def bound(self, value: Any) -> Any:
        """What `name = value` binds."""
        return plain(value)

    def stored(self, value: ir.Expr, buffer: ir.Buffer) -> ir.Expr:
        """What `buffer[...] = value` stores."""
        return ir.cast(value, buffer.dtype)

    def finish(self, kernel: ir.Kernel) -> ir.Kernel:
        """Called on the traced kernel, to check it."""
        return kernel
