"""The entries of a manifest folder, each with its data and its own text."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tileops.diagnostics import BadInput, Code
from tileops.spec import Signature

BROKEN_MANIFEST = Code(
    "M1",
    "broken-manifest",
    "Each manifest file must be YAML that maps operators' names to their entries, and each "
    "operator must be declared once.",
    "Fix the file in the GPU library.",
)

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
# In a file, counted with its aliases expanded.
MAX_VALUES = 500_000

_LIBRARY_NAME = re.compile(r"\btileops(?:\.\w+)+")
# An entry's fields that the porter reads, and what they must be. `*` is every item or value.
_SCHEMA: dict[str, type] = {
    "family": str,
    "roofline": dict,
    "signature": dict,
    "signature.forall": dict,
    "signature.forall.*": str,
    "signature.inputs": dict,
    "signature.inputs.*": dict,
    "signature.let": dict,
    "signature.outputs": dict,
    "signature.outputs.*": dict,
    "signature.params": dict,
    "signature.params.*": dict,
    "signature.shape_rules": list,
    "source": dict,
    "source.kernel_map": dict,
    "workloads": list,
    "workloads.*": dict,
    "workloads.*.dtype_cases": list,
    "workloads.*.dtype_cases.*": dict,
    "workloads.*.dtypes": list,
    "workloads.*.dtypes.*": str,
}
_KINDS: dict[type, str] = {str: "text", dict: "a mapping", list: "a list"}


@dataclass(frozen=True)
class Entry:
    name: str
    data: dict[str, Any] = field(repr=False)
    file: str
    line: int
    # As written, with the comment above it.
    text: str = field(repr=False)
    # Whether its parameters have types that `Manifest.shared` defines.
    uses_shared: bool
    # The value of each YAML anchor in its file.
    anchors: dict[str, Any] = field(repr=False)

    @property
    def family(self) -> str:
        return self.data["family"]

    @property
    def status(self) -> str:
        return str(self.data.get("status", "implemented"))

    @property
    def ref_api(self) -> str | None:
        reference = self.data.get("ref_api")
        return None if reference in (None, "none") else str(reference)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return self.data.get("workloads") or []

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.data["signature"])

    @property
    def references(self) -> list[str]:
        """The library's functions that the entry names, and which its operator imports."""
        return _LIBRARY_NAME.findall(str((self.data.get("roofline") or {}).get("func")))

    @property
    def kernel_classes(self) -> list[str]:
        kernel_map = (self.data.get("source") or {}).get("kernel_map") or {}
        return [name.strip() for names in kernel_map.values() for name in str(names).split("|")]

    def pointers(self, key: str) -> list[str]:
        """The paths that `source` gives for `kernel`, `op`, `test` or `bench`."""
        paths = (self.data.get("source") or {}).get(key) or []
        return [str(path) for path in paths] if isinstance(paths, list) else [str(paths)]


class Manifest:
    def __init__(self, folder: Path, root: Path) -> None:
        self.entries: dict[str, Entry] = {}
        # By name, the files that define types for the others and hold no operator.
        self.shared: dict[str, str] = {}
        files = [_File(path, root) for path in sorted(folder.glob("*.yaml"))]
        types: set[str] = set()
        for file in files:
            if "adts" in file.data:
                self.shared[Path(file.path).name] = file.text
                types.update(map(str, file.data.pop("adts") or ()))
        for entry in itertools.chain.from_iterable(file.entries(types) for file in files):
            if (first := self.entries.setdefault(entry.name, entry)) is not entry:
                problem = f"{entry.name} is already declared at {first.file}:{first.line}."
                raise BadInput(BROKEN_MANIFEST.at(problem, entry.file, entry.line))
        if not self.entries:
            raise BadInput(BROKEN_MANIFEST.at("the manifest declares no operator.", folder))

    @property
    def shared_references(self) -> list[str]:
        """The library's classes that the shared files name."""
        return sorted(set(_LIBRARY_NAME.findall("".join(self.shared.values()))))


