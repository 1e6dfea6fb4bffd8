"""Forms of copy that go wrong on the device."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.checks.subject import Subject, at, is_global, passes, regions
from tileops.npuir.shapes import squeezed

_MOVES = ("copy", "load_nd2nz", "store_nz2nd", "store_fixpipe", "atomic_add")


def _extents(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations(*_MOVES):
        source, destination = regions(op)[:: -1 if op.op == "atomic_add" else 1]
        given, wanted = (ir.static_shape(side.extents) for side in (source, destination))
        if given and wanted and squeezed(given) != squeezed(wanted):
            message = f"T.{op.op} moves {list(given)} elements into {list(wanted)}."
            yield at(codes.UNEQUAL_COPY, op, message)


def _strides(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations(*_MOVES):
        for region in filter(is_global, regions(op)):
            sizes = zip(
                map(ir.as_int, region.extents), map(ir.as_int, region.buffer.shape), strict=True
            )
            if region.form == "point" and len(region.extents) > 2:
                misplaced = any(n and size and n > size for n, size in list(sizes)[1:-1])
            else:
                outer = [extent for extent, _ in sizes][:-2]
                misplaced = op.op == "load_nd2nz" and any(extent != 1 for extent in outer)
            if misplaced:
                message = (
                    f"`{ir.show(region)}` is taken from the last axes of {region.buffer.name}."
                )
                yield at(codes.MISPLACED_SIZE, op, message)


def _strided_atomics(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("atomic_add"):
        target = regions(op)[0]
        *outer, rows, _ = map(ir.as_int, (ir.const(1), *target.extents))
        if rows == 1 and any(extent != 1 for extent in outer):
            message = f"`{ir.show(target)}` skips an axis, and may be added to as if it did not."
            yield at(codes.MISPLACED_SIZE, op, message, "warning")


def _columns(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("copy"):
        source, destination = regions(op)
        *_, rows, columns = (1, 1, *map(ir.as_int, source.buffer.shape))
        as_row = len(destination.extents) > 1 and ir.as_int(destination.extents[-1]) != 1
        overreads = ir.as_int(source.extents[-1]) != 1
        column = columns == 1 and rows != 1 and not is_global(source)
        if column and (overreads or as_row and is_global(destination) and not subject.is_developer):
            faults = overreads and not subject.is_developer
            message = f"the column {source.buffer.name} is copied as a row."
            yield at(codes.COLUMN_AS_ROW, op, message, "error" if faults else "warning")


def _offsets(subject: Subject) -> Iterator[Diagnostic]:
    for op, site in subject.operations("copy"):
        source, destination = regions(op)
        tile, start = destination.buffer, destination.starts[-1]
        if not is_global(source) or tile in subject.gemm_operands(0, 1) or ir.as_int(start) == 0:
            continue
        lanes = subject.target.row_alignment_bytes // ir.dtypes.item_bytes(tile.dtype)
        terms = ir.build.linear_terms(subject.resolved(start))
        uneven = {term for term, factor in terms.items() if factor % lanes}
        counters = {loop.var for loop in site.loops if (passes(loop) or 0) > 1}
        guarded = any(isinstance(outer, ir.If) for outer in site.around)
        misses = uneven == {None} or bool(uneven & counters) and not guarded
        message = f"the load starts at column {ir.show(start)} of {tile.name}."
        yield at(codes.UNALIGNED_DESTINATION, op, message, "error" if misses else "warning")


def _nested_offsets(subject: Subject) -> Iterator[Diagnostic]:
    copies = (regions(op) for op, _ in subject.operations("copy"))
    loaded = {tile.buffer for source, tile in copies if is_global(source)}
    loaded -= subject.gemm_operands(0, 1)
    for op, site in subject.operations():
        inner = {loop.var for loop in site.loops[1:]}
        for position, region in enumerate(op.operands):
            if position in op.written or not isinstance(region, ir.Region):
                continue
            sliced = region.buffer in loaded and ir.as_int(region.extents[-1]) != 1
            if sliced and inner & subject.sources(region.starts[-1]):
                yield at(codes.NESTED_OFFSET, op, f"`{ir.show(region)}` moves with an inner loop.")


CHECKS = (_extents, _strides, _strided_atomics, _columns, _offsets, _nested_offsets)
