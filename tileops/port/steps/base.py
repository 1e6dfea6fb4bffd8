"""What every operator stands on: the library's shared modules, and the files of a new project."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path

from tileops.port.names import path_of
from tileops.port.plan import Share
from tileops.port.rules import adaptation_guide
from tileops.port.source.module import Module
from tileops.port.steps.draft import Draft
from tileops.port.walk import reachable

_TEMPLATES = {
    "pyproject.toml": "pyproject.toml",
    ".gitignore": "gitignore",
    "scripts/extract_tl_kernel.py": "extract_tl_kernel.py",
    "scripts/integrate_kernel.py": "integrate_kernel.py",
}
_NOTICES = re.compile(r"(LICEN[CS]E|COPYING|NOTICE|THIRD.?PARTY\w*)(\.md|\.txt)?")


def write_base(draft: Draft) -> None:
    library = draft.context.graph.library
    draft.files |= _fixed_files() | notices(library.root)
    needed = list(draft.linker.shared_modules)
    for conftest in ("tests.conftest", "benchmarks.conftest"):
        if conftest in library.files:
            needed.append(library.module(conftest))
        else:
            draft.files[path_of(conftest)] = _template("conftest.py")
    write_shared(draft, needed)
    add_packages(draft)


def write_shared(draft: Draft, needed: Iterable[Module]) -> None:
    for module in draft.context.shared.closure(needed):
        mirror = draft.context.shared.mirror(module)
        draft.files |= {mirror.path: mirror.text, **mirror.assets}
        draft.sections += mirror.sections


def add_packages(draft: Draft) -> None:
    modules = [path for path in (*draft.files, *draft.shares) if path.endswith(".py")]
    for folder in reachable(map(posixpath.dirname, modules), lambda f: [posixpath.dirname(f)]):
        # `tileops` itself stays a namespace package, shared with this distribution.
        path = f"{folder}/__init__.py"
        if folder not in ("", "tileops", "scripts") and path not in draft.files:
            draft.shares.setdefault(path, Share())


@cache
def _fixed_files() -> dict[str, str]:
    files = {path: _template(name) for path, name in _TEMPLATES.items()}
    return files | {"docs/gpu_to_npu_adaptation.md": adaptation_guide()}


@cache
def notices(root: Path) -> dict[str, str]:
    """The library's licence files, which go wherever its code does."""
    files = {}
    for file in sorted([*root.glob("*"), *root.glob("*.dist-info/licenses/*")]):
        if (match := _NOTICES.fullmatch(file.name)) and file.is_file() and not file.is_symlink():
            text = file.read_text("utf-8-sig", "surrogateescape")
            files[f"{match[1]}.TileOPs{match[2] or ''}"] = text
    return files


@cache
def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / f"{name}.in").read_text("utf-8")
