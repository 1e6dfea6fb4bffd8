"""Operations whose result is not the one that their name suggests."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.checks.subject import Subject, at, regions
from tileops.npuir.loops import uses

_INEXACT = {
    "vrsqrt": codes.INEXACT_RSQRT,
    "verf": codes.INEXACT_ERF,
    "vsin": codes.INEXACT_SINE,
    "vcos": codes.INEXACT_SINE,
    "vtanh": codes.INEXACT_TANH,
}
_ROUNDING = ("vadd", "vsub", "vmul", "vdiv", "vexp", "vln", "vsqrt", "vrec", "vsigmoid")


def _to_integer(source: str, result: str) -> bool:
    return ir.dtypes.is_float(source) and ir.dtypes.is_integer(result)


def _approximations(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations(*_INEXACT):
        yield at(_INEXACT[op.op], op, f"T.{op.op} is a coarse approximation.", "warning")


def _casts(subject: Subject) -> Iterator[Diagnostic]:
    for op, _ in subject.operations("vcast", "copy"):
        source, result = (region.buffer.dtype for region in regions(op))
        if op.op == "vcast" and not op.attributes.get("by_default"):
            continue
        if _to_integer(source, result):
            yield at(codes.ROUNDING_CAST, op, f"T.{op.op} rounds {source} to the nearest {result}.")
        elif op.op == "vcast" and source == result == "float32":
            yield at(codes.IDENTITY_CAST, op, "this T.vcast rounds to whole numbers.")


def _vectorised_calls(subject: Subject) -> Iterator[Diagnostic]:
    for nest, _ in subject.nests:
        for node in () if nest.obstacle else ir.walk(nest.body):
            if not isinstance(node, ir.Call | ir.Cast) or not uses(node, nest.variables):
                continue
            if isinstance(node, ir.Call) and node.op == "rsqrt":
                yield at(codes.INEXACT_RSQRT, nest.body[0], "T.rsqrt is a coarse approximation.")
            elif isinstance(node, ir.Cast) and _to_integer(node.value.dtype, node.dtype):
                yield at(codes.ROUNDING_CAST, nest.body[0], f"`{ir.show(node)}` rounds to nearest.")


def _self_comparisons(subject: Subject) -> Iterator[Diagnostic]:
    for site in subject.sites:
        statement = site.statement
        own = [getattr(statement, part, None) for part in ("value", "condition")]
        pairs = [n.args for n in ir.walk(own) if isinstance(n, ir.Call) and n.op == "ne"]
        if isinstance(statement, ir.TileOp) and statement.attributes.get("cmp_mod") == "ne":
            pairs.append(statement.operands[:2])  # type: ignore[arg-type]
        for left, right in pairs:
            if left == right and ir.dtypes.is_float(getattr(left, "buffer", left).dtype):
                yield at(
                    codes.SELF_COMPARISON,
                    statement,
                    f"`{ir.show(left)}` never differs from itself.",
                )


def _absolute_reductions(subject: Subject) -> Iterator[Diagnostic]:
    pending = None
    for op, _ in subject.operations("vabs", "reduce"):
        if op.op == "reduce" and pending in subject.live_after[op]:
            message = f"{regions(op)[0].buffer.name} has lost its signs, and is read again."
            yield at(codes.SIGNS_LOST, op, message)
        pending = regions(op)[0].buffer if op.attributes.get("implicit") else None


def _half_chains(subject: Subject) -> Iterator[Diagnostic]:
    rounded: set[ir.Buffer] = set()
    for op, _ in subject.operations():
        written = ir.written_buffers(op)
        if op.op not in _ROUNDING or regions(op)[-1].buffer.dtype != "float16":
            rounded -= written
            continue
        if earlier := [r.buffer.name for r in regions(op)[:-1] if r.buffer in rounded]:
            yield at(codes.HALF_CHAIN, op, f"{earlier[0]} was already rounded to float16.")
            return
        rounded |= written


CHECKS = (
    _approximations,
    _casts,
    _vectorised_calls,
    _self_comparisons,
    _absolute_reductions,
    _half_chains,
)
