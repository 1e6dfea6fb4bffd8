"""Traps in kernels that use the cube core."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic, Severity
from tileops.npuir import codes
from tileops.npuir.checks.reach import may_hold
from tileops.npuir.checks.subject import Subject, at, is_global, is_vector_code, regions
from tileops.npuir.shapes import is_whole
from tileops.npuir.units import Unit, labelled_unit, needed_unit


def _accumulators(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("gemm"):
        if (total := regions(op)[-1].buffer).dtype == "float16":
            yield at(codes.GEMM_FORM, op, f"the accumulator {total.name} is float16.")


def _filled_inputs(subject: Subject) -> Iterator[Diagnostic]:
    filled: set[ir.Buffer] = set()
    for op, site in subject.operations("vbrc", "gemm"):
        *inputs, result = regions(op)
        if op.op == "vbrc":
            filled |= {result.buffer} if is_whole(result) else set()
            continue
        for tile in (region.buffer for region in inputs if region.buffer in filled):
            pipelines = [loop for loop in site.loops if loop.kind == "pipelined"]
            if pipelines and not any(_fills(node, tile) for node in ir.walk(pipelines[-1])):
                yield at(codes.GEMM_FORM, op, f"{tile.name} is filled before the pipelined loop.")


def _fills(node: ir.Node, tile: ir.Buffer) -> bool:
    return isinstance(node, ir.TileOp) and node.op == "vbrc" and regions(node)[-1].buffer is tile


def _persistent_mixes(subject: Subject) -> Iterator[Diagnostic]:
    for _, site in subject.operations("gemm") if subject.is_developer else ():
        if site.loops and _is_persistent_mix(subject, site.loops[0]):
            message = "each pass of this loop stores a tile, and uses both kinds of core."
            yield at(codes.PERSISTENT_MIX, site.loops[0], message)


def _is_persistent_mix(subject: Subject, loop: ir.For) -> bool:
    """Whether the loop deals tiles out to blocks: one address moves with both it and the block."""
    blocks = set(subject.launch.block_vars)
    nodes = list(ir.walk(loop.body))
    stores = [regions(op)[1] for op in nodes if isinstance(op, ir.TileOp) and op.op == "copy"]
    starts = [
        subject.sources(start) for store in filter(is_global, stores) for start in store.starts
    ]
    computes = any(is_vector_code(node) and getattr(node, "op", "") != "vbrc" for node in nodes)
    return computes and any(loop.var in start and start & blocks for start in starts)


def _partial_loads(subject: Subject) -> Iterator[Diagnostic]:
    """A mixed kernel assembles such a tile in UB. The cube core alone has nowhere to."""
    if not (subject.is_developer and subject.gemm_operands(2)):
        return
    alone = needed_unit(subject.kernel) is Unit.CUBE
    loads: dict[ir.Buffer, ir.TileOp] = {}
    for op, _ in subject.operations("copy", "gemm") if alone else ():
        if op.op == "copy":
            loads[regions(op)[1].buffer] = op
            continue
        for operand in (region for region in regions(op)[:2] if region.buffer in loads):
            load, tile = loads[operand.buffer], operand.buffer
            part = regions(load)[1]
            taken = (part.starts, part.extents) == (operand.starts, operand.extents)
            if taken and ir.static_shape(part.extents) is not None:
                continue
            short = [ir.call("lt", *sizes) for sizes in zip(part.extents, tile.shape, strict=True)]
            if severity := may_hold(subject, load, short):
                message = f"this loads only a part of {tile.name}, which a gemm then takes."
                yield at(codes.PARTIAL_OPERAND, load, message, "warning" if taken else severity)


def _is_offset(subject: Subject, op: ir.TileOp, region: ir.Region) -> Severity | None:
    return may_hold(subject, op, [ir.call("ne", start, 0) for start in region.starts[-2:]])


def _offsets(subject: Subject) -> Iterator[Diagnostic]:
    computed = ir.written_buffers(
        [s.statement for s in subject.sites if is_vector_code(s.statement)]
    )
    accumulators = subject.gemm_operands(2) - computed
    for op, _ in subject.operations("gemm", "copy", "store_fixpipe"):
        source, *_, destination = parts = regions(op)
        if op.op != "gemm":
            parts = [source] if source.buffer in accumulators and is_global(destination) else []
        for region in parts:
            if severity := _is_offset(subject, op, region):
                message = f"`{ir.show(region)}` does not start at the corner of its tile."
                yield at(codes.CUBE_OFFSET, op, message, severity)


def _depths(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("gemm"):
        axes = (
            -2 if op.attributes["a_transpose"] else -1,
            -1 if op.attributes["b_transpose"] else -2,
        )
        for region, axis in zip(regions(op), axes, strict=False):
            if len(region.extents) < 2:
                continue
            depth, room = region.extents[axis], region.buffer.shape[axis]
            if may_hold(subject, op, [ir.call("lt", depth, room)]):
                message = f"k is {ir.show(depth)}, and {region.buffer.name} holds {ir.show(room)}."
                yield at(codes.SHALLOW_PRODUCT, op, message)


def _label(subject: Subject) -> Iterator[Diagnostic]:
    gemms = [op for op, _ in subject.operations("gemm")] if subject.is_developer else []
    if not gemms:
        return
    label = labelled_unit(subject.kernel, subject.mode)
    if label is Unit.VECTOR:
        message = "a tile is in UB by name, so this kernel is labelled for the vector cores alone."
        yield at(codes.WRONG_UNIT, gemms[0], message)
    elif label is Unit.CUBE and needed_unit(subject.kernel) is Unit.MIXED:
        message = "a tile is in L0 by name, so this kernel is labelled for the cube core alone."
        yield at(codes.WRONG_UNIT, gemms[0], message, "warning")


CHECKS = (
    _accumulators,
    _filled_inputs,
    _persistent_mixes,
    _partial_loads,
    _offsets,
    _depths,
    _label,
)
