"""The rule registry, and the walk that applies its rules to one top-level statement."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, TypeVar

import libcst as cst

from tileops.diagnostics import BadInput, Code, Diagnostic
from tileops.port.plan import Edit
from tileops.port.rules import classes, syntax
from tileops.port.rules.rewriting import Result, fold, map_children
from tileops.port.rules.tidy import tidy
from tileops.port.source import trees
from tileops.port.source.library import Library
from tileops.port.source.module import BROKEN_SOURCE, Module, Role, Statement

Analysis = TypeVar("Analysis")
Function = TypeVar("Function", bound=Callable[..., Any])

# "enter": a node as written, before its children. "leave": after they were rewritten.
# "text": the statement's finished source, for what is not syntax (comments and docstrings).
Phase = Literal["enter", "leave", "text"]

_compiled = cache(re.compile)


@dataclass(frozen=True)
class Rule:
    codes: Mapping[str, Code]
    kinds: tuple[type, ...]
    trigger: Callable[[Site], object]
    phase: Phase
    apply: Callable[[Any, Site], Any]


RULES: list[Rule] = []
ROLES: tuple[Role, ...] = ("kernel", "op", "workload", "test", "bench", "support")


def rule(
    code: Code | Mapping[str, Code],
    *kinds: type,
    when: str | Callable[[Site], object],
    roles: tuple[Role, ...] = ROLES,
    phase: Phase = "leave",
) -> Callable[[Function], Function]:
    """Register `function(node, site)` for nodes of these types.

    It returns a replacement, a list of statements, REMOVE, or None to decline. `when` is a
    pattern that the statement's text must hold, or a test of the site: a statement that
    triggers no rule is never parsed. `code` may depend on the module's role. Rules on one node
    run in the order of registration, each on the result of the last.
    """
    codes: dict[str, Code] = {
        role: code if isinstance(code, Code) else code[role] for role in roles
    }
    trigger = (lambda site: site.mentions(when)) if isinstance(when, str) else when

    def register(function: Function) -> Function:
        RULES.append(Rule(codes, kinds, trigger, phase, function))
        return function

    return register


def says(*parts: str) -> Callable[[Site], bool]:
    """A trigger for any of these in any case. A pattern that ignores case is far slower."""
    return lambda site: any(part in site.lower_case for part in parts)


@dataclass
class Adapted:
    """What takes a statement's place. `imports` maps the names that it adds to their origins."""

    text: str
    imports: dict[str, str] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


class Adapter:
    """Applies the rules to a library. A result depends on nothing but the statement."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._adapted: dict[Statement, Adapted] = {}
        self._analyses: dict[Callable[..., Any], Any] = {}
        self.header = cache(self._header)

    def adapt(self, statement: Statement) -> Adapted:
        if statement not in self._adapted:
            self._adapted[statement] = Site(self, statement).adapt()
        return self._adapted[statement]

    def _header(self, module: Module) -> str:
        """A module's opening comments and docstring, reworded."""
        text = f"{module.header}\n"
        docstring = ast.parse(text).body
        site = Site(self, Statement(module, docstring[0] if docstring else ast.Pass(), 1, text, ()))
        return (site.adapt().text if docstring else site.reword(text)).strip("\n")

    def analysis(self, build: Callable[[Adapter], Analysis]) -> Analysis:
        """The one instance of an analysis of the whole library."""
        if build not in self._analyses:
            self._analyses[build] = build(self)
        return self._analyses[build]


