"""Which folders may become a project."""

from __future__ import annotations

from pathlib import Path

from tileops.catalog.ported import is_host
from tileops.catalog.stored import STATE
from tileops.diagnostics import BadInput
from tileops.port.project.codes import FOREIGN_FOLDER

# What a folder may hold and still count as empty. Another run may create the state at any time.
_SCAFFOLDING = {
    STATE,
    *(".git", ".gitattributes", ".gitignore"),
    *(".agents", ".claude", ".opencode"),
    *(".DS_Store", ".python-version", ".pytest_cache", ".ruff_cache", "__pycache__"),
}


def check_folder(root: Path) -> None:
    # Listed before the state is looked for, since a run beside this one creates the state first.
    children = sorted(root.iterdir()) if root.is_dir() else []
    if (root / STATE).is_dir():
        return
    for folder in (root, *root.parents):
        if is_host(folder):
            if folder == root:
                return
            raise BadInput(FOREIGN_FOLDER.at(f"this is inside the project {folder}.", root))
        if _is_gpu_library(folder):
            where = "this is" if folder == root else f"this is inside {folder},"
            raise BadInput(FOREIGN_FOLDER.at(f"{where} a GPU library, which is only read.", root))
    if (root / "tileops/port/cli").is_dir():
        return
    for child in children:
        if child.name not in _SCAFFOLDING and not (child / "pyvenv.cfg").exists():
            message = f"this is not a project, and it already holds {child.name!r}."
            raise BadInput(FOREIGN_FOLDER.at(message, root))


def _is_gpu_library(folder: Path) -> bool:
    # A project's `tileops` is a namespace package, and a library's is a regular one.
    return any(
        (package / "__init__.py").is_file() and (package / "manifest").is_dir()
        for package in (folder / "tileops", folder / "src/tileops")
    )
