"""Port the operators that a Llama model needs."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tileops.catalog.ported import State

RELEASE = "tileops==0.1.0"
NAMES = (
    "RMSNormFwdOp",
    "GEMMFwdOp",
    "RoPENeoxPositionIdsFwdOp",
    "GQAVarlenFwdOp",
    "SiLUAndMulFwdOp",
)


def provide_operators(root: Path, source: Path | None) -> None:
    """Make them importable. A project that has them all is used as it is."""
    if source:
        _port(root, source)
    elif not State(root).operators.keys() >= set(NAMES):
        with tempfile.TemporaryDirectory() as folder:
            _port(root, _download(Path(folder)))
    # `tileops` is a namespace, which the project's packages join.
    sys.path.insert(0, str(root))


def _download(folder: Path) -> Path:
    click.echo(f"Downloading {RELEASE}", err=True)
    # The wheel is only read, so the version of Python that it asks for does not matter.
    pip = "pip", "download", "--quiet", "--no-deps", "--python-version", "3.12"
    if subprocess.run([sys.executable, "-m", *pip, "--dest", folder, RELEASE]).returncode:
        raise click.ClickException(f"pip cannot get {RELEASE}. Name it with --gpu-repo-root.")
    return next(folder.glob("*.whl"))


def _port(root: Path, source: Path) -> None:
    click.echo(f"Porting {len(NAMES)} operators to {root}", err=True)
    port = "tileops.port", *NAMES, "--no-verify", "--gpu-repo-root", source, "--project", root
    ported = subprocess.run([sys.executable, "-m", *port], stdout=subprocess.PIPE, text=True)
    if ported.returncode:
        click.echo(ported.stdout, nl=False, err=True)
        raise click.ClickException(f"the operators of {RELEASE} cannot be ported from {source}.")
