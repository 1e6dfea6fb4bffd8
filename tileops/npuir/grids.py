"""A kernel's launch: its blocks, what each runs, and the cores that they occupy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.findings import finding
from tileops.npuir.targets import TargetSoc
from tileops.npuir.units import Unit


def launch_of(kernel: ir.Kernel) -> ir.Launch:
    return next(node for node in ir.walk(kernel) if isinstance(node, ir.Launch))


def block_body(launch: ir.Launch) -> ir.Body:
    """What each block runs. The fork makes the second axis of a grid a loop inside it."""
    body = launch.body
    for var, extent in zip(launch.block_vars[1:], launch.grid[1:], strict=True):
        body = (ir.For(var, ir.const(0), extent, body, location=launch.location),)
    return body


def grid_finding(launch: ir.Launch, blocks: int, target: TargetSoc) -> Diagnostic | None:
    """An empty grid has no work to lose, so it is only a warning."""
    if 0 < blocks <= target.max_blocks:
        return None
    message = f"the grid has {blocks} blocks, and the runtime takes 1 to {target.max_blocks}."
    return finding(codes.BAD_LAUNCH, message, launch.location, "error" if blocks else "warning")


def busy_cores(kernel: ir.Kernel, values: Mapping[str, Any], unit: Unit, target: TargetSoc) -> int:
    """The cores that a launch gives work to: cube cores, unless it is a vector kernel."""
    launch = launch_of(kernel)
    available = target.vector_cores if unit is Unit.VECTOR else target.cube_cores
    named = (node for node in ir.walk(kernel) if isinstance(node, ir.Let))
    grid = ir.substitute(launch.grid[:1], {let.var: let.value for let in named})
    blocks = ir.sized(grid, {var: values[var.name] for var in ir.unknowns(kernel)})
    return min((available, *(blocks or ())))
