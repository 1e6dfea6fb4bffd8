"""Whose case is it? The answer depends on the file alone, so every case has an owner or a note."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from tileops.port.cases.mentions import Mentions, Subject
from tileops.port.cases.suite import Suite, Test
from tileops.port.cases.tracing import Trace, Tracer
from tileops.port.link.graph import Graph
from tileops.port.names import snake_case
from tileops.port.source.module import Statement

# Past this many combinations, a test's tables are not told apart row by row.
_MAX_CASES = 5000


@dataclass(frozen=True)
class Case:
    trace: Trace
    owners: frozenset[str]


class Ownership:
    """`sharers` are the operators that the file is for; `reach` is what each needs on the GPU."""

    def __init__(
        self,
        graph: Graph,
        suite: Suite,
        sharers: Collection[str],
        reach: Callable[[str], Collection[Statement]],
    ) -> None:
        self.suite, self.mentions = suite, Mentions(graph, suite)
        self._sharers, self._reach = frozenset(sharers), reach
        self.cases = cache(self._cases)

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
        return [Case(trace, self._owners(test, trace)) for trace in traces]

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
        return len(subjects.intersection(self._reach(op)))

    def _likeliest(self, test: Test, ops: frozenset[str]) -> frozenset[str]:
        """Of operators that one case uses together, the ones that its name speaks of."""
        words = set(test.node.name.split("_"))

        def rank(op: str) -> tuple[bool, int]:
            return op in self._sharers, len(words.intersection(snake_case(op).split("_")))

        best = max(map(rank, ops))
        return frozenset(op for op in ops if rank(op) == best)


def _operators(subjects: set[Subject]) -> frozenset[str]:
    return frozenset(subject for subject in subjects if isinstance(subject, str))
