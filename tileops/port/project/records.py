"""The state that a run leaves: a record for each operator, and the texts that the records name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from tileops.catalog.format1 import old_files
from tileops.catalog.ported import Ported, State
from tileops.catalog.results import result_file, result_files
from tileops.catalog.shares import shares_text
from tileops.catalog.stored import (
    FORMAT,
    FORMAT_FILE,
    OBJECTS,
    OPERATORS,
    ROSTERS,
    STATE,
    UNKNOWN,
    is_sound,
    key_of,
    packed,
    stored_in,
    subject,
    to_json,
)
from tileops.ownership import normalised, read
from tileops.port.plan import Port
from tileops.port.project.transaction import Transaction

_FOR_GIT = {
    f"{STATE}/.gitignore": "/lock\n/pending/\n*.tmp\n",
    f"{STATE}/.gitattributes": "/*/** binary linguist-generated\n",
}


def record_of(port: Port, revision: str, library: str, key: Callable[[str], str]) -> Ported:
    """A port's record, in which each of its texts stands as its `key`."""
    return Ported(
        port.meta,
        revision,
        sorted(port.requires),
        {path: key(text) for path, text in sorted(port.files.items())},
        sorted(port.shares),
        port.diagnostics,
        key(shares_text(port.shares)),
        key(to_json([vars(edit) for edit in port.edits])),
        library,
    )


def recovered(state: State, port: Port) -> Ported:
    """What can be shown of a lost record. A text that the state holds was once generated."""

    def held(text: str) -> str:
        return key_of(text) if key_of(text) in state.objects else UNKNOWN

    record = record_of(port, "", UNKNOWN, held)
    for path, key in record.bases.items():
        found = held(read(state.root / path) or "")
        record.bases[path] = state.base_key(path) or (key if found == UNKNOWN else found)
    return record


def stage_state(files: Transaction, state: State, records: Mapping[str, Ported]) -> None:
    """Make the state that of `records`, in the current format, with nothing left over."""
    root, objects = state.root, state.objects
    texts = {f"{OPERATORS}/{op}.{key_of(t := record.text())}": t for op, record in records.items()}
    roster = to_json(sorted(texts))
    texts[f"{ROSTERS}/{key_of(roster)}"] = roster
    keys = {key for record in records.values() for key in record.keys}
    texts |= {f"{OBJECTS}/{key}": objects.in_hand[key] for key in keys & objects.in_hand.keys()}

    wanted = {*texts, *(f"{OBJECTS}/{key}" for key in keys)}
    for folder in (OBJECTS, OPERATORS, ROSTERS):
        for path in set(stored_in(root, folder)) - wanted:
            files[path] = None
    for path, text in texts.items():
        if not is_sound(root / path):
            files[path] = packed(text)
    for path, text in _FOR_GIT.items():
        files[path] = files[path] or text
    # Git may have changed this one's line endings, which is no reason to write it.
    if normalised(files[FORMAT_FILE] or "") != (text := to_json({"format": FORMAT})):
        files[FORMAT_FILE] = text
    _migrate(files, records)


def _migrate(files: Transaction, operators: Iterable[str]) -> None:
    for file in old_files(files.root):
        files[file.relative_to(files.root).as_posix()] = None
    for op in operators:
        for path in result_files(files.root, op):
            if path.endswith(".json") and (text := files[path]) is not None:
                files[path], files[result_file(op, subject(path), text)] = None, packed(text)
