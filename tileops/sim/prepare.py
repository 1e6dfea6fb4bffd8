"""Rewrites that change no result, and leave the interpreter less to do."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

from tileops import ir

from .plan import is_independent

_LAZY = ("select", "and", "or")


@functools.lru_cache(maxsize=256)
def prepared(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, lambda node: _merged(node) or _hoisted(node))


def _merged(node: ir.Node) -> ir.Stmt | None:
    """A serial loop over the rows of tiles joins the parallel loop inside it."""
    match node:
        case ir.For(var, ir.Const(0), ir.Const() as rows, (ir.Parallel() as inner,)):
            buffers = (each for each in ir.walk(inner) if isinstance(each, ir.Buffer))
            if (
                all(buffer.scope in ("shared", "fragment") for buffer in buffers)
                and ir.static_shape(inner.extents) is not None
                and is_independent(replace(node, body=inner.body), inner.vars)
            ):
                return replace(inner, vars=(var, *inner.vars), extents=(rows, *inner.extents))
    return None


def _hoisted(node: ir.Node) -> list[ir.Stmt] | None:
    """Evaluate once what a statement repeats, as the GPU's compiler does."""
    if not isinstance(node, ir.Store | ir.Let):
        return None
    uses: Counter[ir.Expr] = Counter()
    certain: set[ir.Expr] = set()

    def visit(part: ir.Expr, always: bool) -> None:
        uses[part] += 1
        if uses[part] > 1 and (part in certain or not always):
            return
        if always:
            certain.add(part)
        for position, child in enumerate(_operands(part)):
            skippable = position > 0 and isinstance(part, ir.Call) and part.op in _LAZY
            visit(child, always and not skippable)

    visit(node.value, True)
    bindings: list[ir.Stmt] = []

    @functools.cache
    def rebuilt(part: ir.Expr) -> ir.Expr:
        new: ir.Expr = part
        if isinstance(part, ir.Call):
            new = replace(part, args=tuple(map(rebuilt, part.args)))
        elif isinstance(part, ir.Cast):
            new = replace(part, value=rebuilt(part.value))
        if uses[part] == 1 or isinstance(part, ir.Const | ir.Var):
            return new
        # A load must not move out from under the condition that guards it.
        if part not in certain and any(isinstance(each, ir.Load) for each in ir.walk(new)):
            return new
        var = ir.Var("common", part.dtype)
        bindings.append(ir.Let(var, new, location=node.location))
        return var

    value = rebuilt(node.value)
    return [*bindings, replace(node, value=value)] if bindings else None


def _operands(part: ir.Expr) -> tuple[ir.Expr, ...]:
    if isinstance(part, ir.Call):
        return part.args
    return (part.value,) if isinstance(part, ir.Cast) else ()
