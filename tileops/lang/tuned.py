"""The schedules that `tune` found fastest, kept in `tuned/{chip}/` beside the extracted kernels.

An entry holds no code. It names a schedule by its rank in the cost model, and has a digest of the
text that this lowered to when it was timed and checked. Its own name is a digest of its contents.
"""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tileops import ir
from tileops.diagnostics import Refused
from tileops.frontend.jit import Program
from tileops.lang import cache
from tileops.lang.codes import UNUSABLE_TUNING
from tileops.npuir.findings import report
from tileops.npuir.targets import TargetSoc
from tileops.npuir.toolchain import versions
from tileops.ownership import digest, normalised, read

FORMAT = 1

_DIGITS = 16
_toolchain = functools.cache(versions)


@dataclass(frozen=True)
class Tuned:
    # Digests: of the traced kernel with its sizes, and of the file that it was traced from.
    kernel: str
    extracted: str
    file: str
    chip: str
    toolchain: dict[str, str | None]
    rank: int
    lowered: str
    measured_us: float

    @property
    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"

    @property
    def name(self) -> str:
        return f"{digest(self.text, _DIGITS)}.json"


def kernel_key(program: Program, sizes: Mapping[str, int]) -> str:
    return digest(repr((ir.show(program.kernel), sorted(sizes.items()))), _DIGITS)


def folder_of(program: Program, target: TargetSoc) -> Path:
    return _file_of(program).parent / "tuned" / target.name


def entry_for(
    program: Program, target: TargetSoc, sizes: Mapping[str, int], rank: int, measured_us: float
) -> Tuned:
    file, source = _file_of(program), cache.fetch(program, target, sizes, rank).source
    identity = kernel_key(program, sizes), _digest_of(file), file.name, target.name, _toolchain()
    return Tuned(*identity, rank, digest(source, _DIGITS), measured_us)


def winner(program: Program, target: TargetSoc, sizes: Mapping[str, int]) -> cache.Entry | None:
    """The tuned kernel, if there is one that still holds. A warning names any that does not."""
    entries = _current(folder_of(program, target))
    key = kernel_key(program, sizes) if entries else None
    for path, tuned in entries.items():
        if tuned.kernel == key:
            with suppress(Refused):
                entry = cache.fetch(program, target, sizes, tuned.rank)
                if digest(entry.source, _DIGITS) == tuned.lowered:
                    return entry
            _pass_over(path, "the lowering has changed since")
    return None


def superseded(folder: Path, new: Tuned) -> Iterator[Path]:
    """Sound entries that are for the same kernel and toolchain, or for a file that has changed."""
    for path, old in _entries(folder):
        if isinstance(old, Tuned) and path.name != new.name:
            is_same = (old.kernel, old.toolchain) == (new.kernel, new.toolchain)
            if is_same or (old.file == new.file and old.extracted != new.extracted):
                yield path


@functools.cache
def _current(folder: Path) -> dict[Path, Tuned]:
    current, others = {}, {}
    for path, tuned in _entries(folder):
        if isinstance(tuned, str):
            _pass_over(path, tuned)
        elif tuned.chip != folder.name:
            _pass_over(path, f"it was timed on {tuned.chip}")
        elif tuned.extracted != _digest_of(folder.parents[1] / tuned.file):
            _pass_over(path, f"{tuned.file} has changed since")
        elif tuned.toolchain == _toolchain():
            current[path] = tuned
        else:
            others[path] = tuned
    # Several machines may share a project, each with entries of its own.
    served = {tuned.kernel for tuned in current.values()}
    for path, tuned in others.items():
        if tuned.kernel not in served:
            changed = (f"{n} {v}" for n, v in tuned.toolchain.items() if v != _toolchain().get(n))
            _pass_over(path, f"it was timed with {', '.join(changed)}")
    return current


def _entries(folder: Path) -> Iterator[tuple[Path, Tuned | str]]:
    """Each file's entry, or why it is none."""
    for path in sorted(folder.glob("*.json")):
        try:
            fields = json.loads(path.read_bytes())
            if (found := fields.pop("format")) != FORMAT:
                yield path, f"its format is {found}, not {FORMAT}"
                continue
            tuned = Tuned(**fields)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            yield path, "it is damaged"
        else:
            yield path, tuned if tuned.name == path.name else "it is damaged"


def _pass_over(path: Path, reason: str) -> None:
    report(UNUSABLE_TUNING.at(f"this tuned schedule is not used: {reason}.", path))


def _file_of(program: Program) -> Path:
    if program.factory is None:
        return Path(program.kernel.location.file)
    return Path(inspect.unwrap(program.factory).__code__.co_filename)


def _digest_of(file: Path) -> str:
    return digest(normalised(read(file) or ""), _DIGITS)
