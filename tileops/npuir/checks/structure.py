"""Traps in a kernel's mode and control flow."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.checks.liveness import tiles_read
from tileops.npuir.checks.subject import Subject, at, is_vector_code, passes, regions
from tileops.npuir.table import DROPPED

# The operations whose tiles Developer mode does not carry out of a loop or a branch.
_UNCARRIED = frozenset(
    {"vselect", "vbrc", "vcast", "vsigmoid", "cumsum", "arange", "reshape"}
    | {"vtanh", "verf", "vsin", "vcos"}
)
_UNSLICEABLE = ("concat", "pad", "interleave", "transpose")
_LAYOUTS = (*_UNSLICEABLE, "flip", "gather", "deinterleave")
_RACING_WIDTHS = range(9, 13)


def _mode(subject: Subject) -> Iterator[Diagnostic]:
    if subject.is_developer:
        for site in subject.sites:
            if isinstance(site.statement, ir.Block) and site.statement.kind == "core":
                yield at(codes.WRONG_MODE, site.statement, "T.Scope needs Expert mode.")
                return
        return
    for site in subject.sites:
        computes = is_vector_code(site.statement) and getattr(site.statement, "op", "") != "reshape"
        tiles = tiles_read(site.statement) if computes else ()
        if misplaced := sorted(tile.name for tile in tiles if tile.scope != "shared"):
            message = f"this is Expert mode, in which {misplaced[0]} is not in UB."
            yield at(codes.WRONG_MODE, site.statement, message)
            return


def _lost_writes(subject: Subject) -> Iterator[Diagnostic]:
    carried: dict[ir.Stmt, set[ir.Buffer]] = {}
    for site in subject.sites:
        for outer in site.around:
            carried.setdefault(outer, set()).update(_carries(site.statement))
    for op, site in subject.operations(*_UNCARRIED) if subject.is_developer else ():
        tile = regions(op)[-1].buffer
        for outer in site.around:
            if not isinstance(outer, ir.For | ir.If) or tile in carried[outer]:
                continue
            if isinstance(outer, ir.For) and passes(outer) == 1:
                continue
            ends = (outer.body if isinstance(outer, ir.For) else (outer,))[-1]
            if tile in subject.live_after[ends]:
                body = "loop" if isinstance(outer, ir.For) else "`if`"
                message = f"what T.{op.op} writes to {tile.name} is lost at the end of the {body}."
                # A tile that only the loop uses is allocated in it, and tends to keep its place.
                certain = op.op == "vselect" and _is_used_outside(subject, tile, outer)
                yield at(codes.LOST_WRITE, op, message, "error" if certain else "warning")


def _is_used_outside(subject: Subject, tile: ir.Buffer, outer: ir.Stmt) -> bool:
    others = (site.statement for site in subject.sites if outer not in site.around)
    leaves = [other for other in others if isinstance(other, ir.TileOp | ir.Store | ir.Let)]
    return tile in tiles_read(leaves) | ir.written_buffers(leaves)


def _carries(statement: ir.Stmt) -> set[ir.Buffer]:
    match statement:
        case ir.Store(buffer) | ir.Allocate(buffer) | ir.TileOp("copy", (_, ir.Region(buffer))):
            return {buffer}
        case ir.TileOp(op) if op not in _UNCARRIED:
            return {region.buffer for region in regions(statement)}
    return set()


def _layouts(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations(*_LAYOUTS):
        sliced = any(region.form == "slice" for region in regions(op))
        if sliced and op.op in (_UNSLICEABLE if subject.is_developer else ("transpose",)):
            yield at(codes.BROKEN_LAYOUT, op, f"T.{op.op} of slices does not compile.")
        elif op.op == "deinterleave" and len(op.written) > 2:
            yield at(
                codes.BROKEN_LAYOUT, op, "T.deinterleave into over two tiles does not compile."
            )
        elif subject.is_developer:
            yield at(codes.BROKEN_LAYOUT, op, f"T.{op.op} needs a recent fork.", "warning")


def _arange_races(subject: Subject) -> Iterator[Diagnostic]:
    broadcast = {regions(op)[0].buffer for op, _ in subject.operations("vbrc") if regions(op)[1:]}
    for op, _ in subject.operations("arange"):
        tile, strides = regions(op)[0].buffer, op.attributes["strides"]
        width = ir.as_int(tile.shape[-1]) or 0
        flat = len(strides) == 2 and 0 in map(ir.as_int, strides)
        if flat and tile in broadcast and width % 16 in _RACING_WIDTHS:
            yield at(codes.ARANGE_RACE, op, f"{tile.name} is {width} wide, and is broadcast.")


def _dropped(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("vbitcast", DROPPED):
        message = f"{op.attributes.get('what', 'T.vbitcast')} has no effect."
        severity: Severity = "error" if op.attributes.get("writes") else "warning"
        yield at(codes.DROPPED_STATEMENT, op, message, severity)
    for op, _ in subject.operations("assert"):
        yield at(codes.NOT_IN_DIALECT, op, "the code generator aborts on a run-time `assert`.")


CHECKS = (
    _mode,
    _lost_writes,
    _layouts,
    _arange_races,
    _dropped,
)
