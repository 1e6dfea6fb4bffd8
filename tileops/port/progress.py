"""Progress on stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_LOG_LINES = 10


def progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Yield `items` under a bar on a terminal, or with a few plain lines in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, label, total, console=Console(stderr=True), transient=True)
        return
    for done, item in enumerate(items, 1):
        yield item
        if total >= _LOG_LINES and done % (total // _LOG_LINES) == 0:
            print(f"{label}: {done}/{total}", file=sys.stderr, flush=True)
