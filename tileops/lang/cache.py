"""Lowered kernels on disk.

An entry is the emitted module followed by one comment, which says how to call it and carries a
checksum. Its name is a digest of the traced kernel, its sizes, the chip and the lowering's source.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs

from tileops import ir
from tileops.diagnostics import BadInput
from tileops.lang.codes import CACHE_UNWRITABLE
from tileops.npuir.targets import TargetSoc

FORMAT = 1
_TRAILER = "\n# tileops-port cache entry: "
# Every package whose code can change what is emitted for a traced kernel.
_TOOLCHAIN = ("ir", "lower", "npuir")

State = Literal["current", "outdated", "corrupt"]


@dataclass(frozen=True)
class Entry:
    """`views` has the shape and dtype in which the kernel takes each tensor; None for a number."""

    path: Path
    source: str
    factory: str
    views: tuple[tuple[tuple[int, ...], str] | None, ...]


def directory() -> Path:
    chosen = os.environ.get("TILEOPS_CACHE_DIR")
    return Path(chosen).resolve() if chosen else platformdirs.user_cache_path("tileops-port")


def shelf(package: str) -> Path:
    """The folder for the kernels of one Python package, which in a project is one operator's."""
    return directory() / "lowered" / package


def fetch(kernel: ir.Kernel, target: TargetSoc, sizes: Mapping[str, int], package: str) -> Entry:
    """The lowered form of a GPU kernel: from the cache if it is there and sound, or made anew."""
    key = _digest(repr((ir.show(kernel), sorted(sizes.items()), target)))
    path = shelf(package) / f"{_toolchain()}-{key}.py"
    if entry := _read(path):
        return entry
    from tileops.lower import lower

    lowered = lower(kernel, target, sizes)
    views = [None if p.shape is None else (p.shape, p.dtype) for p in lowered.parameters]
    text = lowered.source + _TRAILER + json.dumps({"factory": lowered.factory, "views": views})
    write_sealed(path, text)
    return _entry(path, text)


def entries(package: str) -> Iterator[tuple[Path, State]]:
    for path in sorted(shelf(package).glob("*.py")):
        if not path.name.startswith(_toolchain()):
            yield path, "outdated"
        else:
            yield path, "current" if _read(path) else "corrupt"


def discard(package: str, everything: bool) -> None:
    """Delete a package's entries: all of them, or those that can no longer be used."""
    for path, state in list(entries(package)):
        if everything or state != "current":
            path.unlink(missing_ok=True)


def _read(path: Path) -> Entry | None:
    text = read_sealed(path)
    return None if text is None else _entry(path, text)


def read_sealed(path: Path) -> str | None:
    """What `write_sealed` wrote, or None if the file is missing, damaged or edited."""
    try:
        text, _, checksum = path.read_bytes().decode().removesuffix("\n").rpartition(" ")
    except (OSError, UnicodeDecodeError):
        return None
    return text if checksum == _digest(text) else None


def _entry(path: Path, text: str) -> Entry:
    source, _, trailer = text.rpartition(_TRAILER)
    fields = json.loads(trailer)
    views = tuple(view and (tuple(view[0]), view[1]) for view in fields["views"])
    return Entry(path, source, fields["factory"], views)


def write_sealed(path: Path, text: str) -> None:
    """Write text that ends in a comment, with its checksum at the end of that comment."""
    # Renamed into place, so that another process reads all of the entry or none.
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(f"{text} {_digest(text)}\n".encode())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot write a lowered kernel: {error.strerror}."
        raise BadInput(CACHE_UNWRITABLE.at(message, path.parent)) from error


@functools.cache
def _toolchain() -> str:
    root = Path(__file__).parent.parent
    files = sorted(file for package in _TOOLCHAIN for file in (root / package).rglob("*.py"))
    return _digest(repr((FORMAT, [file.read_bytes() for file in files])))[:12]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
