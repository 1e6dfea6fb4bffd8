"""A pytest plugin for ported tests on an NPU. On any other device it does nothing."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest
import torch

from tileops.device import get_device_backend
from tileops.device.baselines import why_no_inductor
from tileops.device.references import ReferencesOnHost
from tileops.sim.products import widen_half_products


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    backend = get_device_backend()
    # A benchmark's baselines are there to be timed on the device.
    if backend.kind != "npu" or pyfuncitem.path.name.startswith("bench_"):
        return (yield)
    widen_half_products()
    with pytest.MonkeyPatch.context() as patch, ReferencesOnHost():
        if reason := why_no_inductor():
            patch.setattr(torch, "compile", _skipping_inductor(torch.compile, reason))
        result = yield
    # A kernel's fault surfaces at the next wait, which would otherwise be another case's.
    backend.synchronize()
    return result


def _skipping_inductor(compile_: Callable[..., Any], reason: str) -> Callable[..., Any]:
    def guarded(*arguments: Any, **options: Any) -> Any:
        if options.get("backend", "inductor") == "inductor":
            pytest.skip(reason)
        return compile_(*arguments, **options)

    return guarded
