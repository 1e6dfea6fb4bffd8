"""What a host has of its own. It is read as text, and never imported."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from functools import cache, cached_property

from tileops.catalog.host import BROKEN_HOST, own_operators
from tileops.catalog.ported import State, is_host, sides
from tileops.catalog.shares import FENCE
from tileops.diagnostics import BadInput, Refused
from tileops.ownership import read
from tileops.port.host.codes import HOST_HAS_IT, NO_PLACE
from tileops.port.names import Places, path_of, snake_case
from tileops.port.source.module import Module, Statement

# The ending of a module that holds what the host's module of that name lacks.
EXTENSION = "_ext"

_ASKED = re.compile(r"get_device_backend\(\)\.?(\w*)")
# A host may have these, but what they return is its own affair.
_UNLIKE = {"get_device_properties", "env_metadata"}


def host_of(state: State) -> Host | None:
    return Host(state) if is_host(state.root) else None


class Host:
    def __init__(self, state: State) -> None:
        self.root, self._state = state.root, state
        self.operators = own_operators(state)
        self.parsed: dict[str, Module] = {}
        self.names = cache(self._names)
        if "get_device_backend" not in self.names("tileops/device.py"):
            message = "this does not define get_device_backend."
            raise BadInput(BROKEN_HOST.at(message, self.root / "tileops/device.py"))

    def has(self, path: str) -> bool:
        """Whether a file is the host's, even if operators have since added entries to it."""
        generated = self._state.as_ported(path)
        return (self.root / path).exists() and (generated is None or generated.startswith(FENCE))

    def _names(self, path: str) -> set[str]:
        """Those that the host's own lines bind in a Python file."""
        if not self.has(path):
            return set()
        added = Module("", path, "support", self._state.as_ported(path) or "")
        return _bound(self.module(path)) - _bound(added)

    def takes(self, module: str) -> bool:
        """Whether the host has a module of this name, or a package with any code in it."""
        return self.has(path_of(module)) or bool(self.names(path_of(module, is_package=True)))

    def base(self, module: str, name: str) -> Statement | None:
        """The host's definition of `name`, among its bases in the same package as `module`."""
        package = module.split(".")[1]
        folder = self.root / "tileops" / package
        files = folder.glob("__init__.py" if package == "manifest" else "*_base.py")
        for path in (file.relative_to(self.root).as_posix() for file in sorted(files)):
            if name in self.names(path) and name in self.module(path).definitions:
                return self.module(path).definitions[name][-1]
        return None

    def backend_serves(self, code: str) -> bool:
        """Whether the host's device layer has all that this code asks of it."""
        return {*_ASKED.findall(code)} <= self._backend_members - _UNLIKE

    @cached_property
    def _backend_members(self) -> set[str]:
        """Those of the first class that has a name, from which the others derive."""
        statements = self.module("tileops/device.py").statements
        classes = [s for s in statements if "name" in s.members_by_name]
        return {"name", *(classes[0].members_by_name if classes else ())}

    def places(self, usual: Places) -> Places:
        """Where an operator goes. Once it is ported it stays, whatever the host adds or drops."""
        usual = replace(usual, aside=EXTENSION if self.takes(usual.workloads) else "")
        slugs = usual.slug, snake_case(usual.op_name.removesuffix("Op")), snake_case(usual.op_name)
        choices = [replace(usual, slug=slug) for slug in slugs]
        ported = self._state.operators.get(usual.op_name)
        kept = (each for each in choices if ported and each.slug == ported.meta.op_slug)
        return next(kept, None) or next((c for c in choices if not self._in_the_way(c)), usual)

    def admit(self, places: Places) -> None:
        op = places.op_name
        if op in self._state.operators or op in self._state.lost:
            return
        if op in self.operators:
            raise Refused(HOST_HAS_IT.at(f"the host has {op} already.", self.operators[op].op_path))
        if op in self.names(path := f"tileops/ops/{places.family}/__init__.py"):
            raise Refused(HOST_HAS_IT.at(f"the host has {op} already.", path))
        if taken := self._in_the_way(places):
            raise Refused(NO_PLACE.at(f"the host has a file where {op} would go.", taken))

    def _in_the_way(self, places: Places) -> str | None:
        own = places.package, places.op, places.test, places.bench
        families = (module.rpartition(".")[0] for module in own)
        paths = [*map(path_of, (*own, *families)), *(path_of(m, is_package=True) for m in own)]
        return next(filter(self.has, paths), None)

    def module(self, path: str) -> Module:
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        try:
            if path not in self.parsed:
                text = sides(read(self.root / path) or "")[0]
                self.parsed[path] = Module(name, path, "support", text)
            return self.parsed[path]
        except BadInput as error:
            found = error.diagnostic
            raise BadInput(BROKEN_HOST.at(found.message, self.root / path, found.line)) from None


def _bound(module: Module) -> set[str]:
    defining = (s for s in module.statements if not isinstance(s.node, ast.AugAssign))
    return {*module.imports, *(name for statement in defining for name in statement.binds)}
