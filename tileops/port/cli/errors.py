"""How a command ends when it cannot go on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from tileops.diagnostics import BadInput, Code, Diagnostic, DiagnosticError

SYSTEM_ERROR = Code(
    "P13",
    "system-error",
    "The operating system refused to read or write a file, as when a disk is full.",
    "Remove the cause and run the command again.",
)


@contextmanager
def reported() -> Iterator[None]:
    """Turn an error that is meant for the user into one line and an exit status."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has gone, as `head` does. Click ends quietly on this.
    except OSError as error:
        _stop(SYSTEM_ERROR.at(f"{error.strerror or error}.", error.filename), 2)
    except DiagnosticError as error:
        _stop(error.diagnostic, 2 if isinstance(error, BadInput) else 1)


def _stop(diagnostic: Diagnostic, status: int) -> None:
    click.echo(f"{diagnostic} {diagnostic.remedy}".rstrip(), err=True)
    sys.exit(status)
