"""Dtypes and shapes of operands, against the dialect table."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.casts import CASTS, DTYPES, SIGNED, cast_route
from tileops.npuir.checks.subject import VECTOR_FORMS, Subject, at, is_global, regions
from tileops.npuir.schema import Form, Support
from tileops.npuir.shapes import aligned_shape, effective_operands, ignored_slices, squeezed
from tileops.npuir.table import ACCUMULATORS, BINARY, OPERATIONS

# The one operand whose dtype is not that of the others, and the dtype that it has.
_ODD_OPERAND = {"vcmp": (2, "bool"), "vselect": (0, "bool"), "gather": (2, "int32")}
_CONVERTING = ("vcast", "copy", "store_fixpipe", "gemm", "reduce")
_SIGN_BLIND = {"vadd", "vsub", "vmul", "vand", "vor", "vxor", "vnot", "vshl", "vselect"}


def variant(op: ir.TileOp) -> str:
    """The key of the row's `variants` that this call falls under."""
    if op.op in ("vshl", "vshr"):
        count = op.operands[1]
        return "scalar" if isinstance(count, ir.Expr) or _is_element(count) else ""
    if op.op == "cumsum":
        return "last" if op.attributes["dim"] == len(regions(op)[0].extents) - 1 else ""
    return op.attributes.get("cmp_mod") or op.attributes.get("reduce_mode") or ""


def _is_element(region: ir.Region) -> bool:
    return all(ir.as_int(extent) == 1 for extent in region.extents)


def _buffers(subject: Subject) -> Iterator[Diagnostic]:
    declared: list[tuple[ir.Buffer | ir.Var, ir.Stmt]]
    declared = [(param, subject.kernel) for param in subject.kernel.params]
    allocations = (site.statement for site in subject.sites)
    declared += [(line.buffer, line) for line in allocations if isinstance(line, ir.Allocate)]
    for node, statement in declared:
        if SIGNED.get(node.dtype, node.dtype) not in DTYPES:
            yield at(codes.ILLEGAL_DTYPE, statement, f"the chip has no {node.dtype} ({node.name}).")
        elif isinstance(node, ir.Buffer) and (node.scope, node.dtype) == ("global", "bool"):
            message = f"{node.name} is bool, which exists only on chip; store it as int8."
            yield at(codes.ILLEGAL_DTYPE, statement, message)


