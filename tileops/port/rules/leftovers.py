"""Find what the rules should have removed from a ported file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tileops.diagnostics import Code, Diagnostic
from tileops.port.rules import classes
from tileops.port.source import trees
from tileops.port.source.module import dotted_name

LEFTOVER = Code(
    "C13",
    "cuda-leftover",
    "A ported file, other than the extracted kernels, still depends on CUDA or on autotuning.",
    "Ask `tileops.device.get_device_backend()` in its place, or remove it.",
)

_SUSPECT = re.compile(r"cuda|tune|::")


def leftovers(text: str, path: str) -> list[Diagnostic]:
    """The CUDA-isms in a file's code. What its comments and messages say is not checked."""
    if not _SUSPECT.search(text):
        return []
    found = {
        (getattr(node, "lineno", 1), what)
        for node in trees.walk(ast.parse(text, path))
        for what in _faults(node)
    }
    return [LEFTOVER.at(f"{what} is left.", path, line) for line, what in sorted(found)]


def _faults(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute):
        if dotted_name(node.value) == "torch.cuda":
            yield f"torch.cuda.{node.attr}"
        elif node.attr == "is_cuda":
            yield ".is_cuda"
    elif isinstance(node, ast.Call):
        callee, first = dotted_name(node.func) or "", next(iter(node.args), None)
        if getattr(node.func, "attr", "") == "cuda":
            yield ".cuda()"
        if isinstance(first, ast.JoinedStr) and first.values:
            first = first.values[0]
        name = str(classes.constant(first))
        if callee.endswith("custom_op") and "::" in name and not name.startswith("npub"):
            yield f"the custom op namespace {name.partition('::')[0]}"
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, str) and re.fullmatch(r"cuda(:\d*)?", node.value):
            yield f'the device "{node.value}"'
    elif isinstance(node, ast.arg | ast.keyword):
        if node.arg == "tune":
            yield "a tune parameter"
    elif isinstance(node, ast.FunctionDef):
        if node.name == "autotune":
            yield "an autotune method"
    elif isinstance(node, ast.ImportFrom) and re.match(
        r"tilelang\.autotun|torch\.cuda", node.module or ""
    ):
        yield f"an import from {node.module}"
