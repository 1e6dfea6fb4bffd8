"""The kernel under construction, which the functions of `T` add to."""

from __future__ import annotations

import itertools
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.diagnostics import Code, Diagnostic, Refused

# The name of a variable or a buffer until an assignment gives it one.
UNNAMED = "tmp"
# A project's or a library's packages may share the folder `tileops` with these.
_OURS = tuple(
    f"{Path(__file__).parents[1] / package}{os.sep}"
    for package in ("frontend", "ir", "sim", "npuir", "ascend", "hivm", "lower", "lang", "port")
)


# Each is told of every refusal, which the program that meets it may catch.
WATCHERS: list[Callable[[Diagnostic], None]] = []


@dataclass
class Builder:
    location: ir.Location
    bodies: list[list[ir.Stmt]] = field(default_factory=list)
    # For a dialect's names to share, such as the thread variables of the open launch.
    notes: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @contextmanager
    def collect(self) -> Iterator[list[ir.Stmt]]:
        """Gather what is emitted inside, and come back to the line that opened it."""
        opened = self.location
        self.bodies.append([])
        yield self.bodies[-1]
        self.bodies.pop()
        self.location = opened


_CURRENT: ContextVar[Builder | None] = ContextVar("builder", default=None)


def is_tracing() -> bool:
    return _CURRENT.get() is not None


def current() -> Builder:
    builder = _CURRENT.get()
    if builder is None:
        raise TypeError("this TileLang operation can be used only inside a T.prim_func")
    return builder


def location() -> ir.Location:
    return current().location


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def caller() -> ir.Location:
    """The innermost line of the running program that is neither ours nor torch's."""
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    theirs = (place for place in places if not place[0].startswith((*_OURS, *torch.__path__)))
    return next(itertools.starmap(ir.Location, theirs), ir.NOWHERE)


def emit(statement: ir.Stmt) -> None:
    builder = current()
    if statement.location is ir.NOWHERE:
        statement = replace(statement, location=builder.location)
    builder.bodies[-1].append(statement)


def refuse(code: Code, message: str) -> NoReturn:
    place = location() if is_tracing() else caller()
    found = code.at(message, place.file, place.line)
    for watch in WATCHERS:
        watch(found)
    raise Refused(found)


def christen(node: ir.Var | ir.Buffer, name: str) -> None:
    """Give a new node the name that it is first bound to. Its identity stays, so this is safe."""
    if node.name == UNNAMED:
        object.__setattr__(node, "name", name)
