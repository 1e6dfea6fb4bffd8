"""The task that puts one probe to the device, and to the simulator beside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tileops.cost.model import estimate
from tileops.cost.speeds import Speeds
from tileops.cost.work import Work
from tileops.device import get_device_backend
from tileops.device.timing import event_time_ms
from tileops.diagnostics import Diagnostic, DiagnosticError, Refused
from tileops.lang.choice import selected_target, using
from tileops.lang.files import KernelFile, installed_tilelang
from tileops.lang.record import Call, rehearsing
from tileops.lang.tensors import copied
from tileops.npuir.findings import collecting
from tileops.npuir.lint import lint
from tileops.npuir.platform import platform_of
from tileops.ownership import digest
from tileops.port.judge.assess import compiled
from tileops.port.probe.catalogue import PROBES
from tileops.port.probe.forms import forms_of
from tileops.port.probe.questions import Case, Probe, Turn
from tileops.port.probe.traps import IMITATED, TRAPS
from tileops.port.probe.values import arguments_of, hollow_arguments
from tileops.port.verify.card import answers
from tileops.port.verify.causes import explain
from tileops.port.verify.codes import CASE_FAILS
from tileops.spec.testing import agrees

Emit = Callable[..., None]

# Nine in ten of the timings that the model was fitted to are within this factor of it.
_MARGIN = 1.35
# A timed probe is about its constant if halving or doubling that moves its time by this factor.
_LEAST_SWAY = 1.1


def find_fork(emit: Emit) -> None:
    """With none, every trap would fail as it should."""
    try:
        get_device_backend()
        installed_tilelang()
    except DiagnosticError as error:
        emit(diagnostic=asdict(error.diagnostic))


def ask(emit: Emit, name: str) -> None:
    """Emit each `difference`. Before a kernel runs on the device, emit what is `asked`:
    its form, and whether the simulator refuses it. Then a `failure` is what was expected.
    """
    probe = PROBES[name]
    if not answers(emit):
        return
    if probe.turn is Turn.TIMED:
        _time(emit, probe)
        return
    for case in probe.cases:
        expected = _simulated(case)
        emit(step=case.form, asked=[case.form, expected.is_refused])
        if get_device_backend().is_simulator:
            difference = _flaw(case, expected, is_trap=probe in TRAPS)
        elif (difference := _difference(case, expected)) and expected.is_refused:
            emit(failure=difference)
            continue
        elif expected.is_refused:
            difference = "the simulator refuses this kernel, and the chip ran it"
        if difference:
            emit(difference={"form": case.form, "message": difference})


@dataclass(frozen=True)
class _Expected:
    # The tensors after the call. None if the simulator could not go on.
    tensors: list[torch.Tensor] | None
    findings: list[Diagnostic]

    @property
    def is_refused(self) -> bool:
        errors = {found.code for found in self.findings if found.severity == "error"}
        return self.tensors is None or bool(errors - IMITATED)


def _loaded(case: Case) -> Callable[..., Any]:
    file = KernelFile(Path(f"probe_{digest(case.source, 12)}.py"), "probe", "lowered", case.mode)
    with file.in_its_mode():
        return file.load(case.source, "build")()


def _run(case: Case, device: str) -> list[torch.Tensor]:
    arguments = copied(arguments_of(case), device)
    returned = _loaded(case)(*arguments)
    return [each.cpu() for each in (*arguments, returned) if isinstance(each, torch.Tensor)]


def _simulated(case: Case) -> _Expected:
    with using(simulated=True), collecting(keep_going=True) as findings:
        try:
            tensors = _run(case, "cpu")
        except Refused:
            tensors = None
    # A lowered kernel is passed its outputs, so its run skips the checks of `out_idx`.
    linted = [
        found
        for call in (_calls(case, arguments_of(case)) if "out_idx" in case.options else ())
        for found in lint(call.program.kernel, case.mode, selected_target(), call.program.outputs)
    ]
    return _Expected(tensors, [*findings, *linted])


def _calls(case: Case, arguments: Sequence[Any]) -> list[Call]:
    with using(simulated=True), rehearsing() as rehearsal:
        _loaded(case)(*arguments)
    return rehearsal.calls


def _difference(case: Case, expected: _Expected) -> str | None:
    try:
        tensors = _run(case, get_device_backend().name)
    except Exception as error:
        return explain(error, CASE_FAILS).message
    pairs = zip(tensors, expected.tensors or (), strict=False)
    return next(filter(None, (_wrong_values(*pair, case.tolerance) for pair in pairs)), None)


def _wrong_values(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> str | None:
    if actual.dtype != expected.dtype:
        return f"the chip gives {actual.dtype}, and the simulator {expected.dtype}"
    if actual.dtype.itemsize == 1:  # torch computes next to nothing in 8-bit floats.
        actual, expected = actual.float(), expected.float()
    both_nan = actual.isnan() & expected.isnan()
    if tolerance and actual.is_floating_point():
        # As float64, which has next to no tolerance of its own.
        right = agrees(actual.double(), expected.double(), tolerance)
    else:
        right = both_nan | ((actual == expected) & (actual.signbit() == expected.signbit()))
    if right.all():
        return None
    at = tuple((~right).nonzero()[0].tolist())
    return (
        f"{(~right).sum()} of {right.numel()} elements differ: at {list(at)} the chip gives "
        f"{actual[at].item():.9g}, and the simulator {expected[at].item():.9g}"
    )


def _flaw(case: Case, expected: _Expected, is_trap: bool) -> str | None:
    """Why a case would not ask a device what it is meant to."""
    codes = {found.code for found in expected.findings}
    if expected.is_refused:
        return None if is_trap and case.form in codes else f"the simulator reports {sorted(codes)}"
    arguments = arguments_of(case)
    calls = _calls(case, arguments)
    if case.form not in forms_of(calls) | codes:
        return "the kernel does not have this form"
    before = (each for each in arguments if isinstance(each, torch.Tensor))
    if not any(
        _wrong_values(*pair, 0) for pair in zip(expected.tensors or (), before, strict=True)
    ):
        return "the kernel changes no tensor"
    return None if is_trap else _rejection(case, calls[0])


def _rejection(case: Case, call: Call) -> str | None:
    verdict = compiled(call.program.kernel, call.mode, case.source, selected_target())
    return verdict.diagnostics[0].message if verdict.compiler == "rejected" else None


def _time(emit: Emit, probe: Probe) -> None:
    backend, target = get_device_backend(), selected_target()
    launches = [_calls(case, hollow_arguments(case, "meta")) for case in probe.cases]
    works = [
        (
            platform_of(target).measure(call.program.kernel, [call.values], call.mode)[1],
            1 + len(more),
        )
        for call, *more in launches
    ]
    assumed = getattr(target.speeds, probe.constant)

    def estimated(value: float) -> float:
        return _longer_by(works, replace(target.speeds, **{probe.constant: value}))

    figures = {"constant": probe.constant, "assumed": assumed, "estimated_us": estimated(assumed)}
    emit(step="timing", asked=["", False], figures=figures)
    if backend.is_simulator:
        sways = (_factor(estimated(assumed * by), estimated(assumed)) for by in (0.5, 2))
        message = _rejection(probe.cases[-1], launches[-1][0])
        if max(sways) < _LEAST_SWAY:
            message = f"the estimate hardly depends on `{probe.constant}`"
    else:
        calls = (partial(_loaded(c), *hollow_arguments(c, backend.name)) for c in probe.cases)
        shorter, longer = map(event_time_ms, calls)
        measured = (longer - shorter) * 1e3
        # Nearest first, so that a constant which makes no difference is left as it is.
        values = assumed * 2.0 ** np.array(sorted(np.linspace(-8, 8, 1601), key=abs))
        implied = float(min(values, key=lambda value: abs(estimated(value) - measured)))
        emit(figures={"measured_us": measured, "implied": implied})
        message = None
        if _factor(measured, estimated(assumed)) > _MARGIN:
            message = (
                f"{measured:.4g} us measured against {estimated(assumed):.4g} estimated, as if "
                f"`{probe.constant}` were {implied:.3g} and not {assumed:.3g}"
            )
    if message:
        emit(difference={"form": "", "message": message})


def _longer_by(works: Sequence[tuple[Work, int]], speeds: Speeds) -> float:
    shorter, longer = (estimate(work, speeds).microseconds * count for work, count in works)
    return longer - shorter


def _factor(one: float, other: float) -> float:
    return max(one / other, other / one) if one > 0 and other > 0 else math.inf
