"""Reading a GPU library's manifest, and writing an operator's entry in a project's (step S1)."""

from tileops.port.manifest.reader import Entry, Manifest
from tileops.port.manifest.writer import Source, ported_entry

__all__ = ["Entry", "Manifest", "Source", "ported_entry"]
