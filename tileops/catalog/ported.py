"""The operators of a project, read from its state folder."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileops.diagnostics import BadInput, Code, Diagnostic

STATE = ".tileops-port"
FORMAT = 1
SOURCE_FILE = f"{STATE}/source.json"

NOT_A_PROJECT = Code(
    "J1",
    "not-a-project",
    f"A project is a folder into which operators were ported. It has a `{STATE}` folder.",
    "Run the command in a project, or pass --project.",
)
UNREADABLE_STATE = Code(
    "J2",
    "unreadable-state",
    f"The files under `{STATE}` are JSON with a format number, and are not meant to be edited.",
    "Restore the file from version control, or use the tileops-port that wrote it.",
)


@dataclass(frozen=True)
class Meta:
    """The conductor's `.migration_meta.json`, field for field."""

    op_name: str
    op_slug: str
    family: str
    gpu_repo_root: str
    kernel_class_name: str
    op_class_name: str
    test_path: str
    test_slug: str
    bench_path: str
    bench_slug: str
    wrapper_path: str
    extracted_file: str
    extracted_functions: list[str]
    created_at: str

    @property
    def package(self) -> str:
        """The operator's kernel folder."""
        return self.wrapper_path.rpartition("/")[0]

    @property
    def op_path(self) -> str:
        return f"tileops/ops/{self.family}/{self.op_slug}.py"

    @property
    def meta_path(self) -> str:
        return f"{self.package}/.migration_meta.json"


@dataclass(frozen=True)
class Ported:
    """One operator of a project. Paths are POSIX strings relative to the project's root."""

    meta: Meta
    # Operators whose ports this one imports.
    requires: list[str]
    # Whole files: its own, and the base files that it needs.
    files: list[str]
    # Files in which it has entries beside those of other operators.
    shared: list[str]
    diagnostics: list[Diagnostic]


def operator_file(op: str) -> str:
    return f"{STATE}/operators/{op}.json"


def edits_file(op: str) -> str:
    return f"{STATE}/edits/{op}.json"


def shares_file(path: str) -> str:
    return f"{STATE}/shares/{path}.json"


def base_file(path: str) -> str:
    """Where the last generated text of `path` is kept. The suffix hides it from other tools."""
    return f"{STATE}/base/{path}.base"


def to_json(fields: Mapping[str, Any]) -> str:
    """The text of a state file."""
    return json.dumps({"format": FORMAT, **fields}, indent=1, sort_keys=True) + "\n"


@contextmanager
def reading(file: Path) -> Iterator[dict[str, Any]]:
    """The fields of a state file. A field that is missing or misshapen is reported as damage."""
    try:
        fields = json.loads(file.read_bytes())
        found = fields.pop("format")
        if found != FORMAT:
            message = f"has format {found}, and this version reads format {FORMAT}."
            raise BadInput(UNREADABLE_STATE.at(message, file))
        yield fields
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(UNREADABLE_STATE.at(f"is damaged: {error}.", file)) from error


def ported(root: Path) -> dict[str, Ported]:
    """The project's operators, in order of name."""
    if not (root / STATE).is_dir():
        raise BadInput(NOT_A_PROJECT.at("no operator has been ported here.", root))
    operators = {}
    for file in sorted((root / STATE / "operators").glob("*.json")):
        with reading(file) as fields:
            meta_path = Meta(**fields["meta"], created_at="").meta_path
            operators[file.stem] = Ported(
                Meta(**fields["meta"], created_at=_created_at(root / meta_path)),
                fields["requires"],
                fields["files"],
                fields["shared"],
                [Diagnostic(**diagnostic) for diagnostic in fields["diagnostics"]],
            )
    return operators


def as_ported(root: Path, path: str) -> str | None:
    """The text last generated for a file of the project, or None if it is not a generated file."""
    file = root / base_file(path)
    return file.read_text("utf-8-sig") if file.is_file() else None


def edited(root: Path) -> dict[str, str]:
    """The generated files that the user has changed or deleted, each with its text as ported."""
    paths = {path for op in ported(root).values() for path in (*op.files, *op.shared)}
    return {
        path: text
        for path in sorted(paths)
        if (text := as_ported(root, path)) is not None
        if not (root / path).is_file()
        or (root / path).read_text("utf-8-sig", "surrogateescape") != text
    }


def _created_at(file: Path) -> str:
    """The project's only timestamp. It is in a file that the user may change or delete."""
    try:
        return str(json.loads(file.read_bytes())["created_at"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
