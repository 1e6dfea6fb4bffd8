"""An entry's text in a project: the library's own, with new rows, family and source."""

from __future__ import annotations

import contextlib
import math
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import yaml

from tileops.port.manifest.reader import Entry
from tileops.port.manifest.rows import MIN_ROWS, Derived, extra_rows, smoke_row
from tileops.port.plan import Share

_HEADER = """\
# Operators of the {family} family. `signature` and `roofline` are the GPU library's, verbatim.
# An operator's first workload is its smoke case. Rows labelled "derived" were made while porting.
"""


@dataclass(frozen=True)
class Source:
    """Where an operator's files are in the project."""

    kernel: str
    kernel_map: dict[str, str]
    op: str
    test: str
    bench: str


def ported_entry(entry: Entry, family: str, source: Source) -> Share:
    """The operator's part of `tileops/manifest/{family}.yaml`."""
    smoke = smoke_row(entry)
    extras = extra_rows(entry, MIN_ROWS - len(entry.rows) - bool(smoke))
    text = _self_contained(entry)
    lines, fields = text.splitlines(), _fields(text)
    indent = " " * fields["family"][0].start_mark.column

    def block(key: str, value: object) -> list[str]:
        return textwrap.indent(_dump({key: value}, flow=False), indent).splitlines()

    def span(name: str) -> slice:
        key, value = fields[name]
        return slice(key.start_mark.line, _last_line(value) + 1)

    flags = {k: v for k, v in (entry.data.get("source") or {}).items() if isinstance(v, bool)}
    new_source = block("source", asdict(source) | flags)
    edits = [(span("workloads"), _workloads(lines, *fields["workloads"], entry, smoke, extras))]
    if family != entry.family:
        edits.append((span("family"), block("family", family)))
    if "source" in fields:
        edits.append((span("source"), new_source))
    else:
        lines += new_source
    for where, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        lines[where] = replacement
    return Share(blocks={"": _HEADER.format(family=family), entry.name: "\n".join(lines) + "\n"})


def _workloads(
    lines: list[str],
    key: yaml.Node,
    rows: yaml.SequenceNode,
    entry: Entry,
    smoke: Derived | None,
    extras: list[Derived],
) -> list[str]:
    indent = " " * (key if rows.flow_style else rows).start_mark.column

    def written(derived: Derived, role: str) -> list[str]:
        return [f"{indent}# {role}: {derived.origin}.", f"{indent}- {_dump(derived.row)}"]

    if rows.flow_style:
        head, own = f"{indent}workloads:", [f"{indent}- {_dump(row)}" for row in entry.rows]
    else:
        head, *own = lines[key.start_mark.line : _last_line(rows) + 1]
    added = [line for extra in extras for line in written(extra, "Derived")]
    return [head, *(written(smoke, "Smoke case, derived") if smoke else ()), *own, *added]


def _self_contained(entry: Entry) -> str:
    """The entry with its aliases written out, since their anchors may be in entries left behind.

    Its own anchors go too: two entries from different files could give one name to both.
    """
    text = entry.text
    with contextlib.suppress(yaml.YAMLError):
        for token in reversed(list(yaml.scan(text, yaml.CSafeLoader)) if entry.anchors else []):
            assert token.start_mark and token.end_mark
            before, after = text[: token.start_mark.index], text[token.end_mark.index :]
            if isinstance(token, yaml.AliasToken):
                text = before + _dump(entry.anchors[token.value]) + after
            elif isinstance(token, yaml.AnchorToken):
                text = before.removesuffix(" ") + after
        if _fields(text).keys() >= {"family", "workloads"}:
            return text
    # The entry has no block of its own to edit: it is merged from others, or in flow style.
    return _dump({entry.name: entry.data}, flow=None) + "\n"


def _fields(text: str) -> dict[str, tuple[Any, Any]]:
    """The key and value nodes of an entry's fields, if it is in block style."""
    match yaml.compose(text, yaml.CSafeLoader):
        case yaml.MappingNode(value=[(_, yaml.MappingNode() as body)]) if not body.flow_style:
            return {key.value: (key, value) for key, value in body.value}
    return {}


def _last_line(node: yaml.Node) -> int:
    """A block's own end mark lies past the comments that follow it, so ask its last scalar."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return node.end_mark.line - (node.end_mark.column == 0)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _dump(value: object, flow: bool | None = True) -> str:
    options: dict[str, Any] = {"sort_keys": False, "width": math.inf, "allow_unicode": True}
    if flow:  # inside a list, a scalar is quoted as any flow context needs
        return yaml.dump([value], None, _Dumper, default_flow_style=True, **options).strip()[1:-1]
    return yaml.dump(value, None, _Dumper, default_flow_style=flow, **options).strip()
