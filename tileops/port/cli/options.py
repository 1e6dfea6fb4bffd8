"""Arguments that several commands share."""

from __future__ import annotations

import difflib
import functools
import importlib.util
import os
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TypeVar

import click

from tileops.diagnostics import BadInput, Code
from tileops.npuir.targets import DEFAULT_TARGET, TARGET_VARIABLE, is_950
from tileops.npuir.toolchain import mainline_version

Command = TypeVar("Command", bound=Callable[..., None])

UNKNOWN_OPERATOR = Code(
    "P1",
    "unknown-operator",
    "Operators are named by their manifest key, such as SoftmaxFwdOp.",
    "See the names with `tileops-port list`; add --gpu-repo-root for those not yet ported.",
)

operators = click.argument("names", metavar="[OP]...", nargs=-1)
every = click.option("--all", "every", is_flag=True, help="Take every operator.")
compare = click.option(
    "--compare/--no-compare",
    default=True,
    help="After the tests, compare with the GPU original at ragged shapes and on hard values.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print only a JSON report.")
project = click.option(
    "--project",
    "root",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The NPU project. Default: the working directory.",
)
library = click.option(
    "--gpu-repo-root",
    "source",
    type=click.Path(path_type=Path),
    required=True,
    help="TileOPs: a checkout, an unpacked package, a wheel or an sdist.",
)
path_prefix = click.option(
    "--path-prefix",
    help="The project's path in the prompts. Default: its path in its git repository.",
)


def chip_here() -> str:
    """`TILEOPS_TARGET`, or else the default, unless this machine has an Ascend 950."""
    if named := os.environ.get(TARGET_VARIABLE):
        return named
    # Asking takes seconds, so only a machine that is set up for that chip is asked.
    if importlib.util.find_spec("torch_npu") and mainline_version():
        from tileops.port.verify.machine import devices

        if is_950(name := devices().npu):
            return name
    return DEFAULT_TARGET.name


target = click.option(
    "--target",
    metavar="SOC",
    default=chip_here,
    help=f"The chip. Default: {TARGET_VARIABLE}, or {DEFAULT_TARGET}.",
)
device_target = click.option(
    "--target",
    metavar="SOC",
    envvar=TARGET_VARIABLE,
    help=f"The chip. Default: {TARGET_VARIABLE}, the NPU's own, or {DEFAULT_TARGET}.",
)


def program(command: Callable[..., None]) -> Callable[..., None]:
    """`SCRIPT.py | -m MODULE [ARGS]...`"""
    declared = (
        click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED),
        click.argument("program", metavar="SCRIPT.py | -m MODULE"),
        click.option("-m", "as_module", is_flag=True, help="Run a module, as `python -m` does."),
    )
    return functools.reduce(lambda function, add: add(function), declared, command)


def require_program(name: str, as_module: bool) -> None:
    if not as_module and not Path(name).is_file():
        raise click.UsageError(f"there is no file {name}")
    if as_module and not _is_runnable(name):
        raise click.UsageError(f"there is no module {name} that can be run")


def _is_runnable(module: str) -> bool:
    """Its parents are not imported, since they may need the stand-ins."""
    top, *parts = module.split(".")
    spec = (
        top and (PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top)) or None
    )
    folders = spec and spec.submodule_search_locations
    for part in parts:
        spec = PathFinder.find_spec(part, folders or [])
        folders = spec and spec.submodule_search_locations
    return bool(PathFinder.find_spec("__main__", folders) if folders else spec)


def timeout(of: str, default: int) -> Callable[[Command], Command]:
    return click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help=f"The limit for {of}. Default: {default}.",
    )


def select(names: Sequence[str], every: bool, known: Collection[str], where: str) -> list[str]:
    """The operators that `OP... | --all` asks for, out of those `known` in `where`."""
    if every == bool(names):
        raise click.UsageError("name one or more operators, or pass --all")
    for name in names:
        if name not in known:
            hint = ", ".join(_close_matches(name, known))
            question = f" Did you mean {hint}?" if hint else ""
            raise BadInput(UNKNOWN_OPERATOR.at(f"{where} has no operator {name!r}.{question}"))
    return sorted(known) if every else list(dict.fromkeys(names))


def _close_matches(name: str, known: Collection[str]) -> list[str]:
    # Every name ends alike, so the ending would make them all look close.
    def stem(text: str) -> str:
        return text.lower().replace("_", "").removesuffix("op").removesuffix("fwd")

    stems = {stem(candidate): candidate for candidate in known}
    return [stems[match] for match in difflib.get_close_matches(stem(name), stems)]
