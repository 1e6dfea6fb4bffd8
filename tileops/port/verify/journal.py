"""What a run on a device has finished so far, so that the same command can take it up again."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tileops.catalog.results import Results
from tileops.ownership import digest, read, sealed, unsealed, writable, write
from tileops.port.verify.isolation import Finished

FORMAT = 1
FOLDER = "build/verify/unfinished"


class Journal:
    """`setting` is all that the results depend on, beside each operator's files."""

    def __init__(self, results: Results, setting: Mapping[str, object]) -> None:
        self._results = results
        self._folder = f"{FOLDER}/{digest(repr([FORMAT, sorted(setting.items())]), 16)}"

    def keep(self, op: str, stage: str, tasks: Sequence[Finished]) -> None:
        fields = {"fingerprint": self._fingerprint(op, tasks), "tasks": [*map(asdict, tasks)]}
        write(self._results.root, f"{self._folder}/{op}/{stage}", sealed(json.dumps(fields)))

    def recall(self, op: str, stage: str) -> list[Finished] | None:
        """None unless the stage has ended, on the files as they are now."""
        text = unsealed(read(self._results.root / self._folder / op / stage))
        if text is None:
            return None
        fields = json.loads(text)
        tasks = [Finished(**task) for task in fields["tasks"]]
        return tasks if fields["fingerprint"] == self._fingerprint(op, tasks) else None

    def launches(self, op: str, stage: str) -> Path:
        """A folder for the launches of the stage's cases."""
        return writable(self._results.root, f"{self._folder}/{op}/{stage}.launches")

    def forget(self, ops: Iterable[str]) -> None:
        root = self._results.root
        for op in ops:
            shutil.rmtree(writable(root, f"{self._folder}/{op}"), ignore_errors=True)
        with suppress(OSError):  # Only those that are now empty go.
            for folder in (Path(self._folder), *Path(self._folder).parents[:-1]):
                (root / folder).rmdir()

    def _fingerprint(self, op: str, tasks: Sequence[Finished]) -> str:
        return self._results.fingerprint_with(op, set().union(*(task.imported for task in tasks)))
