"""A statement as it will be written, with its global names resolved."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tileops.diagnostics import BadInput, Code, Diagnostic
from tileops.port.link.scopes import Use, Uses
from tileops.port.link.spans import Text
from tileops.port.plan import Edit
from tileops.port.source import trees
from tileops.port.source.layout import is_library_name
from tileops.port.source.library import Library
from tileops.port.source.module import Module, Statement, bound_names

MISSING_SOURCE = Code(
    "P5",
    "missing-source",
    "The operator needs a file or a name that the GPU library does not have.",
    "Restore it in the GPU library, or check out a whole revision.",
)

_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")


@dataclass(frozen=True)
class Symbol:
    """One of the names that a statement of the library binds."""

    statement: Statement
    name: str


@dataclass(frozen=True)
class External:
    """Something outside the library. `plain` lists the modules of an `import a.b` form."""

    origin: str
    plain: tuple[str, ...] = ()


class Link(NamedTuple):
    """`spelling` is the text that denotes `target`: a name, or a path through modules."""

    spelling: str
    target: Symbol | Module | External
    node: ast.expr
    eager: bool = False
    # The module that the source takes the name from, which may only re-export it.
    via: str = ""
    typing_only: bool = False
    # Bound by an import inside the statement.
    local: bool = False
    # A dotted name in a string, as `importlib` and `monkeypatch` take.
    quoted: bool = False


class Section:
    """`text` stands in for `source`. `imports` gives origins for names that rules brought in.

    An unchanged text shares the library's tree, whose lines count from `first_line`. So take
    positions to `spans`, and never alter the tree.
    """

    def __init__(
        self,
        library: Library,
        source: Statement,
        text: str,
        imports: Mapping[str, str] | None = None,
        edits: Sequence[Edit] = (),
        diagnostics: Sequence[Diagnostic] = (),
    ) -> None:
        self.library, self.source, self.text = library, source, text
        self.imports, self.edits, self.diagnostics = imports or {}, edits, diagnostics
        self.module = source.module
        if text == source.text:
            self.tree, self.first_line = ast.Module([source.node], []), source.line
            self.binds = source.binds
        else:
            self.tree, self.first_line = ast.parse(text), 1
            self.binds = bound_names(self.tree)

    def __repr__(self) -> str:
        return f"Section({self.module.name}:{self.source.line})"

    def with_text(self, text: str) -> Section:
        if text == self.text:
            return self
        return Section(self.library, self.source, text, self.imports, self.edits, self.diagnostics)

    def same_code(self, other: Section) -> bool:
        """Whether two sections differ in no more than comments, docstrings and layout."""
        return self is other or self._code == other._code

    @cached_property
    def _code(self) -> str:
        tree = ast.parse(self.text)
        for node in trees.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                del node.body[0]
        return ast.dump(tree)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return self.source.nodes if self.text == self.source.text else trees.walk(self.tree)

    @cached_property
    def spans(self) -> Text:
        return Text(self.text, self.first_line)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.tree, self.module, has_walrus=":=" in self.text)

    @cached_property
    def links(self) -> list[Link]:
        uses = self.uses.names
        if self.binds == ("__all__",):
            uses = [Use(str(node.value), node, eager=False) for node in self.uses.strings]
        links = [link for use in uses for link in self._resolve(use)]
        return [*links, *self._quoted_links(links)]

    @cached_property
    def links_at(self) -> dict[ast.AST, list[Link]]:
        found: dict[ast.AST, list[Link]] = {}
        for link in self.links:
            found.setdefault(link.node, []).append(link)
        return found

    @cached_property
    def symbols(self) -> list[Symbol]:
        return _symbols(self.links)

    @cached_property
    def eager_symbols(self) -> list[Symbol]:
        """Those that it needs as its module loads."""
        return _symbols(link for link in self.links if link.eager)

    def _resolve(self, use: Use) -> Iterator[Link]:
        head, *attributes = use.chain.split(".")
        module = self.module
        origin = use.origin or self.imports.get(head)
        if origin is None and head in module.definitions:
            for statement in self._definitions(head):
                yield Link(head, Symbol(statement, head), use.node, use.eager, module.name)
            return
        typing_only = origin is None and head in module.typing_imports
        if origin is None and head in self.binds:
            return
        plain = () if origin else tuple(sorted(module.plain_imports.get(head, ())))
        origin = origin or module.imports.get(head) or self._starred(head)
        if origin is None:
            return  # A builtin, or unbound in the source as well.
        target = self.library.find(origin)
        local = use.origin is not None
        if isinstance(target, str):
            yield Link(head, External(target, plain), use.node, use.eager, "", typing_only, local)
            return
        spelling = head
        while isinstance(target, Module) and attributes and not attributes[0].startswith("__"):
            member = self.library.find(f"{origin}.{attributes[0]}")
            if not isinstance(member, Module | Statement):
                break
            origin, spelling = f"{origin}.{attributes[0]}", f"{spelling}.{attributes.pop(0)}"
            target = member
        if target is None:
            message = f"{origin} is imported here, but the library does not define it."
            raise BadInput(MISSING_SOURCE.at(message, module.path, self.source.node.lineno))
        via = origin.rpartition(".")[0]
        for found in self._targets(target, origin):
            yield Link(spelling, found, use.node, use.eager, via, typing_only, local)

    def _definitions(self, name: str) -> list[Statement]:
        """The statements of this module that a use of `name` needs."""
        others = [s for s in self.module.definitions[name] if s is not self.source]
        if name in self.binds:
            # Its own name or loop variable, unless it extends an earlier value.
            extends = isinstance(self.source.node, ast.Assign | ast.AugAssign)
            return [s for s in others if extends and s.line < self.source.line]
        return others

    def _starred(self, name: str) -> str | None:
        origins = (f"{source}.{name}" for source in self.module.star_imports)
        return next((o for o in origins if is_library_name(o) and self.library.find(o)), None)

    def _targets(self, target: Statement | Module, origin: str) -> list[Symbol | Module]:
        if isinstance(target, Module):
            return [target]
        name = origin.rpartition(".")[2]
        name = name if name in target.binds else target.name
        return [Symbol(statement, name) for statement in target.module.definitions[name]]

    def _quoted_links(self, links: list[Link]) -> Iterator[Link]:
        modules = [link.target for link in links if isinstance(link.target, Module)]
        for node in self.uses.strings:
            text = str(node.value)
            if _DOTTED_NAME.fullmatch(text) and is_library_name(text):
                origins = [text]
            else:
                # `getattr(module, "name")` needs the name to be in the module.
                origins = [f"{module.name}.{text}" for module in modules if text.isidentifier()]
            for origin in origins:
                if isinstance(target := self.library.find(origin), Statement | Module):
                    via = origin.rpartition(".")[0]
                    for found in self._targets(target, origin):
                        yield Link(text, found, node, via=via, quoted=True)


def _symbols(links: Iterable[Link]) -> list[Symbol]:
    targets = (link.target for link in links)
    return list(dict.fromkeys(target for target in targets if isinstance(target, Symbol)))
