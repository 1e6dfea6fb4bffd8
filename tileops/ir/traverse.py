"""Walking and rewriting."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from . import build
from .nodes import Buffer, Call, Cast, Const, Load, Location, Node, Region, Stmt, Store, TileOp, Var

Tree = TypeVar("Tree")

_LEAVES, _SEQUENCES = (Const, Var, Buffer), (tuple, list)


def _fields(node: Any) -> dict[str, Any]:
    # A buffer is a leaf: it keeps its identity whatever happens to the sizes in its shape.
    return {} if isinstance(node, Buffer) else vars(node)


def walk(tree: object) -> Iterator[Node]:
    """Every node in a node or a body, parents first, in source order."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            # This is the hottest loop of every analysis, so it passes leaves by.
            if not isinstance(item, _LEAVES):
                pending.extend(reversed(vars(item).values()))
        elif isinstance(item, _SEQUENCES):
            pending.extend(reversed(item))
        elif isinstance(item, dict):
            pending.extend(reversed(item.values()))


def rewrite(tree: Tree, rule: Callable[[Node], Any]) -> Tree:
    """Apply `rule` to each node, children first.

    The rule returns None to keep the node, or its replacement. A statement may be replaced by a
    list or a tuple of statements, which is spliced into its body.
    """

    def visit(item: Any) -> Any:
        if isinstance(item, Node):
            old = _fields(item)
            changed = {
                name: new for name, child in old.items() if (new := visit(child)) is not child
            }
            node = dataclasses.replace(item, **changed) if changed else item  # type: ignore[type-var]
            replacement = rule(node)
            return node if replacement is None else replacement
        if isinstance(item, tuple | list):
            parts: list[Any] = []
            for child in item:
                new = visit(child)
                spliced = isinstance(child, Node) and isinstance(new, tuple | list)
                parts.extend(new if spliced else (new,))
            same = len(parts) == len(item) and all(a is b for a, b in zip(parts, item, strict=True))
            return item if same else tuple(parts)
        if isinstance(item, dict):
            entries = {key: visit(child) for key, child in item.items()}
            return item if all(entries[key] is item[key] for key in item) else entries
        return item

    return visit(tree)


def substitute(tree: Tree, replacements: Mapping[Any, Node]) -> Tree:
    """Replace variables, buffers or whole expressions, and fold what becomes constant."""

    def rule(node: Node) -> Node | None:
        if node in replacements:
            return replacements[node]
        if isinstance(node, Call) and node.op in build.OPERATORS and node.op != "reinterpret":
            return build.call(node.op, *node.args)
        return build.cast(node.value, node.dtype) if isinstance(node, Cast) else None

    return rewrite(tree, rule)


def locations(tree: object) -> list[Location]:
    """Each statement's, in order. Those of two kernels that print alike correspond."""
    return [node.location for node in walk(tree) if isinstance(node, Stmt)]


def owner(buffer: Buffer) -> Buffer:
    """The buffer that holds the bytes of a view."""
    return buffer if buffer.base is None else owner(buffer.base)


def read_buffers(tree: object) -> set[Buffer]:
    """The owners of all the memory that `tree` loads, or gives to an operation as a source."""
    read = set()
    for node in walk(tree):
        if isinstance(node, Load):
            read.add(owner(node.buffer))
        elif isinstance(node, TileOp):
            sources = (each for at, each in enumerate(node.operands) if at not in node.written)
            read.update(owner(source.buffer) for source in sources if isinstance(source, Region))
    return read


def written_buffers(tree: object) -> set[Buffer]:
    """The owners of all the memory that `tree` may write."""
    written = set()
    for node in walk(tree):
        if isinstance(node, Store):
            written.add(owner(node.buffer))
        elif isinstance(node, TileOp):
            targets = (node.operands[position] for position in node.written)
            written.update(owner(target.buffer) for target in targets if isinstance(target, Region))
    return written
