"""Prepares a process of the script's. Nothing heavy loads until the script itself asks for it."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, TracebackType
from typing import Any

from tileops.diagnostics import Diagnostic, DiagnosticError
from tileops.port.translate import codes, journal

PACKAGES = ("tilelang", "tvm", "tvm_ffi")


def install() -> None:
    sys.meta_path.insert(0, _OnImport())
    sys.meta_path.append(namesake := _Namesake())
    vars(sys.modules["tileops"])["__getattr__"] = namesake.member
    sys.excepthook = _report


class _Namesake(importlib.abc.MetaPathFinder):
    """The GPU library TileOPs is called `tileops` too. Its modules are found after ours."""

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:  # type: ignore[override]
        library = name.rpartition(".")[0] == "tileops" and PathFinder.find_spec("tileops")
        return PathFinder.find_spec(name, library.submodule_search_locations) if library else None

    def member(self, name: str) -> Any:
        """What the library's own `__init__.py` defines."""
        is_own = name.startswith("_") or importlib.util.find_spec(f"tileops.{name}")
        return getattr(object() if is_own else self._package, name)

    @functools.cached_property
    def _package(self) -> object:
        spec = PathFinder.find_spec("tileops")
        if not spec or not spec.origin or not spec.loader:
            return object()
        spec.loader.exec_module(package := importlib.util.module_from_spec(spec))
        return package


class _OnImport(importlib.abc.MetaPathFinder):
    """Puts the stand-ins in place when torch has loaded, which TileLang's packages make it do."""

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:  # type: ignore[override]
        if name in PACKAGES:
            importlib.import_module("torch")
            return importlib.util.find_spec(name)
        if name != "torch":
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others))
        loader: Any = spec.loader
        loader.exec_module = functools.partial(self._load_torch, loader.exec_module)
        return spec

    def _load_torch(self, execute: Any, torch: ModuleType) -> None:
        sys.meta_path.remove(self)
        execute(torch)
        from tileops.port.translate import cuda, package

        cuda.install()
        package.install(PACKAGES)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """An error that ends the process. Only the script's own errors have a traceback."""
    if isinstance(error, DiagnosticError):
        journal.note(found=(error.diagnostic,))
        return
    shown = traceback.TracebackException(kind, error, trace)
    shown.stack[:] = [frame for frame in shown.stack if not _is_ours(frame.filename)]
    sys.stderr.writelines(shown.format())
    journal.note(found=(_cause(error, shown.stack),))


def _is_ours(file: str) -> bool:
    builder = sys.modules.get("tileops.frontend.builder")
    return bool(builder and builder.is_ours(file))


def _cause(error: BaseException, stack: traceback.StackSummary) -> Diagnostic:
    own = [frame for frame in stack if "site-packages" not in frame.filename] or [*stack]
    place = (own[-1].filename, own[-1].lineno) if own else ()
    if isinstance(error, ModuleNotFoundError):
        return codes.MISSING_PACKAGE.at(f"the script needs the module {error.name}.", *place)
    first = str(error).strip().partition("\n")[0][:300]
    return codes.SCRIPT_FAILED.at(f"the script raised {type(error).__name__}: {first}", *place)
