"""Tasks that emit each kernel function that an operator's cases launch, with its package."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest
import torch

from tileops.catalog.ported import Meta
from tileops.lang.record import rehearsing
from tileops.lang.routes import Routed
from tileops.port.judge.assess import Assessment
from tileops.port.judge.capture import Capture
from tileops.port.judge.hollow import HollowTensors
from tileops.port.verify.session import run_pytest

Emit = Callable[..., None]


def of_workloads(emit: Emit, meta: dict[str, Any]) -> None:
    _watch(emit)
    Capture(lambda **_: None, Meta(**meta), lambda _: Assessment()).run()


def of_rehearsed_tests(emit: Emit, meta: dict[str, Any]) -> None:
    """No kernel runs, so the usual comparisons are made to hold, and a case goes on past them."""
    _watch(emit)
    for owner, name in ((torch.testing, "assert_close"), (torch, "allclose"), (torch, "equal")):
        setattr(owner, name, _holding(getattr(owner, name)))
    torch.compile = lambda function, **_: function
    run_pytest(emit, meta["test_path"], [], [_Rehearsing()])


def of_cases(emit: Emit, cases: Sequence[str]) -> None:
    _watch(emit)
    run_pytest(emit, cases[0], cases[1:])


def _holding(compare: Callable[..., Any]) -> Callable[..., Any]:
    def holds(*arguments: Any, **keywords: Any) -> Any:
        # An operator may choose its kernel by a comparison.
        caller = sys._getframe(1).f_globals["__name__"]
        is_operator = caller.startswith(("tileops.ops.", "tileops.kernels."))
        return not is_operator or compare(*arguments, **keywords)

    return holds


def _watch(emit: Emit) -> None:
    """For the rest of this process."""
    launch, compile_, seen = Routed.launch, torch.compile, set()

    def noted(kernel: Routed, *arguments: Any) -> None:
        if (name := (kernel.program.package, kernel.program.function)) not in seen:
            seen.add(name)
            emit(launched=name)
        launch(kernel, *arguments)

    Routed.launch = noted
    # Generating code takes long, and changes no launch.
    torch.compile = lambda function, backend=None, **options: compile_(
        function, backend=backend if callable(backend) else "eager", **options
    )


class _Rehearsing:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        with rehearsing(), HollowTensors():
            return (yield)
