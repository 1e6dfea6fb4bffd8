"""`tileops-port lint`: check NPU kernels without running them."""

from __future__ import annotations

import ast
import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tileops.catalog.ported import is_host
from tileops.npuir.codes import BAD_FILE
from tileops.npuir.mode import Mode
from tileops.npuir.parsing import parse
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import show_diagnostics


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise click.BadParameter(f"{text!r} is not NAME=VALUE", param_hint="--set")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="A factory argument.")
@click.option(
    "--mode",
    type=click.Choice(Mode, case_sensitive=False),
    help="Default: the file's, else the environment's, else the one whose names it uses.",
)
@options.target
@options.as_json
def command(
    files: tuple[Path, ...],
    settings: tuple[str, ...],
    mode: Mode | None,
    target: str,
    as_json: bool,
) -> None:
    """Check NPU kernels without running them.

    Each file's imports, definitions and assignments run, so that its kernels can be traced.
    """
    chip, values = TargetSoc.parse(target), dict(map(_setting, settings))
    trees = [parse(file, BAD_FILE) for file in files]
    taken = {node.arg for tree in trees for node in ast.walk(tree) if isinstance(node, ast.arg)}
    if unknown := sorted(values.keys() - taken):
        raise click.BadParameter(f"no function takes `{unknown[0]}`", param_hint="--set")
    from tileops.npuir.lint import lint_file
    from tileops.port.verify.hosting import Hosting

    sys.path[:0] = [str(file.resolve().parent) for file in files]
    found = []
    for file in files:
        host = next(filter(is_host, file.resolve().parents), None)
        with Hosting(host, chip) if host else nullcontext():
            found += lint_file(file, values, mode, chip)
    errors, warnings = (sum(f.severity == level for f in found) for level in ("error", "warning"))
    if as_json:
        click.echo(
            json.dumps({"diagnostics": list(map(asdict, found))}, indent=2, ensure_ascii=False)
        )
    else:
        show_diagnostics(found)
        click.echo(f"{errors} errors, {warnings} warnings")
    sys.exit(errors > 0)
