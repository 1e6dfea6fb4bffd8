"""Kernels that a real TileLang has compiled, launched on the card of their tensors."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from tileops.device import get_device_backend
from tileops.device.launches import Kernels, Launch, note
from tileops.npuir.units import Unit


def card_of(arguments: Sequence[Any]) -> AbstractContextManager[Any]:
    """A context in which the first tensor's card is the current one."""
    backend = get_device_backend()
    for each in arguments:
        if isinstance(each, torch.Tensor):
            # A tensor of the host has no index, and is the fork's to refuse.
            if each.device.index not in (None, backend.current_device()):
                return backend.device(each.device)
            break
    return nullcontext()


def is_compiled(function: Any) -> bool:
    is_kernel = hasattr(function, "adapter") or hasattr(function, "mix_mode")
    return is_kernel and not isinstance(function, OnDevice)


def _unwrapped(compiled: Any) -> Any:
    """On TileLang 0.1.15 the fork's kernel is inside mainline's."""
    return getattr(getattr(compiled, "adapter", None), "kernel", compiled)


class OnDevice:
    """One of mainline's kernels, which runs on the current card and its current stream."""

    def __init__(self, compiled: Any, function: str, kernels: Kernels) -> None:
        self._compiled, self._launch = compiled, Launch(function, kernels, "npu")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def __call__(self, *arguments: Any) -> Any:
        with card_of(arguments):
            results = self._for_current_card()(*arguments)
        note(self._launch)
        return results

    def _for_current_card(self) -> Any:
        return self._compiled


class OnFork(OnDevice):
    """One of the fork's kernels, which would keep to the card and stream of its birth."""

    def __init__(self, compiled: Any, function: str, kernels: Kernels) -> None:
        super().__init__(compiled, function, kernels)
        self._backend = get_device_backend()
        self._by_card: dict[int, Any] = {}
        kernel = _unwrapped(compiled)
        unit, symbol = Unit(kernel.mix_mode.upper()).word, getattr(kernel, "kernel_name", "main")
        self._launch = replace(self._launch, unit=unit, symbol=symbol)

    def _for_current_card(self) -> Any:
        card = self._backend.current_device()
        if (kernel := self._by_card.get(card)) is None:
            kernel = self._by_card[card] = _loaded(_unwrapped(self._compiled), card)
        kernel.launch_stream = self._backend.current_stream().npu_stream  # type: ignore[attr-defined]
        return kernel


def _loaded(shared: Any, card: int) -> Any:
    """A copy for one card. Compiling again would not do: the fork's caches ignore the card."""
    kernel = copy.copy(shared)
    # June's sources load the binary at every launch, and those on TileLang 0.1.15 at the first.
    kernel.utils_device, kernel._loaded = card, None
    # The ones between load it as the kernel is made.
    if hasattr(shared, "npu_function") and shared.utils_device != card:
        utilities = importlib.import_module("tilelang.utils.npu_utils").NPUUtils.get()
        kernel.npu_module, kernel.npu_function, *_ = utilities.load_binary(
            kernel.utils_name, kernel.utils_kernel_src, kernel.utils_shared, card, kernel.mix_mode
        )
    return kernel
