"""Ties an integrated kernel to the GPU function that it was written from."""

from __future__ import annotations

import ast
from pathlib import Path

from tileops.catalog.ported import Meta, State
from tileops.diagnostics import Diagnostic
from tileops.lang import codes
from tileops.lang.integrated import kernel_folder, read_index
from tileops.ownership import BOM, digest


def outdated(state: State, meta: Meta) -> list[Diagnostic]:
    """The operator's integrated kernels whose GPU original has changed or gone."""
    found = []
    for integration in read_index(state.root / meta.package).values():
        original = original_digest(state, meta, name := integration.function)
        if original != integration.original_digest:
            what = "has changed" if original else "is gone"
            message = f"the GPU function `{name}` {what} since this kernel was integrated."
            found.append(
                codes.ORIGINAL_CHANGED.at(message, f"{integrated_folder(meta)}/{integration.file}")
            )
    return found


def integrated_folder(meta: Meta) -> str:
    return kernel_folder(Path(meta.package)).as_posix()


def generated(state: State, path: str) -> str:
    """A file as it was ported, without the user's edits or conflict markers."""
    return state.as_ported(path) or ""


def original_digest(state: State, meta: Meta, function: str) -> str:
    """Of the GPU function and the definitions that it reaches. Empty if it is gone."""
    text = generated(state, meta.extracted_file)
    statements = ast.parse(text).body
    definitions = {name: node for node in statements for name in _bound_names(node)}
    if function not in definitions:
        return ""
    reached = [definitions[function]]
    for node in reached:
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        reached += [d for d in dict.fromkeys(map(definitions.get, names)) if d and d not in reached]
    texts = [_segment(text, node) for node in reached]
    # An elementwise kernel's formula is a static method of its class, passed in as an argument.
    wrapper = generated(state, meta.wrapper_path)
    for method in ast.walk(ast.parse(wrapper)):
        if isinstance(method, ast.FunctionDef) and method.name.endswith("_func"):
            texts.append(_segment(wrapper, method))
    return text_digest("\n".join(texts))


def _bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _segment(text: str, node: ast.stmt) -> str:
    return ast.get_source_segment(text, node) or ""


def text_digest(text: str) -> str:
    # An editor or a checkout may change line endings, which is no edit.
    return digest(text.removeprefix(BOM).replace("\r\n", "\n"))
