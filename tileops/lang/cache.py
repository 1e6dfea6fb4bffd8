"""Lowered kernels on disk.

An entry is the emitted module followed by one comment, which says how to call it and carries a
checksum. Its name is a digest of the traced kernel, its sizes, the chip and the lowering's source.
One that is shared by many sizes is named by its text instead.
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
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc
from tileops.ownership import digest, link_to, read, sealed, unsealed, write

if TYPE_CHECKING:
    from tileops.frontend.jit import Program
    from tileops.lang.tensors import View
    from tileops.lower import Lowered

FORMAT = 2
_TRAILER = "\n# tileops-port cache entry: "
_NAME = re.compile(r"\w+-[0-9a-f]{32}\.py|[0-9a-f]{32}\.verdict")
# Every package whose code can change what is emitted for a traced kernel.
_TOOLCHAIN = ("ascend", "cost", "ir", "lower", "npuir")

State = Literal["current", "outdated", "corrupt"]


@dataclass(frozen=True)
class Entry:
    """`views` has the shape and dtype in which the kernel takes each tensor; None for a number."""

    path: Path
    source: str
    factory: str
    mode: Mode
    views: tuple[View, ...]
    # Each with the number of the GPU statement that it is for. The key leaves lines out.
    numbered_loops: tuple[tuple[Diagnostic, int], ...]
    # The run-time sizes that follow the arguments. They and `views` are of one call.
    sizes: tuple[int, ...] = ()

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


def fetch(program: Program, target: TargetSoc, sizes: Mapping[str, int], rank: int = 0) -> Entry:
    """The lowered form of a GPU kernel: from the cache if it is there and sound, or made anew.

    With a `rank` above 0, it has schedules that the cost model likes less.
    """
    path = _own_path(program, target, sizes, rank)
    if entry := _used(path):
        return entry
    from tileops.lower import lower

    return _stored(path, program, lower(program.kernel, target, sizes, rank=rank))


def fetch_shared(
    program: Program, target: TargetSoc, sizes: Mapping[str, int], varying: ir.Variation
) -> Entry:
    """As `fetch`, but all the counts that lower to one text have one entry."""
    # One that was made ahead of time for just these sizes is at least as fast.
    if entry := _used(_own_path(program, target, sizes)):
        return entry
    from tileops.lower import Unshareable, lower

    try:
        lowered = lower(program.kernel, target, sizes, varying=varying)
    except Unshareable:
        return fetch(program, target, sizes)
    path = _path(program, lowered.source, target)
    entry = _used(path) or _stored(path, program, lowered)
    return replace(entry, views=_views(lowered), sizes=lowered.sizes)


def _path(program: Program, *identity: object) -> Path:
    return shelf(program.package) / f"{_toolchain()}-{digest(repr(identity), 32)}.py"


def _own_path(program: Program, target: TargetSoc, sizes: Mapping[str, int], rank: int = 0) -> Path:
    return _path(program, ir.show(program.kernel), sorted(sizes.items()), target, rank)


def _views(lowered: Lowered) -> tuple[View, ...]:
    return tuple(None if p.shape is None else (p.shape, p.dtype) for p in lowered.parameters)


def _stored(path: Path, program: Program, lowered: Lowered) -> Entry:
    numbers = {astuple(place): at for at, place in enumerate(ir.locations(program.kernel))}
    loops = [(asdict(d), numbers.get((d.file, d.line), 0)) for d in lowered.scalar_loops]
    fields = {"factory": lowered.factory, "mode": lowered.mode, "views": _views(lowered)}
    text = lowered.source + _TRAILER + json.dumps(fields | {"loops": loops})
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


def _used(path: Path) -> Entry | None:
    if entry := _read(path):
        note_use(path)
    return entry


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
    loops = tuple((Diagnostic(**found), number) for found, number in fields["loops"])
    return Entry(path, source, fields["factory"], Mode(fields["mode"]), views, loops)


@functools.cache
def _toolchain() -> str:
    root = Path(__file__).parent.parent
    files = sorted(file for package in _TOOLCHAIN for file in (root / package).rglob("*.py"))
    return digest(repr((FORMAT, [file.read_bytes() for file in files])), 12)
