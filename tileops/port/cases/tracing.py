"""Follows one case of a test through its helpers, to see which operators it really uses.

Test files dispatch on literals: `_make_op("l1")`, `OPS[ndim]`, `A if kind == "a" else B`. This is
constant propagation over those. Whatever is not a known constant takes every path.
"""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tileops.port.cases.mentions import Mentions, Row, Subject, rows
from tileops.port.cases.suite import Suite, Table, Test
from tileops.port.link.section import Section
from tileops.port.source import trees
from tileops.port.source.module import dotted_name

UNKNOWN: Any = object()

# A helper that calls itself with ever new constants must not be followed for good.
_MAX_CALLS = 1000

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: lambda a, b: type(a) is type(b) and a == b,
    ast.IsNot: lambda a, b: type(a) is not type(b) or a != b,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}

Place = tuple[Section, ast.AST]
Values = dict[str, Any]


@dataclass
class Trace:
    """What one case touched."""

    # The row that it takes from each literal table.
    case: dict[Table, ast.expr]
    # Subjects that the case's rows name, that rosters list, and that its code names.
    given: set[Subject] = field(default_factory=set)
    listed: set[Subject] = field(default_factory=set)
    used: set[Subject] = field(default_factory=set)
    rosters: set[Place] = field(default_factory=set)
    # The outcomes of each condition, and the values taken from each dict by key.
    outcomes: dict[Place, set[bool]] = field(default_factory=lambda: defaultdict(set))
    picks: dict[Place, set[ast.expr]] = field(default_factory=lambda: defaultdict(set))
    # For each block that was entered, how many of its statements could run.
    blocks: dict[Place, int] = field(default_factory=dict)

    @property
    def subjects(self) -> set[Subject]:
        return self.given | self.listed | self.used


@dataclass(frozen=True)
class _LocalDict:
    node: ast.Dict


