"""Runs separately written npuir kernels in place of a kernel package's GPU functions.

They are in the package's `SLUG_kernel` folder, and take only the arguments that an NPU needs.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tileops.lang import deliveries, signatures
from tileops.port.host.support import lowered


def prefer_integrated(package_name: str) -> None:
    """A kernel package calls this before it imports its wrapper."""
    for path, entry in lowered.integrated(Path(sys.modules[package_name].__path__[0])):
        extracted = importlib.import_module(f"{package_name}.{entry['module']}")
        function = entry["function"]
        if not entry.get("exact") and (original := getattr(extracted, function, None)):
            setattr(extracted, function, _replacing(original, function, path, entry["mode"]))
    deliveries.adopt(package_name, _replacing)


def _replacing(original: Any, function: str, path: Path, mode: str | None = None) -> _Pair:
    if mode is None:
        named = re.search(rb"ASCEND_MODE\W+(Developer|Expert)", text := path.read_bytes())
        mode = named[1].decode() if named else "Expert" if b"T.Scope" in text else "Developer"
    return _Pair(_gpu_side(original), lambda: getattr(lowered.load(path), function), mode)


class _Pair:
    """A function, its jit function or its kernel. Each call is made on both sides."""

    def __init__(self, original: Any, make: Callable[[], Any], mode: str) -> None:
        self._original, self._make, self._mode = original, functools.cache(make), mode
        self._results: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_original"], name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if any(map(torch.is_tensor, arguments)):
            return self._launch(arguments)
        # Python holds 1, 1.0 and True equal. The result keeps alive what is named by its address.
        if (key := repr((arguments, keywords))) not in self._results:
            result = self._original(*arguments, **keywords)
            self._results[key] = self._paired(result, lambda: self._follow(arguments, keywords))
        return self._results[key]

    def _paired(self, result: Any, make: Callable[[], Any]) -> Any:
        if not isinstance(result, tuple):
            return _Pair(result, make, self._mode) if callable(result) else result
        whole = functools.cache(make)

        def part(at: int) -> Any:
            return whole() if whole() is NotImplemented else whole()[at]

        return tuple(self._paired(r, functools.partial(part, at)) for at, r in enumerate(result))

    def _follow(self, arguments: Any, keywords: dict[str, Any]) -> Any:
        if (function := self._make()) is NotImplemented:
            return function
        old, new = inspect.signature(_gpu_side(self._original)), inspect.signature(function)
        call = old.bind(*arguments, **keywords)
        lost = [f"lacks `{name}`" for name in signatures.ignored(call, new)]
        if problem := signatures.mismatch(old, new) or " and ".join(lost):
            raise TypeError(f"the npuir function {problem}")
        call.apply_defaults()
        return function(**signatures.translated(call.arguments, new))

    def _launch(self, inputs: Any) -> Any:
        with lowered.in_mode(self._mode):
            if not lowered.prefers_npuir() or (kernel := self._make()) is NotImplemented:
                return self._original(*inputs)
            # The launcher passes raw pointers.
            dense = [each.contiguous() if torch.is_tensor(each) else each for each in inputs]
            results = kernel(*dense)
        for own, copy in zip(inputs, dense, strict=True):
            if copy is not own and 0 not in own.stride():
                own.detach().copy_(copy)
        return results


def _gpu_side(function: Any) -> Any:
    return _gpu_side(function._original) if isinstance(function, _Pair) else function
