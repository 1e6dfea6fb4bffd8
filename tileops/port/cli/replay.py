"""`tileops-port replay`."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

from tileops.diagnostics import BadInput, DiagnosticError
from tileops.npuir.targets import TARGET_VARIABLE
from tileops.port.bundle.codes import BAD_BUNDLE
from tileops.port.cli import options
from tileops.port.verify.isolation import cap_memory, device_environment

_FINDINGS = {
    "device": "The device disagrees with the GPU original, and the simulator does not.",
    "lowering": "The lowered kernel disagrees with the GPU original, in the simulator too.",
    "simulator": "The simulator disagrees with the GPU original, and the device does not.",
    None: "No side is known to disagree with the GPU original. Look outside this launch.",
}


@click.command("replay")
@click.argument(
    "file", metavar="BUNDLE", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--device",
    type=click.Choice(["npu", "sim"]),
    default="sim",
    help="With npu, run the launch there again in place of its recorded result. Default: sim.",
)
@options.as_json
def command(file: Path, device: str, as_json: bool) -> None:
    """Run a failure's bundle in the simulator, and say which side disagrees with the GPU original.

    It needs no project. The exit status is 1 if a side disagrees.
    """
    os.environ.update(device_environment(device))
    if device == "sim":
        cap_memory()
    # torch reads the environment as it is imported.
    from tileops.port.bundle.contents import Bundle
    from tileops.port.bundle.replay import replayed

    bundle = Bundle.read(file)
    if device == "sim":
        os.environ[TARGET_VARIABLE] = str(bundle.facts["chip"])
    try:
        sides, facts = replayed(bundle), bundle.facts
    except DiagnosticError:
        raise
    except Exception as error:  # Its parts are sound one by one, and do not fit together.
        message = f"cannot replay this: {type(error).__name__}: {error}."
        raise BadInput(BAD_BUNDLE.at(message, file)) from error
    if as_json:
        click.echo(json.dumps({**facts, **asdict(sides), "at_fault": sides.at_fault}, indent=2))
    else:
        shown = {
            name: facts[name]
            for name in ("case", "failure", "chip", "seed")
            if facts.get(name) is not None
        }
        for name, text in (shown | asdict(sides)).items():
            # A stranger's text must not steer the terminal.
            click.echo(f"{name:<10}{ascii(str(text))[1:-1]}")
        click.echo(_FINDINGS[sides.at_fault])
    sys.exit(sides.at_fault is not None)
