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
from tileops.port.host.codes import NEEDS_US, NO_PLACE
from tileops.port.host.reading import Host
from tileops.port.names import path_of
from tileops.port.source.module import Module
from tileops.port.steps.draft import Draft
from tileops.port.walk import reachable

SUPPORT = "tileops.support"

_ROOT = Path(tileops.diagnostics.__file__).parent
_WRITTEN_FOR_HOSTS = Path(__file__).with_name("support")
_TOOLCHAIN = {"T": "tilelang.language", "tilelang": "tilelang", "tvm": "tvm", "tvm_ffi": "tvm_ffi"}
_LANG = re.compile(r"(?m)^( *)from tileops\.lang import (.*)$")
_HELPER = re.compile(r"(?m)^( *from )tileops\.(?=device\.|spec\b|diagnostics\b)")
_DEVICE = re.compile(r"(?m)^( *from )tileops\.(?=device import)")
_MEMBER = re.compile(r"get_device_backend\(\)\.?(\w*)")
_COPIED = re.compile(rf"(?m)^ *from ({re.escape(SUPPORT)}[\w.]*) import (\([^)]*\)|.*)")
# A host may have these, but what they return is its own affair.
_UNLIKE = {"get_device_properties", "env_metadata"}


def detach(draft: Draft, host: Host) -> None:
    if "@pytest.mark.original_reference" in draft.files[path_of(draft.places.test)]:
        entry = draft.entry
        message = f"{entry.name} has no test or reference, except its original in our simulator."
        raise Refused(NEEDS_US.at(message, entry.file, entry.line))
    for path, text in draft.files.items():
        if path.endswith(".py"):
            draft.files[path] = _detached(text, text, host)
    for share in draft.shares.values():
        # Other operators' blocks use the same import, so the choice cannot depend on these.
        share.imports = [_detached(line, None, host) for line in share.imports]
    texts = [*draft.files.values(), *(line for s in draft.shares.values() for line in s.imports)]
    draft.files |= _support_files(host, (name for text in texts for name in _imported(text)))


def _support_files(host: Host, modules: Iterable[str]) -> dict[str, str]:
    """These modules of `tileops.support`, with all that they import."""

    def needs(module: str) -> list[str]:
        package = module.rpartition(".")[0]
        return [*_imported(support_file(module)[1]), *([package] if module != SUPPORT else [])]

    files = dict(map(support_file, reachable(modules, needs)))
    for path in files:
        if host.has(path) and path != path_of(SUPPORT, is_package=True):
            raise Refused(NO_PLACE.at("the host has a file where a helper would go.", path))
    return {path: text for path, text in files.items() if not host.has(path)}


def _detached(text: str, code: str | None, host: Host) -> str:
    """`code` is all that uses the text's imports, if that is known."""
    text = _HELPER.sub(rf"\1{SUPPORT}.", _LANG.sub(_toolchain_imports, text))
    if code is not None and {*_MEMBER.findall(code)} <= host.backend_members - _UNLIKE:
        return text
    return _DEVICE.sub(rf"\1{SUPPORT}.", text)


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
def support_file(module: str) -> tuple[str, str]:
    """The path and text of a module of `tileops.support`."""
    file = _source(module)
    assert file is not None
    text = file.read_text("utf-8")
    if not file.is_relative_to(_WRITTEN_FOR_HOSTS):
        text = _DEVICE.sub(rf"\1{SUPPORT}.", _HELPER.sub(rf"\1{SUPPORT}.", _without_runtime(text)))
    return path_of(module, is_package=file.name == "__init__.py"), text


def _without_runtime(text: str) -> str:
    """Less the functions that need our kernel compiler."""
    module = Module("", "", "support", text)
    ours = {name for name, origin in module.imports.items() if origin.startswith("tileops.lang")}
    for statement in module.statements:
        if any(isinstance(node, ast.Name) and node.id in ours for node in statement.nodes):
            text = text.replace(statement.text, "")
    return re.sub(r"(?m)^from tileops\.lang.*\n", "", text)
