"""`T.Parallel` loops that the fork vectorises wrongly or not at all, and scalar code."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.checks.liveness import tiles_read
from tileops.npuir.checks.subject import Site, Subject, at, passes
from tileops.npuir.loops import Nest, loads, uses

# Operators that are nodes of TVM's IR, and the four calls that the scalar path lowers.
_SCALAR_CALLS = frozenset(
    {*ir.build.ARITHMETIC, *ir.build.COMPARISONS, *ir.build.LOGICAL, "min", "max", "neg", "Select"}
    | {"exp", "exp2", "log", "log2"}
)


def _calls(tree: object, *names: str) -> list[ir.Call]:
    return [node for node in ir.walk(tree) if isinstance(node, ir.Call) and node.op in names]


def _vectorised(subject: Subject) -> Iterator[tuple[Nest, ir.Store, Site]]:
    for nest, site in subject.nests:
        if not nest.obstacle and isinstance(store := nest.body[0], ir.Store):
            yield nest, store, site


def _scalar_loops(subject: Subject) -> Iterator[Diagnostic]:
    for nest, site in subject.nests:
        if nest.obstacle and not any(isinstance(node, ir.TileOp) for node in nest.body):
            message = f"this T.Parallel is a scalar loop: {nest.obstacle}."
            yield at(codes.SCALAR_SPEED, site.statement, message)
    for op, _ in subject.operations("arange"):
        if len(op.attributes["strides"]) > 1:
            yield at(codes.SCALAR_SPEED, op, "a T.arange of several axes is a scalar loop.")


def _scalar_calls(subject: Subject) -> Iterator[Diagnostic]:
    vectorised = {site.statement for _, _, site in _vectorised(subject)}
    for site in subject.sites:
        if vectorised.intersection(site.around):
            continue
        own = [getattr(site.statement, part, None) for part in ("value", "condition", "operands")]
        for call in ir.walk(own):
            if not isinstance(call, ir.Call):
                continue
            integral_abs = call.op == "abs" and ir.dtypes.is_integer(call.dtype)
            bfloat = call.dtype == "bfloat16" and call.op != "Select"
            if bfloat or not (call.op in _SCALAR_CALLS or integral_abs):
                message = f"`{ir.show(call)}` has no scalar form."
                yield at(codes.UNLOWERED_CALL, site.statement, message)


def _mixed_expressions(subject: Subject) -> Iterator[Diagnostic]:
    for nest, _ in subject.nests:
        match nest.body:
            case (ir.Store(indices=indices, value=ir.Call(args=(_, _) as args) as value) as store,):
                plain = all(isinstance(index, ir.Var | ir.Const) for index in indices)
                varying = [arg for arg in args if uses(arg, nest.variables)]
                stuck = [arg for arg in varying if nest.scalar_part(arg) is not None]
                part = nest.scalar_part(value)
                if (
                    plain
                    and part is not value
                    and isinstance(part, ir.Call)
                    and len(stuck) < len(varying)
                ):
                    yield at(
                        codes.UNLOWERED_CALL, store, f"`{ir.show(part)}` is taken for a scalar."
                    )


def _as_variable(node: ir.Node) -> ir.Var | None:
    return ir.Var("element", node.dtype) if isinstance(node, ir.Load) else None


def _selects(subject: Subject) -> Iterator[Diagnostic]:
    for nest, store, site in _vectorised(subject):
        serial = {loop.var for loop in site.loops if passes(loop) != 1}
        for select in _calls(store.value, "select"):
            condition = select.args[0]
            if select is not store.value and uses(select, nest.variables):
                yield at(
                    codes.NESTED_SELECT, store, "T.if_then_else is inside a larger expression."
                )
            # A variable that only picks the element to test is not part of the test.
            tested = ir.rewrite(subject.resolved(condition), _as_variable)
            if used := serial & subject.sources(condition):
                message = f"the condition uses the loop variable {min(v.name for v in used)}."
                certain = uses(tested, serial) and uses(select, nest.variables)
                yield at(codes.LOOP_CONDITION, store, message, "error" if certain else "warning")
            for load in loads(condition):
                if len(nest.variables) > 1 and ir.static_shape(load.buffer.shape) == (1, 1):
                    message = f"the condition broadcasts the (1, 1) tile {load.buffer.name}."
                    yield at(codes.EMPTY_BROADCAST, store, message)


def _broadcast_offsets(subject: Subject) -> Iterator[Diagnostic]:
    for nest, store, _ in _vectorised(subject):
        for load in loads(store.value) if not isinstance(store.value, ir.Load) else ():
            varying = [index for index in load.indices if uses(index, nest.variables)]
            broadcast = len(varying) < len(nest.variables) or len(load.indices) < len(store.indices)
            if broadcast and any(not isinstance(index, ir.Var) for index in varying):
                yield at(codes.DROPPED_OFFSET, store, f"`{ir.show(load)}` is read from offset 0.")


def _shared_cells(subject: Subject) -> Iterator[Diagnostic]:
    for nest, _ in subject.nests:
        for position, store in enumerate(nest.body):
            if not isinstance(store, ir.Store):
                continue
            shared = uses(store.indices, nest.variables) != set(nest.variables)
            if shared and store.buffer in tiles_read(nest.body[position + 1 :]):
                message = f"several iterations share a cell of {store.buffer.name}."
                yield at(codes.SHARED_CELL, store, message)


def _guards(subject: Subject) -> Iterator[Diagnostic]:
    accumulators = subject.gemm_operands(2)
    for nest, _ in subject.nests if subject.is_developer else ():
        for branch in (node for node in ir.walk(nest.body) if isinstance(node, ir.If)):
            written = {
                tile for tile in ir.written_buffers(branch) if tile.scope.startswith("shared")
            }
            if read := accumulators & tiles_read(branch.condition):
                message = f"the condition reads the accumulator {min(tile.name for tile in read)}."
                yield at(codes.GUARDED_WRITE, branch, message)
            elif written and not branch.otherwise:
                inputs = written & subject.gemm_operands(0, 1)
                message = f"the write to {min(tile.name for tile in inputs or written)} is guarded."
                yield at(codes.GUARDED_WRITE, branch, message, "error" if inputs else "warning")


def _pipelined_conditions(subject: Subject) -> Iterator[Diagnostic]:
    for site in subject.sites if subject.is_developer else ():
        if not any(loop.kind == "pipelined" for loop in site.loops):
            continue
        statement = site.statement
        if any(isinstance(outer, ir.Parallel) for outer in site.around):
            own = [getattr(statement, part, None) for part in ("value", "condition")]
            if _calls(own, "select", "bitwise_and"):
                message = "a select or `&` is under T.Pipelined."
                yield at(codes.LOOP_CONDITION, statement, message, "warning")
        elif isinstance(statement, ir.If):
            message = "a run-time `if` is under T.Pipelined."
            yield at(codes.LOOP_CONDITION, statement, message, "warning")


CHECKS = (
    _scalar_loops,
    _scalar_calls,
    _mixed_expressions,
    _selects,
    _broadcast_offsets,
    _shared_cells,
    _guards,
    _pipelined_conditions,
)
