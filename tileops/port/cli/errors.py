"""How a command ends when it cannot go on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from tileops.diagnostics import BadInput, DiagnosticError


@contextmanager
def reported() -> Iterator[None]:
    """Turn an error that is meant for the user into one line and an exit status."""
    try:
        yield
    except DiagnosticError as error:
        click.echo(f"{error.diagnostic} {error.diagnostic.remedy}".rstrip(), err=True)
        sys.exit(2 if isinstance(error, BadInput) else 1)
