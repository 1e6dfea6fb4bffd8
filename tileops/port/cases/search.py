"""A search by words for the tests that may be an operator's, so that few need to be traced."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import cache, cached_property, partial

from tileops.port.resolve import Resolver
from tileops.port.rules.objections import LISTINGS
from tileops.port.source.layout import is_case_module
from tileops.port.source.library import Library
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable


class Search:
    def __init__(self, library: Library, resolver: Resolver) -> None:
        self._library, self._resolver = library, resolver
        self._clues = cache(self._find_clues)
        self._words = cache(self._words_with_helpers)
        self._neighbours = cache(_words_behind)

    @cached_property
    def files(self) -> list[str]:
        """The names of all the library's test modules."""
        return [name for name in self._test_code if name.rpartition(".")[2].startswith("test_")]

    def files_for(self, op: str) -> list[str]:
        return [name for name in self.files if self._may_test(op, self._library.words(name))]

    def may_test(self, op: str, statement: Statement) -> bool:
        return self._may_test(op, self._words(statement))

    def _may_test(self, op: str, words: Set[str]) -> bool:
        names, packages = self._clues(op)
        return bool(names & words or (packages & words and LISTINGS & words))

    def _find_clues(self, op: str) -> tuple[set[str], set[str]]:
        """The names of an operator's code, and of the package that a test may go through."""
        names = {name for statement in self._resolver.own_code(op) for name in statement.binds}
        # A file may leave it to another's helpers to name the operator.
        helpers = (name for name in self._test_code if op in self._library.words(name))
        names.update(name.rpartition(".")[2] for name in helpers)
        return names, set(self._resolver.op_class(op).module.name.split(".")[1:3][-1:])

    @cached_property
    def _test_code(self) -> list[str]:
        return [n for n in self._library.files if n.startswith("tests.") and is_case_module(n)]

    def _words_with_helpers(self, test: Statement) -> set[str]:
        """The words of a statement, of what it names in its file, and of the origins of those."""
        roots = [test.name, *" ".join(test.module.star_imports).split(".")]
        return set(reachable(roots, partial(self._neighbours, test.module)))


def _words_behind(module: Module, name: str) -> set[str]:
    texts = [statement.text for statement in module.definitions.get(name, ())]
    return set(re.findall(r"\w+", " ".join([*texts, module.imports.get(name, "")])))
