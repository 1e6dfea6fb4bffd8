"""Every rule and diagnostic code. Each registers itself when its module is imported."""

from __future__ import annotations

import importlib
import re
from pathlib import Path

import tileops.diagnostics
from tileops.diagnostics import CODES, Code

_DECLARATION = re.compile(r'\b(?:Code|_\w+)\(\s*"([A-Z]\d+)"')


def find_code(code: str) -> Code | None:
    """Import only the module that declares the code, since some of them load torch."""
    for module, codes in _declarations().items():
        if code in codes:
            importlib.import_module(module)
    return CODES.get(code) or all_codes().get(code)


def all_codes() -> dict[str, Code]:
    for module in _declarations():
        importlib.import_module(module)
    return dict(sorted(CODES.items(), key=lambda item: (item[0][0], int(item[0][1:]))))


def _declarations() -> dict[str, list[str]]:
    package = Path(tileops.diagnostics.__file__).parent
    found = {}
    for file in sorted(package.rglob("*.py")):
        text = file.read_text("utf-8")
        if "tileops.diagnostics" in text and "Code(" in text:
            parts = file.relative_to(package.parent).with_suffix("").parts
            found[".".join(parts).removesuffix(".__init__")] = _DECLARATION.findall(text)
    return found
