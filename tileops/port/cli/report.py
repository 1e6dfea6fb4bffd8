"""`tileops-port report`."""

from __future__ import annotations

from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.catalog.results import CANNOT_WRITE
from tileops.diagnostics import BadInput
from tileops.port.cli import catalog, options
from tileops.port.project import Project
from tileops.port.report import render

_FOLDER = "report"


@click.command("report")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The folder for report.html and report.md. Default: {_FOLDER}, in the project.",
)
@catalog.library
@options.project
def command(out: Path | None, source: Path | None, root: Path) -> None:
    """Write one self-contained HTML page, and Markdown, from the project's recorded results."""
    ported(root)  # Stops at a wrong folder before a library is read.
    files = render(root, catalog.load(root, source))
    if out is None:
        Project(root).commit({f"{_FOLDER}/{name}": text for name, text in files.items()})
    else:
        try:
            out.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (out / name).write_text(text, "utf-8")
        except OSError as error:
            raise BadInput(CANNOT_WRITE.at(f"{error.strerror}.", out)) from error
    for name in files:
        click.echo(f"Wrote {(out or root / _FOLDER) / name}")
