"""Loads npuir source files on the stand-in packages, leaving `sys.modules` alone."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tileops.npuir.mode import Mode
from tileops.npuir.standin import PACKAGES, Fork
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc


def overlaid(name: str, package: Any, **members: Any) -> ModuleType:
    """The package with these members in place of its own, for one file to import."""
    module = ModuleType(name)
    vars(module).update(members, __getattr__=functools.partial(getattr, package))
    return module


def importing(path: Path, import_: Callable[..., Any]) -> ModuleType:
    """A module for the code of `path`, whose import statements call `import_`."""
    module = ModuleType(path.stem)
    vars(module).update(__file__=str(path), __builtins__={**vars(builtins), "__import__": import_})
    return module


def empty_module(
    path: Path, fork: Fork, neighbours: dict[Path, ModuleType] | None = None
) -> ModuleType:
    """A module for the code of `path`, whose imports of TileLang and `torch.npu` find `fork`."""
    loaded = {} if neighbours is None else neighbours
    # A factory may ask `torch.npu` about the chip. The process's own torch must not gain one.
    torch_with_npu = overlaid("torch", torch, npu=fork.npu)

    def relative(stem: Path, fromlist: Any) -> ModuleType:
        """A neighbour of a file that was loaded by its path, on the same stand-ins."""
        file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if file not in loaded:
            loaded[file] = empty_module(file, fork, loaded)
            if file.exists():
                _run(file, loaded[file])
            elif not stem.is_dir():
                raise ModuleNotFoundError(f"there is no {loaded.pop(file).__file__}")
        for name in set(fromlist or ()) - {"*", *vars(loaded[file])} if stem.is_dir() else ():
            setattr(loaded[file], name, relative(stem / name, ()))
        return loaded[file]

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        package = name.partition(".")[0]
        if level and not module.__package__:
            return relative(path.resolve().parents[level - 1].joinpath(*name.split(".")), fromlist)
        if level or package not in PACKAGES:
            imported = __import__(name, globals, locals, fromlist, level)
            return torch_with_npu if imported is torch else imported
        return fork.module(name if fromlist else package)

    module = importing(path, import_)
    return module


def load(
    path: Path, mode: Mode | None = Mode.DEVELOPER, target: TargetSoc = DEFAULT_TARGET
) -> ModuleType:
    """Run the file. Its `tilelang.jit` functions return `SimulatedKernel`s."""
    module = empty_module(path, Fork(mode, target))
    _run(path, module)
    return module


def _run(path: Path, module: ModuleType) -> None:
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
