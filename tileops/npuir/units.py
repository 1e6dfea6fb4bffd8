"""Which kinds of core the fork labels a kernel for, and what passes between them."""

from __future__ import annotations

import enum

from tileops import ir
from tileops.npuir.loops import Nest
from tileops.npuir.mode import Mode
from tileops.npuir.table import DROPPED

# The memories that Expert mode reads CUDA's scope names as.
MEMORIES = {
    "shared": "UB",
    "shared.dyn": "L1",
    "wmma.matrix_a": "L0A",
    "wmma.matrix_b": "L0B",
    "wmma.accumulator": "L0C",
}
_CUBE_OPERATIONS = {"gemm", "load_nd2nz", "store_fixpipe"}


class Unit(enum.Enum):
    """The value is the compiler's name for it."""

    VECTOR = "AIV"
    CUBE = "AIC"
    MIXED = "MIX"

    @property
    def word(self) -> str:
        return self.name.lower()


def unit_of(tile: ir.Buffer) -> Unit:
    """The core that has this tile in Expert mode."""
    return Unit.VECTOR if MEMORIES.get(tile.scope, "UB") == "UB" else Unit.CUBE


def needed_unit(kernel: ir.Kernel) -> Unit:
    """What the kernel's operations need. Copies and scalar code run on either core."""
    nodes = list(ir.walk(kernel.body))
    names = {node.op for node in nodes if isinstance(node, ir.TileOp)} - {"copy", DROPPED}
    if not names & _CUBE_OPERATIONS:
        return Unit.VECTOR
    loops = (Nest.deepening(node)[-1] for node in nodes if isinstance(node, ir.Parallel))
    vectorised = any(not nest.obstacle for nest in loops)
    return Unit.MIXED if vectorised or names - _CUBE_OPERATIONS else Unit.CUBE


def handed_over(launch: ir.Launch) -> set[ir.Buffer]:
    """The tensors that one kind of core writes and the other kind uses."""
    scopes = [
        node for node in ir.walk(launch) if isinstance(node, ir.Block) and node.kind == "core"
    ]
    cube, vector = (
        [scope for scope in scopes if scope.attributes["name"] == name]
        for name in ("Cube", "Vector")
    )
    both = ir.written_buffers(scopes) & set(ir.walk(cube)) & set(ir.walk(vector))
    return {buffer for buffer in both if buffer.scope == "global"}


def labelled_unit(kernel: ir.Kernel, mode: Mode) -> Unit:
    """The last tile that names its memory decides, whatever the operations need."""
    nodes = list(ir.walk(kernel.body))
    if any(isinstance(node, ir.Block) and node.kind == "core" for node in nodes):
        return Unit.MIXED
    used = {node.buffer for node in nodes if isinstance(node, ir.Region | ir.Load | ir.Store)}
    tiles = [node.buffer for node in nodes if isinstance(node, ir.Allocate) and node.buffer in used]
    # Developer mode's `alloc_shared` has the scope of L1, and names no memory.
    scopes = MEMORIES.keys() - ({"shared.dyn"} if mode is Mode.DEVELOPER else set())
    placed = [tile for tile in tiles if tile.scope in scopes]
    needed = needed_unit(kernel)
    if mode is Mode.EXPERT:
        return Unit.VECTOR if needed is Unit.VECTOR else Unit.CUBE
    return unit_of(placed[-1]) if placed else needed


def flag_of(op: ir.TileOp) -> ir.Expr:
    return op.attributes.get("id") or op.attributes["event_id"]
