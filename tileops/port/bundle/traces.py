"""A traced kernel as JSON, which can be read back without running anything."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from tileops import ir

_CLASSES = {
    name: each
    for name, each in vars(ir.nodes).items()
    if isinstance(each, type) and dataclasses.is_dataclass(each)
}


def encoded(kernel: ir.Kernel) -> list[Any]:
    """Each node once, after those that it refers to by position. Files lose their folders."""
    table: list[Any] = []
    positions: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [*map(encode, value)]
        if isinstance(value, Mapping):
            return {"mapping": {key: encode(each) for key, each in value.items()}}
        if not isinstance(value, ir.Node | ir.Location):
            return value
        if id(value) not in positions:
            fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}  # type: ignore[arg-type]
            if isinstance(value, ir.Location):
                fields["file"] = PurePath(value.file).name
            positions[id(value)] = len(table)
            table.append([type(value).__name__, fields])
        return {"node": positions[id(value)]}

    encode(kernel)
    return table


def decoded(table: list[Any]) -> ir.Kernel:
    nodes: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decode, value))
            case {"mapping": entries}:
                return {key: decode(each) for key, each in entries.items()}
            case {"node": position}:
                return nodes[position]
        return value

    for name, fields in table:
        nodes.append(_CLASSES[name](**{key: decode(each) for key, each in fields.items()}))
    if not isinstance(nodes[-1], ir.Kernel):
        raise ValueError("the trace is of no kernel")
    return nodes[-1]
