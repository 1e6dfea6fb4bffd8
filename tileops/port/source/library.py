"""The GPU library as a whole: its modules, and what their names mean."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from tileops.diagnostics import BadInput, Code
from tileops.port.source.layout import Layout, is_library_name, role_of
from tileops.port.source.module import Module, Role, Statement, dotted_name

IMPORT_CYCLE = Code(
    "P4",
    "import-cycle",
    "Modules import a name from each other, and none of them defines it.",
    "Break the cycle in the GPU library.",
)


class Library:
    """Modules are parsed when they are first asked for. `given` is an archive's own path."""

    def __init__(self, root: Path, given: Path | None = None) -> None:
        self.layout = Layout.detect(root)
        self.root = self.layout.root
        self.given = (given or self.root).resolve()
        self.words = cache(self._words)
        self.holding = cache(self._holding)
        self._sources = cache(self._read_sources)
        self._modules: dict[str, Module] = {}
        self._texts: dict[str, bytes] = {}
        self._found: dict[str, Statement | Module | str | None] = {}

    @cached_property
    def files(self) -> dict[str, str]:
        return self.layout.files()

    def module(self, name: str) -> Module:
        if name not in self._modules:
            self._modules[name] = Module.read(name, self.root, self.files[name], role_of(name))
        return self._modules[name]

    def modules(self, *roles: Role, mentioning: str = "") -> Iterator[Module]:
        """Modules of these roles (or of any). Only those that hold `mentioning` are parsed."""
        return map(self.module, self.holding(mentioning, *roles))

    def _holding(self, text: str, *roles: Role) -> list[str]:
        """The names of the modules, of these roles or of any, whose source holds `text`."""
        needle = text.encode()
        return [name for name, source in self._sources(roles) if needle in source]

    def _read_sources(self, roles: tuple[Role, ...]) -> list[tuple[str, bytes]]:
        names = (name for name in self.files if not roles or role_of(name) in roles)
        return [(name, self.raw(name)) for name in names]

    def raw(self, name: str) -> bytes:
        """A module's bytes, for searches that are too broad to parse."""
        if name not in self._texts:
            file = self.root / self.files[name]
            self._texts[name] = file.read_bytes() if file.is_file() else b""
        return self._texts[name]

    def _words(self, name: str) -> frozenset[str]:
        return frozenset(word.decode() for word in set(re.findall(rb"\w+", self.raw(name))))

    def resolve(self, module: Module, dotted: str) -> Statement | Module | str | None:
        """What a global name, or an attribute chain on it, means in `module`.

        That is the statement that defines it (for `Class.attribute`, the class), a module of
        the library, the absolute name of something outside it, or None if it is unbound.
        """
        return self.find(f"{module.name}:{dotted}")

    def find(self, dotted: str, trail: tuple[str, ...] = ()) -> Statement | Module | str | None:
        """Like `resolve`, for an absolute name."""
        if dotted not in self._found:
            if dotted in trail:
                names = " -> ".join(n for n in (*trail[trail.index(dotted) :], dotted) if ":" in n)
                path = self.files[names.partition(":")[0]]
                raise BadInput(IMPORT_CYCLE.at(f"import cycle: {names}.", path))
            self._found[dotted] = self._find(dotted, (*trail, dotted))
        return self._found[dotted]

    def qualified(self, module: Module, dotted: str) -> str:
        """The absolute name of `dotted`, such as `torch.cuda.is_available` or `pkg.mod.helper`."""
        target = self.resolve(module, dotted)
        if isinstance(target, Statement):
            # The chain may pass through modules, and the name may be an alias.
            parts = dotted.split(".")
            length = next(
                length
                for length in range(1, len(parts) + 1)
                if self.resolve(module, ".".join(parts[:length])) is target
            )
            name = parts[length - 1] if parts[length - 1] in target.binds else target.name
            return ".".join([target.module.name, name, *parts[length:]])
        return target.name if isinstance(target, Module) else target or dotted

    def mro(self, statement: Statement) -> list[Statement]:
        """A class and its base classes in the library, nearest first."""
        order, pending = [], [statement]
        while pending:
            current = pending.pop(0)
            if current not in order and isinstance(current.node, ast.ClassDef):
                order.append(current)
                names = filter(None, map(dotted_name, current.node.bases))
                bases = (self.resolve(current.module, name) for name in names)
                pending += [base for base in bases if isinstance(base, Statement)]
        return order

    def _find(self, dotted: str, trail: tuple[str, ...]) -> Statement | Module | str | None:
        if ":" in dotted:
            name, _, rest = dotted.partition(":")
            return self._member(self.module(name), rest, trail)
        if not is_library_name(dotted):
            return dotted
        name = dotted
        while name and name not in self.files:
            name = name.rpartition(".")[0]
        if name == dotted:
            return self.module(name)
        return self.find(f"{name}:{dotted[len(name) + 1 :]}", trail) if name else None

    def _member(
        self, module: Module, dotted: str, trail: tuple[str, ...]
    ) -> Statement | Module | str | None:
        head, dot, rest = dotted.partition(".")
        if head in module.definitions:
            return module.definitions[head][-1]
        if head in module.imports:
            origin = module.imports[head]
            if origin == f"{module.name}.{head}" and origin not in self.files:
                return None
            return self.find(origin + dot + rest, trail)
        starred = (f"{source}:{dotted}" for source in module.star_imports if source in self.files)
        found = (self.find(name, trail) for name in starred if name not in trail)
        return next(filter(None, found), None)