class _File:
    def __init__(self, path: Path, root: Path) -> None:
        self.path = path.relative_to(root).as_posix()
        try:
            if path.stat().st_size > MAX_BYTES:
                raise self._broken(f"the file is over {MAX_BYTES >> 20} MiB")
            self.text = path.read_text(encoding="utf-8-sig")
            anchors = self._scan()
            loader = yaml.CSafeLoader(self.text)
            node = loader.get_single_node()
            if not isinstance(node, yaml.MappingNode | None):
                raise self._broken("the file is not a mapping of names to entries")
            self._keys = [key for key, _ in node.value] if node else []
            nodes = dict(_by_position(node)) if node and anchors else {}
            self.data: dict[Any, Any] = loader.construct_document(node) if node else {}
            self._anchors = {n: loader.construct_document(nodes[at]) for n, at in anchors.items()}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            raise self._broken(f"this is not valid YAML: {error.problem}", line) from None
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise self._broken(f"the file cannot be read: {str(error).splitlines()[0]}") from None

    def _broken(self, problem: str, line: int | None = None) -> BadInput:
        return BadInput(BROKEN_MANIFEST.at(f"{problem}.", self.path, line))

    def _scan(self) -> dict[str, int]:
        """Where each anchor is. Refuses what would overflow the C stack or fill memory."""
        count, anchors = 0, {}
        sizes: dict[str | None, int] = {}
        opened: list[tuple[str | None, int]] = []
        for event in yaml.parse(self.text, yaml.CSafeLoader):
            assert event.start_mark is not None
            count += sizes.get(event.anchor, 0) if isinstance(event, yaml.AliasEvent) else 1
            if isinstance(event, yaml.CollectionStartEvent | yaml.ScalarEvent) and event.anchor:
                anchors[event.anchor] = event.start_mark.index
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, count))
                sizes[event.anchor] = MAX_VALUES  # for an alias inside its own anchor
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                sizes[anchor] = count - start
            if len(opened) > MAX_DEPTH or count > MAX_VALUES:
                problem = f"the file has over {MAX_VALUES} values or {MAX_DEPTH} levels of nesting"
                raise self._broken(problem, event.start_mark.line + 1)
        return anchors

    def entries(self, shared_types: set[str]) -> Iterator[Entry]:
        lines = self.text.split("\n")
        starts = [key.start_mark.line for key in self._keys]
        for key, start, end in zip(self._keys, starts, [*starts[1:], len(lines)], strict=False):
            name = key.value
            # Lower-case and underscored keys hold anchors for the entries to share.
            if not name[:1].isupper():
                continue
            data = self._checked(name, start + 1)
            while end > start + 1 and lines[end - 1][:1] in ("", "#"):
                end -= 1
            above = start
            while above and lines[above - 1].startswith("#"):
                above -= 1
            # A comment that opens the file is about the file.
            text = "\n".join(lines[above or start : end]).rstrip() + "\n"
            params = str(data["signature"].get("params"))
            uses_shared = not shared_types.isdisjoint(re.findall(r"\w+", params))
            yield Entry(name, data, self.path, start + 1, text, uses_shared, self._anchors)

    def _checked(self, name: str, line: int) -> dict[str, Any]:
        data: Any = self.data.get(name)
        if not name.isidentifier():
            raise self._broken(f"{name!r} is not the name of a class", line)
        for required in ("family", "signature"):
            if not isinstance(data, dict) or data.get(required) is None:
                raise self._broken(f"{name} has no `{required}`", line)
        for path, kind in _SCHEMA.items():
            if not all(isinstance(value, kind) for value in _found(data, path.split("."))):
                raise self._broken(f"`{path}` of {name} must be {_KINDS[kind]}", line)
        return data


def _by_position(node: yaml.Node) -> Iterator[tuple[int, yaml.Node]]:
    yield node.start_mark.index, node
    if isinstance(node, yaml.CollectionNode):
        is_mapping = isinstance(node, yaml.MappingNode)
        for child in itertools.chain.from_iterable(node.value) if is_mapping else node.value:
            yield from _by_position(child)


def _found(data: Any, path: list[str]) -> list[Any]:
    values = [data]
    for step in path:
        if step == "*":
            values = [v for some in values for v in (some.values() if type(some) is dict else some)]
        else:
            values = [value[step] for value in values if value.get(step) is not None]
    return values
