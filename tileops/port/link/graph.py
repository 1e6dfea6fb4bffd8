"""The library's statements as sections, and the facts about them that no operator changes."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from functools import cache

from tileops.port.link.section import Section
from tileops.port.rules import Adapter
from tileops.port.source.layout import is_case_module
from tileops.port.source.library import Library
from tileops.port.source.module import Module, Statement, dotted_name
from tileops.port.walk import reachable

_JIT_DECORATORS = ("tilelang.jit", "tilelang.lazy_jit")


class Graph:
    """Each statement is adapted and analysed once, however many operators reach it."""

    def __init__(self, library: Library, operators: Collection[str]) -> None:
        self.library = library
        self.operators = operators
        self.adapter = Adapter(library)
        self.verbatim = cache(self._verbatim)
        self.adapted = cache(self._adapted)
        self.is_factory = cache(self._is_factory)
        self.is_shared = cache(self._is_shared)

    def _verbatim(self, statement: Statement) -> Section:
        return Section(self.library, statement, statement.text)

    def _adapted(self, statement: Statement) -> Section:
        new = self.adapter.adapt(statement)
        if new.text == statement.text and not new.diagnostics and not new.imports:
            return self.verbatim(statement)
        return Section(self.library, statement, new.text, new.imports, new.edits, new.diagnostics)

    def is_operator(self, statement: Statement) -> bool:
        """Whether this is the class of a manifest entry."""
        return (
            statement.name in self.operators
            and statement.module.role == "op"
            and isinstance(statement.node, ast.ClassDef)
        )

    def is_kernel_class(self, statement: Statement) -> bool:
        lineage = self.library.mro(statement)
        return statement.module.role == "kernel" and any(b.method("forward") for b in lineage)

    def is_workload_code(self, statement: Statement) -> bool:
        """Whether this belongs with the workloads, as one that a benchmark file defines does."""
        if statement.module.role == "bench" and statement.method("gen_inputs"):
            bases = self.library.mro(statement)[1:]
            return bool(bases) and all(base.module.role == "workload" for base in bases)
        return statement.module.role == "workload"

    def is_operator_code(self, statement: Statement) -> bool:
        """Whether this is kernel or op code that only the operators which reach it carry."""
        return statement.module.role in ("kernel", "op") and not self.is_shared(statement.module)

    def is_helper(self, statement: Statement) -> bool:
        """Whether this is shared kernel or op code, other than the bases that all stand on."""
        is_shared = statement.module.role in ("kernel", "op") and self.is_shared(statement.module)
        return is_shared and not any(b.method("forward") for b in self.library.mro(statement))

    def _is_factory(self, statement: Statement) -> bool:
        """Whether this is a function that is, or holds, a `tilelang.jit` kernel."""
        if "jit" not in statement.text or not isinstance(statement.node, ast.FunctionDef):
            return False
        functions = (n for n in statement.nodes if isinstance(n, ast.FunctionDef))
        decorators = (d for function in functions for d in function.decorator_list)
        names = (dotted_name(d.func if isinstance(d, ast.Call) else d) for d in decorators)
        return any(
            self.library.qualified(statement.module, name) in _JIT_DECORATORS
            for name in filter(None, names)
        )

    def _is_shared(self, module: Module) -> bool:
        """Whether a module is ported whole, once. The others are sliced for each operator."""
        if module.role == "support" and not self._is_facade(module):
            return True
        return not any(map(self._serves_operators, reachable([module], self.imported)))

    def _is_facade(self, module: Module) -> bool:
        """Whether a module only hands out names from elsewhere, as `tileops` itself does."""
        return all(statement.name == "__all__" for statement in module.statements) or (
            "." not in module.name
        )

    def _serves_operators(self, module: Module) -> bool:
        if "." not in module.name or (module.is_package and module.role != "support"):
            return True
        if is_case_module(module.name):
            return True
        if module.role == "workload":
            lineages = (self.library.mro(statement) for statement in module.statements)
            return any(base.module is not module for lineage in lineages for base in lineage)
        return any(self.is_operator(s) or self.is_factory(s) for s in module.statements)

    def imported(self, module: Module) -> Iterable[Module]:
        for origin in module.run_time_imports:
            target = self.library.find(origin)
            if isinstance(target, Statement | Module):
                yield target.module if isinstance(target, Statement) else target

    def reach(self, statement: Statement) -> set[Statement]:
        """The sliced statements that one needs in the GPU library, before any rule has run."""

        def needed(current: Statement) -> Iterable[Statement]:
            symbols = self.verbatim(current).symbols
            return (s.statement for s in symbols if not self.is_shared(s.statement.module))

        return set(reachable([statement], needed))
