"""The task behind `integrate`, for files that serve the calls of the manifest's workloads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from tileops import ir
from tileops.catalog.ported import Meta
from tileops.diagnostics import Diagnostic
from tileops.lang.choice import using
from tileops.lang.record import Call, Rehearsal, recording
from tileops.port.judge.assess import Assessment
from tileops.port.judge.capture import Capture, Emit
from tileops.port.verify.causes import explain
from tileops.port.verify.codes import CASE_FAILS
from tileops.port.verify.compare.calls import intercepting
from tileops.port.verify.compare.original import expected_of
from tileops.port.verify.compare.trials import Trial
from tileops.port.verify.isolation import cap_memory
from tileops.port.verify.operators import operator_class
from tileops.spec.testing import agrees, input_tolerance

# A workload whose largest tensor has more elements is run only where it must be.
_SMALL = 1 << 21


def check(emit: Emit, meta: dict[str, Any], files: Mapping[str, bool]) -> None:
    """Emit each file that is `reached`, and each that is `compared` with the GPU original.

    Those whose flag is set are compared at any size. Of the others, one small one for each
    function is, which shows that the route works.
    """
    operator, functions = Meta(**meta), set[str]()
    cap_memory()
    # This fills `torch.empty`, so what a kernel leaves unwritten is the same in every run.
    torch.use_deterministic_algorithms(True, warn_only=True)

    def after(name: str, rehearsal: Rehearsal, again: Callable[[], object]) -> None:
        calls = {_file(call): call for call in rehearsal.calls if _file(call) in files}
        for file in calls:
            emit(reached=file)
        is_new = any(call.function not in functions for call in calls.values())
        is_required = any(files[file] for file in calls)
        if is_required or (is_new and max(map(_largest, rehearsal.calls)) <= _SMALL):
            emit(step=f"the workload {name}")
            for found in _differences(emit, operator_class(operator), again):
                file = found.file or next(iter(calls))
                emit(
                    diagnostic=asdict(
                        replace(found, file=file, message=f"{found.message} (in {name})")
                    )
                )
            for file, call in calls.items():
                emit(compared=file)
                functions.add(call.function)

    Capture(emit, operator, lambda _: Assessment(), after).run()


def _differences(emit: Emit, op_class: type, again: Callable[[], object]) -> Iterable[Diagnostic]:
    try:
        with intercepting(op_class) as calls:
            again()
        [call] = calls
        with recording() as launches:
            results = call.run(op_class)
        for each in launches:
            emit(launched=[each.name, each.kernels])
        tolerance = input_tolerance(call.inputs)
        with using("original", integrated=False):
            pairs = zip(results, call.run(op_class), strict=True)
            if all(
                a is None or (b is not None and agrees(a, b, tolerance).all()) for a, b in pairs
            ):
                return []
            # It takes more runs of the original to tell a sensitive problem from a wrong kernel.
            trial = Trial(call, expected_of(call, op_class, None), False, tolerance)
        return list(trial.findings(results))
    except Exception as error:
        return [explain(error, CASE_FAILS)]


def _file(call: Call) -> str:
    file = Path(call.program.kernel.location.file)
    return file.relative_to(Path.cwd()).as_posix() if file.is_relative_to(Path.cwd()) else ""


def _largest(call: Call) -> int:
    tensors = (param for param in call.program.kernel.params if isinstance(param, ir.Buffer))
    return max((math.prod(ir.static_shape(each.shape) or ()) for each in tensors), default=0)
