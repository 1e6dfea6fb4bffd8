"""From operators' names to the files of their ports. Nothing is written here."""

from __future__ import annotations

import atexit
import gc
import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache, cached_property
from pathlib import Path

from tileops.catalog.ported import Meta
from tileops.diagnostics import BadInput, Code, Diagnostic, DiagnosticError, Refused
from tileops.port import generate
from tileops.port.cases.selection import Selector
from tileops.port.formatting import format_ports, restyle
from tileops.port.host import fitting
from tileops.port.host.bases import HostedModules
from tileops.port.host.detaching import detach
from tileops.port.host.reading import Host
from tileops.port.link.effects import Effects
from tileops.port.link.extract import Extractor
from tileops.port.link.graph import Graph
from tileops.port.link.linker import Context, Linker
from tileops.port.link.shared import SharedModules
from tileops.port.manifest import Manifest
from tileops.port.names import BAD_NAME, Places, check_name, path_of, slug
from tileops.port.plan import Port
from tileops.port.reach.code import Index
from tileops.port.reach.trimming import Trimmer
from tileops.port.resolve import Resolver
from tileops.port.source.archive import is_archive, unpacked
from tileops.port.source.library import IMPORT_CYCLE, Library
from tileops.port.source.module import BROKEN_SOURCE
from tileops.port.steps import base, cases, kernel, op, workload
from tileops.port.steps.draft import Draft
from tileops.port.walk import reachable
from tileops.spec.budget import TOO_COSTLY

NEEDS_REFUSED = Code(
    "P9",
    "needs-a-refused-operator",
    "An operator is ported together with those that it, or its tests, are built from.",
    "Resolve what blocks the other operator.",
)

Progress = Callable[[Iterable[str], int, str], Iterable[str]]


@contextmanager
def _without_collection() -> Iterator[None]:
    """Syntax trees are millions of objects that stay alive, so a search for garbage only costs."""
    was_enabled = gc.isenabled()
    gc.disable()
    atexit.register(gc.freeze)  # Nor are they worth freeing one by one as the process ends.
    try:
        yield
    finally:
        # This pair moves them to the oldest generation, which the next collections pass over.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def open_library(path: Path) -> Iterator[Library]:
    """A checkout, an unpacked package, a wheel or an sdist."""
    with _without_collection(), ExitStack() as stack:
        if is_archive(path):
            yield Library(stack.enter_context(unpacked(path)).root, given=path)
        else:
            yield Library(path)


