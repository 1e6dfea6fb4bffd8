"""A class as Python looks its members up."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from tileops.port.reach.facts import Facts, Function, Method
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names
from tileops.port.walk import reachable

# With one of these, a member may be anything.
_HOOKS = ("__getattr__", "__getattribute__", "__setattr__", "__new__")


class Obscure(Exception):
    """A class's bases are computed, so nothing can be said of its members."""


class Member(NamedTuple):
    facts: Facts
    node: ast.stmt

    @property
    def method(self) -> Method:
        return self.facts.methods[self.node]


class Class:
    """`lineage` has the class and its bases in the library, in Python's order."""

    def __init__(self, lineage: Sequence[Facts]) -> None:
        self.lineage = lineage
        # Each name's definitions, the one that counts first.
        self.members: dict[str, list[Member]] = defaultdict(list)
        # The attributes that its constructors set, and those that other methods do.
        self.fields: set[str] = set()
        self.variables: set[str] = set()
        self.is_opaque = False
        for facts in lineage:
            for node, method in reversed(facts.methods.items()):
                is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
                for name in () if is_declaration else bound_names(node):
                    self.members[name].append(Member(facts, node))
                name = getattr(node, "name", "")
                (self.fields if name == "__init__" else self.variables).update(method.stores)
                self.is_opaque |= method.is_opaque or name in _HOOKS or _is_setter(node)
            tops = facts.section.tree.body
            self.is_opaque |= any(getattr(top, "decorator_list", ()) for top in tops)
        self.behind = cache(self._behind)

    def find(self, name: str, after: Facts | None = None) -> Member | None:
        """With `after`, what `super()` finds there."""
        later = self.lineage[self.lineage.index(after) + 1 :] if after else self.lineage
        return next((each for each in self.members.get(name, ()) if each.facts in later), None)

    def is_private(self, name: str) -> bool:
        is_method = isinstance(self.members[name][0].node, Function)
        return is_method and name.startswith("_") and not name.endswith("__")

    def is_short(self, name: str) -> bool:
        """Whether a method is no more than its `return`, whose value is then cheap to know."""
        body = getattr(self.members[name][0].node, "body", [])
        return all(isinstance(each, ast.Return | ast.Expr) for each in body)

    def _behind(self, name: str) -> list[Member]:
        """The members that the use of one may run."""

        def used(current: str) -> list[str]:
            return [use for member in self.members.get(current, ()) for use in member.method.uses]

        return [member for each in reachable([name], used) for member in self.members.get(each, ())]


def lineage_of(statement: Statement, facts: Callable[[Statement], Facts]) -> list[Facts]:
    """Python itself is asked for the order, on empty classes of the same descent."""
    origins: dict[type, Facts] = {}

    @cache
    def twin(current: Statement) -> type:
        known = facts(current)
        bases = (base for top in known.section.tree.body for base in getattr(top, "bases", ()))
        found = tuple(twin(each) for base in bases for each in _classes(known, base))
        try:
            made = type(current.name, found, {})
        except TypeError as error:
            raise Obscure from error
        origins[made] = known
        return made

    return [origins[each] for each in twin(statement).__mro__[:-1]]


def _classes(facts: Facts, base: ast.expr) -> list[Statement]:
    """The library's class that a base names, if it names one."""
    base = base.value if isinstance(base, ast.Subscript) else base
    meanings = (each for node in trees.walk(base) for each in facts.meanings.get(node, ()))
    found = [each for each in meanings if isinstance(each, Statement)]
    is_plain = base in facts.meanings and len(found) == 1 and found[0].members
    if found and (not is_plain or found[0] is facts.section.source):
        raise Obscure
    return found


def _is_setter(node: ast.stmt) -> bool:
    decorators = node.decorator_list if isinstance(node, Function) else []
    return any(getattr(decorator, "attr", "") == "setter" for decorator in decorators)
