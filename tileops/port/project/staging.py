"""Turning ports into changes to a project's files and state."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from tileops.catalog.ported import Meta, Ported, State
from tileops.catalog.results import files_under
from tileops.catalog.shares import FENCE, Share, assemble, joined, shares_text
from tileops.catalog.stored import Damaged
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang.integrated import INDEX, index_text, kernel_folder, read_index
from tileops.ownership import link_to, normalised, read
from tileops.port.plan import Port
from tileops.port.project.branches import settle
from tileops.port.project.codes import CLASH, CONFLICT, NOT_OURS, ORPHAN, STAYS_DELETED
from tileops.port.project.merge import conflict_line, merge
from tileops.port.project.records import record_of
from tileops.port.project.transaction import Transaction

# Files that are loaded for other operators than their own, or for none.
_SHARED_FILES = ("manifest/*.yaml", "workloads/*.py", "*/*/__init__.py")


class Staging:
    """One run's effect on a project, worked out in a transaction that is not yet committed."""

    def __init__(self, state: State, revision: str, library: str, restore: bool = False) -> None:
        self.state, self.restore = state, restore
        self.files = Transaction(state.root)
        self.metas: dict[str, Meta] = {}
        self.diagnostics: dict[str, list[Diagnostic]] = defaultdict(list)
        # The project's operators after the run.
        self.records: dict[str, Ported] = {}
        self._source = revision, state.objects.add(library)
        # Where a moved file was, which is None for the place that it left.
        self._formerly: dict[str, str | None] = {}
        self._renamed_entries: dict[str, dict[str, str]] = defaultdict(dict)
        # The key of the text generated for each whole file of this run.
        self._bases: dict[str, str | None] = {}
        # One revision gives the same code again, which is a surer base than an unchecked one.
        self._known_better = {
            path
            for record in state.records
            if record.unchecked and record.revision == revision
            for path in record.files
            if path.startswith("tileops/")
        }
        self._untrimmed: dict[str, str] = {}

    def stage(
        self, ports: Sequence[Port], removed: Iterable[str] = (), renamed: Mapping[str, str] = {}
    ) -> None:
        """Add or replace `ports` and take out `removed`. `renamed` maps new names to old ones."""
        before, add = self.state.operators, self.state.objects.add
        incoming = {port.meta.op_name: port for port in ports}
        self._untrimmed = {path: text for port in ports for path, text in port.untrimmed.items()}
        outgoing = {*removed, *renamed.values(), *incoming} & before.keys()
        staying = {op: operator for op, operator in before.items() if op not in outgoing}
        _check_clashes(ports, list(staying.values()))
        # First of all, since a text that is generated again stands in for a lost one.
        fresh = {op: record_of(port, *self._source, add) for op, port in incoming.items()}
        shares = self._shares(staying, incoming)

        settle(self.files, self.state)
        for op in outgoing - incoming.keys() - {*renamed.values()}:
            self._stage_meta(before[op].meta, None)
        for op, port in incoming.items():
            self._stage_operator(port, before.get(renamed.get(op, op)))
        newcomers = incoming.keys() - before.keys() - renamed.keys()
        self._stage_files(incoming, outgoing, shares, newcomers)

        # Operators agree on what was generated for a file, whichever of them last wrote it.
        for op, record in (staying | fresh).items():
            bases = {
                path: self._bases[path] if path in self._bases else self.state.base_key(path)
                for path in record.files
            }
            self.records[op] = replace(record, bases=bases, shares=add(shares_text(shares[op])))
        for conflict in self._stray_conflicts():
            for op in incoming or outgoing:
                if conflict not in self.diagnostics[op]:
                    self.diagnostics[op].append(conflict)

    def _shares(
        self, staying: Iterable[str], incoming: Mapping[str, Port]
    ) -> dict[str, dict[str, Share]]:
        """Every operator's shares after the run. A block that several need has its latest text."""
        latest: dict[str, dict[str, str]] = defaultdict(dict)
        for port in incoming.values():
            for path, share in port.shares.items():
                latest[path] |= share.blocks
        kept = {
            op: {
                path: replace(s, blocks={k: latest[path].get(k, t) for k, t in s.blocks.items()})
                for path, s in self.state.shares(op).items()
            }
            for op in staying
        }
        return kept | {op: port.shares for op, port in incoming.items()}

    def _stage_files(
        self,
        incoming: Mapping[str, Port],
        outgoing: Set[str],
        shares: Mapping[str, Mapping[str, Share]],
        newcomers: Set[str],
    ) -> None:
        # The operators of this run that have, or had, a part in each file.
        owners: dict[str, list[str]] = defaultdict(list)
        for op, port in incoming.items():
            for path in (*port.files, *port.shares):
                owners[path].append(op)
        obsolete: dict[str, list[str]] = defaultdict(list)
        shared = {path for port in incoming.values() for path in port.shares}
        still_needed: set[str] = set()
        for record in self.state.records:
            if record.meta.op_name in outgoing:
                shared.update(record.shared)
                for path in (*record.files, *record.shared):
                    obsolete[path].append(record.meta.op_name)
            else:
                still_needed.update(record.files)

        whole = {path: text for port in incoming.values() for path, text in port.files.items()}
        for path in sorted({*owners, *obsolete}):
            text = whole.get(path)
            if text is None and path in still_needed:
                continue
            if text is None and (parts := [of[path] for of in shares.values() if path in of]):
                text = assemble(path, joined(parts))
            # An operator that is new to the project cannot work without its shared entries, nor
            # without a file that went with an operator which another branch dropped.
            is_needed = path in shared and not newcomers.isdisjoint(owners[path])
            is_needed |= bool(self.state.departed) and self.state.arrived >= {*owners[path]}
            found = self._stage_file(path, text, path in shared, self.restore or is_needed)
            is_foreign = found is not None and found.code == NOT_OURS.code
            if path in whole:
                self._bases[path] = None if is_foreign else self.state.objects.add(whole[path])
            if found and not (is_foreign and path in self.state.foreign):
                for op in owners[path] or dict.fromkeys(obsolete[path]):
                    self.diagnostics[op].append(found)

    def _stage_operator(self, port: Port, previous: Ported | None) -> None:
        meta, old = port.meta, None
        if previous:
            old = previous.meta
            meta = replace(meta, created_at=old.created_at or meta.created_at)
            self._move(old, meta)
            if old.op_name != meta.op_name:
                self._rename_entry(previous, port)
        self.metas[meta.op_name] = meta
        self._stage_meta(old, meta)

    def _stage_meta(self, old: Meta | None, new: Meta | None) -> None:
        """The conductor's file needs no stored base, which would be a second timestamp."""
        meta = new or old
        assert meta is not None
        path, yours = meta.meta_path, self.files[meta.meta_path]
        if new is None:
            if normalised(yours or "") == meta.text() and not link_to(self.files.root, path):
                self.files[path] = None
        elif yours is None and old is not None and not self.restore:
            self.diagnostics[new.op_name].append(_stays_deleted(path))
        elif yours is None:
            self.files[path] = new.text()
        elif old is not None:
            self.files[path] = merged = merge(path, old.text(), yours, new.text())
            if conflict := _conflict(path, merged):
                self.diagnostics[new.op_name].append(conflict)

    def _move(self, old: Meta, new: Meta) -> None:
        """Let the user's files follow an operator whose name or family has changed."""
        root = self.files.root
        kernels, new_kernels = (kernel_folder(Path(m.package)).as_posix() for m in (old, new))
        moves: dict[str, str] = {}
        if old.package != new.package:
            for here, there in (old.package, new.package), (kernels, new_kernels):
                moves |= {path: there + path[len(here) :] for path in files_under(root, here)}
        # The operator cannot do without these, so a link among them stops the run.
        index = read_index(root / old.package) if old.extracted_file != new.extracted_file else {}
        integrated = {f"{kernels}/{entry.file}" for entry in index.values()}
        needed = {*_own_files(old), *integrated}
        moves |= zip(_own_files(old), _own_files(new), strict=True)
        for source, target in moves.items():
            if source == target:
                continue
            if link_to(root, source) and source not in needed:
                left = ORPHAN.at("a link is not moved with its operator.", source)
                self.diagnostics[new.op_name].append(left)
            elif self.files[target] is None and self._base_key(target) is None:
                self.files[target], self.files[source] = self.files[source], None
                self._formerly[target], self._formerly[source] = source, None
            elif source in integrated:
                message = f"this cannot move to {target}, which is taken."
                raise BadInput(CLASH.at(message, source))
        if index:
            module = Path(new.extracted_file).stem
            index = {function: replace(entry, module=module) for function, entry in index.items()}
            self.files[f"{new_kernels}/{INDEX}"] = index_text(index)

    def _rename_entry(self, previous: Ported, port: Port) -> None:
        """Give a manifest entry its new key on both sides, so that it merges with its successor."""
        names = {previous.meta.op_name: port.meta.op_name}
        for path in port.shares.keys() & previous.shared:
            if path.endswith(".yaml"):
                self._renamed_entries[path] |= names
                if text := self.files[path]:
                    self.files[path] = _with_keys(text, names)

    def _base_key(self, path: str) -> str | None:
        former = self._formerly.get(path, path)
        return former and self.state.base_key(former)

    def _base(self, path: str) -> str | None:
        former = self._formerly.get(path, path)
        try:
            base = former and self.state.as_ported(former)
        except Damaged:
            if not self.state.repairing:
                raise
            return ""  # So every difference between the file and the new port is a conflict.
        return base and _with_keys(base, self._renamed_entries[path])

    def _stage_file(
        self, path: str, new: str | None, shared: bool, restore: bool
    ) -> Diagnostic | None:
        if new is None and link_to(self.files.root, path) and (self.files.root / path).exists():
            return ORPHAN.at("this file is no longer generated, but a link leads to it.", path)
        base, yours = self._base(path), self.files[path]
        if base and new and path in self._known_better:
            base = self._untrimmed.get(path, new)
        if base is None and yours is not None and not shared:
            is_same = new is None or normalised(yours) == normalised(new)
            return None if is_same else NOT_OURS.at("this file was here first.", path)
        if yours is None:
            if base is None or new is None or restore:
                self.files[path] = new
                return None
            return _stays_deleted(path)
        if new is None and normalised(yours) == base and not yours.startswith(FENCE):
            self.files[path] = None
            return None
        if new is None and not shared:
            return ORPHAN.at("this file is no longer generated, but it has your edits.", path)
        self.files[path] = merged = merge(path, base or "", yours, new or "", shared)
        return _conflict(path, merged)

    def _stray_conflicts(self) -> Iterator[Diagnostic]:
        """Those in shared files that no operator has any longer, and that can break them all."""
        root = self.files.root
        owned = {path for r in self.records.values() for path in (*r.files, *r.shared)}
        for file in sorted(f for pattern in _SHARED_FILES for f in root.glob(f"tileops/{pattern}")):
            path = file.relative_to(root).as_posix()
            if path not in owned:
                text = read(file) if link_to(root, path) else self.files[path]
                if conflict := _conflict(path, text or ""):
                    yield conflict


