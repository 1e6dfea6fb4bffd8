"""What a script's processes find. Each appends to one file, so that a crash loses nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tileops.diagnostics import Diagnostic
from tileops.port.translate import JOURNAL_VARIABLE


def note(kernel: str = "", found: Iterable[Diagnostic] = (), **facts: Any) -> None:
    """Add to what is known of a kernel, or with none, of the script."""
    entry = {"key": kernel, "diagnostics": [*map(asdict, found)], **facts}
    with open(os.environ[JOURNAL_VARIABLE], "ab", buffering=0) as file:
        file.write(f"{json.dumps(entry)}\n".encode())


def entries(file: Path) -> Iterator[dict[str, Any]]:
    # A process that is killed may leave half a line.
    for line in file.read_bytes().split(b"\n")[:-1]:
        entry = json.loads(line)
        yield entry | {"diagnostics": [Diagnostic(**each) for each in entry["diagnostics"]]}
