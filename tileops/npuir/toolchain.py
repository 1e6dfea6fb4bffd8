"""The software between a kernel's text and an NPU. None of it is imported here: it may crash."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path

from tileops.ownership import digest, read

# The fork has mainline's import name. Only the fork has one of these launchers.
_LAUNCHERS = ("jit/jit_npu.py", "ascend910/jit.py")


def installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def cann_version() -> str | None:
    """Of the CANN whose set_env.sh has been sourced."""
    if not (home := os.environ.get("ASCEND_HOME_PATH")):
        return None
    for file in sorted(Path(home).glob("*/ascend_*_install.info")):
        if found := re.search(r"^version=(\S+)", read(file) or "", re.MULTILINE):
            return found[1]
    return "unknown"


def fork_version() -> str | None:
    """Months of the fork's sources share one number, so a digest of its launcher follows that."""
    for name in _LAUNCHERS:
        if (text := _of_tilelang(name)) is not None:
            return f"{installed_version('tilelang') or 'source'} ({digest(text, 8)})"
    return None


def mainline_version() -> str | None:
    """Of a mainline TileLang that has the back end for the Ascend 950."""
    if fork_version() or _of_tilelang("ascend/pipeline.py") is None:
        return None
    return installed_version("tilelang") or "source"


def _of_tilelang(file: str) -> str | None:
    try:
        spec = importlib.util.find_spec("tilelang")
    except ValueError:  # Something has put a module of no file in its place.
        return None
    return read(Path(spec.origin).parent / file) if spec and spec.origin else None


def versions() -> dict[str, str | None]:
    """What a time or a failure on a device depends on, beside the chip and the kernel."""
    packages = {name: installed_version(name) for name in ("torch", "torch-npu")}
    return {**packages, "CANN": cann_version(), "tilelang": fork_version() or mainline_version()}