def _dtypes(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations():
        row = OPERATIONS[op.op]
        dtypes = {
            position: operand.buffer.dtype
            for position, operand in enumerate(op.operands)
            if isinstance(operand, ir.Region)
        }
        if row.form is Form.CONTROL:
            continue
        if op.op in _ODD_OPERAND:
            position, wanted = _ODD_OPERAND[op.op]
            if (given := dtypes.pop(position)) != wanted:
                name = row.operands[position].name
                yield at(codes.ILLEGAL_DTYPE, op, f"T.{op.op}: {name} is {given}, not {wanted}.")
        first, *others = dict.fromkeys(dtypes.values())
        if others and op.op not in _CONVERTING:
            yield at(codes.ILLEGAL_DTYPE, op, f"T.{op.op} mixes {first} and {others[0]}.")
        match row.support(first, variant(op)):
            case Support.ILLEGAL:
                yield at(codes.ILLEGAL_DTYPE, op, f"T.{op.op} has no {first} form.")
            case Support.SCALAR_LOOP:
                yield at(codes.SCALAR_SPEED, op, f"this T.{op.op} on {first} is a scalar loop.")
            case Support.WIDENED:
                yield at(codes.FRAGILE_DTYPE, op, f"T.{op.op} on {first} relies on hidden casts.")
        numeric = row.form in (Form.ELEMENTWISE, Form.REDUCTION) and op.op not in _SIGN_BLIND
        if numeric and (unsigned := SIGNED.keys() & {first, *others}):
            yield at(codes.FRAGILE_DTYPE, op, f"T.{op.op} takes {min(unsigned)} as signed.")


def _conversions(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations(*_CONVERTING):
        dtypes = [region.buffer.dtype for region in regions(op)]
        source, result = (SIGNED.get(dtype, dtype) for dtype in (dtypes[0], dtypes[-1]))
        mode = op.attributes.get("round_mode", "rint")
        if op.op == "gemm":
            # A float16 accumulator has a finding of its own.
            legal = (*ACCUMULATORS.get(source, (result,)), "float16")
            if dtypes[1] != source or result not in legal:
                message = f"T.gemm cannot multiply {source} by {dtypes[1]} into {result}."
                yield at(codes.ILLEGAL_DTYPE, op, message)
        elif op.op == "reduce":
            # The fork widens a bfloat16 source itself.
            if source != result and (source, result) != ("bfloat16", "float32"):
                yield at(codes.REDUCE_DTYPE, op, f"{source} is reduced into {result}.")
        elif (source != result or op.op == "vcast") and {source, result} <= set(DTYPES):
            quantises = (source, result) == ("int32", "int8") and op.op == "store_fixpipe"
            if mode not in CASTS.get((source, result), ()) and not quantises:
                yield at(codes.ILLEGAL_DTYPE, op, _no_cast(source, result, mode))


def _no_cast(source: str, result: str, mode: str) -> str:
    if modes := CASTS.get((source, result)):
        return f"{source} to {result} rounds by {', '.join(modes)}, not by {mode}."
    route = cast_route(source, result)
    hint = f"; go through {', '.join(route[:-1])}" if route and route[:-1] else ""
    return f"there is no cast from {source} to {result}{hint}."


def _is_in_l1(subject: Subject, tile: ir.Buffer) -> bool:
    return not subject.is_developer and tile.scope == "shared.dyn"


def _converts_on_the_way(copy: ir.TileOp) -> bool:
    source, destination = (region.buffer for region in regions(copy))
    return source.dtype != destination.dtype and source.scope != "wmma.accumulator"


def _placement(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations():
        outside = [region.buffer.name for region in regions(op) if is_global(region)]
        form = OPERATIONS[op.op].form
        if form is Form.MOVE and len(outside) == 2:
            yield at(codes.NOT_IN_DIALECT, op, f"T.{op.op} cannot go from global memory to itself.")
        elif op.op == "copy" and all(_is_in_l1(subject, side.buffer) for side in regions(op)):
            yield at(codes.NOT_IN_DIALECT, op, "T.copy cannot go from L1 to L1.")
        elif op.op == "copy" and not subject.is_developer and _converts_on_the_way(op):
            message = "in Expert mode only a copy out of L0C changes the dtype; use T.vcast."
            yield at(codes.NOT_IN_DIALECT, op, message)
        elif op.op == "atomic_add" and not is_global(regions(op)[0]):
            yield at(codes.NOT_IN_DIALECT, op, "T.atomic_add adds into global memory only.")
        elif form in (*VECTOR_FORMS, Form.CUBE):
            for region in filter(is_global, regions(op)):
                if region.form != "point" or region is not op.operands[op.op != "vbrc"]:
                    message = f"T.{op.op} works on chip, and {region.buffer.name} is global."
                    yield at(codes.NOT_IN_DIALECT, op, message)


def _slices(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations():
        for region in ignored_slices(op, subject.mode).values():
            yield at(codes.IGNORED_SLICE, op, f"T.{op.op} uses all of {region.buffer.name}.")
        if not subject.is_developer or op.op not in BINARY:
            continue
        inputs = [operand for operand in op.operands[:2] if isinstance(operand, ir.Region)]
        tiles = [region for region in inputs if not _is_element(region)]
        unequal = len({len(region.extents) for region in tiles}) > 1
        for region in tiles:
            moving = unequal and ir.static_shape(region.starts) is None
            if moving or ir.static_shape(region.extents) is None:
                yield at(codes.DYNAMIC_SLICE, op, f"`{ir.show(region)}` is not a static slice.")
                break
        else:
            if unequal:
                yield at(codes.ILLEGAL_SHAPE, op, f"T.{op.op}: A and B differ in rank.")


def _shapes(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations():
        operands = effective_operands(op, subject.mode)
        extents = [operand.extents for operand in operands if isinstance(operand, ir.Region)]
        shapes = [shape for each in extents if (shape := ir.static_shape(each)) is not None]
        if len(shapes) == len(extents) > 1 and not _fit(op, shapes):
            listed = ", ".join(str(list(shape)) for shape in shapes)
            yield at(codes.ILLEGAL_SHAPE, op, f"T.{op.op} cannot take the shapes {listed}.")
        elif op.op == "vbrc" and len(shapes) == 2 and shapes[0] == shapes[1]:
            yield at(codes.EMPTY_BROADCAST, op, "T.vbrc has no axis to repeat.")


def _fit(op: ir.TileOp, shapes: list[tuple[int, ...]]) -> bool:
    *inputs, result = shapes
    match op.op:
        case "reduce":
            dims = op.attributes["dims"]
            return result == tuple(1 if axis in dims else n for axis, n in enumerate(inputs[0]))
        case "reshape":
            return math.prod(inputs[0]) == math.prod(result)
        case "vselect" | "cumsum":
            return len(set(map(squeezed, shapes))) == 1
        case "vcast" | "vbrc" if len(inputs[0]) != len(result):
            return op.op == "vbrc" and regions(op)[0].form == "point"
        case "gemm":
            (m, k), (depth, n), total = ((1, *shape)[-2:] for shape in shapes)
            m, k = (k, m) if op.attributes["a_transpose"] else (m, k)
            depth, n = (n, depth) if op.attributes["b_transpose"] else (depth, n)
            return k == depth and total == (m, n)
    broadcasts = OPERATIONS[op.op].form in (Form.ELEMENTWISE, Form.FILL)
    return not broadcasts or all(aligned_shape(shape, result) is not None for shape in inputs)


CHECKS = (_buffers, _dtypes, _conversions, _placement, _slices, _shapes)
