"""Small, fast helpers over libcst trees.

libcst's own visitors rebuild and validate every node, whitespace included. Rules change a few
nodes in a thousand, so these walk only the fields that hold code.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard, TypeVar

import libcst as cst
from libcst._nodes.internal import CodegenState

Node = TypeVar("Node", bound=cst.CSTNode)
Item = TypeVar("Item", bound=cst.CSTNode)

TRUE, FALSE = cst.Name("True"), cst.Name("False")
BLANK = cst.EmptyLine(indent=False)
SEQUENCES = (list, tuple)

_LITERALS = {"True": True, "False": False, "None": None}
_CODE_FIELDS = frozenset(
    """annotation args asname bases body cases cause comparator comparisons decorator decorators
    default elements elt exc expression finalbody for_in func guard handlers ifs inner_for_in item
    items iter key keywords kwonly_params left lower msg orelse params parts posonly_params returns
    right slice star_arg star_kwarg step subject target targets test type upper value""".split()  # noqa: SIM905
)
# Calls that only compute a value, so that dropping one with its result loses nothing.
_QUERIES = frozenset(
    """all any bool dict float get get_closest_marker defaultdict get_device_backend
    getattr hasattr int is_device_tensor isinstance items len list max min range set sm_version
    sorted str sum tuple type""".split()  # noqa: SIM905
)


@functools.cache
def code_fields(kind: type) -> tuple[str, ...]:
    """The fields of a node type that hold code, in source order as far as statements go."""
    fields = (field for field in dataclasses.fields(kind) if field.type is not str)
    return tuple(field.name for field in fields if field.name in _CODE_FIELDS)


def is_node(value: object) -> TypeGuard[cst.CSTNode]:
    return hasattr(value, "_codegen")  # isinstance() on an abstract base is several times slower.


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    found: list[cst.CSTNode] = []
    for name in code_fields(type(node)):
        value = getattr(node, name)
        if type(value) in SEQUENCES:
            found += value
        elif is_node(value):
            found.append(value)
    return found


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and the code under it, parents first. Attribute and keyword names are not code."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending += reversed(children(current))


def find(node: cst.CSTNode, kind: type[Node]) -> Iterator[Node]:
    return (inner for inner in walk(node) if type(inner) is kind)  # type: ignore[misc]


class _Printer(CodegenState):
    """libcst's own starts a generator for each node, which is half of the time that it takes."""

    _NOTHING = contextlib.nullcontext()

    def record_syntactic_position(self, *_node: Any, **_ends: Any) -> Any:
        return self._NOTHING


def code(node: cst.CSTNode) -> str:
    if type(node) is cst.SimpleString and not node.lpar:
        return node.value  # Several rules read every string.
    printer = _Printer(getattr(node, "default_indent", "    "), "\n")
    node._codegen(printer)
    return "".join(printer.tokens)


@functools.cache
def expression(text: str) -> cst.BaseExpression:
    return cst.parse_expression(text)


def statements(text: str) -> list[cst.BaseStatement]:
    """Parse indented source. Blank lines and comments stay with the statement below them."""
    parsed: Sequence[Any] = cst.parse_module("pass\n" + textwrap.dedent(text)).body[1:]
    return [
        statement.with_changes(
            leading_lines=[line if line.comment else BLANK for line in statement.leading_lines]
        )
        for statement in parsed
    ]


