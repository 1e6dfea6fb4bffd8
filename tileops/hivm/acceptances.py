"""What the compiler reported of the kernels that it accepted, kept on disk by their MLIR.

A rejection is not kept: it may have come from a busy machine, and it is asked for again.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tileops.ownership import digest, read, sealed, unsealed, write

FORMAT = 1


@dataclass(frozen=True)
class Acceptance:
    # The end of the memory plan in each address space, in bytes.
    tops: dict[str, int]
    double_buffered: bool
    scalar_loops: int
    # The options that it turned off to make the kernel fit.
    retries: list[str]


def place(shelf: Path, text: str, options: Sequence[str]) -> Path:
    compiler = importlib.metadata.version("ascendnpu-ir")
    return shelf / f"{digest(repr((FORMAT, compiler, options, text)), 32)}.verdict"


def recall(file: Path) -> Acceptance | None:
    with contextlib.suppress(OSError):
        if text := unsealed(read(file)):
            return Acceptance(**json.loads(text))
    return None


def keep(file: Path, acceptance: Acceptance) -> None:
    with contextlib.suppress(OSError):  # The next run then compiles it again.
        write(file.parent, file.name, sealed(json.dumps(asdict(acceptance))))
