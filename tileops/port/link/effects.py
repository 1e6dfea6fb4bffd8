"""Statements that nothing refers to, but that finish a definition.

These are `@op.register_fake` functions, assignments onto a class, registration calls, and loops
that do one of those for many classes. Such a statement goes wherever its subject goes.
"""

from __future__ import annotations

import ast
import textwrap
from collections import defaultdict
from functools import cache

from tileops.port.link.graph import Graph
from tileops.port.link.rewrite import substitute
from tileops.port.link.section import Section
from tileops.port.source import trees
from tileops.port.source.module import Module, Statement, bound_names


class Effects:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._index = cache(self._build_index)
        self.on = cache(self._on)
        self._narrowed = cache(self._narrow)

    def _on(self, subject: Statement) -> list[Section]:
        """What the subject's module, or a package above it, does to the subject."""
        found = (
            self._narrowed(effect, row)
            for module in self._with_packages(subject.module)
            for effect, row in self._index(module).get(subject, ())
        )
        return [section for section in found if section.text]

    def on_import(self, module: Module) -> list[Statement]:
        """What importing a module does to the world outside the library."""
        modules = self._with_packages(module)
        return [effect for above in modules for effect, _ in self._index(above).get(None, ())]

    def _with_packages(self, module: Module) -> list[Module]:
        library = self._graph.library
        parts = module.name.split(".")
        names = (".".join(parts[:length]) for length in range(len(parts), 1, -1))
        return [library.module(name) for name in names if name in library.files]

    def _build_index(
        self, module: Module
    ) -> dict[Statement | None, list[tuple[Statement, int | None]]]:
        index: dict[Statement | None, list[tuple[Statement, int | None]]] = defaultdict(list)
        for statement in module.statements:
            if rows := _rows(statement.node):
                for number, row in enumerate(rows):
                    for subject in self._subjects(module, [row])[:1]:
                        index[subject].append((statement, number))
            elif (operands := _operands(statement.node)) is not None:
                subjects = self._subjects(module, operands)
                for subject in subjects:
                    index[subject].append((statement, None))
                if not subjects and not statement.binds:
                    index[None].append((statement, None))
        return index

    def _subjects(self, module: Module, operands: list[ast.expr]) -> list[Statement]:
        names = (n.id for node in operands for n in trees.walk(node) if isinstance(n, ast.Name))
        targets = (self._graph.library.resolve(module, name) for name in names)
        return [
            target
            for target in dict.fromkeys(targets)
            if isinstance(target, Statement)
            if target.module is module or not self._graph.is_shared(target.module)
        ]

    def _narrow(self, effect: Statement, row: int | None) -> Section:
        section = self._graph.adapted(effect)
        loop = section.tree.body[-1] if section.tree.body else None
        if row is None or not isinstance(loop, ast.For):
            return section
        # The comment above the loop speaks of the whole group, so it stays behind.
        text = section.spans
        item = _rows(loop)[row]
        names = bound_names(loop.target)
        values = [item] if isinstance(loop.target, ast.Name) else getattr(item, "elts", [])
        lines = range(loop.body[0].lineno, (loop.end_lineno or loop.lineno) + 1)
        body = textwrap.dedent("".join(map(text.line, lines)))
        if len(names) == len(values) and not bound_names(ast.Module(loop.body, [])):
            return section.with_text(
                substitute(body, dict(zip(names, map(text.of, values), strict=True)))
            )
        header = f"for {text.of(loop.target)} in [{text.of(item)}]:\n"
        return section.with_text(header + textwrap.indent(body, "    "))


def _rows(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.For) and isinstance(node.iter, ast.List | ast.Tuple):
        return node.iter.elts
    return []


def _operands(node: ast.stmt) -> list[ast.expr] | None:
    """The expressions that name what a statement acts on, or None if it only defines."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        callees = (d.func if isinstance(d, ast.Call) else d for d in node.decorator_list)
        return [callee.value for callee in callees if isinstance(callee, ast.Attribute)]
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [t.value for t in targets if isinstance(t, ast.Attribute | ast.Subscript)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        callee = node.value.func
        return [callee.value] if isinstance(callee, ast.Attribute) else node.value.args[:1]
    if isinstance(node, ast.For):
        return [node.iter]
    return None
