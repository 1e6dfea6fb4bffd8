"""Modules that serve every operator, such as the base classes. Each is ported whole."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from tileops.port.link.assets import assets
from tileops.port.link.graph import Graph
from tileops.port.link.imports import Location, bind
from tileops.port.link.listing import FUTURE_IMPORT, Listing, postpones_annotations
from tileops.port.link.rewrite import relink
from tileops.port.link.scopes import is_moved
from tileops.port.link.section import External, Link, Section, Symbol
from tileops.port.names import path_of
from tileops.port.source import trees
from tileops.port.source.layout import mirrored
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable


@dataclass(frozen=True)
class Mirror:
    path: str
    text: str
    sections: list[Section]
    needs: list[Module]
    # The files that its code finds beside itself.
    assets: dict[str, str]


class SharedModules:
    """`reserved` holds the module names that operators take."""

    def __init__(self, graph: Graph, reserved: Collection[str]) -> None:
        self._graph, self._library, self._reserved = graph, graph.library, reserved
        self.mirror = cache(self._mirror)
        self._exports = cache(_exports)

    def name_of(self, module: Module) -> str:
        name = mirrored(module.name)
        package, _, last = name.rpartition(".")
        if package in self._reserved and package.count(".") > 2:
            # A folder of the library has an operator's name, so its modules move up beside it.
            return f"{package}_{last.lstrip('_')}"
        return f"{name}_common" if name in self._reserved else name

    def location(self, statement: Statement) -> Location:
        return Location(self.name_of(statement.module), statement.name)

    def clash(self, names: Collection[str]) -> str | None:
        """Which of these module names a shared module has."""
        library = self._library
        modules = (library.module(name) for name in library.files if mirrored(name) in names)
        taken = map(self.name_of, filter(self._graph.is_shared, modules))
        return next((name for name in taken if name in names), None)

    def keep_module(self, link: Link) -> Link:
        """Let `registry.state` go on reading the module's attribute, which may be rebound."""
        prefix = link.spelling.rpartition(".")[0]
        through = self._library.find(link.via) if prefix and not link.quoted else None
        if isinstance(through, Module) and self._graph.is_shared(through):
            return link._replace(spelling=prefix, target=through)
        return link

    def locate(self, link: Link) -> tuple[Module, Location] | None:
        """The shared module that a link leads to, and its target's place in the project."""
        target = link.target
        if isinstance(target, External):
            return None
        module = target if isinstance(target, Module) else target.statement.module
        if not self._graph.is_shared(module):
            return None
        if isinstance(target, Module):
            return module, Location(self.name_of(module))
        if link.via in self._library.files:
            public = self._library.module(link.via)
            if self._graph.is_shared(public) and target.name in self._exports(public):
                module = public
        return module, Location(self.name_of(module), target.name)

    def closure(self, modules: Iterable[Module]) -> list[Module]:
        return list(reachable(modules, lambda module: self.mirror(module).needs))

    def _mirror(self, module: Module) -> Mirror:
        listing, needs = Listing(), self._shared_packages(module)
        adapted = [self._section(statement, listing) for statement in module.statements]
        sections = [self._without_lost_names(s) for s in self._without_orphans(module, adapted)]
        for section in sections:
            listing.body.append((section, self._link(section, listing, needs)))
        if any(postpones_annotations(sections)):
            listing.imports.append(FUTURE_IMPORT)
        text = listing.text(self._graph.adapter.header(module))
        path = self._path(module)
        beside = assets(adapted, posixpath.dirname(path))
        return Mirror(path, text, adapted, list(dict.fromkeys(needs)), beside)

    def _path(self, module: Module) -> str:
        return path_of(self.name_of(module), module.is_package)

    def _section(self, statement: Statement, listing: Listing) -> Section:
        """What stands for a statement in its mirror, whose imports are in `listing`."""
        return self._graph.adapted(statement)

    def _defines(self, module: Module, statement: Statement) -> bool:
        return statement.module is module

    def _shared_packages(self, module: Module) -> list[Module]:
        """The package above a module's new place, if the library has code of its own there."""
        names = (name.rpartition(".")[0] for name in (module.name, mirrored(module.name)))
        above = (self._library.module(name) for name in names if name in self._library.files)
        return list(filter(self._graph.is_shared, above))

    def _without_orphans(self, module: Module, sections: list[Section]) -> list[Section]:
        """Leave out what rules removed, and the private helpers that only that used."""
        once_used = {
            symbol.statement
            for section in sections
            if section.edits
            for symbol in self._graph.verbatim(section.source).symbols
        }
        by_source = {section.source: section for section in sections}

        def is_root(statement: Statement) -> bool:
            if module.name.endswith(".conftest"):
                return False  # Nothing imports one.
            private = statement.name.startswith("_") and not statement.name.endswith("__")
            return not private or self._is_used_elsewhere(statement)

        def helpers(statement: Statement) -> Iterable[Statement]:
            symbols = self._graph.verbatim(statement).symbols
            return (s.statement for s in symbols if s.statement.module is module)

        suspects = set(reachable(once_used & by_source.keys(), helpers))
        roots = (s for s in by_source if s not in suspects or is_root(s))
        alive = set(
            reachable(
                roots,
                lambda s: (x.statement for x in by_source[s].symbols if x.statement in by_source),
            )
        )
        return [section for section in sections if section.source in alive and section.tree.body]

    def _is_used_elsewhere(self, statement: Statement) -> bool:
        library, word = self._library, statement.name
        others = (name for name in library.files if name != statement.module.name)
        return any(word.encode() in library.raw(n) and word in library.words(n) for n in others)

    def _without_lost_names(self, section: Section) -> Section:
        """Take out of `__all__` what the project does not have."""
        if section.binds != ("__all__",):
            return section
        text = section.spans
        lost = (link.node for link in section.links if self._is_lost(link))
        return section.with_text(text.spliced(text.drop_row(node, node) for node in lost))

    def _is_lost(self, link: Link) -> bool:
        if not isinstance(link.target, Symbol):
            return False
        statement = link.target.statement
        binds = self._graph.adapted(statement).binds
        return not self._graph.is_shared(statement.module) or link.target.name not in binds

    def _link(self, section: Section, listing: Listing, needs: list[Module]) -> str:
        """Local imports stay where they are, since here they break import cycles."""
        paths: dict[str, str] = {}
        local: dict[str, list[str]] = {}
        for link in map(self.keep_module, section.links):
            target: Location | External
            if isinstance(link.target, External):
                target = link.target
            elif found := self.locate(link):
                module, target = found
                needs.append(module)
            else:
                continue
            name = link.spelling.rpartition(".")[2]
            if link.quoted:
                if "." in link.spelling and isinstance(target, Location):
                    paths[repr(link.spelling)] = target.dotted
            elif isinstance(link.target, Symbol) and self._defines(
                section.module, link.target.statement
            ):
                continue
            else:
                binding = bind(name, target)
                if link.spelling != name:
                    paths[link.spelling] = name
                if link.local:
                    lines = local.setdefault(link.spelling.partition(".")[0], [])
                    lines += [*binding.imports, binding.assignment]
                else:
                    listing.add(binding, link.typing_only)

        def reimport(node: ast.Import | ast.ImportFrom) -> list[str] | None:
            origins = dict(section.module.origins(node))
            lines = (line for name in origins for line in local.get(name, ()) if line)
            return list(dict.fromkeys(lines)) if any(map(is_moved, origins.values())) else None

        return relink(section, reimport, paths)


def _exports(module: Module) -> set[object]:
    nodes = (node for s in module.definitions.get("__all__", ()) for node in trees.walk(s.node))
    return {node.value for node in nodes if isinstance(node, ast.Constant)}
