"""Formats all the Python that a run has written, in one batch."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ruff.__main__ import find_ruff_bin

from tileops.port.plan import Port
from tileops.port.rules import rename_globals

_RUFF_RUNS = (
    # A loop variable that hides an import is the library's own doing, and harmless there.
    ("check", "--select=F402", "--add-noqa"),
    ("format", "--line-length=100"),
)
_HOST_RUNS = (
    (
        "check",
        "--select=F401,I001,RUF022",
        "--fix",
        "--config=lint.isort.known-first-party=['tileops']",
    ),
    ("format", "--exclude=_*_kernels.py"),
    # Pyflakes' findings are faults, which Tier 1 has to see.
    ("check", "--extend-ignore=F", "--add-noqa"),
)
_SETTINGS = (".ruff.toml", "ruff.toml", "pyproject.toml")


def format_ports(ports: Iterable[Port]) -> None:
    """Rules lengthen and shorten lines without wrapping them. Extracted kernels are left alone."""
    slots: list[tuple[dict[str, str], str]] = []
    for port in ports:
        for texts in (port.files, port.untrimmed):
            files = (path for path in texts if path != port.meta.extracted_file)
            slots += [(texts, path) for path in files if path.endswith(".py")]
        shares = (share for path, share in port.shares.items() if path.endswith(".py"))
        slots += [(share.blocks, key) for share in shares for key in share.blocks]
    formatted = _formatted({texts[key] for texts, key in slots})
    for texts, key in slots:
        texts[key] = formatted[texts[key]]


def restyle(ports: Sequence[Port], root: Path) -> None:
    texts = {path: t for port in ports for path, t in port.files.items() if path.endswith(".py")}
    texts = restyled(texts, root)
    for port in ports:
        port.files |= {path: texts[path] for path in port.files.keys() & texts.keys()}


def restyled(texts: Mapping[str, str], root: Path) -> dict[str, str]:
    """Whole files, suited to a host's own ruff settings so that its lint passes on them.

    They are sorted and formatted, and any other finding is marked as the library's way of writing.
    """
    settings = next(filter(Path.is_file, (root / name for name in _SETTINGS)), None)
    with tempfile.TemporaryDirectory() as folder:
        for path, text in texts.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(text, "utf-8", newline="\n")
        for arguments in _HOST_RUNS:
            _ruff(folder, *arguments, f"--config={settings}" if settings else "--isolated")
        return {path: Path(folder, path).read_text("utf-8") for path in texts}


def _formatted(texts: Iterable[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        files = {text: Path(folder, f"{number}.py") for number, text in enumerate(texts)}
        for text, file in files.items():
            file.write_text(rename_globals(text), "utf-8", newline="\n")
        # A file that ruff cannot parse stays as it is, for Tier 1 to report with its real name.
        for arguments in _RUFF_RUNS:
            _ruff(folder, *arguments, "--isolated")
        return {text: file.read_text("utf-8") for text, file in files.items()}


def _ruff(folder: str, *arguments: str) -> None:
    command = [find_ruff_bin(), *arguments, "--no-cache", "."]
    subprocess.run(command, cwd=folder, capture_output=True)
