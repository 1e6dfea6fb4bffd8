"""The number of blocks that the runtime will launch, for the linter and the simulator alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.findings import finding
from tileops.npuir.targets import TargetSoc
from tileops.npuir.units import Unit


def grid_finding(launch: ir.Launch, blocks: int, target: TargetSoc) -> Diagnostic | None:
    """An empty grid has no work to lose, so it is only a warning."""
    if 0 < blocks <= target.max_blocks:
        return None
    message = f"the grid has {blocks} blocks, and the runtime takes 1 to {target.max_blocks}."
    return finding(codes.BAD_LAUNCH, message, launch.location, "error" if blocks else "warning")


def busy_cores(kernel: ir.Kernel, values: Mapping[str, Any], unit: Unit, target: TargetSoc) -> int:
    """The cores that a launch gives work to: cube cores, unless it is a vector kernel."""
    launch = next(node for node in ir.walk(kernel) if isinstance(node, ir.Launch))
    available = target.vector_cores if unit is Unit.VECTOR else target.cube_cores
    named = (node for node in ir.walk(kernel) if isinstance(node, ir.Let))
    grid = ir.substitute(launch.grid[:1], {let.var: let.value for let in named})
    blocks = ir.sized(grid, {var: values[var.name] for var in ir.unknowns(kernel)})
    return min((available, *(blocks or ())))
