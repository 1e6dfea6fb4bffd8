"""The number of blocks that the runtime will launch, for the linter and the simulator alike."""

from __future__ import annotations

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.findings import finding
from tileops.npuir.targets import TargetSoc


def grid_finding(launch: ir.Launch, blocks: int, target: TargetSoc) -> Diagnostic | None:
    """An empty grid has no work to lose, so it is only a warning."""
    if 0 < blocks <= target.max_blocks:
        return None
    message = f"the grid has {blocks} blocks, and the runtime takes 1 to {target.max_blocks}."
    return finding(codes.BAD_LAUNCH, message, launch.location, "error" if blocks else "warning")
