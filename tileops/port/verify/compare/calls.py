"""A call of an operator, as data that another process can repeat."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tileops.port.verify.operators import until_first_call


@dataclass(frozen=True)
class Call:
    # The constructor's arguments.
    options: dict[str, Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    # Positions among `inputs` of those that stay on the CPU whatever the device.
    on_host: Collection[int] = ()

    @property
    def inputs(self) -> list[torch.Tensor]:
        leaves = tree_leaves((self.arguments, self.keywords))
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    @property
    def outline(self) -> str:
        """Enough for a reader to make the call again."""
        plain = {k: v for k, v in self.options.items() if isinstance(v, int | float | str | list)}
        return " ".join([*map(outline, self.inputs[:4]), *(f"{k}={v}" for k, v in plain.items())])

    def with_inputs(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        arguments, keywords = tree_map_only(torch.Tensor, change, (self.arguments, self.keywords))
        return replace(self, arguments=arguments, keywords=keywords)

    def run(self, op_class: type, device: str = "cpu") -> list[torch.Tensor | None]:
        """The outputs, and then the inputs as the call left them. All come back on the CPU."""
        places = ("cpu" if at in self.on_host else device for at in itertools.count())
        call = self.with_inputs(lambda x: x.detach().to(next(places), copy=True))
        options = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), self.options)
        operator = op_class(**options | ({"device": device} if options.get("device") else {}))
        with torch.no_grad():
            outputs = tree_leaves(operator(*call.arguments, **call.keywords))
        return [
            each.cpu() if isinstance(each, torch.Tensor) else None
            for each in (*outputs, *call.inputs)
        ]


def outline(tensor: torch.Tensor | None) -> str:
    if tensor is None:
        return "absent"
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


@contextmanager
def intercepting(op_class: Any) -> Iterator[list[Call]]:
    """End the block at the operator's first call, which goes into the list and is not made."""
    calls: list[Call] = []
    options: dict[int, dict[str, Any]] = {}
    construct = op_class.__init__

    @functools.wraps(construct)
    def constructed(operator: Any, *arguments: Any, **keywords: Any) -> None:
        names = list(inspect.signature(construct).parameters)[1:]
        options[id(operator)] = dict(zip(names, arguments, strict=False)) | keywords
        construct(operator, *arguments, **keywords)

    def note(operator: Any, call: functools.partial[Any]) -> None:
        calls.append(Call(options[id(operator)], call.args, call.keywords))

    with mock.patch.object(op_class, "__init__", constructed), until_first_call(op_class, note):
        yield calls
