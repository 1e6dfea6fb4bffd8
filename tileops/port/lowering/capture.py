"""Find an operator's kernels at its manifest's workloads, without computing anything.

Only the benchmark file knows how to build the operator from a row of the manifest. So each of its
cases runs on hollow tensors, with launches noted and not made, as far as the operator's first call.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any
from unittest import mock

import pytest
import torch

from tileops.catalog.ported import Meta
from tileops.lang import routes
from tileops.lang.codes import NO_WORKLOAD
from tileops.lang.jit import Program
from tileops.port.lowering.assess import Assessor, Call
from tileops.port.lowering.hollow import HollowTensors
from tileops.port.verify.causes import explain
from tileops.port.verify.session import run_pytest


def capture(emit: Callable[..., None], meta: dict[str, Any], judged: bool) -> None:
    """The task: emit a `workload` for each case. Unless `judged`, only fill the cache."""
    operator = Meta(**meta)
    run_pytest(emit, operator.bench_path, [], plugins=[_Capture(emit, operator, Assessor(judged))])


class _Called(BaseException):
    """Ends a case. Not an `Exception`, which a benchmark might catch."""


@dataclass
class _Case:
    calls: list[Call] = field(default_factory=list)
    operator: Any = None

    def note(self, program: Program, arguments: routes.Arguments) -> None:
        if self.operator is not None:
            self.calls.append(Call.of(program, arguments))

    @contextmanager
    def watching(self, op_class: type) -> Iterator[None]:
        with ExitStack() as patches:
            for name in ("__call__", "forward"):
                patches.enter_context(
                    mock.patch.object(op_class, name, self._watched(getattr(op_class, name)))
                )
            yield

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(operator: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.operator is not None:
                return method(operator, *arguments, **keywords)
            self.operator = operator
            method(operator, *arguments, **keywords)
            raise _Called

        return watched


class _Capture:
    def __init__(self, emit: Callable[..., None], meta: Meta, assessor: Assessor) -> None:
        self.emit, self.meta, self.assessor = emit, meta, assessor

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        module = importlib.import_module(self.meta.op_path.removesuffix(".py").replace("/", "."))
        case, problems = _Case(), []
        try:
            with (
                case.watching(getattr(module, self.meta.op_class_name)),
                routes.diverted(case.note),
                HollowTensors(),
            ):
                yield
            pytest.skip("it does not call the operator")
        except _Called:
            pass
        except Exception as error:
            problems.append(asdict(explain(error, NO_WORKLOAD)))
        self.emit(
            workload={
                **_naming(item, case),
                "roofline_bytes": None if problems else _roofline_bytes(case.operator),
                "kernels": [self.assessor.assess(call) for call in case.calls],
                "diagnostics": problems,
            }
        )


def _naming(item: pytest.Item, case: _Case) -> dict[str, str]:
    """A case's id is the manifest row's label, and then the dtype."""
    callspec = getattr(item, "callspec", None)
    given = [v for v in callspec.params.values() if isinstance(v, torch.dtype)] if callspec else []
    taken = [param.dtype for call in case.calls for param in call.program.kernel.params]
    label = callspec.id if callspec else item.name
    named = [
        name for name in map(str, (*given, *taken)) if label.endswith(name.removeprefix("torch."))
    ]
    dtype = str(next(iter((*named, *given, *taken)), "")).removeprefix("torch.")
    return {"label": label.removesuffix(f"-{dtype}"), "dtype": dtype}


def _roofline_bytes(operator: Any) -> int | None:
    try:
        return int(operator.eval_roofline()[1])
    except NotImplementedError:
        return None