class Tracer:
    def __init__(self, suite: Suite, mentions: Mentions, case: dict[Table, ast.expr]) -> None:
        self._suite, self._mentions = suite, mentions
        self._trace = Trace(case)
        self._found = self._trace.used
        self._seen: set[object] = set()
        self._keyed_by_class: list[tuple[Section, ast.Dict, Row]] = []

    def run(self, test: Test, loose: Iterable[ast.expr]) -> Trace:
        """`loose` holds the test's decorators whose rows are not literal."""
        values: Values = {}
        self._found = self._trace.given
        for table, row in self._trace.case.items():
            self._visit(table.section, row, {})
            cells = (self._constant(table.section, cell, {}) for cell in table.values(row))
            values.update(zip(table.names, cells, strict=False))
        self._found = self._trace.used
        siblings = test.group.body if test.group else []
        setup = [node for node in siblings if not getattr(node, "name", "").startswith("test")]
        for node in (*loose, *setup):
            self._visit(test.section, node, {})
        for fixture in self._suite.fixtures(test.section, test.node):
            self._enter(self._suite.sections(fixture), None, None)
        if is_checklist(test.node):
            self._found = self._trace.listed
        self._run_block(test.section, test.node.body, values)
        # An entry under a class can be looked up only by a case that has the class.
        for section, lookup, entry in self._keyed_by_class:
            is_cut_as_roster = (section, lookup) in self._trace.rosters
            has_class = self._mentions.direct(section)[entry.first] in self._trace.subjects
            if has_class and not is_cut_as_roster:
                self._take(section, lookup, entry, {})
        return self._trace

    def _run_block(self, section: Section, block: list[ast.stmt], values: Values) -> bool:
        """Whether the block always leaves the function."""
        count, leaves = 0, False
        while count < len(block) and not leaves:
            leaves = self._run_statement(section, block[count], values)
            count += 1
        if block:
            place = (section, block[0])
            self._trace.blocks[place] = max(count, self._trace.blocks.get(place, 0))
        return leaves

    def _run_statement(self, section: Section, node: ast.stmt, values: Values) -> bool:
        if isinstance(node, ast.If):
            arms = [node.body if x else node.orelse for x in self._decide(section, node, values)]
            if len(arms) == 1:
                return self._run_block(section, arms[0], values)
            leaves = [self._run_block(section, arm, dict(values)) for arm in arms]
            values.update(dict.fromkeys(self._mentions.bound(node), UNKNOWN))
            return all(leaves)
        if node in self._mentions.inner_functions(section).values():
            return False  # It counts where it is named.
        match node:
            case ast.Assign(targets=[ast.Name(name)], value=ast.Dict() as table):
                values[name] = _LocalDict(table)
            case ast.Assign(targets=[ast.Name(name)], value=value):
                self._visit(section, value, values)
                is_mutable = isinstance(value, ast.List | ast.Set)
                values[name] = UNKNOWN if is_mutable else self._constant(section, value, values)
            case _:
                values.update(dict.fromkeys(self._mentions.bound(node), UNKNOWN))
                self._visit(section, node, values)
        return isinstance(node, ast.Return | ast.Raise)

    def _decide(self, section: Section, node: ast.If | ast.IfExp, values: Values) -> list[bool]:
        condition = self._constant(section, node.test, values)
        if condition is UNKNOWN and not tested_classes(node.test):
            self._visit(section, node.test, values)
        outcomes = [True, False] if condition is UNKNOWN else [bool(condition)]
        self._trace.outcomes[section, node].update(outcomes)
        return outcomes

    def _visit(self, section: Section, node: ast.AST, values: Values) -> None:
        mentions = self._mentions
        if node in mentions.direct(section):
            self._found.add(mentions.direct(section)[node])
        elif isinstance(node, ast.Name) and isinstance(values.get(node.id), _LocalDict):
            self._visit(section, values[node.id].node, {})
        elif isinstance(node, ast.Subscript) and self._pick(section, node, values):
            return
        elif mentions.under(section, node) or _has_local_dict(values):
            self._descend(section, node, values)

    def _descend(self, section: Section, node: ast.AST, values: Values) -> None:
        mentions = self._mentions
        if node in mentions.rosters(section):
            self._trace.rosters.add((section, node))
            found, self._found = self._found, self._trace.listed
            for row in rows(node):
                self._visit(section, row.first, values)
                self._visit(section, row.last, values)
            self._found = found
        elif isinstance(node, ast.IfExp):
            for outcome in self._decide(section, node, values):
                self._visit(section, node.body if outcome else node.orelse, values)
        elif isinstance(node, ast.If):
            # It is inside a loop or the like, so what it assigns holds no further than its end.
            self._run_statement(section, node, dict(values))
        elif isinstance(node, ast.Call) and (callee := self._suite.helper(section, node.func)):
            for argument in (*node.args, *node.keywords):
                self._visit(section, argument, values)
            self._enter(callee, node, lambda arg: self._constant(section, arg, values))
        elif function := mentions.inner_functions(section).get(node):
            self._visit(section, function, {})
        elif helper := self._suite.helper(section, node):
            self._enter(helper, None, None)
        else:
            if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ListComp | ast.GeneratorExp):
                rebound = _rebound(node)
                values = {name: value for name, value in values.items() if name not in rebound}
            for child in trees.children(node):
                self._visit(section, child, values)

    def _enter(
        self, callee: Section, call: ast.Call | None, constant: Callable[[ast.expr], Any] | None
    ) -> None:
        function = callee.tree.body[-1] if callee.tree.body else None
        values: Values = {}
        if isinstance(function, ast.FunctionDef) and call and constant:
            values = self._arguments(callee, function, call, constant)
        key = (callee, id(self._found), *((k, repr(v)) for k, v in values.items()))
        if key in self._seen or len(self._seen) > _MAX_CALLS:
            return
        self._seen.add(key)
        if isinstance(function, ast.FunctionDef):
            for node in (*function.decorator_list, *function.args.defaults):
                self._visit(callee, node, {})
            self._run_block(callee, function.body, values)
        else:
            self._visit(callee, callee.tree, {})

    def _arguments(
        self,
        callee: Section,
        function: ast.FunctionDef,
        call: ast.Call,
        constant: Callable[[ast.expr], Any],
    ) -> Values:
        spread = any(isinstance(arg, ast.Starred) for arg in call.args)
        if spread or function.args.posonlyargs:
            return {}
        names = [parameter.arg for parameter in function.args.args]
        values: Values = {}
        if all(keyword.arg for keyword in call.keywords):
            defaults = (self._constant(callee, d, {}) for d in reversed(function.args.defaults))
            values.update(zip(reversed(names), defaults, strict=False))
        values.update(zip(names, map(constant, call.args), strict=False))
        values.update((k.arg, constant(k.value)) for k in call.keywords if k.arg)
        return {name: value for name, value in values.items() if not isinstance(value, _LocalDict)}

    def _pick(self, section: Section, node: ast.Subscript, values: Values) -> bool:
        """Follow `table[key]` to the entry that it takes. False if it is no lookup in a dict."""
        local = values.get(node.value.id) if isinstance(node.value, ast.Name) else None
        home, table = self._suite.value(section, node.value)
        if isinstance(local, _LocalDict):
            home, table = section, local.node
        if not isinstance(table, ast.Dict):
            return False
        self._visit(section, node.slice, values)
        key = self._constant(section, node.slice, values)
        self._trace.picks.setdefault((home, table), set())
        for row in rows(table):
            if key is UNKNOWN and row.first in self._mentions.direct(home):
                self._keyed_by_class.append((home, table, row))
            elif key is UNKNOWN or self._constant(home, row.first, {}) in (key, UNKNOWN):
                self._take(home, table, row, values if home is section else {})
        return True

    def _take(self, section: Section, table: ast.Dict, row: Row, values: Values) -> None:
        self._trace.picks[section, table].add(row.last)
        self._visit(section, row.last, values)

    def _constant(self, section: Section, node: ast.expr, values: Values) -> Any:
        """The value of an expression, or UNKNOWN. A class stands for itself."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and node.id in values:
            return values[node.id]
        if node in self._mentions.direct(section):
            return ("class", self._mentions.direct(section)[node])
        if isinstance(node, ast.Name):
            home, value = self._suite.value(section, node)
            return UNKNOWN if home is section else self._constant(home, value, {})
        operands = [x for x in trees.children(node) if isinstance(x, ast.expr)]
        if not isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Compare | ast.UnaryOp):
            return UNKNOWN
        if isinstance(node, ast.List) and not operands:
            return UNKNOWN  # It is there to be filled.
        known = tuple(self._constant(section, operand, values) for operand in operands)
        if any(value is UNKNOWN or isinstance(value, _LocalDict) for value in known):
            return UNKNOWN
        if isinstance(node, ast.UnaryOp):
            return not known[0] if isinstance(node.op, ast.Not) else UNKNOWN
        if isinstance(node, ast.Compare):
            compare = _COMPARISONS.get(type(node.ops[0]))
            is_membership = isinstance(node.ops[0], ast.In | ast.NotIn)
            if not compare or len(known) > 2 or (is_membership and type(known[1]) is not tuple):
                return UNKNOWN
            return compare(*known)
        return known


def is_checklist(test: ast.FunctionDef) -> bool:
    """Whether a test is a series of assertions that share no state, so that any can be cut."""
    checks = [node for node in test.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    checks = checks[1:] if ast.get_docstring(test, clean=False) else checks
    bodies = (node.body if isinstance(node, ast.For) else [node] for node in checks)
    is_plain = all(isinstance(node, ast.Assert) for body in bodies for node in body)
    calls = (inner for node in checks for inner in trees.walk(node) if isinstance(inner, ast.Call))
    return is_plain and len(checks) > 1 and not any(calls)


def tested_classes(condition: ast.expr) -> list[ast.expr]:
    """The classes of an `isinstance` test. To ask about a class is not to use it."""
    if isinstance(condition, ast.Call) and dotted_name(condition.func) == "isinstance":
        return condition.args[1:]
    return []


def _has_local_dict(values: Values) -> bool:
    return _LocalDict in map(type, values.values())


def _rebound(node: ast.AST) -> set[str]:
    """The names that a nested scope may give another value."""
    names = {inner.arg for inner in trees.walk(node) if isinstance(inner, ast.arg)}
    stores = (inner for inner in trees.walk(node) if isinstance(inner, ast.Name))
    return names | {inner.id for inner in stores if isinstance(inner.ctx, ast.Store)}
