"""`tileops-port sim`: run an unchanged NPU script or module on the simulator."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

import click

from tileops.diagnostics import DiagnosticError
from tileops.npuir.codes import BAD_FILE
from tileops.npuir.findings import collect_for_good
from tileops.npuir.journal import Journal
from tileops.npuir.parsing import parse, require_chip
from tileops.npuir.targets import TARGET_VARIABLE, TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import show_diagnostics


@click.command(context_settings={"allow_interspersed_args": False})
@options.program
@options.target
@click.option("--keep-going", is_flag=True, help="Let kernels run on past an error.")
def command(
    as_module: bool, target: str, keep_going: bool, program: str, arguments: tuple[str, ...]
) -> None:
    """Run an NPU script or module under the simulator.

    `tilelang`, `torch_npu` and `.npu()` are stand-ins, so no NPU is needed. Findings are listed at
    the end, and an error fails the run even if the program catches it.
    """
    chip = TargetSoc.parse(target)
    sys.path.insert(0, str(Path.cwd() if as_module else Path(program).resolve().parent))
    options.require_program(program, as_module)
    if not as_module:
        require_chip(parse(Path(program), BAD_FILE), chip, Path(program))

    # A ported project must not take the stand-ins for a device, and record results as its.
    os.environ["TILEOPS_DEVICE"] = "sim"
    os.environ[TARGET_VARIABLE] = chip.name
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    journal = Journal(keep_going, lambda found: show_diagnostics(found, err=True))
    journal.close_at_exit()
    collect_for_good(journal)
    from tileops.npuir import host

    host.install(chip)
    sys.argv = [program, *arguments]
    status: str | int | None = 1
    try:
        if as_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
        status = 0
    except DiagnosticError as error:
        journal.add(error.diagnostic)
    except SyntaxError as error:
        journal.add(BAD_FILE.at(f"cannot read it: {error.msg}.", error.filename, error.lineno))
    except SystemExit as exit_:
        status = exit_.code
    journal.status = status if isinstance(status, int) else int(status is not None)
    sys.exit(status)
