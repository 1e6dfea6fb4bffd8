"""The findings of a whole program, which outlast however it chooses to end."""

from __future__ import annotations

import atexit
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import NoReturn

from tileops.diagnostics import Diagnostic
from tileops.npuir.findings import Findings


class Journal(Findings):
    """Findings that go through a file, so that those of a forked process reach its parent."""

    def __init__(self, keep_going: bool, show: Callable[[Iterable[Diagnostic]], None]) -> None:
        super().__init__(keep_going)
        # The program's own exit status, which stands unless it is 0.
        self.status = 1
        self._show, self._owner, self._exit = show, os.getpid(), os._exit
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def add(self, found: Diagnostic) -> None:
        known = len(self.by_place)
        super().add(found)
        if len(self.by_place) > known:
            self._file.write(f"{json.dumps(asdict(found))}\n".encode())

    def close_at_exit(self) -> None:
        """Exit handlers run last to first, and after threads have ended, so this sees them all."""
        atexit.register(self._finish)
        os._exit = self._exit_now  # type: ignore[assignment]

    def _exit_now(self, status: int) -> NoReturn:
        self.status = status
        self._finish()
        self._exit(status)

    def _finish(self) -> None:
        if os.getpid() != self._owner:
            return
        self._file.seek(0)
        for line in self._file.read().splitlines():
            super().add(Diagnostic(**json.loads(line)))
        sys.stderr = sys.__stderr__
        try:
            sys.stdout.flush()
            self._show(self)
        finally:
            if self.status % 256 == 0 and any(found.severity == "error" for found in self):
                self._exit(1)
