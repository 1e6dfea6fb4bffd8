"""A project, opened for writing."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tileops.catalog.ported import Meta, State
from tileops.catalog.stored import JOURNAL, STATE, to_json
from tileops.diagnostics import BadInput, Diagnostic
from tileops.ownership import CANNOT_WRITE, writable
from tileops.port.plan import Port
from tileops.port.project.codes import OTHER_REVISION, UNSETTLED
from tileops.port.project.folder import check_folder
from tileops.port.project.records import stage_state
from tileops.port.project.staging import Staging
from tileops.port.project.transaction import Transaction, finish_pending, is_state

# Each operator's family, status and reference: enough to compare with a later manifest.
Listing = dict[str, dict[str, str]]


def listing(entries: Mapping[str, Mapping[str, Any]]) -> Listing:
    keys = ("family", "status", "ref_api")
    return {op: {key: str(entry.get(key) or "") for key in keys} for op, entry in entries.items()}


@dataclass(frozen=True)
class Written:
    """What a run did to the project, or would do."""

    changed: list[str]
    metas: dict[str, Meta]
    # By operator, with an empty list for one about which there is nothing to say.
    diagnostics: dict[str, list[Diagnostic]]
    # Filled in by a dry run only.
    diff: str


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        try:
            check_folder(self.root)
        except OSError as error:
            raise BadInput(CANNOT_WRITE.at(f"{error.strerror}.", root)) from error
        self._lock = FileLock(writable(self.root, f"{STATE}/lock"))

    def exists(self) -> bool:
        return (self.root / STATE).is_dir()

    def require_revision(self, state: State, revision: str) -> None:
        """Refuse a second revision. An unfinished run may be about to change the first."""
        if state.revision not in ("", revision) and not (self.root / JOURNAL).exists():
            message = f"this project is of revision {state.revision}, not {revision}."
            raise BadInput(OTHER_REVISION.at(message, self.root))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, having first finished the work of any that was interrupted."""
        try:
            (self.root / STATE).mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=1)
            except Timeout:
                print(f"Waiting for another run in {self.root}", file=sys.stderr)
                self._lock.acquire()
        except OSError as error:
            raise BadInput(CANNOT_WRITE.at(f"{error.strerror}.", self.root)) from error
        try:
            finish_pending(self.root)
            yield
        finally:
            self._lock.release()

    def commit(self, files: Mapping[str, str | None]) -> None:
        """Replace files, or delete those given as None, all together or not at all."""
        with self.locked():
            Transaction(self.root, files).commit()

    def write(
        self,
        ports: Sequence[Port],
        revision: str,
        entries: Mapping[str, Mapping[str, Any]],
        dry_run: bool = False,
    ) -> Written:
        """Merge `ports`, planned from a library with these manifest `entries`, into the project."""
        if not ports:
            return Written([], {}, {}, "")

        def stage() -> Staging:
            state = State(self.root)
            self.require_revision(state, revision)
            if state.departed:
                message = f"a merged branch dropped {', '.join(sorted(state.departed))}."
                raise BadInput(UNSETTLED.at(message, self.root))
            staging = Staging(state, revision, to_json(listing(entries)))
            staging.stage(ports)
            staging.files.check()
            return staging

        # A new project is staged before the lock creates its folder, so a refusal leaves nothing.
        first = None if self.exists() else stage()
        with self.guarded(dry_run):
            is_first = first and not State(self.root).records
            return self.conclude(first if first and is_first else stage(), dry_run)

    def guarded(self, dry_run: bool) -> AbstractContextManager[None]:
        """The lock, which a dry run does without since it may not create or repair anything."""
        if dry_run and (self.root / JOURNAL).exists():
            message = "another run has not finished writing, and a dry run cannot finish it."
            raise BadInput(CANNOT_WRITE.at(message, self.root))
        return nullcontext() if dry_run else self.locked()

    def conclude(self, staging: Staging, dry_run: bool) -> Written:
        files = staging.files
        stage_state(files, staging.state, staging.records)
        if not dry_run:
            files.commit()
        changed = [path for path in files.changed() if not is_state(path)]
        return Written(changed, staging.metas, staging.diagnostics, files.diff() if dry_run else "")
