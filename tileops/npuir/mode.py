"""The fork's two programming modes."""

from __future__ import annotations

import enum
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MODE_VARIABLE = "TILELANG_ASCEND_MODE"

_lock = threading.RLock()


class Mode(enum.Enum):
    """Developer mode places tiles and splits cores by itself. In Expert mode the kernel does."""

    DEVELOPER = "Developer"
    EXPERT = "Expert"

    @classmethod
    def parse(cls, text: str | None) -> Mode:
        """As the fork reads it: Expert if unset, and Developer for any unknown word."""
        expert = text is None or text.strip().lower() in ("expert", "exp", "e")
        return cls.EXPERT if expert else cls.DEVELOPER

    @classmethod
    def current(cls) -> Mode:
        return cls.parse(os.environ.get(MODE_VARIABLE))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The fork reads its mode from the environment while it traces and compiles."""
        with _lock:
            before = os.environ.get(MODE_VARIABLE)
            os.environ[MODE_VARIABLE] = self.value
            try:
                yield
            finally:
                if before is None:
                    os.environ.pop(MODE_VARIABLE, None)
                else:
                    os.environ[MODE_VARIABLE] = before
