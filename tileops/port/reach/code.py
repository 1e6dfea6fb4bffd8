"""All the code that an operator, and its cases, can run."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from tileops.port.link.effects import Effects
from tileops.port.link.extract import Extractor
from tileops.port.link.graph import Graph
from tileops.port.link.section import Section
from tileops.port.reach.builders import Builders
from tileops.port.reach.classes import Class, Member, lineage_of
from tileops.port.reach.facts import Facts
from tileops.port.source import trees
from tileops.port.source.module import Statement
from tileops.port.walk import reachable

# How a case gets at an operator's kernels, or changes what it chooses, without naming them.
_INSIDE = re.compile(r"\.\w*kernel|kernel_map|setattr|patch|\.\w+ = |class \w+\(.*Op\b")


class Index:
    """What is read once for all operators."""

    def __init__(self, graph: Graph, effects: Effects, extractor: Extractor) -> None:
        self.graph, self.effects, self.extractor = graph, effects, extractor
        self.builders = Builders(graph)
        self.facts = cache(Facts)
        self.own_facts = cache(self._own_facts)
        self.classes = cache(Class)
        self.is_kernel_class = cache(graph.is_kernel_class)
        self.used_by = cache(_used_by)

    def _own_facts(self, statement: Statement) -> Facts:
        if not self.extractor.is_kernel_function(statement):
            return self.facts(self.graph.adapted(statement))
        section = self.graph.verbatim(statement)
        chooses = any(self.extractor.is_kernel_function(s.statement) for s in section.symbols)
        # A kernel's body is long, and can only matter if it names another.
        return self.facts(section if chooses else section.with_text(""))


class Code:
    """`cases` are the statements of tests and benchmarks, as the operator has them."""

    def __init__(
        self, index: Index, op_class: Statement, cases: Mapping[Statement, Section] | None = None
    ) -> None:
        self._index, self._op_class, self._cases = index, op_class, cases or {}
        self._lineage = index.graph.library.mro(op_class)
        self.is_kernel_class = index.is_kernel_class
        self.class_of = cache(self._class_of)
        self.roots = [op_class, *self._inner_cases()]
        self.facts: dict[Statement, Facts] = {}
        self.effects: dict[Statement, list[Facts]] = {}
        self._users: dict[Statement, list[Statement]] = defaultdict(list)
        self.kernel_functions = [
            statement
            for statement in reachable(self.roots, self._needed)
            if index.extractor.is_kernel_function(statement)
        ]
        every = [*self.facts.values(), *(e for found in self.effects.values() for e in found)]
        self.changed = set().union(*(facts.changed for facts in every))
        self.taken = set().union(*(facts.taken for facts in every))

        sites = [s for s in index.builders.sites(every) if s.operator not in self.facts]
        self.loses_a_class = any(site.is_lost for site in sites)
        self.indirect_builds = {
            site.node
            for site in sites
            if getattr(site.node, "func", None) not in site.facts.meanings
        }
        self._building = {site.facts.section.source for site in sites}
        acted_on = (s for s, effects in self.effects.items() if any(map(self._builds, effects)))
        starts = [*self.kernel_functions, *self._building, *acted_on]
        # The statements from which a kernel function, or the building of a class, is reached.
        self.relevant = self.leading_to(starts)

    def leading_to(self, statements: Iterable[Statement]) -> set[Statement]:
        return set(reachable(statements, lambda statement: self._users.get(statement, ())))

    def matters(self, members: Iterable[Member]) -> bool:
        """Whether one of these names what is relevant, or builds a class."""
        for facts, node in members:
            used = self._index.used_by(facts, node)
            if not (self.relevant.isdisjoint(used) and self.indirect_builds.isdisjoint(used)):
                return True
        return False

    def _inner_cases(self) -> Iterable[Statement]:
        """Those that may do more than call the operator, as any user does."""
        graph, users = self._index.graph, defaultdict(list)
        inner = [case for case, section in self._cases.items() if _INSIDE.search(section.text)]
        for case, section in self._cases.items():
            for used in (symbol.statement for symbol in section.symbols):
                users[used].append(case)
                if graph.is_operator_code(used) and not graph.is_operator(used):
                    inner.append(case)
        return reachable(inner, lambda case: users.get(case, ()))

    def _builds(self, effect: Facts) -> bool:
        return effect.section.source in self._building

    def _needed(self, statement: Statement) -> Sequence[Statement]:
        index = self._index
        self.facts[statement] = facts = self._facts_of(statement)
        if effects := list(map(index.facts, index.effects.on(statement))):
            self.effects[statement] = effects
        symbols = (symbol for each in (facts, *effects) for symbol in each.section.symbols)
        needed = [s.statement for s in symbols if not self._is_foreign(s.statement)]
        for other in needed:
            self._users[other].append(statement)
        return needed

    def _is_foreign(self, statement: Statement) -> bool:
        """Another operator launches its own kernels, unless it is a base class."""
        return self._index.graph.is_operator(statement) and statement not in self._lineage

    def _facts_of(self, statement: Statement) -> Facts:
        section = self._cases.get(statement)
        return self._index.facts(section) if section else self._index.own_facts(statement)

    def _class_of(self, statement: Statement) -> Class:
        return self._index.classes(tuple(lineage_of(statement, self._facts_of)))


def _used_by(facts: Facts, member: ast.AST) -> set[object]:
    """The statements that a member names, and its calls."""
    nodes = trees.walk(member)
    named = (each for node in nodes for each in facts.meanings.get(node, ()))
    return {*named, *(node for node in nodes if isinstance(node, ast.Call))}
