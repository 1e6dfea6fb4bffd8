"""One output file, made of sections from many modules."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from itertools import count
from typing import Protocol

from tileops.port.link.imports import Location, bind
from tileops.port.link.listing import FUTURE_IMPORT, Listing, postpones_annotations
from tileops.port.link.rewrite import relink, substitute
from tileops.port.link.scopes import is_moved
from tileops.port.link.section import External, Link, Section, Symbol
from tileops.port.source.module import Module, Statement
from tileops.port.walk import dependency_order


class Locator(Protocol):
    def links(self, unit: Unit, section: Section) -> Iterable[Link]:
        """A section's links, as they are to be read in this file."""

    def locate(self, unit: Unit, link: Link) -> Location | None:
        """Where a link leads, or None if the project has nothing for it."""


class Unit:
    """A section keeps its names unless an earlier one took them."""

    def __init__(self, module: str, verbatim: bool = False) -> None:
        # These alone are imported relatively. The conductor's script points that import at its own
        # files, which must then define every name in it.
        self.replaceable: Collection[Location] = ()
        self.module = module
        self.verbatim = verbatim
        self.sections: list[Section] = []
        self.provided: dict[Statement, Section] = {}
        self._names: dict[tuple[Section, str], str] = {}
        self._owners: dict[str, Section] = {}

    def add(self, section: Section) -> bool:
        """Take a section in. False if the file already has one that says the same."""
        twin = self._owners.get(section.binds[0]) if section.binds else None
        if section in self.sections:
            return False
        if twin and twin.module is not section.module and _are_twins(twin, section):
            self.provided[section.source] = twin
            return False
        self.provided.setdefault(section.source, section)
        if section.tree.body:
            self.sections.append(section)
        self.reserve(section)
        return True

    def reserve(self, section: Section) -> None:
        for name in _definitions(section):
            self._names[section, name] = chosen = self._choose_name(section, name)
            self._owners.setdefault(chosen, section)

    def defines(self, name: str) -> bool:
        return name in self._owners

    def _choose_name(self, section: Section, name: str) -> str:
        def is_free(candidate: str) -> bool:
            # A module may bind one name in several steps.
            return self._owners.get(candidate, section).module is section.module

        return next(filter(is_free, alternatives(name, section.module.name)))

    def location(self, symbol: Symbol) -> Location:
        section = self.provided[symbol.statement]
        return Location(self.module, self._names.get((section, symbol.name), symbol.name))

    def listing(self, linker: Locator, extra: Iterable[Location] = ()) -> Listing:
        """The sections in order, with the imports that they and `extra` need."""
        listing = Listing()
        meanings: dict[str, Location | External] = {
            name: Location(self.module, name) for name in self._owners
        }
        for location in extra:
            if location.module != self.module:
                listing.add(
                    bind(_claim(location.name, location, meanings), self._relative(location))
                )
        for section in self.ordered():
            listing.body.append((section, self._link(section, linker, meanings, listing)))
        # Postponed annotations would hide a kernel's shapes from TileLang's parser.
        needs_future = all if self.verbatim else any
        if self.sections and needs_future(postpones_annotations(self._deciding_sections())):
            listing.imports.append(FUTURE_IMPORT)
        return listing

    def _deciding_sections(self) -> list[Section]:
        kernels = [s for s in self.sections if self.verbatim and "prim_func" in s.text]
        return kernels or self.sections

    def ordered(self) -> list[Section]:
        """Source order within a module, and a module after those that it uses.

        Kernels come after all their helpers. Where use is mutual, what loading needs decides.
        """

        def needs(section: Section, eager_only: bool) -> list[Section]:
            symbols = section.eager_symbols if eager_only else section.symbols
            found = (self.provided.get(symbol.statement) for symbol in symbols)
            return [other for other in found if other and other.tree.body]

        by_module: dict[Module, list[Section]] = {}
        for section in sorted(self.sections, key=lambda s: (s.module.name, s.source.line)):
            by_module.setdefault(section.module, []).append(section)
        modules = dependency_order(
            by_module, lambda m: (o.module for s in by_module[m] for o in needs(s, False))
        )
        order = [section for module in modules for section in by_module[module]]
        if self.verbatim:
            order = dependency_order(order, lambda section: needs(section, False))
        return dependency_order(order, lambda section: needs(section, True))

    def _link(
        self,
        section: Section,
        linker: Locator,
        meanings: dict[str, Location | External],
        listing: Listing,
    ) -> str:
        renames = {old: self._names[section, old] for old in _definitions(section)}
        paths: dict[str, str] = {}
        for link in linker.links(self, section):
            target = link.target if isinstance(link.target, External) else linker.locate(self, link)
            if target is None:
                continue
            if link.quoted:
                if "." in link.spelling and isinstance(target, Location):
                    paths[repr(link.spelling)] = target.dotted
                continue
            if isinstance(target, Location) and target.module == self.module:
                name = target.name
            else:
                name = _claim(link.spelling.rpartition(".")[2], target, meanings)
                listing.add(bind(name, self._relative(target)))
            (paths if "." in link.spelling else renames)[link.spelling] = name
        paths = {old: new for old, new in paths.items() if repr(new) != old}
        text = relink(section, lambda node: _hoisted(node, section.module), paths)
        renames = {old: new for old, new in renames.items() if old != new}
        return substitute(text, renames) if renames else text

    def _relative(self, target: Location | External) -> Location | External:
        if isinstance(target, Location) and target in self.replaceable:
            return Location("." + target.module.rpartition(".")[2], target.name)
        return target


def alternatives(name: str, module: str) -> Iterable[str]:
    """A name, then ever longer ones that tell which module it came from."""
    yield name
    suffix = module.rpartition(".")[2].strip("_")
    if name.isupper():
        longer = f"{name}_{suffix.upper()}"
    elif name.lstrip("_")[:1].isupper():
        longer = name + suffix.title().replace("_", "")
    else:
        longer = f"{name}_{suffix}"
    yield longer
    yield from (f"{longer}{number}" for number in count(2))


def _claim(name: str, target: Location | External, meanings: dict[str, Location | External]) -> str:
    """The name under which a file imports `target`."""
    key = External(target.origin) if isinstance(target, External) else target
    module = key.origin.rpartition(".")[0] if isinstance(key, External) else key.module
    return next(
        candidate
        for candidate in alternatives(name, module or name)
        if meanings.setdefault(candidate, key) == key
    )


def _hoisted(node: ast.Import | ast.ImportFrom, module: Module) -> list[str] | None:
    """Drop a local import of moved names: they are bound at the top of the file instead."""
    return [] if any(is_moved(origin) for _, origin in module.origins(node)) else None


def _definitions(section: Section) -> list[str]:
    """The names that a section is there to define, unlike `_` and loop variables."""
    if isinstance(section.source.node, ast.For):
        return []
    return [name for name in section.binds if name != "_"]


def _are_twins(first: Section, second: Section) -> bool:
    return first.symbols == second.symbols and first.same_code(second)
