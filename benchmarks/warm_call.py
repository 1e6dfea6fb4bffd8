"""Time a warm call of each operator on a stand-in for an NPU, whose launch does nothing.

    python benchmarks/warm_call.py PROJECT OP...

Our share is what the call saves when jit functions and kernels answer from memory. It includes
allocating the outputs and scratch, and leaves out torch-npu's and the fork's own work.
"""

from __future__ import annotations

import os
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import click

from tileops import device
from tileops.catalog.ported import Meta, ported
from tileops.frontend.jit import Compiled, JitFunction
from tileops.lang.record import recording
from tileops.npuir.standin import Fork
from tileops.port.verify.compare import samples
from tileops.port.verify.operators import operator_class

_STREAM = SimpleNamespace(npu_stream=0)
_CALLS, _ROUNDS = 500, 15


class IdleNpu(device.CPUBackend):
    kind, is_simulator = "npu", False

    def get_device_name(self, device: object = None) -> str:
        return "Ascend910B2C"

    def current_stream(self, device: object = None) -> Any:
        return _STREAM


class IdleKernel:
    mix_mode = "aiv"

    def __call__(self, *arguments: Any) -> None:
        pass


class IdleFork(Fork):
    def launcher(self, program: object) -> Any:
        return IdleKernel()


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=_CALLS, repeat=_ROUNDS)) / _CALLS * 1e6


def from_memory(kind: type) -> Any:
    real, answers = kind.__call__, {}

    def call(self: object, *arguments: Any, **keywords: Any) -> Any:
        if self not in answers:
            answers[self] = real(self, *arguments, **keywords)
        return answers[self]

    return mock.patch.object(kind, "__call__", call)


def warm_call(meta: Meta) -> Callable[[], object]:
    """At a small size, since the stand-in's tensors are the host's."""
    op_class = operator_class(meta)
    sample = next(iter(samples.from_manifest(samples.manifest_entry(meta), op_class)))
    call, _ = sample.at(sample.sizes.at((256, 16, 4, 2, 2)))
    return partial(op_class(**call.options), *call.arguments, **call.keywords)


@click.command(help=__doc__)
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="OP...", nargs=-1, required=True)
def main(project: Path, names: list[str]) -> None:
    sys.path.insert(0, str(project.resolve()))
    os.environ["TILEOPS_DEVICE"], device.BACKENDS["npu"], fork = "npu", IdleNpu, IdleFork()
    sys.modules |= {name: fork.module(name) for name in ("tilelang", "tilelang.language")}
    operators = ported(project)
    click.echo("| Operator | Launches | Whole call, us | Our share, us |\n|---|---|---|---|")
    for name in names:
        call = warm_call(operators[name].meta)
        with recording() as launches:
            call()
        whole = microseconds(call)
        with from_memory(JitFunction), from_memory(Compiled):
            theirs = microseconds(call)
        click.echo(f"| {name} | {len(launches)} | {whole:.1f} | {whole - theirs:.1f} |")


if __name__ == "__main__":
    main()
