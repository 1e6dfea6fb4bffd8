"""Bottom-up rewriting that folds away whatever a change has made constant or empty.

A rule only has to say that `tune` is False. The branches, loops and handlers that depended on
it go here. Nothing is folded in code that no rule changed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Final

import libcst as cst

from tileops.port.rules import syntax
from tileops.port.rules.syntax import FALSE, TRUE, Node, is_literal, is_pure, truth

# One node, or the statements that take a statement's place.
Result = cst.CSTNode | Sequence[cst.CSTNode]
REMOVE: Final[Sequence[cst.CSTNode]] = ()

_EXITS = (cst.Return, cst.Raise, cst.Continue, cst.Break)
_FOLDS: dict[type, Callable[[Any], Result | None]] = {}


def rewrite(node: Node, change: Callable[[Any], Result | None]) -> Node:
    """Offer `change` every node under `node`, children first. It answers None to decline."""

    def visit(child: cst.CSTNode) -> Result:
        updated = map_children(child, visit)
        changed = change(updated) if syntax.is_node(updated) else None
        return updated if changed is None else changed

    return map_children(node, visit)  # type: ignore[return-value]


def map_children(node: cst.CSTNode, visit: Callable[[cst.CSTNode], Result]) -> Result:
    """`node` with each child replaced by what `visit` makes of it, then folded."""
    changes: dict[str, object] = {}
    for name in syntax.code_fields(type(node)):
        value = getattr(node, name)
        if type(value) in syntax.SEQUENCES:
            results = list(map(visit, value))
            if any(map(operator.is_not, results, value)):
                changes[name] = _join(value, results)
        elif syntax.is_node(value) and (result := visit(value)) is not value:
            changes[name] = result if syntax.is_node(result) else _else_branch(result, value)
    if not changes:
        return node
    if (vanished := _vanishes(node, changes)) is not None:
        return vanished
    return fold(node.with_changes(**changes))


def fold(node: cst.CSTNode) -> Result:
    folded = _FOLDS[type(node)](node) if type(node) in _FOLDS else None
    return node if folded is None else folded


def _vanishes(node: cst.CSTNode, changes: dict[str, Any]) -> Result | None:
    """Changes that would leave a node invalid, which libcst refuses to build."""
    if type(node) is cst.SimpleStatementLine and not changes["body"]:
        return REMOVE
    if type(node) is cst.Try and changes.get("handlers") == [] and not node.finalbody:
        after = changes.get("orelse", node.orelse)
        body = [*_lines(changes.get("body", node.body)), *(_lines(after.body) if after else ())]
        return _in_place_of(node, body)
    if type(node) is cst.Parameters and changes.get("kwonly_params") == []:
        if type(node.star_arg) is cst.ParamStar:
            changes["star_arg"] = cst.MaybeSentinel.DEFAULT
        if not node.star_kwarg and type(node.star_arg) is not cst.Param:
            params = list(changes.get("params", node.params))
            changes["params"] = syntax.close_list(params, node.kwonly_params)
    if type(node) is cst.Tuple and not node.lpar and len(changes.get("elements", "..")) < 2:
        changes |= {"lpar": [cst.LeftParen()], "rpar": [cst.RightParen()]}
    return None


def _join(before: Sequence[Any], results: list[Result]) -> list[cst.CSTNode]:
    kept: list[Any] = []
    spacing: Sequence[cst.EmptyLine] = ()
    for index, (old, result) in enumerate(zip(before, results, strict=True)):
        new = [result] if syntax.is_node(result) else list(result)  # type: ignore[arg-type]
        if not new:
            if kept:
                kept[-1] = syntax.hand_over_comma(kept[-1], old)
            if type(old) is not cst.Decorator:
                spacing = _detached(getattr(old, "leading_lines", ())) or spacing
            continue
        if hasattr(new[0], "leading_lines") and index and not results[index - 1]:
            new[0] = _respaced(new[0], spacing, first=not kept)
        kept += new
        spacing = ()
    return kept if results[-1] else syntax.close_list(kept, before)


def _detached(lines: Sequence[cst.EmptyLine]) -> Sequence[cst.EmptyLine]:
    """The lines above a statement, less the comment that touches it and so belongs to it."""
    blank = [index for index, line in enumerate(lines) if not line.comment]
    return lines[: blank[-1] + 1] if blank else ()


def _respaced(statement: Any, spacing: Sequence[cst.EmptyLine], first: bool) -> Any:
    """The statement after a removed one inherits the blank lines and headings above that."""
    lines = list(statement.leading_lines)
    if _detached(lines):
        spacing = spacing[:-1] if any(line.comment for line in spacing) else ()
    lines = [*spacing, *lines]
    while first and lines and not lines[0].comment:
        del lines[0]
    return statement.with_changes(leading_lines=lines)


def _else_branch(result: Any, old: cst.CSTNode) -> cst.CSTNode | None:
    """What an `elif` became when it was folded to its statements, or to none."""
    if not result or type(old) is not cst.If:
        return None
    if len(result) == 1 and type(result[0]) is cst.If:
        return result[0]
    return cst.Else(cst.IndentedBlock(result))


def _lines(block: cst.BaseSuite) -> list[Any]:
    if isinstance(block, cst.IndentedBlock):
        return list(block.body)
    return [cst.SimpleStatementLine(block.body)] if block.body else []  # type: ignore[arg-type]


def _in_place_of(old: Any, body: list[Any], keep_comment: bool = True) -> Result:
    if not body:
        return REMOVE
    above = old.leading_lines if keep_comment else _detached(old.leading_lines)
    return [body[0].with_changes(leading_lines=[*above, *body[0].leading_lines]), *body[1:]]


def _parenthesized_as(old: cst.BaseExpression, new: cst.BaseExpression) -> cst.BaseExpression:
    atoms = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.SimpleString, cst.Integer)
    if new.lpar or not old.lpar or isinstance(new, atoms):
        return new
    return new.with_changes(lpar=old.lpar, rpar=old.rpar)


def _folds(kind: type) -> Callable[[Callable[[Any], Result | None]], Any]:
    return lambda function: _FOLDS.setdefault(kind, function)


@_folds(cst.UnaryOperation)
def _not(node: cst.UnaryOperation) -> Result | None:
    if type(node.operator) is not cst.Not or not is_literal(node.expression):
        return None
    return FALSE if truth(node.expression) else TRUE


@_folds(cst.BooleanOperation)
def _and_or(node: cst.BooleanOperation) -> Result | None:
    decisive = type(node.operator) is cst.Or
    if is_literal(node.left):
        return _parenthesized_as(node, node.left if truth(node.left) is decisive else node.right)
    if syntax.dotted(node.right) not in ("True", "False"):
        return None
    if truth(node.right) is not decisive:
        return _parenthesized_as(node, node.left)
    return node.right if is_pure(node.left) else None


@_folds(cst.Comparison)
def _identity(node: cst.Comparison) -> Result | None:
    (first, *others), left = node.comparisons, node.left
    if others or not is_literal(left) or not is_literal(first.comparator):
        return None
    affirms = {cst.Is: True, cst.Equal: True, cst.IsNot: False, cst.NotEqual: False}
    if type(first.operator) not in affirms:
        return None
    same = left.value == first.comparator.value
    return TRUE if same is affirms[type(first.operator)] else FALSE


@_folds(cst.IfExp)
def _choice(node: cst.IfExp) -> Result | None:
    if not is_literal(node.test):
        return None
    return _parenthesized_as(node, node.body if truth(node.test) else node.orelse)


@_folds(cst.If)
def _branch(node: cst.If) -> Result | None:
    body, orelse = _lines(node.body), node.orelse
    if truth(node.test):
        return _in_place_of(node, body)
    if is_literal(node.test):
        if isinstance(orelse, cst.If):
            return orelse.with_changes(leading_lines=node.leading_lines)
        return _in_place_of(node, _lines(orelse.body) if orelse else [], keep_comment=False)
    if isinstance(orelse, cst.Else) and not _lines(orelse.body):
        return fold(node.with_changes(orelse=None))
    return REMOVE if not body and not orelse and is_pure(node.test) else None


@_folds(cst.For)
def _loop(node: cst.For) -> Result | None:
    body = [syntax.only(line) for line in _lines(node.body)]
    idle = all(
        type(line) is cst.Continue or (type(line) is cst.Assign and _binds_unused_name(line))
        for line in body
    )
    ends_idle = not body or type(body[-1]) is cst.Continue
    return REMOVE if idle and ends_idle and not node.orelse else None


def _binds_unused_name(line: cst.Assign) -> bool:
    return all(type(target) is cst.Name for target in syntax.targets(line))


@_folds(cst.With)
def _context(node: cst.With) -> Result | None:
    return None if _lines(node.body) else REMOVE


@_folds(cst.Try)
def _attempt(node: cst.Try) -> Result | None:
    if node.finalbody:
        return None
    body, after = _lines(node.body), _lines(node.orelse.body) if node.orelse else []
    if not body or all(_only_reraises(handler) for handler in node.handlers):
        return _in_place_of(node, [*body, *after], keep_comment=False)
    return None


def _only_reraises(handler: cst.ExceptHandler) -> bool:
    body = [syntax.only(line) for line in _lines(handler.body)]
    return len(body) == 1 and type(body[0]) is cst.Raise and body[0].exc is None


@_folds(cst.IndentedBlock)
def _block(node: cst.IndentedBlock) -> Result | None:
    for index, line in enumerate(node.body[:-1]):
        if type(syntax.only(line)) in _EXITS:
            return node.with_changes(body=node.body[: index + 1])
    return None


@_folds(cst.Assert)
def _assertion(node: cst.Assert) -> Result | None:
    return REMOVE if truth(node.test) else None
