"""`scripts/extract_tl_kernel.py`: the extractor by itself."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

import click

from tileops.diagnostics import BadInput, Code
from tileops.ownership import publish
from tileops.port.cli import options
from tileops.port.cli.errors import reported
from tileops.port.names import path_of
from tileops.port.planner import Planner, open_library

CANNOT_EXTRACT = Code(
    "P10",
    "cannot-write-the-extracted-file",
    "The extractor writes neither into the GPU library nor over a file that holds something else.",
    "Choose another --out, or delete the file.",
)


@click.command()
@click.option("--op-name", required=True, help="The operator's manifest key.")
@options.library
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    help="A .py file, or a folder in which the file is named after the operator.",
)
def command(op_name: str, source: Path, out: Path) -> None:
    """Write an operator's TileLang kernels, with all that they use, to one file."""
    with reported(), open_library(source) as library:
        planner = Planner(library)
        options.select([op_name], False, planner.entries, "the GPU library")
        draft, functions = planner.extract(op_name)
        folder, name = posixpath.split(path_of(draft.places.extracted))
        target = out if out.suffix == ".py" and not out.is_dir() else out / name
        if target.resolve().is_relative_to(library.root.resolve()):
            raise BadInput(CANNOT_EXTRACT.at("this is inside the GPU library.", target))
        beside = {posixpath.relpath(path, folder): text for path, text in draft.files.items()}
        beside[target.name] = beside.pop(name)
        files = {Path(os.path.normpath(target.parent.resolve() / p)): t for p, t in beside.items()}
        # A header may be found above the file that uses it.
        top = Path(os.path.commonpath([file.parent for file in files]))
        publish(top, {str(f.relative_to(top)): t for f, t in files.items()}, CANNOT_EXTRACT)
    click.echo(f"extracted {len(functions)} functions:")
    for function in functions:
        click.echo(f"  {function}")
    click.echo(f"[ok] wrote {target}")