def _with_keys(manifest: str, names: Mapping[str, str]) -> str:
    for old, new in names.items():
        manifest = re.sub(rf"(?m)^{re.escape(old)}(?=:)", new, manifest)
    return manifest


def _stays_deleted(path: str) -> Diagnostic:
    return STAYS_DELETED.at("you deleted this file, so it stays deleted.", path)


def _conflict(path: str, text: str) -> Diagnostic | None:
    line = conflict_line(text)
    return CONFLICT.at("two changes to these lines overlap.", path, line) if line else None


def _own_files(meta: Meta) -> tuple[str, ...]:
    return meta.wrapper_path, meta.extracted_file, meta.op_path, meta.test_path, meta.bench_path


def _check_clashes(ports: Sequence[Port], staying: Sequence[Ported]) -> None:
    claims: dict[tuple[str, ...], tuple[str, object]] = {}

    def claim(op: str, value: object, path: str, *key: str) -> None:
        other, theirs = claims.setdefault((path, *key), (op, value))
        if theirs != value:
            what = f"its entry {key[-1]!r}" if len(key) > 1 else "this file"
            raise BadInput(CLASH.at(f"{other} and {op} disagree about {what}.", path))

    for meta in [operator.meta for operator in staying] + [port.meta for port in ports]:
        for path in _own_files(meta):
            claim(meta.op_name, meta.op_name, path, "owner")
    for port in ports:
        op = port.meta.op_name
        for path, text in port.files.items():
            claim(op, text, path)
        for path, share in port.shares.items():
            claim(op, None, path)
            for key, text in share.blocks.items():
                claim(op, text, path, "block", key)
