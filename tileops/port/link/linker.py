"""Lays out everything that one operator reaches in the files of its port."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tileops.port.link.effects import Effects
from tileops.port.link.extract import Extractor, has_identity
from tileops.port.link.graph import Graph
from tileops.port.link.imports import Location
from tileops.port.link.section import Link, Section, Symbol
from tileops.port.link.shared import SharedModules
from tileops.port.link.unit import Unit, alternatives
from tileops.port.names import Places
from tileops.port.source.module import Module, Role, Statement
from tileops.port.walk import reachable


@dataclass(frozen=True)
class Context:
    """What the linkers of all operators have in common."""

    graph: Graph
    effects: Effects
    extractor: Extractor
    shared: SharedModules
    places: Callable[[str], Places]
    linker: Callable[[str], Linker]
    # Whether nothing will be trimmed from an operator's port, so that others may import its code.
    is_whole: Callable[[Statement], bool]


@dataclass(frozen=True)
class Trimming:
    """Statements without the paths that one operator never takes, and what it never launches."""

    cuts: Mapping[Statement, Section] = field(default_factory=dict)
    unlaunched: Collection[Statement] = ()


class FamilyUnit(Unit):
    """An operator's share of its family's workloads, where other operators' names count too."""

    def _choose_name(self, section: Section, name: str) -> str:
        roles: dict[Role, None] = dict.fromkeys(["workload", section.module.role])
        modules = (m for role in roles for m in section.library.modules(role, mentioning=name))
        owners = [module for module in modules if name in module.definitions]
        candidates = iter(alternatives(name, section.module.name))
        first = next(candidates)
        return first if owners[:1] in ([], [section.module]) else next(candidates)


