"""`tileops-port integrate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click

from tileops.catalog.ported import ported
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import finish
from tileops.port.integrate import integrate, undo
from tileops.port.integrate.candidates import candidate
from tileops.port.project.store import Project
from tileops.port.verify.tier2 import Options
from tileops.port.walk import reachable


def family_here() -> str:
    chip = TargetSoc.parse(options.chip_here())
    return chip.family or chip.name


@click.command("integrate")
@click.argument("name", metavar="OP")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    type=click.Path(exists=True, path_type=Path),
)
@click.option("--undo", "undoing", is_flag=True, help="Go back to the lowered kernels.")
@click.option(
    "--function", help="The extracted function, if the file defines several or with --undo."
)
@click.option(
    "--mode",
    type=click.Choice(Mode, case_sensitive=False),
    help="Default: the mode that the file declares, else the one whose names it uses.",
)
@click.option(
    "--target",
    metavar="SOC",
    default=family_here,
    help="The chips it is for. Default: the family of TILEOPS_TARGET, or Ascend910B.",
)
@click.option(
    "--device",
    type=click.Choice(["npu", "sim"]),
    help="Where the tests run. Default: TILEOPS_DEVICE if that is npu, or else the simulator.",
)
@options.compare
@options.project
@options.as_json
def command(
    name: str,
    files: Sequence[Path],
    undoing: bool,
    function: str | None,
    mode: Mode | None,
    target: str,
    device: str | None,
    compare: bool,
    root: Path,
    as_json: bool,
) -> None:
    """Install a separately written NPU kernel for an extracted function.

    Its signature is checked, it is linted, the operator's tests run on it, and it is compared with
    the GPU original. Only if all of that passes does the project change. A file that `lower` wrote,
    edited or not, serves the calls that it lists. A folder stands for its Python files.
    """
    if undoing == bool(files):
        raise click.UsageError("give one or more kernel files, or pass --undo")
    chip, operators = TargetSoc.parse(target), ported(root)
    [name] = options.select([name], False, operators, "this project")
    project, meta = Project(root), operators[name].meta
    if undoing:
        finish([undo(project, meta, function)], as_json)
    parts = [operators[op].meta for op in reachable([name], lambda op: operators[op].requires)]
    paths = [each for f in files for each in (sorted(f.glob("*.py")) if f.is_dir() else [f])]
    if not paths:
        raise click.UsageError(f"there is no Python file in {files[0]}")
    candidates = [candidate(path, meta, function, mode, parts) for path in paths]
    finish([integrate(project, meta, candidates, chip, checks(device, chip, compare))], as_json)


def checks(device: str | None, chip: TargetSoc, compare: bool) -> Options:
    device = device or ("npu" if os.environ.get("TILEOPS_DEVICE") == "npu" else "sim")
    target = chip.name if device == "sim" else None
    return Options(device, "lowered", target, benchmarks=False, compare=compare)
