"""The chain that finds an index: reduce, compare with the result, select, and reduce again."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.checks.liveness import tiles_read
from tileops.npuir.checks.subject import Site, Subject, at, is_global, passes, regions

_NARROW_ROW = 256


class _Past(enum.Flag):
    """What a tile's value has been through."""

    NOTHING = 0
    REDUCTION = enum.auto()
    EQUALITY = enum.auto()
    # A select on whether elements equal a reduction's result.
    SEARCH = enum.auto()


def _row_extremes(subject: Subject) -> Iterator[tuple[ir.TileOp, Site, _Past]]:
    """Each minimum or maximum along several rows, and the past of its source."""
    pasts: dict[ir.Buffer, _Past] = {}

    def past_of(tree: object) -> _Past:
        each = (pasts.get(tile, _Past.NOTHING) for tile in tiles_read(tree))
        return functools.reduce(operator.or_, each, _Past.NOTHING)

    for site in subject.sites:
        match statement := site.statement:
            case ir.TileOp(name, operands, attributes, written):
                past = past_of([each for at, each in enumerate(operands) if at not in written])
                steps = {name, attributes.get("cmp_mod")}
            case ir.Store(value=value):
                past = past_of(value)
                steps = {n.op for n in ir.walk(value) if isinstance(n, ir.Call) and tiles_read(n)}
            case _:
                continue
        if isinstance(statement, ir.TileOp) and statement.op == "reduce":
            *rows, _ = map(ir.as_int, regions(statement)[0].extents)
            along = statement.attributes["dims"] == (len(rows),) and any(n != 1 for n in rows)
            if along and statement.attributes["reduce_mode"] in ("min", "max"):
                yield statement, site, past
            past = _Past.REDUCTION
        if "eq" in steps:
            past |= _Past.EQUALITY
        if steps & {"vselect", "select"} and _Past.REDUCTION | _Past.EQUALITY in past:
            past |= _Past.SEARCH
        pasts.update(dict.fromkeys(ir.written_buffers(statement), past))


def _index_reductions(subject: Subject) -> Iterator[Diagnostic]:
    for op, site, past in _row_extremes(subject):
        width = ir.as_int(regions(op)[0].extents[-1]) or _NARROW_ROW
        if _Past.SEARCH in past and 1 < width < _NARROW_ROW:
            yield at(codes.NARROW_ARGMAX, op, f"this finds indices in several rows of {width}.")
        if _Past.EQUALITY in past and op.attributes["reduce_mode"] == "min" and site.loops:
            loop = site.loops[-1]
            copies = (n for n in ir.walk(loop.body) if isinstance(n, ir.TileOp) and n.op == "copy")
            loads = filter(is_global, (regions(copy)[0] for copy in copies))
            if passes(loop) != 1 and loop.var in subject.sources([r.starts[-1] for r in loads]):
                message = "this loop finds indices in several rows at once."
                severity: Severity = "error" if subject.is_developer else "warning"
                yield at(codes.TILED_ARGMAX, loop, message, severity)


CHECKS = (_index_reductions,)
