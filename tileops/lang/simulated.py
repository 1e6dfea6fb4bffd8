"""The fork's `tilelang` for a kernel file of a project, with launches that go by `routes`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from tileops.lang import jit
from tileops.lang.choice import selected_target
from tileops.npuir.source import empty_module
from tileops.npuir.standin import Fork


def simulated_module(path: Path, function: str) -> ModuleType:
    """A module for the file's code, whose kernels are all recorded as those of `function`."""

    class Routed(Fork):
        def compile(self, *arguments: Any, **options: Any) -> Any:
            program = super().compile(*arguments, **options).program
            return jit.Compiled(replace(program, factory=vars(module).get(function)))

    module = empty_module(path, Routed(target=selected_target()))
    return module
