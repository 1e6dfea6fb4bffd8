"""Reading a GPU library from a wheel or an sdist, as data."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from tileops.diagnostics import BadInput, Code

MAX_BYTES = 256 << 20
MAX_MEMBERS = 20_000

BAD_ARCHIVE = Code(
    "M4",
    "bad-archive",
    f"A wheel or sdist must unpack to at most {MAX_BYTES >> 20} MiB in {MAX_MEMBERS} files, "
    "all inside its own folder. Links and devices in it are left out.",
    "Download it again, or unpack it yourself and give the folder.",
)

_ZIP = (".whl", ".zip")
_TAR = (".tar.gz", ".tgz", ".tar")
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError)

# A member's name, its size, and how to open it if it is a plain file.
_Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]


@dataclass(frozen=True)
class Archive:
    root: Path
    # SHA-256 of the archive, as package indexes publish it.
    digest: str


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_ZIP + _TAR)


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Archive]:
    """The archive's files in a temporary folder, without the folder that wraps an sdist."""
    with tempfile.TemporaryDirectory(prefix="tileops-port-") as folder:
        root = Path(folder)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            _unpack(path, root)
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
        except (ValueError, *_UNREADABLE) as error:
            reason = str(error).partition("\n")[0].rstrip(":.")
            raise BadInput(BAD_ARCHIVE.at(f"cannot unpack this: {reason}.", path)) from None
        match list(root.iterdir()):
            case [wrapper] if wrapper.is_dir() and not (wrapper / "manifest").is_dir():
                root = wrapper
        yield Archive(root, digest)


def _unpack(path: Path, root: Path) -> None:
    total = 0
    for count, (name, size, opener) in enumerate(_members(path), 1):
        # Both formats' readers stop at the declared size, so it can be trusted.
        total += size
        if total > MAX_BYTES or count > MAX_MEMBERS:
            raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB or {MAX_MEMBERS} files")
        spelt = PureWindowsPath(name)  # the stricter reading: drives, and both separators
        if spelt.anchor or ".." in spelt.parts:
            raise ValueError(f"{name!r} lies outside the archive")
        if opener and (source := opener()):
            target = root / PurePosixPath(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with source, target.open("wb") as file:
                shutil.copyfileobj(source, file)


def _members(path: Path) -> Iterator[_Member]:
    if path.name.lower().endswith(_ZIP):
        with zipfile.ZipFile(path) as wheel:
            for file in wheel.infolist():
                opener = None if file.is_dir() else partial(wheel.open, file)
                yield file.filename, file.file_size, opener
    else:
        with tarfile.open(path) as sdist:
            for member in sdist:
                extract = partial(sdist.extractfile, member) if member.isfile() else None
                yield member.name, member.size, extract
