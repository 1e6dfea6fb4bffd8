"""One launch: lint the kernel, bind its arguments, run its grid and check its outputs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.checks import FORM_CHECKS, apply
from tileops.npuir.checks.subject import Subject
from tileops.npuir.findings import fail, report
from tileops.npuir.grids import block_body, grid_finding, launch_of
from tileops.npuir.machine import proof, signals
from tileops.npuir.machine.control import execute
from tileops.npuir.machine.frame import Core, Device, Frame
from tileops.npuir.machine.memory import Group, Tensor
from tileops.npuir.machine.ordering import Ordering
from tileops.npuir.machine.trials import Trial
from tileops.npuir.mode import Mode
from tileops.npuir.numerics import storage
from tileops.npuir.scalars import Data
from tileops.npuir.targets import DEFAULT_TARGET, VECTOR_CORES_PER_CUBE, TargetSoc
from tileops.npuir.units import handed_over
from tileops.sim.arguments import bind
from tileops.sim.counts import Counts
from tileops.sim.numeric import NUMPY

# Blocks run in batches whose tiles take about this much memory.
BATCH_BYTES = 8 << 20
MAX_BATCH = 4096
# How many kernels' analyses are kept.
_KERNELS = 4096

# After these a run could only crash, even one that keeps going.
_FATAL = {codes.NOT_IN_DIALECT.code, codes.ILLEGAL_DTYPE.code, codes.ILLEGAL_SHAPE.code}


def run(
    kernel: ir.Kernel,
    arguments: Sequence[Any],
    outputs: Sequence[int] = (),
    mode: Mode = Mode.DEVELOPER,
    target: TargetSoc = DEFAULT_TARGET,
    *,
    out_idx: bool = True,
) -> Counts:
    """Run on one tensor or number for each parameter, writing the tensors in place.

    The kernel must write all of `outputs`, which the fork's launcher allocates if `out_idx`.
    Otherwise it is a lowered kernel, which is passed them and may store no undefined data at all.
    An error raises `Refused` and a warning is a `KernelWarning`, unless `findings.collecting`
    takes them.
    """
    for found in _form_findings(kernel, mode, target, tuple(outputs) if out_idx else ()):
        (fail if found.code in _FATAL and found.severity == "error" else report)(found)
    device = Device(mode, kernel.location)
    bound = _bound(device, kernel, arguments)
    layout = _Layout(launch_of(kernel))
    written = layout.written & bound.keys()
    # Another run must start from the same values, which matters only where this one reads them.
    before = {
        tensor: bound[tensor].copy()
        for tensor in layout.read & bound.keys()
        if out_idx and any(np.may_share_memory(bound[tensor], bound[each]) for each in written)
    }

    def replay(trial: Trial) -> Mapping[ir.Buffer, Tensor]:
        again = Device(mode, kernel.location, trial=trial)
        copies = {t: before.get(t, bound[t]).copy() for t in written | before.keys()}
        _execute(again, kernel, bound | copies, target)
        return again.tensors

    _execute(device, kernel, bound, target)
    named = {kernel.params[position] for position in outputs}
    for found in proof.findings(device, named, replay if out_idx else None):
        report(found)
    device.location = kernel.location
    for param in (kernel.params[position] for position in outputs):
        if isinstance(param, ir.Buffer):
            device.tensors[param].require_written()
    tensors = device.tensors.values()
    moved = sum(t.bytes_read for t in tensors), sum(t.bytes_written for t in tensors)
    return Counts(*moved, device.operations)


@functools.lru_cache(maxsize=_KERNELS)
def _form_findings(
    kernel: ir.Kernel, mode: Mode, target: TargetSoc, outputs: tuple[int, ...]
) -> list[Diagnostic]:
    return apply(FORM_CHECKS, Subject(kernel, mode, target, outputs))


def _bound(device: Device, kernel: ir.Kernel, arguments: Sequence[Any]) -> dict[Any, Any]:
    bound = bind(kernel, arguments)
    for param, value in bound.items():
        if isinstance(param, ir.Buffer) and not value.flags.c_contiguous:
            device.fail(codes.BAD_ARGUMENT, f"the argument {param.name} is not contiguous.")
    return bound


def _execute(device: Device, kernel: ir.Kernel, bound: dict[Any, Any], target: TargetSoc) -> None:
    host = Frame(device, Core(None, 0, 1), Group(0, 1, 0), {})
    with np.errstate(all="ignore"):
        for param, value in bound.items():
            if isinstance(param, ir.Var):
                host.variables[param] = Data(NUMPY[param.dtype].type(value))
            else:
                flat = value.reshape(-1).view(storage(param.dtype))
                device.tensors[param] = Tensor(param, value.shape, flat, device)
        for statement in kernel.body:
            if isinstance(statement, ir.Launch):
                _launch(host, statement, target)
            else:
                signals.interleave([execute(host, (statement,))])


@functools.lru_cache(maxsize=_KERNELS)
class _Layout:
    """What a launch needs of the cores and of memory."""

    def __init__(self, launch: ir.Launch) -> None:
        nodes = list(ir.walk(launch.body))
        ops = [node for node in nodes if isinstance(node, ir.TileOp)]
        self.written = ir.written_buffers(launch)
        self.read = ir.read_buffers(launch.body)
        self.read |= ir.written_buffers([op for op in ops if op.op == "atomic_add"])
        names = {op.op for op in ops}
        self.waits, self.whole_grid = bool(names & signals.BETWEEN_CORES), "block_barrier" in names
        self.handed_over = handed_over(launch)
        tiles = [node.buffer for node in nodes if isinstance(node, ir.Allocate)]
        self.tile_bytes = sum(map(ir.static_bytes, tiles))
        scopes = {
            n.attributes["name"] for n in nodes if isinstance(n, ir.Block) and n.kind == "core"
        }
        vectors = range(VECTOR_CORES_PER_CUBE)
        self.cores: list[tuple[str | None, int]] = [(None, 0)]
        if "Vector" in scopes:
            self.cores = [("Cube", 0), *(("Vector", index) for index in vectors)]
        elif not scopes and "gemm" in names and launch.thread_vars[0] in nodes:
            self.cores = [(None, index) for index in vectors]


def _launch(host: Frame, launch: ir.Launch, target: TargetSoc) -> None:
    device, layout = host.device, _Layout(launch)
    device.blocks = int(host.control(launch.grid[0]))
    if found := grid_finding(launch, device.blocks, target):
        report(found)
    device.ordering = Ordering(layout.handed_over)
    for buffer, tensor in device.tensors.items():
        if buffer in layout.written:
            tensor.watch(device.blocks, reads=buffer in layout.read)
    body = block_body(launch)

    def cores(first: int, count: int) -> Iterator[Iterator[signals.Wait]]:
        for kind, index in layout.cores:
            own = {
                launch.block_vars[0]: Data(np.arange(first, first + count, dtype=np.int32)),
                launch.thread_vars[0]: Data(np.int32(index)),
            }
            core = Core(kind, index, count)
            yield execute(Frame(device, core, Group(0, count, first), host.variables | own), body)

    # Cores that wait for each other could part into groups in different orders, and so jam.
    alone = layout.waits or layout.handed_over
    size = 1 if alone else min(MAX_BATCH, max(1, BATCH_BYTES // (layout.tile_bytes + 1)))
    batches = (cores(at, min(size, device.blocks - at)) for at in range(0, device.blocks, size))
    if layout.whole_grid:
        signals.interleave(core for batch in batches for core in batch)
    else:
        for batch in batches:
            signals.interleave(batch)
