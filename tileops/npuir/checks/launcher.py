"""Parameters and grids that the fork's launcher or the runtime cannot take."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.casts import SIGNED
from tileops.npuir.checks.subject import Subject, at
from tileops.npuir.grids import grid_finding

# What TVM prints as a Python operator. The rest prints as `T.name(...)`, and there is no `T`.
_PYTHON_OPERATORS = ("add", "sub", "mul", "neg", "floordiv", "floormod")


def _outputs(subject: Subject) -> Iterator[Diagnostic]:
    kernel = subject.kernel
    outputs = [kernel.params[position] for position in subject.outputs]
    inputs = [p for p in kernel.params if isinstance(p, ir.Buffer) and p not in outputs]
    if outputs and not inputs:
        yield at(codes.NO_INPUT, kernel, f"{kernel.name} has no input tensor.")
    for output in outputs:
        if output.dtype in SIGNED:
            yield at(codes.UNSIGNED_OUTPUT, kernel, f"the output {output.name} is {output.dtype}.")
        if not isinstance(output, ir.Buffer) or not output.shape:
            yield at(codes.NOT_IN_DIALECT, kernel, f"the output {output.name} needs an axis.")
        elif not all(isinstance(size, ir.Const | ir.Var) for size in output.shape):
            message = f"a computed size in the output {output.name} needs a recent fork."
            yield at(codes.NOT_IN_DIALECT, kernel, message, "warning")


def _sizes(subject: Subject) -> Iterator[Diagnostic]:
    """The launcher reads a size from the first parameter that has it, even from an output."""
    seen: set[ir.Node] = set(subject.kernel.params)
    for position, param in enumerate(subject.kernel.params):
        shape = param.shape if isinstance(param, ir.Buffer) else ()
        for size in shape if position in subject.outputs else ():
            if isinstance(size, ir.Var) and size not in seen:
                message = f"the size {size.name} would be read from the output {param.name}."
                yield at(codes.BAD_LAUNCH, subject.kernel, message)
        seen.update(shape)


def _scalars(subject: Subject) -> Iterator[Diagnostic]:
    for param in subject.kernel.params:
        if isinstance(param, ir.Var) and ir.dtypes.BITS[param.dtype] < 32 and param.dtype != "bool":
            # A narrow integer stops the launcher's build. A half is passed as a C float.
            severity: Severity = "warning" if ir.dtypes.is_float(param.dtype) else "error"
            message = f"the launcher cannot pass {param.name} as {param.dtype}."
            yield at(codes.BAD_LAUNCH, subject.kernel, message, severity)


def _grid(subject: Subject) -> Iterator[Diagnostic]:
    launch = subject.launch
    if not launch.attributes.get("is_npu"):
        yield at(codes.GPU_LAUNCH, launch, "T.Kernel lacks is_npu=True.")
    blocks = subject.resolved(launch.grid[0])
    if isinstance(blocks, ir.Const) and (
        found := grid_finding(launch, int(blocks.value), subject.target)
    ):
        yield found
    for node in ir.walk(blocks):
        called = isinstance(node, ir.Call) and node.op not in _PYTHON_OPERATORS
        if called or isinstance(node, ir.Load | ir.Cast) or node in subject.kernel.params:
            message = f"the launcher cannot evaluate `{ir.show(node)}` in the grid."
            yield at(codes.BAD_LAUNCH, launch, message)


CHECKS = (_outputs, _sizes, _scalars, _grid)