class Planner:
    """`families` holds the operators whose family in the project is not the manifest's."""

    def __init__(
        self, library: Library, families: Mapping[str, str] | None = None, host: Host | None = None
    ) -> None:
        self._library, self._host = library, host
        self._manifest = Manifest(library.layout.manifest, library.root)
        self.entries = self._manifest.entries
        self.families = dict(families or {})
        self._now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

        graph = Graph(library, self.entries)
        taken = {
            name
            for entry in self.entries.values()
            for name in Places(entry.name, entry.family, slug(entry.name, entry.ref_api)).modules
        }
        effects = Effects(graph)
        self._resolver = Resolver(self.entries, graph, effects)
        self._selector = Selector(graph, self._resolver)
        self._linking: list[str] = []
        extractor = Extractor(graph)
        self._trimmer = Trimmer(Index(graph, effects, extractor))
        self._context = Context(
            graph,
            effects,
            extractor,
            HostedModules(graph, taken, host) if host else SharedModules(graph, taken),
            cache(self._places),
            cache(self._linker),
            self._trimmer.is_whole,
        )

    @cached_property
    def revision(self) -> str:
        """A digest of all that a port is made from, so that a copy without git has one too."""
        library, digest = self._library, hashlib.sha256()
        files = [library.root / path for path in library.files.values()]
        for file in [*files, *sorted(library.layout.manifest.glob("*.yaml"))]:
            data = file.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            digest.update(f"{file.relative_to(library.root).as_posix()}\0".encode() + data + b"\0")
        return digest.hexdigest()[:16]

    def plan(
        self, names: Iterable[str], progress: Progress | None = None
    ) -> tuple[list[Port], dict[str, Diagnostic]]:
        """The ports of these operators and of those they need, and why others were refused.

        A fault in the library is bad input if it stops them all, and a refusal otherwise.
        """
        names = list(names)
        ports: dict[str, Port] = {}
        errors: dict[str, DiagnosticError] = {}

        def needed(roots: Iterable[str]) -> Iterator[str]:
            return reachable(roots, lambda name: ports[name].requires if name in ports else ())

        for name in progress(needed(names), len(names), "Porting") if progress else needed(names):
            try:
                ports[name] = self._port(name)
            except DiagnosticError as error:
                if error.diagnostic.code == TOO_COSTLY.code:  # An expression has no place.
                    entry = self.entries[name]
                    error.diagnostic = replace(error.diagnostic, file=entry.file, line=entry.line)
                errors[name] = error
            except RecursionError:
                message = f"the code that {name} needs is nested too deeply."
                errors[name] = BadInput(BROKEN_SOURCE.at(message))
        if names and all(isinstance(errors.get(name), BadInput) for name in names):
            raise errors[names[0]]

        refusals = {name: error.diagnostic for name, error in errors.items()}
        for name in ports:
            if blocker := next((other for other in needed([name]) if other in errors), None):
                refusals[name] = NEEDS_REFUSED.at(f"{name} needs {blocker}, which was refused.")
        gaps = {name: self._resolver.unfinished(self.entries[name]) for name in ports}
        wanted = set(needed(name for name in names if not gaps.get(name) and name not in refusals))
        for name, gap in gaps.items():
            if gap and name in wanted:
                ports[name].diagnostics.append(replace(gap, severity="warning"))
            elif gap:
                refusals[name] = gap
        planned = [port for name, port in ports.items() if name not in refusals]
        format_ports(planned)
        if self._host:
            restyle(planned, self._host.root)
        return planned, refusals

    def unclaimed_tests(self, ported: Collection[str]) -> list[Diagnostic]:
        """The library's tests that are neither in, nor listed by, these planned operators."""
        return list(self._selector.unclaimed(ported))

    def extract(self, name: str) -> tuple[Draft, list[str]]:
        """A draft with only the extracted file and its headers, and the kernel functions in it."""
        draft, _, _ = self._draft(name)
        kernel.write_extracted(draft)
        return draft, [function.name for function in kernel.kernel_functions(draft.linker)]

    def _draft(self, name: str) -> tuple[Draft, bool, bool]:
        """A linked port, and whether the library has tests and benchmarks for it."""
        entry = self.entries[name]
        if entry.status == "implemented":
            self._resolver.check_pointers(entry)
        draft = Draft(self._context, entry, self._context.linker(name), bool(self._host))
        # Tests may need more of the kernel and op modules, so they are linked first.
        has_tests = cases.link_cases(draft, "test", self._resolver, self._selector)
        has_benchmarks = cases.link_cases(draft, "bench", self._resolver, self._selector)
        if self._host:
            fitting.link_fixtures(draft, self._host)
        draft.linker = self._trimmer.trimmed(draft.linker)
        return draft, has_tests, has_benchmarks

    def _port(self, name: str) -> Port:
        if host := self._host:
            host.admit(self._context.places(name))
        draft, has_tests, has_benchmarks = self._draft(name)
        classes = kernel.kernel_classes(draft)
        meta = self._meta(draft, classes[0].name)
        op.write_manifest(draft, self._manifest, meta, classes)
        workload.write_workloads(draft, from_manifest=not (has_tests and has_benchmarks))
        kernel.write_package(draft, classes)
        op.write_op(draft)
        if has_tests:
            cases.write_cases(draft, "test")
        else:
            draft.files[meta.test_path] = generate.test_file(draft.entry, meta)
        if has_benchmarks:
            cases.write_cases(draft, "bench")
        else:
            draft.files[meta.bench_path] = generate.bench_file(draft.entry, meta)
        if host:
            fitting.write_base(draft)
            detach(draft, host)
            fitting.fit(draft, host)
        else:
            base.write_base(draft)

        sections = dict.fromkeys(draft.sections)
        edits = dict.fromkeys(edit for section in sections for edit in section.edits)
        notes = dict.fromkeys([*(d for s in sections for d in cases.notes_of(s)), *draft.notes])
        requires = sorted(draft.linker.requires)
        return Port(meta, draft.files, draft.shares, requires, list(edits), list(notes))

    def _meta(self, draft: Draft, kernel_class: str) -> Meta:
        places = draft.places
        return Meta(
            op_name=places.op_name,
            op_slug=places.slug,
            family=places.family,
            gpu_repo_root=str(self._library.given),
            kernel_class_name=kernel_class,
            op_class_name=places.op_name,
            test_path=path_of(places.test),
            test_slug=places.slug,
            bench_path=path_of(places.bench),
            bench_slug=places.slug,
            wrapper_path=path_of(places.wrapper),
            extracted_file=path_of(places.extracted),
            extracted_functions=[f.name for f in kernel.kernel_functions(draft.linker)],
            created_at=self._now,
        )

    def _places(self, name: str) -> Places:
        entry = self.entries[name]
        places = Places(name, self.families.get(name, entry.family), slug(name, entry.ref_api))
        source = (None, None) if name in self.families else (entry.file, entry.line)
        check_name(name, "an operator", entry.file, entry.line)
        check_name(places.slug, "an operator's module", entry.file, entry.line)
        check_name(places.family, "a family", *source)
        for other in self._slugs[places.slug]:
            if other != name:
                message = f"{name} and {other} would both be ported as {places.slug}."
                raise BadInput(BAD_NAME.at(message, entry.file, entry.line))
        if places.family != entry.family and (taken := self._context.shared.clash(places.modules)):
            raise BadInput(BAD_NAME.at(f"family {places.family} would hide the module {taken}."))
        return self._host.places(places) if self._host else places

    @cached_property
    def _slugs(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for entry in self.entries.values():
            names.setdefault(slug(entry.name, entry.ref_api), []).append(entry.name)
        return names

    def _linker(self, name: str) -> Linker:
        op_class = self._resolver.op_class(name)
        if name in self._linking:
            message = f"operators are built from each other: {' -> '.join([*self._linking, name])}."
            raise Refused(IMPORT_CYCLE.at(message, op_class.module.path, op_class.node.lineno))
        self._linking.append(name)
        try:
            return Linker(self._context, op_class)
        finally:
            self._linking.pop()
