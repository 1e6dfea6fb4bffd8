"""`tileops-port report`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.diagnostics import BadInput, Code
from tileops.npuir.targets import TargetSoc
from tileops.ownership import CANNOT_WRITE, contained, publish, read, sealed
from tileops.port.cli import catalog, options
from tileops.port.report import render

NOT_OUR_REPORT = Code(
    "J18",
    "not-our-report",
    "A report ends in its checksum, and replaces only a report that still matches its own.",
    "Move that file away, or choose another --out.",
)

_FOLDER = "report"
_HEADING = re.compile(r": port report\b.*?Source revision", re.DOTALL)
_SEAL = "Written by tileops-port report, which leaves an edited file alone. Checksum:"
_COMMENTS = {"report.html": ("<!-- ", " -->"), "report.md": ("[//]: # (", ")")}


@click.command("report")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The folder for report.html and report.md. Default: {_FOLDER}, in the project.",
)
@catalog.library
@options.target
@options.project
def command(out: Path | None, source: Path | None, target: str, root: Path) -> None:
    """Write one self-contained HTML page, and Markdown, from the project's recorded results."""
    ported(root)  # Stops at a wrong folder before a library is read.
    top, folder = (out.resolve(), ".") if out else (root, _FOLDER + TargetSoc.parse(target).suffix)
    files = {}
    for name, text in render(root, catalog.load(root, source, target)).items():
        opening, closing = _COMMENTS[name]
        files[f"{folder}/{name}"] = sealed(f"{text}\n{opening}{_SEAL}", closing)
    try:
        earlier = {path: old for path in files if (old := _unsealed_report(top, path))}
        copies = {path.replace("/report.", "/report.old."): text for path, text in earlier.items()}
        publish(top, copies | files, NOT_OUR_REPORT, saved=earlier)
    except OSError as error:
        raise BadInput(CANNOT_WRITE.at(f"{error.strerror}.", top / folder)) from error
    for path in (*copies, *files):
        click.echo(f"Wrote {(out or root) / path}")


def _unsealed_report(top: Path, path: str) -> str | None:
    """A report of release 0.1.0. It has no checksum to show it unedited, so a copy is kept."""
    text = read(contained(top, path)) or ""
    return text if _HEADING.search(text) and _SEAL not in text else None