class Site:
    """Where a rule is being applied, and how it asks for imports and reports."""

    def __init__(self, adapter: Adapter, statement: Statement) -> None:
        self.adapter, self.library = adapter, adapter.library
        self.statement, self.module, self.role = statement, statement.module, statement.module.role
        # The nodes as written, from the top down to the one at hand.
        self.path: list[cst.CSTNode] = []
        self._result = Adapted(statement.text)
        self._matches: dict[str, bool] = {}
        self._rules: dict[Phase, dict[type, list[Rule]]] = {"enter": {}, "leave": {}}
        self._lines: dict[cst.CSTNode, int] = {}

    @property
    def original(self) -> Any:
        """The node at hand, before any rule changed its children."""
        return self.path[-1]

    @cached_property
    def lower_case(self) -> str:
        return self.statement.text.lower()

    @property
    def parent(self) -> cst.CSTNode:
        return self.path[-2]

    def enclosing(self, kind: type[syntax.Node]) -> syntax.Node | None:
        """The nearest node of this type around the one at hand."""
        return next((node for node in reversed(self.path[:-1]) if type(node) is kind), None)  # type: ignore[misc]

    def mentions(self, pattern: str) -> bool:
        if pattern not in self._matches:
            self._matches[pattern] = _compiled(pattern).search(self.statement.text) is not None
        return self._matches[pattern]

    def qualified(self, node: cst.CSTNode) -> str:
        """The absolute name that `node` stands for, or the empty string if it is no global."""
        return self.absolute(syntax.dotted(node))

    def absolute(self, name: str) -> str:
        """The same, for a name or a chain of attributes."""
        head, dot, rest = name.partition(".")
        if head in self._local_imports:
            origin = self._local_imports[head] + dot + rest
            target = self.library.find(origin)
            if isinstance(target, Statement) and origin.endswith(f".{target.name}"):
                return f"{target.module.name}.{target.name}"
            return origin
        if not name or head in self._locals:
            return ""
        return self.library.qualified(self.module, name)

    def definition(self, node: cst.CSTNode) -> Statement | None:
        """The library's statement that defines the name `node`."""
        name = self.qualified(node)
        target = self.library.find(name) if name else None
        return target if isinstance(target, Statement) else None

    def require(self, name: str, origin: str) -> cst.Name:
        """Have `name` imported from its absolute `origin`, and return it."""
        self._result.imports[name] = origin
        return cst.Name(name)

    def report(self, code: Code, message: str, node: cst.CSTNode | None = None) -> None:
        self._result.diagnostics.append(code.at(message, self.module.path, self._line(node)))

    def record(self, code: Code, before: cst.CSTNode | str, after: Result | str = "") -> None:
        """Note an edit. The engine does so for each result, unless the rule itself did."""
        if isinstance(before, str):
            old, start = before.strip(), self.statement.line
        else:
            old, start = _summary(before), self._statement_line([*self.path, before])
        line = self._line_of_text(old, start)
        new = after.strip() if isinstance(after, str) else _summary(after)
        self._result.edits.append(Edit(code.code, self.module.path, line, old, new))

    def adapt(self) -> Adapted:
        for entry in self._triggered("enter", "leave"):
            for kind in entry.kinds:
                self._rules[entry.phase].setdefault(kind, []).append(entry)
        result = self._result
        if any(self._rules.values()):
            tree = self._parse()
            self._locate(tree.body[1])
            self.path = [tree]
            new = self._visit(tree.body[1])
            if new is not tree.body[1]:
                body = [new] if syntax.is_node(new) else new
                result.text = syntax.code(tree.with_changes(body=body)) if body else ""
            self.path = []
        result.text = self.reword(result.text)
        result.imports = {
            name: origin for name, origin in result.imports.items() if name in result.text
        }
        return result

    def reword(self, text: str) -> str:
        for entry in self._triggered("text"):
            if text and (new := entry.apply(text, self)) is not None:
                text = new
        return text

    def _parse(self) -> cst.Module:
        try:
            # A first statement keeps libcst from filing the comments under the module.
            return cst.parse_module(f"pass\n{self.statement.text}")
        except (cst.ParserSyntaxError, cst.CSTValidationError):
            message = "libcst cannot parse this statement."
            raise BadInput(
                BROKEN_SOURCE.at(message, self.module.path, self.statement.line)
            ) from None

    def _triggered(self, *phases: Phase) -> Iterator[Rule]:
        for entry in RULES:
            if entry.phase in phases and self.role in entry.codes and entry.trigger(self):
                yield entry

    def _visit(self, node: cst.CSTNode) -> Result:
        self.path.append(node)
        has_rules = type(node) in self._rules["enter"]
        result = self._enter(node) if has_rules else map_children(node, self._visit)
        if type(result) is cst.FunctionDef and type(node) is cst.FunctionDef:
            result = result if result.body is node.body else tidy(node, result)
        if type(result) in self._rules["leave"]:
            result = self._apply("leave", result)  # type: ignore[arg-type]
        self.path.pop()
        return result

    def _enter(self, node: cst.CSTNode) -> Result:
        entered = self._apply("enter", node)
        if not syntax.is_node(entered):
            return entered
        result = map_children(entered, self._visit)
        return fold(entered) if result is entered and entered is not node else result

    def _apply(self, phase: Phase, node: cst.CSTNode) -> Result:
        for entry in self._rules[phase][type(node)]:
            recorded = len(self._result.edits)
            new = entry.apply(node, self)
            if new is None:
                continue
            if len(self._result.edits) == recorded:
                self.record(entry.codes[self.role], self.original, new)
            if type(new) is not type(node):
                return new
            node = new
        return node

    @cached_property
    def _local_imports(self) -> dict[str, str]:
        imports = self.statement.imports
        return {name: origin for node in imports for name, origin in self.module.origins(node)}

    @cached_property
    def _locals(self) -> set[str]:
        """Names that are bound inside the statement, and so hide a global."""
        return classes.local_names(self.statement.nodes) - set(self.statement.binds)

    def _locate(self, top: cst.CSTNode) -> None:
        """Take line numbers from `ast`, which has the same statements in the same order."""
        self._lines = dict(zip(_cst_statements(top), _ast_lines(self.statement.node), strict=False))

    def _line(self, node: cst.CSTNode | None) -> int:
        nodes = [*self.path, node] if node else self.path
        line = self._statement_line(nodes)
        return self._line_of_text(_summary(nodes[-1]), line) if nodes else line

    def _statement_line(self, nodes: list[cst.CSTNode]) -> int:
        known = (self._lines[inner] for inner in reversed(nodes) if inner in self._lines)
        return next(known, self.statement.line)

    def _line_of_text(self, text: str, start: int) -> int:
        first = text.partition("\n")[0]
        end = self.statement.line + self.statement.text.count("\n")
        found = (n for n in range(start, end) if first in self.module.lines[n - 1])
        return next(found, start)


def _summary(result: Result) -> str:
    """The source of a node for an edit. A definition is known by its name."""
    if not syntax.is_node(result):
        return "\n".join(map(_summary, result))  # type: ignore[arg-type]
    if isinstance(result, cst.FunctionDef | cst.ClassDef):
        return f"{'def' if type(result) is cst.FunctionDef else 'class'} {result.name.value}"
    if hasattr(result, "leading_lines"):
        result = result.with_changes(leading_lines=())
    if hasattr(result, "comma"):
        result = result.with_changes(comma=cst.MaybeSentinel.DEFAULT)
    return syntax.code(result).strip()


def _cst_statements(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if type(node) is cst.SimpleStatementLine or type(node) is cst.SimpleStatementSuite:
        yield from node.body
        return
    if isinstance(node, cst.BaseCompoundStatement):
        yield node
    for name in trees.BLOCKS:
        if value := getattr(node, name, None):
            for child in [value] if syntax.is_node(value) else value:
                yield from _cst_statements(child)


def _ast_lines(node: ast.AST) -> Iterator[int]:
    if isinstance(node, ast.stmt):
        yield trees.first_line(node)
    for name in trees.BLOCKS:
        for child in getattr(node, name, ()):
            yield from _ast_lines(child)
