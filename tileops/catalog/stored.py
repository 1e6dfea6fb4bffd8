"""The files of a project's state.

Each is compressed, so that no search and replace finds anything in it, and is named by the digest
of its text. So it checks itself, and two branches never write different things under one name.
"""

from __future__ import annotations

import bz2
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tileops.diagnostics import BadInput, Code
from tileops.ownership import decoded, digest, encoded, normalised

STATE = ".tileops-port"
FORMAT = 2
FORMAT_FILE = f"{STATE}/source.json"
OBJECTS = f"{STATE}/objects"
OPERATORS = f"{STATE}/operators"
ROSTERS = f"{STATE}/rosters"
RESULTS = f"{STATE}/results"
PENDING = f"{STATE}/pending"
JOURNAL = f"{PENDING}/journal.json"

_KEY_LENGTH = 20
# The key of a text that is lost: no file has it.
UNKNOWN = "0" * _KEY_LENGTH
_NAME = re.compile(rf"([^.]+\.)?[0-9a-f]{{{_KEY_LENGTH}}}")

UNREADABLE_STATE = Code(
    "J2",
    "unreadable-state",
    f"The files under `{STATE}` say what was generated, and so what your edits are. Each checks "
    "itself, and a run that needs a missing or changed one stops before it writes anything.",
    "Restore the file from version control, or run "
    "`tileops-port update --repair --gpu-repo-root DIR`.",
)


class Damaged(BadInput):
    """A state file cannot be used."""

    def __init__(self, file: Path, problem: str) -> None:
        super().__init__(UNREADABLE_STATE.at(f"this state file {problem}.", file))


@contextmanager
def reading(file: Path) -> Iterator[bytes]:
    """The bytes of a state file. Whatever goes wrong in making sense of them is damage."""
    try:
        yield file.read_bytes()
    except FileNotFoundError as error:
        raise Damaged(file, "is missing") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(file, f"is damaged: {error}") from error


def key_of(text: str) -> str:
    return digest(normalised(text), _KEY_LENGTH)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=1, sort_keys=True) + "\n"


def packed(text: str) -> str:
    """A state file's contents. Unlike zlib, bzip2 gives every machine's git the same bytes."""
    return decoded(bz2.compress(encoded(text), 1))


def unpacked(file: Path) -> str:
    with reading(file) as data:
        text = decoded(bz2.decompress(data))
        if not file.name.endswith(key_of(text)):
            raise ValueError("its digest is not the one in its name")
        return text


def is_sound(file: Path) -> bool:
    try:
        unpacked(file)
    except Damaged:
        return False
    return True


def stored_in(root: Path, folder: str) -> list[str]:
    """The paths of our files in a folder of the state, without any that a person left there."""
    names = (file.name for file in (root / folder).glob("*"))
    return [f"{folder}/{name}" for name in sorted(filter(_NAME.fullmatch, names))]


def subject(path: str) -> str:
    """The operator or the stage that a state file is named for."""
    return path.rpartition("/")[2].partition(".")[0]


class Objects:
    """Texts by their keys. One that a run has in hand stands in for its file, lost or not."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.in_hand: dict[str, str] = {}
        self._keys: dict[str, str] = {}

    def add(self, text: str) -> str:
        if text not in self._keys:  # Each operator brings the files that all of them share.
            self._keys[text] = key_of(text)
            self.in_hand[self._keys[text]] = normalised(text)
        return self._keys[text]

    def __getitem__(self, key: str) -> str:
        return self.in_hand[key] if key in self.in_hand else unpacked(self.root / OBJECTS / key)

    def __contains__(self, key: str) -> bool:
        return key in self.in_hand or is_sound(self.root / OBJECTS / key)
