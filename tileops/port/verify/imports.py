"""The project's files that this process has imported. A result depends on each of them."""

from __future__ import annotations

import sys
from pathlib import Path

_seen: set[str] = set()


def newly_imported() -> list[str]:
    """Those since the last call, relative to the project that we are running in."""
    names = sys.modules.keys() - _seen
    _seen.update(names)
    # Through `__dict__`, since a lazy module answers any attribute by importing something.
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names)
    return sorted(filter(None, map(in_project, files)))


def in_project(file: str | None) -> str | None:
    if not file or not Path(file).is_relative_to(root := Path.cwd()):
        return None
    path = Path(file).relative_to(root)
    # A virtual environment often lives inside the project.
    return None if {"site-packages", "dist-packages"} & {*path.parts} else path.as_posix()
