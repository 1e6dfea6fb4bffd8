"""One operator's part of a test or benchmark file."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tileops.diagnostics import Diagnostic
from tileops.port.cases.mentions import Subject
from tileops.port.cases.ownership import Case, Ownership
from tileops.port.cases.pruning import Pruner
from tileops.port.cases.suite import Suite, Table, Test, is_test, tests_in
from tileops.port.link.graph import Graph
from tileops.port.link.linker import Linker
from tileops.port.link.section import Section
from tileops.port.rules.cases import T5
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable

# Folding one choice can uncover another inside it. Real files need two rounds.
_MAX_ROUNDS = 5


@dataclass
class Selection:
    # Tests and fixtures, from which all else is reached.
    roots: list[Statement] = field(default_factory=list)
    pruned: dict[Statement, Section] = field(default_factory=dict)
    # Tests that a rule removed, with the edits that say so.
    removed: list[Section] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    # The other operators that these cases still use.
    operators: list[str] = field(default_factory=list)
    has_tests: bool = False


class Selector:
    def __init__(
        self,
        graph: Graph,
        sharers: Callable[[Module], Collection[str]],
        reach: Callable[[str], Collection[Statement]],
    ) -> None:
        self._graph, self._sharers, self._reach = graph, sharers, reach
        self._whole = cache(lambda module: self._ownership(Suite(module, graph.adapted)))
        self._original = cache(lambda module: self._ownership(Suite(module, graph.verbatim)))

    def select(self, module: Module, linker: Linker) -> Selection:
        op, whole = linker.op_class.name, self._whole(module)
        selection = Selection()
        tests = [test for test in whole.suite.tests if self._takes(whole, test, linker, selection)]
        selection.has_tests = bool(tests)
        selection.removed = [
            section
            for section in map(self._graph.adapted, module.statements)
            if is_test(section.source.node) and not section.tree.body
            if self._was_owned(section.source, op)
        ]

        def current(statement: Statement) -> Section:
            return selection.pruned.get(statement) or self._graph.adapted(statement)

        ownership, names = whole, {test.name for test in tests}
        for _ in range(_MAX_ROUNDS):
            changed = self._prune(ownership, tests, linker)
            if not changed:
                break
            selection.pruned |= {old.source: old.with_text(text) for old, text in changed.items()}
            ownership = self._ownership(Suite(module, current))
            tests = [test for test in ownership.suite.tests if test.name in names]

        suite = ownership.suite
        roots = [*(suite.implicit if tests else ()), *(test.section.source for test in tests)]
        selection.roots = list(reachable(roots, lambda root: suite.fixtures(current(root))))
        subjects = {s for root in selection.roots for s in ownership.mentions.of(current(root))}
        selection.operators = sorted(s for s in subjects if isinstance(s, str) and s != op)
        return selection

    def _ownership(self, suite: Suite) -> Ownership:
        return Ownership(self._graph, suite, self._sharers(suite.module), self._reach)

    def _takes(self, whole: Ownership, test: Test, linker: Linker, selection: Selection) -> bool:
        op, cases = linker.op_class.name, whole.cases(test)
        lost = {s for case in cases if op in case.owners for s in self._lost(case, linker)}
        is_orphan = op in self._sharers(whole.suite.module) and not all(c.owners for c in cases)
        if lost or is_orphan:
            subjects = lost or {s for c in cases if not c.owners for s in c.trace.subjects}
            about = ", ".join(sorted(s.name for s in subjects if isinstance(s, Statement)))
            message = f"{test.name} is not ported where it tests {about}."
            source = test.section.source
            selection.notes.append(T5.at(message, source.module.path, source.node.lineno))
        return any(self._is_own(case, linker) for case in cases)

    def _is_own(self, case: Case, linker: Linker) -> bool:
        return linker.op_class.name in case.owners and not self._lost(case, linker)

    def _lost(self, case: Case, linker: Linker) -> set[Subject]:
        """The kernels that a case needs and that the port no longer chooses."""
        on_gpu = self._reach(linker.op_class.name)
        return {
            subject
            for subject in case.trace.given | case.trace.used
            if isinstance(subject, Statement) and subject in on_gpu
            if subject.module.role == "kernel" and not linker.carries(subject)
        }

    def _was_owned(self, statement: Statement, op: str) -> bool:
        original = self._original(statement.module)
        tests = tests_in(self._graph.verbatim(statement))
        return any(op in case.owners for test in tests for case in original.cases(test))

    def _prune(self, ownership: Ownership, tests: list[Test], linker: Linker) -> dict[Section, str]:
        def is_own(subject: Subject) -> bool:
            is_op = subject == linker.op_class.name
            return is_op or (isinstance(subject, Statement) and linker.carries(subject))

        pruner = Pruner(ownership.mentions, is_own)
        for section in dict.fromkeys(test.section for test in tests):
            for other in tests_in(section):
                if other not in tests:
                    pruner.drop_statement(section, other.node)
        for section in ownership.suite.with_helpers([test.section for test in tests]):
            pruner.narrow_annotations(section)

        kept: dict[ast.expr, set[Any]] = defaultdict(set)
        for test in tests:
            own = [case for case in ownership.cases(test) if self._is_own(case, linker)]
            for table in _tables(ownership.suite, test):
                # A test that was not traced row by row needs them all.
                rows = [case.trace.case.get(table) for case in own]
                kept[table.rows].update(rows if rows and all(rows) else table.rows.elts)
        for table in {table for test in tests for table in _tables(ownership.suite, test)}:
            pruner.keep_cases(table, kept[table.rows])
        pruner.keep_paths(
            [
                case.trace
                for test in tests
                for case in ownership.cases(test)
                if all(row in kept[t.rows] for t, row in case.trace.case.items())
            ]
        )
        return pruner.result()


def _tables(suite: Suite, test: Test) -> Iterator[Table]:
    for decorator in test.decorators:
        yield from suite.tables(test.section, decorator) or ()
