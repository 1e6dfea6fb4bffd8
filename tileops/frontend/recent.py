"""A table of what a process has made, which must not grow with every shape that a server sees."""

from __future__ import annotations

import itertools
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

MOST_ENTRIES = 1024


class Recent(dict[Key, Value]):
    """The oldest entries go first. Every launch looks one up, so a lookup keeps no score."""

    def keep(self, key: Key, value: Value) -> Value:
        self[key] = value
        for old in list(itertools.islice(self, max(0, len(self) - MOST_ENTRIES))):
            self.pop(old, None)
        return value
