"""The library's shared modules in a host, which has base classes of its own.

The host's definition is used wherever it will do. A class to which the library gives more becomes
a subclass of the host's, with only the members that make the difference.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from functools import cache

from tileops.port.host.codes import HOSTS_OWN
from tileops.port.host.reading import EXTENSION, Host
from tileops.port.link.graph import Graph
from tileops.port.link.imports import Location, bind
from tileops.port.link.listing import Listing
from tileops.port.link.section import Link, Section, Symbol
from tileops.port.link.shared import SharedModules
from tileops.port.link.spans import Text
from tileops.port.names import path_of
from tileops.port.plan import Edit
from tileops.port.source import trees
from tileops.port.source.layout import mirrored
from tileops.port.source.module import Module, Statement, bound_names, dotted_name
from tileops.port.walk import reachable

# The library's benchmarks leave it to the timer to pass over a baseline that is not installed.
_PROFILE = '''\
    def profile(self, functor, *inputs):
        """The project's own timing, and a row that says so for a baseline that cannot run."""
        try:
            row = super().profile(functor, *inputs)
        except BaselineSkipped as skipped:
            return {"latency_ms": float("nan"), "skipped": skipped.msg}
        return {"latency_ms": row.get("latency_us", float("nan")) / 1000, **row}
'''
_SKIPPED = {"BaselineSkipped": "tileops.device.baselines.BaselineSkipped"}


class HostedModules(SharedModules):
    def __init__(self, graph: Graph, reserved: Collection[str], host: Host) -> None:
        super().__init__(graph, reserved)
        self._host = host
        self._theirs = cache(self._counterpart)
        self._subclass = cache(self._derive)

    def name_of(self, module: Module) -> str:
        name = super().name_of(module)
        if not self._host.takes(name):
            return name
        is_package = self._host.has(path_of(name, is_package=True))
        return f"{name}.{EXTENSION}" if is_package else name + EXTENSION

    def location(self, statement: Statement) -> Location:
        lent = self._lent(statement)
        return Location(lent.module.name, lent.name) if lent else super().location(statement)

    def locate(self, link: Link) -> tuple[Module, Location] | None:
        found = super().locate(link)
        if found and isinstance(link.target, Symbol):
            lent = self._lent(link.target.statement)
            return (lent.module, Location(lent.module.name, lent.name)) if lent else found
        if found and link.quoted and self._host.takes(found[0].name):
            return found[0], Location(found[0].name)  # Its name is how its data files are found.
        return found

    def closure(self, modules: Iterable[Module]) -> list[Module]:
        def mirrored_ones(some: Iterable[Module]) -> Iterable[Module]:
            return (module for module in some if module is not self._host.parsed.get(module.path))

        return list(
            reachable(mirrored_ones(modules), lambda m: mirrored_ones(self.mirror(m).needs))
        )

    def _path(self, module: Module) -> str:
        name = self.name_of(module)
        return path_of(name, module.is_package and not name.endswith(EXTENSION))

    def _section(self, statement: Statement, listing: Listing) -> Section:
        section, theirs = self._graph.adapted(statement), self._theirs(statement)
        if theirs is None:
            return section
        if text := self._subclass(statement):
            listing.add(bind(f"Host{theirs.name}", Location(theirs.module.name, theirs.name)))
        where = statement.module.path, statement.node.lineno
        edit = Edit(HOSTS_OWN.code, *where, theirs.name, f"{theirs.module.name}.{theirs.name}")
        imports = {**section.imports, **_SKIPPED}
        return Section(self._library, statement, text, imports, [*section.edits, edit])

    def _defines(self, module: Module, statement: Statement) -> bool:
        return super()._defines(module, statement) and not self._lent(statement)

    def _is_lost(self, link: Link) -> bool:
        is_lent = isinstance(link.target, Symbol) and self._lent(link.target.statement)
        return bool(is_lent) or super()._is_lost(link)

    def _lent(self, statement: Statement) -> Statement | None:
        """The host's definition, if it will do as it is."""
        theirs = self._theirs(statement)
        return None if theirs is None or self._subclass(statement) else theirs

    def _counterpart(self, statement: Statement) -> Statement | None:
        home, name = mirrored(statement.module.name), statement.name
        body = self._graph.adapted(statement).tree.body
        if not body or name.startswith("_") or not home.startswith("tileops."):
            return None
        theirs = self._host.base(home, name)
        if theirs is None or type(theirs.node) is not type(body[0]):
            return None
        return theirs if _takes_the_calls(theirs.node, body[0]) else None

    def _derive(self, statement: Statement) -> str:
        """The subclass of the host's class, or nothing where none is needed."""
        theirs, section = self._theirs(statement), self._graph.adapted(statement)
        node = ast.parse(section.text).body[0]
        if theirs is None or not isinstance(node, ast.ClassDef):
            return ""
        members = _added_members(node, Text(section.text), _lineage(theirs), self._host)
        above = (self._library.resolve(statement.module, name) for name in _bases(node))
        if not members and all(self._lent(base) for base in above if isinstance(base, Statement)):
            return ""
        bases = [f"Host{node.name}", *map(ast.unparse, [*node.bases, *node.keywords])]
        head = f"class {node.name}({', '.join(base for base in bases if base != 'ABC')}):\n"
        title = f'    """The project\'s {node.name}, with what the GPU library\'s adds to it."""\n'
        return "\n".join([head + title, *members])


def _added_members(
    node: ast.ClassDef, text: Text, lineage: list[Statement], host: Host
) -> list[str]:
    """Those that the host lacks, or has with other arguments, and those that use what it lacks."""
    theirs = {name: m for base in reversed(lineage) for name, m in base.members_by_name.items()}
    known = {*theirs, *_attributes(base.node for base in lineage)}
    added = []
    for member in node.body:
        name = next(iter(bound_names(member)), None)
        if name is None:
            continue
        other, code = theirs.get(name), text.statement(member)
        fits = _attributes([member]) <= known and host.backend_serves(code)
        if other is None or not (fits and _takes_the_calls(other, member)):
            added.append(_chained(member, other, text) or code)
        elif name == "profile" and "measure(" in code:
            added.append(_PROFILE)
    # The library's operators would not know to define these.
    given = {name for member in node.body for name in bound_names(member)}
    unmet = (name for name, member in theirs.items() if name not in given and _is_abstract(member))
    return [*added, *(f"    {name} = None\n" for name in unmet)]


def _is_abstract(member: ast.stmt) -> bool:
    return any("abstractmethod" in ast.unparse(d) for d in getattr(member, "decorator_list", ()))


def _chained(member: ast.stmt, other: ast.stmt | None, text: Text) -> str | None:
    """A constructor that first runs the host's, which the host's other methods rely on."""
    if not (isinstance(member, ast.FunctionDef) and isinstance(other, ast.FunctionDef)):
        return None
    if member.name != "__init__" or len(other.args.args) - len(other.args.defaults) > 1:
        return None
    first = member.body[ast.get_docstring(member) is not None :][:1] or member.body
    statement = text.statement(first[0])
    call = f"{text.indent(first[0])}super().__init__()\n"
    return text.statement(member).replace(statement, call + statement, 1)


def _takes_the_calls(theirs: ast.stmt, ours: ast.stmt) -> bool:
    """Whether the host's function has all of the library's parameters, with the same defaults."""
    if not (isinstance(theirs, ast.FunctionDef) and isinstance(ours, ast.FunctionDef)):
        return isinstance(theirs, ast.FunctionDef) == isinstance(ours, ast.FunctionDef)
    offered, wanted = _parameters(theirs.args), _parameters(ours.args)
    shared = [parameter for parameter in offered if parameter in wanted or parameter[1] is None]
    return shared == wanted


def _parameters(arguments: ast.arguments) -> list[tuple[str, str | None]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    required = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*required, *arguments.defaults, *arguments.kw_defaults]
    named = zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    starred = (star for star, each in (("*", arguments.vararg), ("**", arguments.kwarg)) if each)
    found = [(each.arg, ast.unparse(default) if default else None) for each, default in named]
    return [*found, *((star, "") for star in starred)]


def _attributes(nodes: Iterable[ast.AST]) -> set[str]:
    """Those of the instance or class that this code reads or sets."""
    return {
        inner.attr
        for node in nodes
        for inner in trees.walk(node)
        if isinstance(inner, ast.Attribute) and dotted_name(inner.value) in ("self", "cls")
        if not inner.attr.startswith("__")
    }


def _bases(node: ast.ClassDef) -> list[str]:
    return [ast.unparse(base).partition("[")[0] for base in node.bases]


def _lineage(statement: Statement) -> list[Statement]:
    """A host's class, and its base classes in the same file."""
    assert isinstance(statement.node, ast.ClassDef)
    found = (
        s for name in _bases(statement.node) for s in statement.module.definitions.get(name, ())
    )
    bases = (s for s in found if s.line < statement.line and isinstance(s.node, ast.ClassDef))
    return [statement, *(above for base in bases for above in _lineage(base))]
