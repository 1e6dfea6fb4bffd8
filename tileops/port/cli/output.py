"""How commands report: outcomes and diagnostics, as text or as JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NoReturn

import click

from tileops.diagnostics import Diagnostic
from tileops.port.outcome import Outcome

_MAX_NOTES = 20


def show(outcome: Outcome, with_notes: bool = True) -> None:
    click.echo(f"[{outcome.status}] {outcome.op}{': ' if outcome.summary else ''}{outcome.summary}")
    show_diagnostics((d for d in outcome.diagnostics if with_notes or d.severity != "note"), "  ")


def show_diagnostics(
    diagnostics: Iterable[Diagnostic], indent: str = "", err: bool = False
) -> None:
    for diagnostic in diagnostics:
        click.echo(f"{indent}{diagnostic}", err=err)
        if diagnostic.remedy:
            click.echo(f"{indent}  {diagnostic.remedy}", err=err)


def finish(
    outcomes: Sequence[Outcome],
    as_json: bool,
    epilogue: str = "",
    tests_left_out: Sequence[Diagnostic] | None = None,
) -> NoReturn:
    """Print the outcomes, and exit with 1 unless all are ok."""
    if as_json:
        report = {"ops": [outcome.to_json() for outcome in outcomes]}
        if tests_left_out is not None:
            report["tests_left_out"] = [asdict(note) for note in tests_left_out]
        click.echo(json.dumps(report, indent=2, ensure_ascii=False))
    else:
        notes = sum(d.severity == "note" for outcome in outcomes for d in outcome.diagnostics)
        for outcome in outcomes:
            show(outcome, with_notes=notes <= _MAX_NOTES)
        if notes > _MAX_NOTES:
            click.echo(f"{notes} notes are not shown; --json has them.")
        if tests_left_out:
            count = len(tests_left_out)
            click.echo(f"{count} of the library's tests belong to no operator; --json lists them.")
        if epilogue:
            click.echo(epilogue)
    sys.exit(any(outcome.status != "ok" for outcome in outcomes))
