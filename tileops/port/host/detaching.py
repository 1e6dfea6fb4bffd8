"""Frees a port from this distribution.

Kernels import TileLang itself. The few helpers of ours that rules and generated tests call on are
copied to the host's `tileops/support`, and only if a file needs them.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import tileops.diagnostics
from tileops.diagnostics import Refused
from tileops.port.host.codes import NEEDS_US
from tileops.port.host.reading import Host
from tileops.port.names import path_of
from tileops.port.source.module import IMPORTS, Module
from tileops.port.steps.draft import Draft
from tileops.port.walk import reachable

SUPPORT = "tileops.support"

_ROOT = Path(tileops.diagnostics.__file__).parent
_WRITTEN_FOR_HOSTS = Path(__file__).with_name("support")
_TOOLCHAIN = {"T": "tilelang.language", "tilelang": "tilelang", "tvm": "tvm", "tvm_ffi": "tvm_ffi"}
_LANG = re.compile(r"(?m)^( *)from tileops\.lang import (.*)$")
# TileLang for an NPU has a TVM from before this module was renamed.
_TIR = re.compile(r"(?m)^(\w+ = )tvm\.tirx\b")
_SWITCH = f"\nfrom {SUPPORT}.lowered import with_lowered\n\ntilelang = with_lowered(tilelang)\n"
_HELPER = re.compile(r"(?m)^( *from )tileops\.(?=device\.|spec\b|diagnostics\b)")
_DEVICE = re.compile(r"(?m)^( *from )tileops\.(?=device import)")
_OF_SUPPORT = re.compile(r"(?m)^(from )tileops\.port\.host\.support")
_OURS = re.compile(r"(?m)^ *(from|import) tileops\b(?!\.support)")
_COPIED = re.compile(rf"(?m)^ *from ({re.escape(SUPPORT)}[\w.]*) import (\([^)]*\)|.*)")


def detach(draft: Draft, host: Host) -> None:
    if "@pytest.mark.original_reference" in draft.files[path_of(draft.places.test)]:
        entry = draft.entry
        message = f"{entry.name} has no test or reference, except its original in our simulator."
        raise Refused(NEEDS_US.at(message, entry.file, entry.line))
    extracted = path_of(draft.places.extracted)
    draft.files[extracted] = _switched(draft.files[extracted])
    for path, text in draft.files.items():
        if path.endswith(".py"):
            draft.files[path] = _detached(text, host.backend_serves(text))
    for share in draft.shares.values():
        # Operators have one import between them. The shorter name would win, so all take the other.
        share.imports = [_detached(line, keeps_device=False) for line in share.imports]
    texts = [*draft.files.values(), *(line for s in draft.shares.values() for line in s.imports)]
    draft.files |= _support_files(name for text in texts for name in _imported(text))


def _support_files(modules: Iterable[str]) -> dict[str, str]:
    """These modules of `tileops.support`, with all that they import."""

    def needs(module: str) -> list[str]:
        package = module.rpartition(".")[0]
        return [*_imported(_copy(module)[1]), *([package] if module != SUPPORT else [])]

    return dict(map(_copy, reachable(modules, needs)))


def _switched(extracted: str) -> str:
    """With two lines after the imports, by which installed kernels come first."""
    module = Module("", "", "kernel", extracted)
    if "tilelang" not in module.imports:
        return extracted
    end = max(node.end_lineno or 0 for node in module.tree.body if isinstance(node, IMPORTS))
    return "".join([*module.lines[:end], _SWITCH, *module.lines[end:-1]])


def _detached(text: str, keeps_device: bool) -> str:
    text = _TIR.sub(r'\1(tvm.tirx if hasattr(tvm, "tirx") else tvm.tir)', text)
    text = _HELPER.sub(rf"\1{SUPPORT}.", _LANG.sub(_toolchain_imports, text))
    return text if keeps_device else _DEVICE.sub(rf"\1{SUPPORT}.", text)


def _toolchain_imports(match: re.Match[str]) -> str:
    lines = []
    for member in match[2].split(", "):
        name, _, alias = member.partition(" as ")
        module, bound = _TOOLCHAIN[name], alias or name
        # TileLang puts its own TVM on the path.
        start = "from tilelang import" if name == "tvm" else "import"
        lines.append(f"{match[1]}{start} {module}{f' as {bound}' if bound != module else ''}")
    return "\n".join(sorted(lines, key=lambda line: ("from " in line, line)))


def _imported(text: str) -> list[str]:
    found = []
    for module, members in _COPIED.findall(text):
        inner = (f"{module}.{name}" for name in re.findall(r"\w+", members))
        found += [module, *filter(_source, inner)]
    return found


def _source(module: str) -> Path | None:
    stem = module.removeprefix(SUPPORT).replace(".", "/").strip("/")
    places = (_WRITTEN_FOR_HOSTS, _ROOT)
    files = (top / name for top in places for name in (f"{stem}.py", Path(stem, "__init__.py")))
    # Listed, so that `Case` is not taken for `case.py` where the disk ignores case.
    return next((f for f in files if f.is_file() and f in f.parent.iterdir()), None)


@cache
def _copy(module: str) -> tuple[str, str]:
    """The path and text of a module of `tileops.support`."""
    file = _source(module)
    assert file is not None
    text = file.read_text("utf-8")
    if file.is_relative_to(_WRITTEN_FOR_HOSTS):
        text = _OF_SUPPORT.sub(rf"\1{SUPPORT}", text).replace("tileops.lang ", f"{SUPPORT}.lang ")
    else:
        text = _detached(_without_runtime(text), keeps_device=False)
        assert not _OURS.search(text), f"a host's copy of {file.name} would import tileops-port"
    return path_of(module, is_package=file.name == "__init__.py"), text


def _without_runtime(text: str) -> str:
    """Less the functions that need our kernel compiler."""
    module = Module("", "", "support", text)
    ours = {name for name, origin in module.imports.items() if origin.startswith("tileops.lang")}
    for statement in module.statements:
        if any(isinstance(node, ast.Name) and node.id in ours for node in statement.nodes):
            text = text.replace(statement.text, "")
    return re.sub(r"(?m)^from tileops\.lang.*\n", "", text)
