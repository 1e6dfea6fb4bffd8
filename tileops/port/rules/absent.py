"""The kernels that a ported operator no longer chooses, by the words that stand for them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache

from tileops.port.rules import classes
from tileops.port.rules.engine import Adapter
from tileops.port.rules.portability import PORTABLE_ARCH, Kernels
from tileops.port.source import trees
from tileops.port.source.layout import role_of
from tileops.port.source.module import Statement

# A class, and a key that a class is filed under.
_WORDS = {"kernel": rb"\nclass (\w+)", "op": rb"""["'](\w+)["'](?::|\] =)\s*[A-Z]"""}


class Absent:
    """A word is the name of a kernel class, or its key in an op's table."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._library = adapter, adapter.library
        self.is_replaced = cache(self._is_replaced)
        self.needs_hopper = cache(self._needs_hopper)
        # A search of the bytes spares parsing the library for every other word in a test.
        self._candidates = {
            word.decode()
            for name in self._library.files
            if (pattern := _WORDS.get(role_of(name)))
            for word in re.findall(pattern, self._library.raw(name))
        }

    def _is_replaced(self, word: str) -> bool:
        """Whether op code used the kernel before the port, and no longer does."""
        is_offered = False
        for user in self._users(word):
            adapted = self._adapter.adapt(user)
            text = adapted.text
            is_changed = any(edit.code in ("C3", "C4") for edit in adapted.edits)
            if not is_changed or (word in text and _offers(trees.walk(ast.parse(text)), word)):
                return False
            is_offered = True
        return is_offered

    def _needs_hopper(self, word: str) -> bool:
        """Whether the kernel stays in an op's table, but refuses every other device."""
        kernels, user = self._adapter.analysis(Kernels), next(self._users(word), None)
        return any(
            PORTABLE_ARCH not in (kernels.ported_archs(kernel) or [PORTABLE_ARCH])
            for table in (kernels.tables(user.module).values() if user else ())
            for key, kernel in table.kernels.items()
            if word in (key, kernel.name) and key not in table.replaced
        )

    def _users(self, word: str) -> Iterator[Statement]:
        modules = self._library.modules("op", mentioning=word) if word in self._candidates else ()
        statements = (statement for module in modules for statement in module.statements)
        return (s for s in statements if word in s.text and _offers(s.nodes, word))


def _offers(nodes: list[ast.AST], word: str) -> bool:
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == word:
            return True
        if isinstance(node, ast.Subscript) and classes.constant(node.slice) == word:
            return True
        if isinstance(node, ast.Dict) and word in map(classes.constant, node.keys):
            return True
    return False
