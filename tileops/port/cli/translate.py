"""`tileops-port translate`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from tileops.npuir.targets import TargetSoc
from tileops.port.cli import options
from tileops.port.cli.output import show_diagnostics
from tileops.port.translate.running import SUMMARY, Kernel, translate

DEFAULT_OUT = "build/translated"


@click.command(context_settings={"allow_interspersed_args": False})
@options.program
@options.target
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=DEFAULT_OUT,
    show_default=True,
    help="Where the kernels and the summary go.",
)
@click.option(
    "--gpu",
    type=click.Choice(["8.0", "8.9", "9.0", "10.0", "12.0"]),
    default="8.0",
    show_default=True,
    help="The compute capability that the script is told of. Newer GPUs' kernels lower less often.",
)
@options.as_json
def command(
    as_module: bool,
    program: str,
    arguments: tuple[str, ...],
    target: str,
    out: Path,
    gpu: str,
    as_json: bool,
) -> None:
    """Lower every TileLang GPU kernel that a script or a test suite launches.

    The script runs unchanged, with your rights, on stand-ins for `tilelang` and CUDA. Its checks
    judge the lowered kernels in the simulator. Each is also compared with its original, and put to
    Huawei's compiler.
    """
    chip = TargetSoc.parse(target)
    options.require_program(program, as_module)
    script = ["-m", program] if as_module else [os.path.abspath(program)]
    result = translate([*script, *arguments], chip, gpu, out, sys.stderr if as_json else None)
    if as_json:
        click.echo(result.to_json())
    else:
        click.echo()
        for kernel in result.kernels:
            _show(kernel)
        show_diagnostics(result.diagnostics)
        count = f"{sum(each.status == 'ok' for each in result.kernels)} of {len(result.kernels)}"
        ending = "failed" if result.exit_status else "passed"
        if ending == "passed" and any(each.status == "refused" for each in result.kernels):
            ending = "passed, but on the GPU originals of those that were refused"
        click.echo(f"Translated for {chip}: {count} kernels. In the simulator the script {ending}.")
        click.echo(f"Summary: {_near(out / SUMMARY)}")
    sys.exit(not result.passed)


def _show(kernel: Kernel) -> None:
    click.echo(f"[{kernel.status}] {kernel.function}({', '.join(kernel.inputs)})")
    if kernel.file:
        facts = [f"compiler: {kernel.compiler}"]
        facts += ["agrees with the original"] if kernel.compared and kernel.status == "ok" else []
        facts += [f"estimate {time:,.1f} us"] if (time := kernel.estimated_us) else []
        click.echo(f"  {_near(Path(kernel.file))}: {'; '.join(facts)}")
    show_diagnostics(kernel.diagnostics, "  ")


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
