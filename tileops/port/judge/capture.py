"""Find an operator's kernels at its manifest's workloads, without computing anything.

The benchmark file knows best how to build the operator from a row of the manifest. So each of its
cases runs on hollow tensors, with launches noted and not made, as far as the operator's first call.
A row that no case reaches, for want of a baseline say, is built from the signature.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from tileops.catalog.ported import Meta
from tileops.diagnostics import Diagnostic
from tileops.lang.codes import NO_WORKLOAD
from tileops.lang.record import Rehearsal, rehearsing
from tileops.port.judge.assess import Assessment, Assessor
from tileops.port.judge.hollow import HollowTensors
from tileops.port.verify.causes import explain
from tileops.port.verify.operators import operator_class, until_first_call
from tileops.port.verify.session import run_pytest
from tileops.spec import Case, cases
from tileops.spec.workload import ManifestWorkload

Emit = Callable[..., None]
# Is told a workload's name and launches, and how to come to the operator's first call again.
After = Callable[[str, Rehearsal, Callable[[], object]], None]


def capture(emit: Emit, meta: dict[str, Any], judged: bool) -> None:
    """The task: emit each `workload`. Unless `judged`, only fill the cache."""
    Capture(emit, Meta(**meta), Assessor(judged, declares=judged).assess).run()


@dataclass
class _Attempt:
    """One run up to the end of the operator's first call."""

    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    operator: Any = None
    error: Diagnostic | None = None

    @contextmanager
    def running(self, op_class: type) -> Iterator[None]:
        try:
            with until_first_call(op_class, self._rehearse), rehearsing(), HollowTensors():
                yield
        except (Exception, pytest.skip.Exception) as error:
            self.error = explain(error, NO_WORKLOAD)

    def _rehearse(self, operator: Any, call: Callable[[], object]) -> None:
        self.operator = operator
        with rehearsing() as self.rehearsal:
            call()


class Capture:
    """It is also the pytest plugin under which the benchmark file runs."""

    def __init__(
        self,
        emit: Emit,
        meta: Meta,
        assess: Callable[[Rehearsal], Assessment],
        after: After = lambda *_: None,
    ) -> None:
        self.emit, self.meta, self.assess, self.after = emit, meta, assess, after
        self.attempts: dict[str, _Attempt] = {}

    @functools.cached_property
    def _listed(self) -> dict[str, Case]:
        rows = importlib.import_module("tileops.manifest").load_workloads(self.meta.op_name)
        return {case.id: case for case in cases(*rows)}

    @functools.cached_property
    def _escaped(self) -> dict[str, str]:
        """The cases' names by their spelling in pytest's ids, which are ASCII."""
        return {name.encode("unicode_escape").decode(): name for name in self._listed}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        name = item.callspec.id if hasattr(item, "callspec") else item.name
        name = self._escaped.get(name, name)
        attempt = _Attempt()
        with attempt.running(operator_class(self.meta)):
            yield
        self.after(name, attempt.rehearsal, item.runtest)
        self.attempts[name if name not in self.attempts else item.name] = attempt

    def run(self) -> None:
        if run_pytest(self.emit, self.meta.bench_path, [], plugins=[self]) is None:
            return
        listed = self._listed
        reached = {name: each for name, each in self.attempts.items() if each.operator is not None}
        # Some benchmarks name their cases in their own way, and so cannot be matched to the rows.
        unmatched = len(reached.keys() - listed.keys())
        missed = {}
        for name in (name for name in listed if name not in reached):
            attempt = self._from_signature(listed[name])
            if attempt.error:
                missed[name] = self.attempts.get(name, attempt).error or attempt.error
            else:
                reached[name] = attempt
        for name, attempt in reached.items():
            self.emit(step=name)
            self.emit(workload=self._workload(name, attempt, listed.get(name)))
        for name, error in missed.items() if len(missed) > unmatched else ():
            message = f"workload {name} was not reached: {error.message}"
            self.emit(diagnostic=asdict(NO_WORKLOAD.at(message, error.file, error.line)))

    def _from_signature(self, case: Case) -> _Attempt:
        def call() -> None:
            workload = ManifestWorkload(case, self.meta.op_name)
            workload.run(workload.build(operator_class(self.meta)), *workload.gen_inputs())

        attempt = _Attempt()
        with attempt.running(operator_class(self.meta)):
            call()
        self.after(case.id, attempt.rehearsal, call)
        return attempt

    def _workload(self, name: str, attempt: _Attempt, case: Case | None) -> dict[str, Any]:
        calls = attempt.rehearsal.calls
        taken = (param.dtype for call in calls for param in call.program.kernel.params)
        dtype = "-".join(case.dtypes.values()) if case else next(taken, "")
        roofline = None if attempt.error else _roofline(attempt.operator)
        return {
            "label": case.label if case else name.removesuffix(f"-{dtype}"),
            "dtype": dtype,
            "roofline_operations": roofline and roofline[0],
            "roofline_bytes": roofline and roofline[1],
            **vars(self.assess(attempt.rehearsal)),
            "diagnostics": [asdict(attempt.error)] if attempt.error else [],
        }


def _roofline(operator: Any) -> list[int] | None:
    """Its operations and its bytes."""
    try:
        return [*map(int, operator.eval_roofline())] if hasattr(operator, "eval_roofline") else None
    except NotImplementedError:
        return None
