"""The import statements that bind a name in a ported file."""

from __future__ import annotations

from dataclasses import dataclass

from tileops.port.link.section import External
from tileops.port.source.module import is_toolchain

_LANG_NAMES = {"tilelang.language": "T", "tilelang.tvm": "tvm"}


@dataclass(frozen=True)
class Location:
    """A name in a module of the project, or with no name the module itself."""

    module: str
    name: str = ""

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.name}".rstrip(".")


@dataclass(frozen=True)
class Binding:
    imports: tuple[str, ...]
    # `tileops.lang` has no submodules to import from, so their members are assigned.
    assignment: str = ""


def bind(name: str, target: Location | External) -> Binding:
    """How to make `name` mean `target`."""
    if isinstance(target, Location):
        return Binding((_import_as(target.dotted, name),))
    if is_toolchain(target.origin):
        member = _LANG_NAMES.get(target.origin, target.origin)
        if "." not in member:
            return Binding((_import_as(f"tileops.lang.{member}", name),))
        package = member.partition(".")[0]
        return Binding((f"from tileops.lang import {package}",), f"{name} = {member}")
    if name == target.origin:
        return Binding(tuple(f"import {module}" for module in target.plain or [name]))
    if target.plain:
        return Binding((f"import {target.origin} as {name}",))
    return Binding((_import_as(target.origin, name),))


def _import_as(dotted: str, name: str) -> str:
    module, _, member = dotted.rpartition(".")
    alias = "" if member == name else f" as {name}"
    return f"from {module} import {member}{alias}" if module else f"import {member}{alias}"
