"""The cache's size limit."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tileops.diagnostics import BadInput
from tileops.lang.codes import BAD_LIMIT

DEFAULT_MEGABYTES = 256
# Measuring the cache visits every file, so a process does so once for each such share it writes.
_SHARE = 1 / 16


def limit_bytes() -> float:
    text = os.environ.get("TILEOPS_CACHE_MB") or str(DEFAULT_MEGABYTES)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e6
    raise BadInput(BAD_LIMIT.at(f"TILEOPS_CACHE_MB is {text!r}, which is no size."))


def note_use(path: Path) -> None:
    """Few file systems keep the time of every read by themselves."""
    with contextlib.suppress(OSError):  # A cache that can only be read is still of use.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


class Budget:
    """Holds `files` under the limit, by deleting those that were used longest ago."""

    def __init__(self, files: Callable[[], Iterable[Path]]) -> None:
        self._files, self._unmeasured = files, math.inf

    def spend(self, size: int, kept: Path) -> None:
        """Note that the file `kept` has been written."""
        limit = limit_bytes()
        self._unmeasured += size
        if self._unmeasured >= limit * _SHARE:
            self._unmeasured = 0
            self._trim(limit * (1 - _SHARE), kept)

    def _trim(self, room: float, kept: Path) -> None:
        found = {}
        for path in self._files():
            with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
                found[path] = path.stat()
        for path in sorted(found, key=lambda each: found[each].st_atime, reverse=True):
            room -= found[path].st_size
            if room < 0 and path != kept:
                path.unlink(missing_ok=True)
