"""Evaluates once what a statement repeats, as the GPU's compiler would."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

from tileops import ir

_LAZY = ("select", "and", "or")


@functools.lru_cache(maxsize=256)
def shared(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, _hoisted)


def _hoisted(node: ir.Node) -> list[ir.Stmt] | None:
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
