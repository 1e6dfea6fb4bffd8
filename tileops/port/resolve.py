"""Phase 0: from an operator's name to its class, its tests and its benchmarks."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Literal

from tileops.diagnostics import BadInput, Code, Diagnostic, Refused
from tileops.port.link.effects import Effects
from tileops.port.link.graph import Graph
from tileops.port.link.section import MISSING_SOURCE
from tileops.port.manifest import Entry
from tileops.port.names import slug
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable

NOT_IMPLEMENTED = Code(
    "P7",
    "not-implemented",
    "A spec-only entry declares an operator that the GPU library does not implement yet. "
    "An unfinished class is ported only where an implemented operator needs it.",
    "Port it from a revision that implements it.",
)

Kind = Literal["test", "bench"]

_FOLDERS = {"test": "tests.ops.", "bench": "benchmarks.ops."}


class Resolver:
    def __init__(self, entries: dict[str, Entry], graph: Graph, effects: Effects) -> None:
        self._library, self._entries, self._graph = graph.library, entries, graph
        self._effects = effects
        self.op_class = cache(self._op_class)
        self.reach = cache(self._reach)
        self.own_code = cache(self._own_code)
        self._owners = cache(self._owners_by_file)
        self.main_file = cache(self._main_file)

    def check_pointers(self, entry: Entry) -> None:
        for key in ("kernel", "op", "test", "bench"):
            for path in entry.pointers(key):
                if path.endswith(".py") and path not in self._modules_by_path:
                    message = f"source.{key} of {entry.name} is {path}, which does not exist."
                    raise BadInput(MISSING_SOURCE.at(message, entry.file, entry.line))

    def unfinished(self, entry: Entry) -> Diagnostic | None:
        """A spec-only operator may have a class, but the library then builds it no roofline."""
        lineage = self._library.mro(self.op_class(entry.name))[:-1]
        if entry.status == "implemented" or any(b.method("eval_roofline") for b in lineage):
            return None
        message = f"{entry.name} is {entry.status}: its class does not implement the roofline."
        return NOT_IMPLEMENTED.at(message, entry.file, entry.line)

    def files(self, op: str, kind: Kind) -> list[Module]:
        """Where to look for an operator's cases: its own file, then other operators' files."""
        main = self.main_file(op, kind)
        others = [name for name in self._mentioning(op, kind) if name != main]
        others.sort(key=lambda name: name not in self._owners(kind))
        return [self._library.module(name) for name in ([main] if main else []) + others]

    def sharers(self, module: Module) -> list[str]:
        """The operators whose own test or benchmark file this is."""
        kind: Kind = "test" if module.role == "test" else "bench"
        return self._owners(kind).get(module.name, [])

    def _owners_by_file(self, kind: Kind) -> dict[str | None, list[str]]:
        owners: dict[str | None, list[str]] = {}
        for op in self._entries:
            owners.setdefault(self.main_file(op, kind), []).append(op)
        return owners

    def _op_class(self, op: str) -> Statement:
        entry = self._entries[op]
        pointed = [self._modules_by_path.get(path) for path in entry.pointers("op")]
        for modules in (
            map(self._library.module, filter(None, pointed)),
            self._library.modules("op", mentioning=f"class {op}"),
        ):
            for module in modules:
                found = self._library.resolve(module, op)
                if isinstance(found, Statement) and isinstance(found.node, ast.ClassDef):
                    return found
        if entry.status != "implemented":
            message = f"{op} is {entry.status}: the library has no class for it."
            raise Refused(NOT_IMPLEMENTED.at(message, entry.file, entry.line))
        message = f"no module of the library defines class {op}."
        raise BadInput(MISSING_SOURCE.at(message, entry.file, entry.line))

    def _reach(self, op: str) -> set[Statement]:
        if not any(self._library.modules("op", mentioning=f"class {op}")):
            return set()
        return self._graph.reach(self.op_class(op))

    def _own_code(self, op: str) -> set[Statement]:
        """The kernel and op code that an operator uses on the GPU, less that of its parts."""
        graph, lineage = self._graph, self._library.mro(self.op_class(op))

        def needed(current: Statement) -> Iterable[Statement]:
            sections = [graph.verbatim(current), *self._effects.on(current)]
            named = (symbol.statement for section in sections for symbol in section.symbols)
            own = (s for s in named if s in lineage or not graph.is_operator(s))
            return (s for s in own if graph.is_helper(s) or graph.is_operator_code(s))

        return set(reachable(lineage[:1], needed))

    def _main_file(self, op: str, kind: Kind) -> str | None:
        """The module that the manifest points to, or else the one that is most about `op`."""
        entry = self._entries[op]
        for path in entry.pointers(kind):
            return self._modules_by_path.get(path)
        own_name = f".{kind}_{slug(op, entry.ref_api)}"

        def rank(name: str) -> tuple[bool, int]:
            return name.endswith(own_name), self._library.raw(name).count(op.encode())

        return max(self._mentioning(op, kind), key=rank, default=None)

    def _mentioning(self, op: str, kind: Kind) -> list[str]:
        return [name for name in self._suites[kind] if op in self._library.words(name)]

    @cached_property
    def _suites(self) -> dict[str, list[str]]:
        return {
            kind: [
                name
                for name in self._library.files
                if name.startswith(folder) and name.rpartition(".")[2].startswith(f"{kind}_")
            ]
            for kind, folder in _FOLDERS.items()
        }

    @cached_property
    def _modules_by_path(self) -> dict[str, str]:
        """The manifest gives some paths from the root and some from `src`."""
        files = self._library.files.items()
        return {p: name for name, path in files for p in (path, path.removeprefix("src/"))}
