"""Formats all the Python that a run has written, in one batch."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ruff.__main__ import find_ruff_bin

from tileops.port.plan import Port
from tileops.port.rules import rename_globals

_RUFF_RUNS = (
    # A loop variable that hides an import is the library's own doing, and harmless there.
    ("check", "--select=F402", "--add-noqa"),
    ("format", "--line-length=100"),
)


def format_ports(ports: Iterable[Port]) -> None:
    """Rules lengthen and shorten lines without wrapping them. Extracted kernels are left alone."""
    slots: list[tuple[dict[str, str], str]] = []
    for port in ports:
        files = (path for path in port.files if path != port.meta.extracted_file)
        slots += [(port.files, path) for path in files if path.endswith(".py")]
        shares = (share for path, share in port.shares.items() if path.endswith(".py"))
        slots += [(share.blocks, key) for share in shares for key in share.blocks]
    formatted = _formatted({texts[key] for texts, key in slots})
    for texts, key in slots:
        texts[key] = formatted[texts[key]]


def _formatted(texts: Iterable[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        files = {text: Path(folder, f"{number}.py") for number, text in enumerate(texts)}
        for text, file in files.items():
            file.write_text(rename_globals(text), "utf-8", newline="\n")
        # A file that ruff cannot parse stays as it is, for Tier 1 to report with its real name.
        for arguments in _RUFF_RUNS:
            command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "."]
            subprocess.run(command, cwd=folder, capture_output=True)
        return {text: file.read_text("utf-8") for text, file in files.items()}