def dotted(node: cst.CSTNode | None) -> str:
    """`a.b.c` for an attribute chain that starts at a name, else the empty string."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def last_name(node: cst.CSTNode | None) -> str:
    """The name that an expression ends in: `c` for `c` and for `a().b.c`."""
    if type(node) is cst.Attribute:
        return node.attr.value
    return node.value if type(node) is cst.Name else ""


def string(node: cst.CSTNode | None) -> str | None:
    """The value of a plain string literal."""
    if type(node) is cst.SimpleString or type(node) is cst.ConcatenatedString:
        value = node.evaluated_value
        return value if isinstance(value, str) else None
    return None


def is_literal(node: cst.CSTNode | None) -> TypeGuard[cst.Name]:
    """Whether `node` is True, False or None."""
    return type(node) is cst.Name and node.value in _LITERALS


def truth(node: cst.CSTNode | None) -> bool | None:
    """The truth of True, False or None. Unknown for anything else."""
    return bool(_LITERALS[node.value]) if is_literal(node) else None


def is_pure(node: cst.CSTNode) -> bool:
    callees = (last_name(call.func) for call in find(node, cst.Call))
    return all(name in _QUERIES or name.endswith("device_capability") for name in callees)


def positional(call: cst.Call) -> list[cst.Arg]:
    return [arg for arg in call.args if arg.keyword is None and arg.star != "**"]


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if last_name(arg.keyword) == name), None)


def only(statement: cst.CSTNode) -> cst.CSTNode:
    """The small statement of a line that holds one. Any other statement stands for itself."""
    if type(statement) is cst.SimpleStatementLine and len(statement.body) == 1:
        return statement.body[0]
    return statement


def is_docstring(statement: cst.CSTNode) -> bool:
    inner = only(statement)
    return type(inner) is cst.Expr and string(inner.value) is not None


def targets(statement: cst.CSTNode) -> list[cst.BaseExpression]:
    """What an assignment assigns to."""
    if type(statement) is cst.Assign:
        return [target.target for target in statement.targets]
    if type(statement) is cst.AnnAssign or type(statement) is cst.AugAssign:
        return [statement.target]
    return []


def member_name(statement: cst.CSTNode) -> str:
    """The name that a method, or an assignment in a class body, defines."""
    if type(statement) is cst.FunctionDef:
        return statement.name.value
    assigned = targets(only(statement))
    return dotted(assigned[0]) if len(assigned) == 1 else ""


def with_body(node: Node, body: Sequence[cst.CSTNode]) -> Node:
    """A compound statement with other statements in its block."""
    return node.with_changes(body=node.body.with_changes(body=body))  # type: ignore[attr-defined]


def close_list(kept: list[Item], before: Sequence[Any]) -> list[Item]:
    """End a comma-separated list that lost items in the way that it ended before."""
    if not kept or not hasattr(before[-1], "comma"):
        return kept
    endings = ("comma", "whitespace_after_arg", "whitespace_after_param")
    changes = {
        name: getattr(before[-1], name)
        for name in endings
        if hasattr(before[-1], name) and hasattr(kept[-1], name)
    }
    own, closing = kept[-1].comma, changes["comma"]  # type: ignore[attr-defined]
    if _line_end(own) and _line_end(closing):
        # A comment at the end of a line is about the item on that line.
        space = closing.whitespace_after.with_changes(first_line=_line_end(own))
        changes["comma"] = closing.with_changes(whitespace_after=space)
    return [*kept[:-1], kept[-1].with_changes(**changes)]


def hand_over_comma(previous: Item, removed: Any) -> Item:
    """Keep the line break that followed a removed item, and the comments on what comes next."""
    own, lost = getattr(previous, "comma", None), getattr(removed, "comma", None)
    if not isinstance(own, cst.Comma) or not isinstance(lost, cst.Comma) or not _line_end(lost):
        return previous
    space = lost.whitespace_after.with_changes(
        first_line=_line_end(own) or cst.TrailingWhitespace()
    )
    return previous.with_changes(comma=own.with_changes(whitespace_after=space))


def without(items: Sequence[Item], unwanted: Sequence[cst.CSTNode]) -> list[Item]:
    """A comma-separated list less some of its items."""
    kept: list[Item] = []
    for item in items:
        if item not in unwanted:
            kept.append(item)
        elif kept:
            kept[-1] = hand_over_comma(kept[-1], item)
    return close_list(kept, items) if items and items[-1] in unwanted else kept


def _line_end(comma: object) -> cst.TrailingWhitespace | None:
    return getattr(getattr(comma, "whitespace_after", None), "first_line", None)
