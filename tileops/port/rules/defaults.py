"""What a kernel class's `default_config` gives its thread counts, as far as the source shows."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tileops.port.rules import classes
from tileops.port.source import trees
from tileops.port.source.library import Library
from tileops.port.source.module import Statement, dotted_name


def entries(node: ast.AST | None) -> dict[object, ast.expr] | None:
    """A dict display by its keys. None for anything else, or for one that spreads another."""
    if not isinstance(node, ast.Dict) or None in node.keys:
        return None
    return dict(zip(map(classes.constant, node.keys), node.values, strict=True))


def spelled_out(method: ast.FunctionDef, keys: Collection[str]) -> dict[str, set[str]] | None:
    """Each key's spellings, if every return is a dict that has all these keys."""
    spellings: dict[str, set[str]] = {key: set() for key in keys}
    for returned in _returns(method):
        given = entries(returned)
        if given is None or not given.keys() >= set(keys):
            return None
        for key in keys:
            spellings[key].add(ast.unparse(given[key]))
    return spellings


def numbers(
    library: Library, owner: Statement, function: ast.FunctionDef, key: str
) -> Iterator[int | None]:
    """What each return gives the key, looking into one helper. None is not a plain number."""
    local = classes.local_names(trees.walk(function))
    for returned in _returns(function):
        helper = None
        if isinstance(returned, ast.Call) and function is not owner.node:
            helper = library.resolve(owner.module, dotted_name(returned.func) or "?")
        if isinstance(helper, Statement) and isinstance(helper.node, ast.FunctionDef):
            yield from numbers(library, helper, helper.node, key)
            continue
        value = (entries(returned) or {}).get(key)
        if isinstance(value, ast.Name) and value.id not in local:
            definition = library.resolve(owner.module, value.id)
            value = getattr(getattr(definition, "node", None), "value", None)
        number = classes.constant(value)
        yield number if isinstance(number, int) else None


def _returns(function: ast.FunctionDef) -> Iterator[ast.expr | None]:
    return (node.value for node in trees.walk(function) if isinstance(node, ast.Return))
