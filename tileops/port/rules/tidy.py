"""Clear up after rules inside a function: locals that became constant, or lost their last use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import libcst as cst

from tileops.port.rules import syntax
from tileops.port.rules.rewriting import REMOVE, Result, rewrite


def tidy(before: cst.FunctionDef, after: cst.FunctionDef) -> cst.FunctionDef:
    """`after`, without what only the code removed from `before` needed."""
    old = None
    while True:
        new = _Locals(after)
        if not new.constants() and all(new.loads[name] for name in new.stores):
            return after
        old = old or _Locals(before)
        constants = {
            name: value for name, value in new.constants().items() if name not in old.constants()
        }
        orphans = {name for name in new.stores if old.loads[name] and not new.loads[name]}
        for group in new.unpacked:
            if group & orphans and not any(new.loads[name] for name in group):
                orphans |= group
        if not constants and not orphans:
            return after
        block = _inline(after.body, constants) if constants else _drop(after.body, orphans)
        if block is after.body:
            return after
        after = after.with_changes(body=block)


class _Locals:
    """How often a function, with its nested scopes, reads and binds each name."""

    def __init__(self, function: cst.FunctionDef) -> None:
        self.loads: Counter[str] = Counter()
        self.stores: Counter[str] = Counter()
        # Names that one assignment binds together.
        self.unpacked: list[set[str]] = []
        self._literals: dict[str, cst.Name] = {}
        self._shared = {param.name.value for param in syntax.find(function.params, cst.Param)}
        for node in syntax.walk(function.body):
            kind = type(node)
            if kind is cst.Name:
                self.loads[node.value] += 1  # type: ignore[attr-defined]
            elif kind in _BINDERS:
                self._bind(node)
        for name in self._shared:
            del self.stores[name]

    def _bind(self, node: cst.CSTNode) -> None:
        if isinstance(node, cst.Global | cst.Nonlocal):
            self._shared |= {item.name.value for item in node.names}
        elif isinstance(node, cst.Param):
            self._shared.add(node.name.value)
        elif isinstance(node, cst.Import | cst.ImportFrom):
            self.stores.update(map(_bound_by, _aliases(node)))
        elif isinstance(node, cst.FunctionDef):
            self.stores[node.name.value] += 1
        else:
            assigned = syntax.targets(node) or [node.target]  # type: ignore[attr-defined]
            names = [name for target in assigned for name in _plain_names(target)]
            self.stores.update(names)
            self.unpacked.append(set(names))
            if not isinstance(node, cst.AugAssign):
                self.loads.subtract(names)
            value = getattr(node, "value", None)
            if syntax.is_literal(value) and type(assigned[0]) is cst.Name:
                self._literals[names[0]] = value

    def constants(self) -> dict[str, cst.Name]:
        return {name: value for name, value in self._literals.items() if self.stores[name] == 1}


_BINDERS = frozenset(
    {cst.Assign, cst.AnnAssign, cst.AugAssign, cst.For, cst.CompFor, cst.NamedExpr}
    | {cst.Import, cst.ImportFrom, cst.FunctionDef, cst.Param, cst.Global, cst.Nonlocal}
)


def _plain_names(target: cst.CSTNode | None) -> Iterator[str]:
    if isinstance(target, cst.Name):
        yield target.value
    elif isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            yield from _plain_names(element.value)


def _aliases(node: cst.Import | cst.ImportFrom) -> list[cst.ImportAlias]:
    return [] if isinstance(node.names, cst.ImportStar) else list(node.names)


def _bound_by(alias: cst.ImportAlias) -> str:
    return alias.evaluated_alias or alias.evaluated_name.partition(".")[0]


def _inline(block: cst.BaseSuite, constants: dict[str, cst.Name]) -> cst.BaseSuite:
    def substitute(node: cst.CSTNode) -> Result | None:
        return constants.get(node.value) if type(node) is cst.Name else None

    return rewrite(_drop(block, set(constants)), substitute)


def _drop(block: cst.BaseSuite, names: set[str]) -> cst.BaseSuite:
    def unbind(node: cst.CSTNode) -> Result | None:
        if type(node) is cst.FunctionDef:
            return REMOVE if node.name.value in names and not node.decorators else None
        if type(node) is cst.Import or type(node) is cst.ImportFrom:
            unused = [alias for alias in _aliases(node) if _bound_by(alias) in names]
            if not unused:
                return None
            kept = syntax.without(_aliases(node), unused)
            return node.with_changes(names=kept) if kept else REMOVE
        if type(node) is not cst.Assign and type(node) is not cst.AnnAssign:
            return None
        bound = [set(_plain_names(target)) for target in syntax.targets(node)]
        if not all(group and group <= names for group in bound):
            return None
        return REMOVE if node.value is None or _is_query(node.value) else cst.Expr(node.value)

    return rewrite(block, unbind)


def _is_query(value: cst.BaseExpression) -> bool:
    """Only a bare call reads as a statement; arithmetic on results was there for its value."""
    return syntax.is_pure(value) or type(value) is not cst.Call
