"""Whose case is it? The answer never depends on which operators are being ported."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tileops.port.cases.mentions import Mentions, Subject
from tileops.port.cases.suite import Suite, Test
from tileops.port.cases.tracing import Trace, Tracer
from tileops.port.link.graph import Graph
from tileops.port.link.section import Link, Symbol
from tileops.port.names import snake_case
from tileops.port.resolve import Resolver
from tileops.port.rules.objections import swept
from tileops.port.source import trees
from tileops.port.source.module import Module, Statement

# Past this many combinations, a test's tables are not told apart row by row.
_MAX_CASES = 5000


@dataclass(frozen=True)
class Case:
    """`owners` are the operators that it names, or else those whose own file it is in."""

    test: Test
    trace: Trace
    owners: frozenset[str]


class Ownership:
    def __init__(self, graph: Graph, resolver: Resolver, suite: Suite) -> None:
        self.suite, self.mentions = suite, Mentions(graph, suite)
        self._graph, self._resolver = graph, resolver
        self._sharers = frozenset(resolver.sharers(suite.module))
        self.cases = cache(self._cases)
        self.helpers = cache(self._helpers)
        self._packages = cache(self._swept_packages)

    def owns(self, op: str, case: Case) -> bool:
        """A case that names no operator belongs to each that has all the code which it tests."""
        trace = case.trace
        if named := _operators(trace.subjects):
            return op in case.owners and (op in self._sharers or self._suffice(named, trace))
        if op in case.owners or self.suite.module.role != "test":
            return op in case.owners
        code = self._resolver.own_code(op)
        if not code.issuperset(trace.given | trace.used):
            return False
        if packages := self._packages(case.test):
            return all(self._graph.library.resolve(package, op) for package in packages)
        if case.owners and not trace.listed:
            return False
        if trace.subjects:
            return not trace.listed or not code.isdisjoint(trace.listed)
        # The files at the top of `tests` are about what all operators have in common.
        helpers = self.helpers(case.test) if self.suite.module.name.count(".") > 1 else ()
        return bool(helpers) and code.issuperset(helpers)

    def _suffice(self, ops: frozenset[str], trace: Trace) -> bool:
        """False if a case is about a class beyond these operators, which only serve to check it."""
        library, resolver = self._graph.library, self._resolver
        return all(
            any(subject in resolver.reach(op) or subject in resolver.own_code(op) for op in ops)
            for subject in trace.given | trace.used
            if isinstance(subject, Statement) and subject.module.role == "op"
            if any(base.method("forward") for base in library.mro(subject))
        )

    def _helpers(self, test: Test) -> set[Statement]:
        """The shared kernel and op code that a test uses."""
        targets = (link.target for _, links in self._code(test) for link in links)
        statements = {target.statement for target in targets if isinstance(target, Symbol)}
        return set(filter(self._graph.is_helper, statements))

    def _swept_packages(self, test: Test) -> set[Module]:
        """The packages whose operators a test goes through. In a port, that is the op's module."""
        return {
            link.target
            for nodes, links in self._code(test)
            for link in links
            if isinstance(link.target, Module) and link.target.role == "op"
            if swept(link.node) or link.node in map(swept, nodes)
        }

    def _code(self, test: Test) -> Iterator[tuple[set[ast.AST], list[Link]]]:
        """The nodes and links of a test, without its class's other tests, and of its helpers."""
        nodes = {node for part in (test.node, *test.decorators) for node in trees.walk(part)}
        yield nodes, [link for link in test.section.links if link.node in nodes]
        named = filter(None, (self.suite.helper(test.section, node) for node in nodes))
        for helper in self.suite.with_helpers(list(named)):
            yield set(helper.nodes), helper.links

    def _cases(self, test: Test) -> list[Case]:
        found = [(d, self.suite.tables(test.section, d)) for d in test.decorators]
        tables = [table for _, tables in found for table in tables or ()]
        loose: list[ast.expr] = [decorator for decorator, tables in found if tables is None]
        size = math.prod(len(table.rows.elts) for table in tables)
        if len(self.mentions.of(test.section)) < 2 or not 0 < size <= _MAX_CASES:
            tables, loose = [], test.decorators
        traces = (
            Tracer(self.suite, self.mentions, dict(zip(tables, rows, strict=True))).run(test, loose)
            for rows in itertools.product(*(table.rows.elts for table in tables))
        )
        return [Case(test, trace, self._owners(test, trace)) for trace in traces]

    def _owners(self, test: Test, trace: Trace) -> frozenset[str]:
        """Operators count before kernels, and what a row names before what the body uses."""
        listed, given, used = map(_operators, (trace.listed, trace.given, trace.used))
        if given:
            return self._likeliest(test, given)
        if listed:
            return listed
        if used & self._sharers:
            return self._likeliest(test, used)
        if trace.listed and not trace.given and not used:
            return frozenset(op for op in self._sharers if self._overlap(op, trace.listed))
        subjects = trace.given or trace.used
        most = max((self._overlap(op, subjects) for op in self._sharers), default=0)
        if used and not most:
            return self._likeliest(test, used)
        # Another file's operator may only prepare inputs for the kernels under test.
        owners = (op for op in self._sharers if self._overlap(op, subjects) == most)
        return frozenset(owners if most or not subjects else ())

    def _overlap(self, op: str, subjects: set[Subject]) -> int:
        return len(subjects.intersection(self._resolver.reach(op)))

    def _likeliest(self, test: Test, ops: frozenset[str]) -> frozenset[str]:
        """Of operators that one case uses together, the ones that its name speaks of."""
        words = set(test.node.name.split("_"))

        def rank(op: str) -> tuple[bool, int]:
            return op in self._sharers, len(words.intersection(snake_case(op).split("_")))

        best = max(map(rank, ops))
        return frozenset(op for op in ops if rank(op) == best)


def _operators(subjects: set[Subject]) -> frozenset[str]:
    return frozenset(subject for subject in subjects if isinstance(subject, str))
