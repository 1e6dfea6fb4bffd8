"""The work that a kernel does."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Counts:
    """Bytes of global memory, and floating-point operations."""

    bytes_read: int = 0
    bytes_written: int = 0
    operations: int = 0

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.bytes_read + other.bytes_read,
            self.bytes_written + other.bytes_written,
            self.operations + other.operations,
        )
