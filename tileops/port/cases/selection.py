"""One operator's part of a test or benchmark file."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from tileops.diagnostics import BadInput, Diagnostic
from tileops.port.cases.isolation import with_explicit_setup, with_own_fixtures
from tileops.port.cases.mentions import Subject
from tileops.port.cases.ownership import Case, Ownership
from tileops.port.cases.pruning import Pruner
from tileops.port.cases.search import Search
from tileops.port.cases.suite import Suite, Table, Test, hidden_tests, tests_in
from tileops.port.cases.tracing import is_checklist
from tileops.port.link.graph import Graph
from tileops.port.link.linker import Linker
from tileops.port.link.section import Section
from tileops.port.link.unit import Unit
from tileops.port.resolve import Resolver
from tileops.port.rules.cases import T5, T6
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable

# Folding one choice can uncover another inside it. Real files need two rounds.
_MAX_ROUNDS = 5


@dataclass
class Selection:
    # Tests and fixtures, from which all else is reached.
    roots: list[Statement] = field(default_factory=list)
    pruned: dict[Statement, Section] = field(default_factory=dict)
    # Statements from which a rule removed the operator's tests, with the edits that say so.
    removed: list[Section] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    # The other operators that these cases still use.
    operators: list[str] = field(default_factory=list)


class Selector:
    def __init__(self, graph: Graph, resolver: Resolver) -> None:
        self._graph, self._resolver = graph, resolver
        self._whole = cache(self._adapted)
        self._original = cache(lambda module: self._ownership(Suite(module, graph.verbatim)))
        self.search = Search(graph.library, resolver)
        # For each test as the library has it, the operators that port it or list it.
        self._claims: dict[Test, set[str]] = defaultdict(set)

    def select(self, module: Module, linker: Linker, unit: Unit) -> Selection:
        selection = Selection()
        ownership, tests = self._whole(module), self._own_tests(module, linker, selection)
        if not tests:
            return selection
        adapted, names = ownership.suite.sections, {test.name for test in tests}
        statements = list(dict.fromkeys(test.section.source for test in tests))

        def current(statement: Statement) -> Section:
            return selection.pruned.get(statement) or adapted(statement)

        for _ in range(_MAX_ROUNDS):
            changed = self._prune(ownership, tests, linker)
            if not changed:
                break
            selection.pruned |= {old.source: old.with_text(text) for old, text in changed.items()}
            ownership = self._ownership(Suite(module, current))
            tests = [test for test in ownership.suite.tests(statements) if test.name in names]

        suite, op = ownership.suite, linker.op_class.name
        roots = selection.roots = list(reachable(statements, lambda s: suite.fixtures(current(s))))
        subjects = {subject for root in roots for subject in ownership.mentions.of(current(root))}
        selection.operators = sorted(s for s in subjects if isinstance(s, str) and s != op)
        selection.pruned |= {root: current(root) for root in roots}
        selection.pruned |= with_own_fixtures(suite, roots, unit.defines)
        return selection

    def unclaimed(self, operators: Collection[str]) -> Iterator[Diagnostic]:
        """A note for each test of the library that none of these operators ports or lists."""
        library = self._graph.library
        for name in self.search.files:
            try:
                module = library.module(name)
            except BadInput as error:
                message = f"this file is left out: {error.diagnostic.message}"
                yield T6.at(message, library.files[name])
                continue
            for test in self._original(module).suite.tests(module.statements):
                if self._claims[test].isdisjoint(operators):
                    message = f"{test.name} is left out: {self._topic(test)}"
                    yield T6.at(message, module.path, test.line)
            for node in hidden_tests(module):
                reason = "it is neither at the top of its file nor a method of a `Test` class there"
                yield T6.at(f"{node.name} is left out: {reason}.", module.path, node.lineno)

    def _topic(self, test: Test) -> str:
        if fault := self._fault(test):
            return fault.message
        original = self._original(test.section.module)
        subjects = {subject for case in original.cases(test) for subject in case.trace.subjects}
        if names := _names(subjects or original.helpers(test)):
            return f"it tests {names}, and belongs to no ported operator."
        return "it uses no operator, kernel or helper of one."

    def _ownership(self, suite: Suite) -> Ownership:
        return Ownership(self._graph, self._resolver, suite)

    def _adapted(self, module: Module) -> Ownership:
        sections = partial(with_explicit_setup, Suite(module, self._graph.adapted))
        return self._ownership(Suite(module, cache(sections)))

    def _fault(self, test: Test) -> Diagnostic | None:
        """Why a test cannot be read, as when it imports what the library does not have."""
        try:
            self._original(test.section.module).cases(test)
        except BadInput as error:
            return error.diagnostic
        return None

    def _own_tests(self, module: Module, linker: Linker, selection: Selection) -> list[Test]:
        """The tests that the operator takes. Those that it would but for the port get a note."""
        op, original = linker.op_class.name, self._original(module)
        is_own_file = op in self._resolver.sharers(module)
        statements = original.suite.test_statements
        if is_own_file:
            tests = original.suite.tests(statements)
        else:
            # A fault in an operator's own file stops its port, and one elsewhere does not.
            likely = original.suite.tests(s for s in statements if self.search.may_test(op, s))
            tests = []
            for test in likely:
                if not (fault := self._fault(test)):
                    tests.append(test)
                elif op in test.section.text:
                    self._claims[test].add(op)
                    selection.notes.append(_note(test, f"because {fault.message.rstrip('.')}"))
        taken = []
        for test in tests:
            others = [case for case in original.cases(test) if not original.owns(op, case)]
            if len(others) < len(original.cases(test)):
                self._claims[test].add(op)
                taken += self._after_port(test, linker, selection)
            if is_own_file and (strays := [case for case in others if not case.owners]):
                self._claims[test].add(op)
                about = _names({subject for case in strays for subject in case.trace.subjects})
                selection.notes.append(_note(test, f"where it tests {about}, unused by {op}"))
        return taken

    def _after_port(self, test: Test, linker: Linker, selection: Selection) -> list[Test]:
        """What is left for the operator of a test as written: the adapted test, or nothing."""
        op, source = linker.op_class.name, test.section.source
        whole, section = self._whole(source.module), self._graph.adapted(source)
        ported = [other for other in whole.suite.tests([source]) if other.name == test.name][-1:]
        if not ported:
            selection.removed.append(section)
            selection.notes += [note for note in section.diagnostics if note.line == test.line]
            return []
        selection.notes += [note for note in section.diagnostics if note.line in test.lines]
        losses = [self._lost(case, linker) for case in whole.cases(*ported) if whole.owns(op, case)]
        if lost := _names(set().union(*losses)):
            selection.notes.append(_note(test, f"where it tests {lost}, which the port replaces"))
        elif not losses:
            selection.notes.append(_note(test, f"as none of its rows for {op} is left"))
        return [] if all(losses) else ported

    def _lost(self, case: Case, linker: Linker) -> set[Subject]:
        """The kernels that a case needs and that the port no longer chooses."""
        on_gpu, trace = self._resolver.reach(linker.op_class.name), case.trace

        def is_lost(subject: Subject) -> bool:
            if isinstance(subject, str) or subject.module.role != "kernel":
                return False
            return subject in on_gpu and not linker.carries(subject)

        rows = {s for s in trace.listed if s in on_gpu or s == linker.op_class.name}
        needed = trace.given | trace.used | (rows if all(map(is_lost, rows)) else set())
        return set(filter(is_lost, needed))

    def _prune(self, ownership: Ownership, tests: list[Test], linker: Linker) -> dict[Section, str]:
        op = linker.op_class.name

        def is_own(subject: Subject) -> bool:
            return subject == op if isinstance(subject, str) else linker.carries(subject)

        promotes = bool(self._resolver.sharers(ownership.suite.module))
        pruner = Pruner(ownership.mentions, is_own, promotes)
        for section in dict.fromkeys(test.section for test in tests):
            for other in tests_in(section):
                if other not in tests:
                    pruner.drop_statement(section, other.node)
        unpruned = self._whole(ownership.suite.module).suite.sections
        for section in ownership.suite.with_helpers([test.section for test in tests]):
            pruner.narrow_annotations(section)
            if section is not (before := unpruned(section.source)):
                pruner.drop_unused_functions(section)
                pruner.unbind_unused(section, before)
        for test in (test for test in tests if is_checklist(test.node)):
            pruner.drop_foreign(test.section, test.node.body)

        kept: dict[ast.expr, set[Any]] = defaultdict(set)
        for test in tests:
            cases = ownership.cases(test)
            own = [c for c in cases if ownership.owns(op, c) and not self._lost(c, linker)]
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


def _names(subjects: Iterable[Subject]) -> str:
    return ", ".join(sorted(s if isinstance(s, str) else s.name for s in subjects))


def _note(test: Test, reason: str) -> Diagnostic:
    return T5.at(f"{test.name} is left out {reason}.", test.section.module.path, test.line)


def _tables(suite: Suite, test: Test) -> Iterator[Table]:
    for decorator in test.decorators:
        yield from suite.tables(test.section, decorator) or ()
