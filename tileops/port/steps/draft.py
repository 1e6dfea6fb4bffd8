"""A port while the steps fill it in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tileops.diagnostics import Diagnostic
from tileops.port.link.imports import Location
from tileops.port.link.linker import Context, Linker
from tileops.port.link.section import Section
from tileops.port.link.unit import Unit
from tileops.port.manifest import Entry
from tileops.port.names import Places, path_of
from tileops.port.plan import Share
from tileops.port.rules import qualify_custom_ops


@dataclass
class Draft:
    context: Context
    entry: Entry
    linker: Linker
    # Whether it is for a host, where nothing of ours is there to run the kernels.
    is_hosted: bool = False
    files: dict[str, str] = field(default_factory=dict)
    shares: dict[str, Share] = field(default_factory=dict)
    # Every section that went into a file, or that a rule removed: they hold the rules' edits.
    sections: list[Section] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    untrimmed: dict[str, str] = field(default_factory=dict)

    @property
    def places(self) -> Places:
        return self.linker.places

    def write(self, unit: Unit, header: str, exports: Iterable[Location] = ()) -> None:
        exports = list(exports)
        text = unit.listing(self.linker, exports).text(header, [x.name for x in exports])
        if not unit.verbatim:
            text = qualify_custom_ops(text, self.places.slug)
        self.files[path_of(unit.module)] = text
        self.sections += unit.provided.values()
        self.sections += unit.sections

    def export(self, package: str, docstring: str, location: Location) -> None:
        """Re-export a name from a package that several operators share (step S7)."""
        line = f"from {location.module} import {location.name}"
        share = Share([line], {"": f'"""{docstring}"""'}, [location.name])
        self.shares[path_of(package, is_package=True)] = share