class Linker:
    """A file imports only from the files before it: kernels, wrapper, op, workloads, tests."""

    def __init__(
        self, context: Context, op_class: Statement, trimming: Trimming | None = None
    ) -> None:
        self._context, self._graph = context, context.graph
        self.op_class, self._trimming = op_class, trimming or Trimming()
        self.places = places = context.places(op_class.name)
        self.extracted = Unit(places.extracted, verbatim=True)
        self.wrapper = Unit(places.wrapper)
        self.op = Unit(places.op)
        self.workloads = FamilyUnit(places.workloads)
        self.test, self.bench = Unit(places.test), Unit(places.bench)
        # Test code as it is once other operators' cases are cut out.
        self.pruned: dict[Statement, Section] = {}
        self._case_roots: list[tuple[Unit, Section]] = []
        # Other operators that the tests use. Their kernel classes are imported, not copied.
        self.peers: list[Linker] = []
        self.shared_modules: dict[Module, None] = {}

        # A base class is copied even if it is an operator, so that its kernels are extracted here.
        self._lineage = self._graph.library.mro(op_class)
        self.parts: list[Linker] = []
        found = [s for s in self._survey() if self._graph.is_operator(s) and s is not op_class]
        self.requires = dict.fromkeys(statement.name for statement in found)
        self.parts = [context.linker(s.name) for s in found if s not in self._lineage]

        # The kernels go first, so that the wrapper finds their helpers and does not copy them.
        self._extract(filter(context.extractor.is_kernel_function, self._survey()))
        self.add(self.op, self._adapted(op_class))
        self._own = {unit: set(unit.provided) for unit in (self.op, self.wrapper, self.extracted)}

    @property
    def kernel_functions(self) -> list[Statement]:
        """Those that the operator or its cases can launch, in the order of their file."""
        functions = filter(self._context.extractor.is_kernel_function, self.extracted.provided)
        launched = set(functions).difference(self._trimming.unlaunched)
        return [each.source for each in self.extracted.ordered() if each.source in launched]

    @property
    def cases(self) -> list[Section]:
        return [*self.test.sections, *self.bench.sections]

    def trimmed(self, trimming: Trimming) -> Linker:
        """The same port, cases included, linked anew."""
        if not trimming.cuts:
            self._trimming = trimming
            return self
        new = Linker(self._context, self.op_class, trimming)
        new.pruned, new.peers = self.pruned, self.peers
        new.requires |= self.requires
        for unit, section in self._case_roots:
            new.add_case(new.test if unit is self.test else new.bench, section)
        return new

    def add_case(self, unit: Unit, section: Section) -> None:
        self._case_roots.append((unit, section))
        self.add(unit, section)

    def carries(self, statement: Statement) -> bool:
        """Whether the operator itself, or one that it is built from, needs a statement."""
        return any(statement in own for own in self._own.values()) or any(
            part.carries(statement) for part in self.parts
        )

    def add(self, unit: Unit, section: Section) -> None:
        """Put a section in a file, and all that it reaches in the files where that belongs."""
        pending = [(unit, section)] if unit.add(section) else []
        for unit, section in pending:
            needed = [(self._place(unit, link), link.target) for link in self.links(unit, section)]
            for home, target in needed:
                if home and isinstance(target, Symbol):
                    found = self.section(home, target.statement)
                    if target.statement not in home.provided and home.add(found):
                        pending.append((home, found))
            for effect in self._effects(unit, section.source):
                if unit.add(effect):
                    pending.append((unit, effect))

    def links(self, unit: Unit, section: Section) -> Iterable[Link]:
        if unit is self.extracted:
            return section.links
        return map(self._context.shared.keep_module, section.links)

    def locate(self, unit: Unit, link: Link) -> Location | None:
        """Where the target of a link in `unit` is. All sections must have been added."""
        target = link.target
        if home := self._place(unit, link):
            return home.location(target) if isinstance(target, Symbol) else Location(home.module)
        if shared := self._context.shared.locate(link):
            return shared[1]
        if isinstance(target, Symbol):
            return Location(self._context.places(target.name).op, target.name)
        return None

    def _survey(self) -> Iterator[Statement]:
        """What the op class reaches, up to kernel functions and other operators."""

        def is_mine(statement: Statement) -> bool:
            return not self._graph.is_shared(statement.module) and not self._borrowed(statement)

        def needed(statement: Statement) -> Iterable[Statement]:
            if self._is_foreign(statement) or self._context.extractor.is_kernel_function(statement):
                return ()
            sections = [self._adapted(statement), *self._context.effects.on(statement)]
            return filter(is_mine, (s.statement for x in sections for s in x.symbols))

        return reachable([self.op_class], needed)

    def _extract(self, functions: Iterable[Statement]) -> None:
        sections = [self._graph.verbatim(function) for function in functions]
        # They take their names before any helper can.
        for section in sections:
            self.extracted.reserve(section)
        for section in sections:
            self.add(self.extracted, section)

    def _is_foreign(self, statement: Statement) -> bool:
        return self._graph.is_operator(statement) and statement not in self._lineage

    def _holder(self, statement: Statement) -> Unit | None:
        """The file of this port, or of a part's, from which another port imports a statement."""
        own = next((unit for unit, held in self._own.items() if statement in held), None)
        return own if own and self._context.is_whole(self.op_class) else self._borrowed(statement)

    def _place(self, unit: Unit, link: Link) -> Unit | None:
        """The file that has, or is to have, a link's target. None if it is not this port's."""
        target = link.target
        if not isinstance(target, Symbol | Module):
            return None
        must_import = self._context.extractor.must_import
        if unit is self.extracted and isinstance(target, Symbol) and not must_import(target):
            return unit
        if isinstance(target, Symbol) and self._follows_copy(unit, target.statement):
            return self._home(unit, target.statement)
        if shared := self._context.shared.locate(link):
            self.shared_modules[shared[0]] = None
            return None
        if isinstance(target, Module):
            return {"kernel": self.wrapper, "op": self.op}.get(target.role)
        statement = target.statement
        copied = self._lineage if unit in (self.op, self.wrapper) else [self.op_class]
        if self._graph.is_operator(statement) and statement not in copied:
            self.requires[statement.name] = None
            return None
        return self._home(unit, statement)

    def _follows_copy(self, unit: Unit, statement: Statement) -> bool:
        """Whether shared code uses a table or class of which the kernels have their own copy.

        It is then copied too, so that what it registers or builds is what the kernels look for.
        """
        module = statement.module
        if unit is self.workloads or not self._graph.is_shared(module):
            return False
        copies = {s for s in self.extracted.provided if s.module is module and has_identity(s)}

        def helpers(current: Statement) -> Iterable[Statement]:
            symbols = self._graph.adapted(current).symbols
            return (s.statement for s in symbols if s.statement.module is module)

        return bool(copies) and not copies.isdisjoint(reachable([statement], helpers))

    def _home(self, unit: Unit, statement: Statement) -> Unit:
        role = statement.module.role
        is_case = unit in (self.test, self.bench)
        if unit is self.workloads or (is_case and self._graph.is_workload_code(statement)):
            return self.workloads  # Its text must be the same whichever operator asks.
        for earlier in [self.wrapper] if unit is self.wrapper else [self.op, self.wrapper]:
            if statement in earlier.provided:
                return earlier
        extracted = self.extracted.provided.get(statement)
        is_kernel_function = self._context.extractor.is_kernel_function(statement)
        if extracted and (is_kernel_function or extracted.same_code(self.section(unit, statement))):
            return self.extracted
        if borrowed := self._borrowed(statement, self.peers if is_case else ()):
            return borrowed
        if is_kernel_function:
            return self.extracted
        # What only a test needs stays in the test's file.
        return self.wrapper if role == "kernel" and not is_case else unit

    def _borrowed(self, statement: Statement, peers: Iterable[Linker] = ()) -> Unit | None:
        holders = (other._holder(statement) for other in (*self.parts, *peers))
        return next(filter(None, holders), None)

    def section(self, unit: Unit, statement: Statement) -> Section:
        if unit is self.extracted:
            return self._context.extractor.section(statement)
        pruned = self.pruned.get(statement) if unit is not self.workloads else None
        return pruned or self._adapted(statement)

    def _adapted(self, statement: Statement) -> Section:
        return self._trimming.cuts.get(statement) or self._graph.adapted(statement)

    def _effects(self, unit: Unit, statement: Statement) -> list[Section]:
        effects = self._context.effects
        if unit is self.extracted:
            on_import = (
                effects.on_import(statement.module) if self._graph.is_factory(statement) else []
            )
            return [*map(self._graph.verbatim, on_import), *effects.on(statement)]
        return effects.on(statement)
