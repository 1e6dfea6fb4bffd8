"""Lowered kernels on disk.

An entry is the emitted module followed by one comment, which says how to call it and carries a
checksum. Its name is a digest of the traced kernel, its sizes, the chip and the lowering's source.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import platformdirs

from tileops import ir
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang.budget import Budget, note_use
from tileops.lang.codes import CACHE_UNWRITABLE
from tileops.npuir.targets import TargetSoc
from tileops.ownership import digest, link_to, read, sealed, unsealed, write

if TYPE_CHECKING:
    from tileops.frontend.jit import Program

FORMAT = 2
_TRAILER = "\n# tileops-port cache entry: "
_NAME = re.compile(r"\w+-[0-9a-f]{32}\.py|[0-9a-f]{32}\.verdict")
# Every package whose code can change what is emitted for a traced kernel.
_TOOLCHAIN = ("cost", "ir", "lower", "npuir")

State = Literal["current", "outdated", "corrupt"]


@dataclass(frozen=True)
class Entry:
    """`views` has the shape and dtype in which the kernel takes each tensor; None for a number."""

    path: Path
    source: str
    factory: str
    views: tuple[tuple[tuple[int, ...], str] | None, ...]
    # Each with the number of the GPU statement that it is for. The key leaves lines out.
    numbered_loops: tuple[tuple[Diagnostic, int], ...]

    def scalar_loops(self, kernel: ir.Kernel) -> list[Diagnostic]:
        """The lowering's warnings, at the lines that `kernel` now has."""
        places = ir.locations(kernel)
        placed = ((found, places[number]) for found, number in self.numbered_loops)
        return [replace(found, file=place.file, line=place.line) for found, place in placed]


def directory() -> Path:
    chosen = os.environ.get("TILEOPS_CACHE_DIR")
    return (Path(chosen) if chosen else platformdirs.user_cache_path("tileops-port")).resolve()


def shelf(package: str) -> Path:
    """The folder for the kernels of one Python package, which in a project is one operator's."""
    return directory() / "lowered" / package


def verdict_shelf() -> Path:
    """The folder for the compiler's verdicts, which all operators share."""
    return directory() / "verdicts"


def fetch(program: Program, target: TargetSoc, sizes: Mapping[str, int]) -> Entry:
    """The lowered form of a GPU kernel: from the cache if it is there and sound, or made anew."""
    key = digest(repr((ir.show(program.kernel), sorted(sizes.items()), target)), 32)
    path = shelf(program.package) / f"{_toolchain()}-{key}.py"
    if entry := _read(path):
        note_use(path)
        return entry
    from tileops.lower import lower

    lowered = lower(program.kernel, target, sizes)
    views = [None if p.shape is None else (p.shape, p.dtype) for p in lowered.parameters]
    numbers = {astuple(place): at for at, place in enumerate(ir.locations(program.kernel))}
    loops = [(asdict(d), numbers.get((d.file, d.line), 0)) for d in lowered.scalar_loops]
    fields = {"factory": lowered.factory, "views": views, "scalar_loops": loops}
    text = lowered.source + _TRAILER + json.dumps(fields)
    try:
        write(directory(), _inside(path), sealed(text))
    except OSError as error:
        message = f"cannot write a lowered kernel: {error.strerror}."
        raise BadInput(CACHE_UNWRITABLE.at(message, path.parent)) from error
    _BUDGET.spend(len(text), kept=path)
    return _entry(path, text)


def entries(package: str) -> Iterator[tuple[Path, State]]:
    for path in _ours(shelf(package), "*.py"):
        if not path.name.startswith(_toolchain()):
            yield path, "outdated"
        else:
            yield path, "current" if _read(path) else "corrupt"


def discard(package: str, everything: bool) -> None:
    """Delete a package's entries: all of them, or those that can no longer be used."""
    for path, state in list(entries(package)):
        if everything or state != "current":
            path.unlink(missing_ok=True)


def discard_verdicts() -> None:
    for path in _ours(verdict_shelf(), "*"):
        path.unlink(missing_ok=True)


def _ours(folder: Path, pattern: str) -> list[Path]:
    """What someone else has put here is no entry, and so is never deleted."""
    if link_to(directory(), _inside(folder)):
        return []
    named = (path for path in folder.glob(pattern) if _NAME.fullmatch(path.name))
    return sorted(path for path in named if not path.is_symlink())


def _every_file() -> Iterator[Path]:
    for folder in (verdict_shelf(), *shelf("").glob("*")):
        yield from _ours(folder, "*")


_BUDGET = Budget(_every_file)


def _inside(path: Path) -> str:
    return path.relative_to(directory()).as_posix()


def _read(path: Path) -> Entry | None:
    try:
        text = unsealed(read(path))
    except OSError:
        return None
    return None if text is None else _entry(path, text)


def _entry(path: Path, text: str) -> Entry:
    source, _, trailer = text.rpartition(_TRAILER)
    fields = json.loads(trailer)
    views = tuple(view and (tuple(view[0]), view[1]) for view in fields["views"])
    loops = tuple((Diagnostic(**found), number) for found, number in fields["scalar_loops"])
    return Entry(path, source, fields["factory"], views, loops)


@functools.cache
def _toolchain() -> str:
    root = Path(__file__).parent.parent
    files = sorted(file for package in _TOOLCHAIN for file in (root / package).rglob("*.py"))
    return digest(repr((FORMAT, [file.read_bytes() for file in files])), 12)
