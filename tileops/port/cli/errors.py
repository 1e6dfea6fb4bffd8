"""How a command ends when it cannot go on."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import click

from tileops.diagnostics import BadInput, Code, Diagnostic, DiagnosticError

SYSTEM_ERROR = Code(
    "P13",
    "system-error",
    "The operating system refused to read or write a file, as when a disk is full.",
    "Remove the cause and run the command again.",
)
BAD_USAGE = Code(
    "P14",
    "bad-usage",
    "The command line has an option or an argument that the command cannot take.",
    "See the command's --help.",
)


@contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    """Turn an error that is meant for the user into one line and an exit status.

    With `as_json` it is also a report with no operators, so that stdout always parses.
    """
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has gone, as `head` does. Click ends quietly on this.
    except OSError as error:
        _stop(SYSTEM_ERROR.at(f"{error.strerror or error}.", error.filename), 2, as_json)
    except DiagnosticError as error:
        _stop(error.diagnostic, 2 if isinstance(error, BadInput) else 1, as_json)
    except click.UsageError as error:
        if as_json:
            _print_json(BAD_USAGE.at(error.format_message()))
        raise


def _print_json(diagnostic: Diagnostic) -> None:
    click.echo(json.dumps({"ops": [], "diagnostics": [asdict(diagnostic)]}, indent=2))


def _stop(diagnostic: Diagnostic, status: int, as_json: bool) -> None:
    if as_json:
        _print_json(diagnostic)
    click.echo(f"{diagnostic} {diagnostic.remedy}".rstrip(), err=True)
    sys.exit(status)
