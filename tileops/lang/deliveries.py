"""Kernels that the conductor's own script has put in a kernel package.

That script copies them to `SLUG_kernel` and points the wrapper's import there. Imported so, they
would be called with the GPU's arguments. Hosts get a copy of this module, so it needs nothing.
"""

from __future__ import annotations

import ast
import importlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

# Makes a stand-in of a GPU function, its name and a file.
Replacing = Callable[[Any, str, Path], Any]

_META = ".migration_meta.json"


def adopt(package_name: str, replacing: Replacing) -> None:
    """Answer that import with the extracted module's names, the delivered ones replaced."""
    package = Path(sys.modules[package_name].__path__[0])
    folder = f"{package.name}_kernel"
    if not (package / folder / "__init__.py").is_file() or not (package / _META).is_file():
        return
    meta = json.loads((package / _META).read_bytes())
    extracted = importlib.import_module(f"{package_name}.{Path(meta['extracted_file']).stem}")
    for module, name in _relative_imports(package / Path(meta["wrapper_path"]).name):
        if module.partition(".")[0] != folder:
            continue
        place = package.joinpath(*module.split("."))
        if name in meta["extracted_functions"] and (file := _defining(place, name)):
            # A dispatcher has no kernel, and the GPU's own chooses among the delivered ones.
            if b"prim_func" in file.read_bytes():
                setattr(extracted, name, replacing(getattr(extracted, name), name, file))
        elif (place / f"{name}.py").exists():
            raise ImportError(f"{place / name}.py does not define {name}")
        full_name = f"{package_name}.{module}"
        stand_in = vars(sys.modules.setdefault(full_name, ModuleType(full_name)))
        stand_in[name] = getattr(extracted, name)
        stand_in.setdefault("__all__", []).append(name)


def _defining(module: Path, name: str) -> Path | None:
    """The file of a module, or of the one from which its package takes the name."""
    if not module.is_dir():
        return module.with_suffix(".py")
    sources = (each for each, taken in _relative_imports(module / "__init__.py") if taken == name)
    return next((_defining(module.joinpath(*each.split(".")), name) for each in sources), None)


def _relative_imports(file: Path) -> Iterator[tuple[str, str]]:
    for node in ast.parse(file.read_bytes(), file).body if file.is_file() else ():
        if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module:
            yield from ((node.module, alias.name) for alias in node.names)
