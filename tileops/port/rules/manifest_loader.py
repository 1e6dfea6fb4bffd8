"""Rules that make the library's manifest loader read a project's manifest."""

from __future__ import annotations

import ast

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.source.module import Statement

MANIFEST_FOLDER = Code(
    "M6",
    "manifest-folder",
    "A project keeps its manifest files in `tileops/manifest` itself, whichever subfolder the "
    "GPU library keeps them in.",
    before="resources.files(_PACKAGE) / _SPEC_DIR",
    after="resources.files(_PACKAGE)",
    severity="note",
)
OLDER_PYTHON = Code(
    "M7",
    "older-python",
    "`importlib.resources.abc` needs Python 3.11, and a port runs on 3.10. A project is a "
    "folder, so its resources are paths.",
    before="def manifest_files() -> list[Traversable]: ...",
    after="def manifest_files() -> list[Path]: ...",
    severity="note",
)


def _in_nested_loader(site: Site) -> bool:
    return (
        site.module.name == "tileops.manifest" and site.library.layout.manifest.name != "manifest"
    )


def _names_subfolder(statement: Statement | None, site: Site) -> bool:
    match statement and statement.node:
        case ast.Assign(value=ast.Constant(value)):
            return value == site.library.layout.manifest.name
    return False


@rule(MANIFEST_FOLDER, cst.BinaryOperation, when=_in_nested_loader, roles=("support",))
def _skip_subfolder(node: cst.BinaryOperation, site: Site) -> Result | None:
    return node.left if _names_subfolder(site.definition(node.right), site) else None


@rule(MANIFEST_FOLDER, cst.SimpleStatementLine, when=_in_nested_loader, roles=("support",))
def _drop_its_name(node: cst.SimpleStatementLine, site: Site) -> Result | None:
    return REMOVE if _names_subfolder(site.statement, site) else None


@rule(MANIFEST_FOLDER, when=_in_nested_loader, roles=("support",), phase="text")
def _reword(text: str, site: Site) -> str:
    folder = f"``{site.library.layout.manifest.name}/"
    return text.replace(f"{folder}`` ", "").replace(folder, "``")


@rule(OLDER_PYTHON, cst.Name, when=r"Traversable\b")
def _plain_path(node: cst.Name, site: Site) -> Result | None:
    if site.qualified(node) != "importlib.resources.abc.Traversable":
        return None
    return site.require("Path", "pathlib.Path")
