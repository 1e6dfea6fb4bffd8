"""Which files a command may replace or delete.

Only one whose bytes we can show that we wrote, and never one that is reached through a link. The
proof is a digest: in the project's state for a generated file, and at the end of a sealed one.
"""

from __future__ import annotations

import hashlib
import os
import re
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

from tileops.diagnostics import BadInput, Code

OUTSIDE_PROJECT = Code(
    "J4",
    "outside-project",
    "Every file is written inside the project, and none is replaced or deleted through a symbolic "
    "link. Such a link, or a name with `..` in it, stops the run before anything is written.",
    "Correct the name, or replace the link with a real file or folder.",
)
CANNOT_WRITE = Code(
    "J7",
    "cannot-write",
    "Files are staged inside the project and then moved into place. A run that stops while "
    "staging has changed nothing, and the next run completes one that stops while moving.",
    "Remove the cause and run the command again.",
)

BOM = "\ufeff"
_SEALED = re.compile(r"(.*) ([0-9a-f]{32})(?: -->|\))?\n", re.DOTALL)


def normalised(text: str) -> str:
    """Without what an editor or git may change unasked: the byte order mark and line endings."""
    text = text.removeprefix(BOM).replace("\r\n", "\n")
    return text if text.endswith("\n") or not text else text + "\n"


def digest(text: str, length: int = 64) -> str:
    return hashlib.sha256(encoded(text)).hexdigest()[:length]


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decoded(data: bytes) -> str:
    """Text that `encoded` turns back into the same bytes, whatever they are."""
    return data.decode(errors="surrogateescape")


def read(file: Path) -> str | None:
    try:
        return decoded(file.read_bytes())
    except FileNotFoundError:
        return None


def sealed(text: str, closing: str = "") -> str:
    """Text that ends in an open comment, with its checksum at the end of that comment."""
    return f"{text} {digest(text, 32)}{closing}\n"


def unsealed(text: str | None) -> str | None:
    """The text that was sealed, or None if it has been changed since or never was."""
    match = _SEALED.fullmatch(normalised(text or ""))
    return match[1] if match and match[2] == digest(match[1], 32) else None


def contained(root: Path, path: str) -> Path:
    """The file that `path` names, which must be inside the real folder `root`."""
    real = Path(os.path.realpath(root / path))
    if (
        not real.is_relative_to(root)
        or ".." in Path(path).parts
        or real.is_relative_to(root / ".git")
    ):
        raise BadInput(OUTSIDE_PROJECT.at(f"leads out of the project's files, to {real}.", path))
    return root / path


def link_to(root: Path, path: str) -> Path | None:
    """The symbolic link on the way from `root` to a file, if there is one."""
    steps = (root / step for step in (Path(path), *Path(path).parents[:-1]))
    return next(filter(Path.is_symlink, steps), None)


def writable(root: Path, path: str) -> Path:
    """As `contained`. A link to a folder may lead to a new file, since nothing is lost there."""
    file, link = contained(root, path), link_to(root, path)
    if link and (os.path.lexists(file) or not link.is_dir()):
        raise BadInput(OUTSIDE_PROJECT.at("this link is not followed to change a file.", link))
    return file


def write(root: Path, path: str, text: str) -> None:
    """Replace a file at once, so that another process reads all of it or none."""
    file = writable(root, path)
    draft = file.with_name(f"{uuid.uuid4().hex}.tmp")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(encoded(text))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def is_foreign(root: Path, path: str, text: str) -> bool:
    """Whether writing `text` would cost a file that is not provably ours."""
    found = read(root / path)
    if found is None or normalised(found) == normalised(text):
        return False
    return unsealed(found) is None


def publish(
    root: Path, files: Mapping[str, str], refusal: Code, saved: Collection[str] = ()
) -> None:
    """Write all of the files in order, or none if one would replace a file of the user's.

    Those in `saved` may be replaced whatever they hold, since `files` starts with copies of them.
    """
    changed = {}
    for path, text in files.items():
        found = read(contained(root, path))
        if found is None or normalised(found) != normalised(text):
            if path not in saved and is_foreign(root, path, text):
                raise BadInput(refusal.at("the file exists with other contents.", root / path))
            # Two names may lead to one new file.
            changed[writable(root, path).resolve()] = path
    for path in changed.values():
        write(root, path, files[path])
