"""Turning ports into changes to a project's files and state."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tileops.catalog.ported import (
    Meta,
    Ported,
    base_file,
    edits_file,
    operator_file,
    shares_file,
    to_json,
)
from tileops.catalog.results import files_under
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang.integrated import INDEX, index_text, kernel_folder, read_index
from tileops.port.plan import Port
from tileops.port.project.codes import CLASH, CONFLICT, NOT_OURS, ORPHAN, STAYS_DELETED
from tileops.port.project.merge import conflict_line, merge, normalised
from tileops.port.project.shares import SharedFile
from tileops.port.project.transaction import Transaction


class Staging:
    """One run's effect on a project, worked out in a transaction that is not yet committed."""

    def __init__(
        self, files: Transaction, before: Mapping[str, Ported], restore: bool = False
    ) -> None:
        self.files = files
        self.before = before
        self.restore = restore
        self.metas: dict[str, Meta] = {}
        self.diagnostics: dict[str, list[Diagnostic]] = defaultdict(list)

    def stage(
        self, ports: Sequence[Port], removed: Iterable[str] = (), renamed: Mapping[str, str] = {}
    ) -> None:
        """Add or replace `ports` and take out `removed`. `renamed` maps new names to old ones."""
        incoming = {port.meta.op_name: port for port in ports}
        outgoing = {*removed, *renamed.values(), *incoming} & self.before.keys()
        staying = [operator for op, operator in self.before.items() if op not in outgoing]
        _check_clashes(ports, staying)

        # The operators of this run that have, or had, a part in each file.
        owners: dict[str, list[str]] = defaultdict(list)
        for op, port in incoming.items():
            for path in (*port.files, *port.shares):
                owners[path].append(op)
        obsolete: dict[str, list[str]] = defaultdict(list)
        for op in sorted(outgoing):
            for path in (*self.before[op].files, *self.before[op].shared):
                obsolete[path].append(op)

        for op in outgoing - incoming.keys():
            self.files[operator_file(op)] = self.files[edits_file(op)] = None
            if op not in renamed.values():
                self._stage_meta(self.before[op].meta, None)
        for op, port in incoming.items():
            self._stage_operator(port, self.before.get(renamed.get(op, op)))

        whole = {path: text for port in ports for path, text in port.files.items()}
        shared = {path for port in ports for path in port.shares}
        shared.update(path for op in outgoing for path in self.before[op].shared)
        still_needed = {path for operator in staying for path in operator.files}
        known = still_needed | obsolete.keys()
        for path in sorted({*owners, *obsolete}):
            text = whole.get(path)
            if path in shared:
                shares = SharedFile.load(self.files.root, path)
                for op in outgoing:
                    shares.operators.pop(op, None)
                for op in owners[path] if text is None else ():
                    shares.add(op, incoming[op].shares[path])
                self.files[shares_file(path)] = shares.state()
                text = shares.text() if text is None else text
            elif text is None and path in still_needed:
                continue
            newcomer = any(op not in self.before and op not in renamed for op in owners[path])
            found = self._stage_file(path, text, path in shared, newcomer)
            if found and not (found.code == NOT_OURS.code and path in known):
                for op in owners[path] or obsolete[path]:
                    self.diagnostics[op].append(found)

    def _stage_operator(self, port: Port, previous: Ported | None) -> None:
        meta = port.meta
        if previous:
            meta = replace(meta, created_at=previous.meta.created_at or meta.created_at)
            self._move(previous.meta, meta)
            if previous.meta.op_name != meta.op_name:
                self._rename_entry(previous, port)
        self.metas[meta.op_name] = meta
        self._stage_meta(previous.meta if previous else None, meta)
        timeless = asdict(meta)
        del timeless["created_at"]
        fields = {
            "meta": timeless,
            "requires": sorted(port.requires),
            "files": sorted(port.files),
            "shared": sorted(port.shares),
            "diagnostics": [vars(diagnostic) for diagnostic in port.diagnostics],
        }
        self.files[operator_file(meta.op_name)] = to_json(fields)
        self.files[edits_file(meta.op_name)] = to_json({"edits": list(map(vars, port.edits))})

    def _stage_meta(self, old: Meta | None, new: Meta | None) -> None:
        """The conductor's file needs no stored base, which would be a second timestamp."""
        meta = new or old
        assert meta is not None
        path, yours = meta.meta_path, self.files[meta.meta_path]
        if new is None:
            if yours is not None and normalised(yours) == _meta_text(meta):
                self.files[path] = None
        elif yours is None and old is not None and not self.restore:
            self.diagnostics[new.op_name].append(_stays_deleted(path))
        elif yours is None:
            self.files[path] = _meta_text(new)
        elif old is not None:
            self.files[path] = merged = merge(path, _meta_text(old), yours, _meta_text(new))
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
        moves |= zip(_own_files(old), _own_files(new), strict=True)
        for source, target in moves.items():
            if self.files[target] is None and self.files[base_file(target)] is None:
                for here, there in (source, target), (base_file(source), base_file(target)):
                    self.files[there], self.files[here] = self.files[here], None
        if old.extracted_file != new.extracted_file and (index := read_index(root / old.package)):
            module = Path(new.extracted_file).stem
            index = {function: replace(entry, module=module) for function, entry in index.items()}
            self.files[f"{new_kernels}/{INDEX}"] = index_text(index)

    def _rename_entry(self, previous: Ported, port: Port) -> None:
        """Give a manifest entry its new key on both sides, so that it merges with its successor."""
        key = re.compile(rf"^{re.escape(previous.meta.op_name)}(?=:)", re.MULTILINE)
        for path in port.shares.keys() & previous.shared:
            for side in (path, base_file(path)) if path.endswith(".yaml") else ():
                if text := self.files[side]:
                    self.files[side] = key.sub(port.meta.op_name, text)

    def _stage_file(
        self, path: str, new: str | None, shared: bool, newcomer: bool
    ) -> Diagnostic | None:
        base, yours = self.files[base_file(path)], self.files[path]
        if base is None and yours is not None and not shared and normalised(yours) != new:
            return None if new is None else NOT_OURS.at("this file was here first.", path)
        self.files[base_file(path)] = new
        if yours is None:
            # An operator that is new to the project cannot work without its shared entries.
            if base is None or new is None or self.restore or (shared and newcomer):
                self.files[path] = new
                return None
            return _stays_deleted(path)
        if new is None and normalised(yours) == normalised(base or ""):
            self.files[path] = None
            return None
        if new is None and not shared:
            return ORPHAN.at("this file is no longer generated, but it has your edits.", path)
        self.files[path] = merged = merge(path, base or "", yours, new or "", shared)
        return _conflict(path, merged)


def _stays_deleted(path: str) -> Diagnostic:
    return STAYS_DELETED.at("you deleted this file, so it stays deleted.", path)


def _conflict(path: str, text: str) -> Diagnostic | None:
    line = conflict_line(text)
    return CONFLICT.at("your edit overlaps a change in the port.", path, line) if line else None


def _meta_text(meta: Meta) -> str:
    return json.dumps(asdict(meta), indent=2, ensure_ascii=False) + "\n"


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
