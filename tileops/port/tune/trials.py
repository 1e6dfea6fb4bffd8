"""The task that times schedules. The benchmarks make the calls, and time torch beside them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

import torch

from tileops.device import get_device_backend
from tileops.device.idle import launcher_time_ms
from tileops.device.timing import event_time_ms
from tileops.diagnostics import Refused
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Program
from tileops.lang import cache, tuned
from tileops.lang.choice import selected_target, using
from tileops.lang.record import Call
from tileops.lang.routes import Lowered, watching
from tileops.lang.tensors import copied
from tileops.npuir.mode import Mode
from tileops.port.bundle.sides import Original
from tileops.port.judge.assess import estimated_us, rehearse
from tileops.port.verify.causes import explain
from tileops.port.verify.codes import CASE_FAILS, NO_RIGHT_SCHEDULE
from tileops.port.verify.session import run_cases

Emit = Callable[..., None]


@dataclass
class Candidate:
    rank: int
    estimated_us: float
    status: Literal["right", "wrong", "failed"] = "failed"
    message: str = ""
    # With the fork's launcher, which is what a caller waits for, and without it.
    measured_us: float | None = None
    kernel_us: float | None = None


def tune(
    emit: Emit,
    path: str,
    options: Sequence[str],
    count: int,
    barred: Mapping[str, str],
    done: list[str],
) -> None:
    """Emit each tuned `kernel`, and before each schedule's launch what it is `trying`.

    `barred` says how some of those ended an earlier process, which had `done` these kernels.
    """
    with watching(_Tuner(emit, count, barred, done)):
        run_cases(emit, path, options)


class _Tuner:
    def __init__(self, emit: Emit, count: int, barred: Mapping[str, str], done: list[str]) -> None:
        self._emit, self._count, self._barred, self._done = emit, count, barred, done
        self._chosen: dict[Lowered, Lowered] = {}

    def __call__(self, lowered: Lowered, arguments: Sequence[Any], sizes: Sizes) -> None:
        if lowered not in self._chosen:
            is_done = tuned.kernel_key(lowered.program, dict(sizes)) in self._done
            best = lowered if is_done else self._best(lowered.program, arguments, sizes)
            self._chosen[lowered] = best
        self._chosen[lowered].launch(arguments)

    def _best(self, program: Program, arguments: Sequence[Any], sizes: Sizes) -> Lowered:
        target, key = selected_target(), tuned.kernel_key(program, dict(sizes))
        numbers = tuple(None if torch.is_tensor(each) else each for each in arguments)
        call = Call(program.function, program, Mode.DEVELOPER, sizes, numbers)
        self._emit(step=f"simulating the original of {program.function}")
        original = Original(program, arguments)
        tried: dict[str, tuple[Candidate, Lowered]] = {}
        for rank in range(self._count):
            entry = cache.fetch(program, target, dict(sizes), rank)
            if entry.source not in tried:
                tried[entry.source] = self._tried(f"{key}/{rank}", rank, call, entry, original)
        candidates = [asdict(candidate) for candidate, _ in tried.values()]
        case = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        found = {"case": case, "function": program.function, "key": key, "candidates": candidates}
        right = [each for each in tried.values() if each[0].status == "right"]
        if not right:
            self._emit(kernel={**found, "winner": None})
            message = f"no schedule of {program.function} is right: {candidates[0]['message']}."
            raise Refused(NO_RIGHT_SCHEDULE.at(message))
        best, lowered = min(right, key=lambda each: each[0].measured_us or 0)
        kept = tuned.entry_for(program, target, dict(sizes), best.rank, best.measured_us or 0)
        folder = str(tuned.folder_of(program, target))
        self._emit(kernel={**found, "winner": best.rank, "entry": asdict(kept), "folder": folder})
        return lowered

    def _tried(
        self, name: str, rank: int, call: Call, entry: cache.Entry, original: Original
    ) -> tuple[Candidate, Lowered]:
        with using(simulated=True):
            rehearsal = rehearse(call, entry)
        candidate = Candidate(rank, estimated_us(call, rehearsal, selected_target()))
        lowered, device = Lowered(call.program, entry), get_device_backend().name
        if name in self._barred:
            candidate.message = self._barred[name]
            return candidate, lowered
        self._emit(step=f"schedule {rank} of {call.function}", trying=name)
        arguments = copied(original.arguments, device)
        try:
            lowered.load(arguments)
            if difference := original.difference(original.results_of(lowered, device)):
                candidate.status, candidate.message = "wrong", difference
            else:
                measured = event_time_ms(partial(lowered.launch, arguments)) * 1e3
                launchers = len(rehearsal.calls) * launcher_time_ms() * 1e3
                candidate.status, candidate.measured_us = "right", round(measured, 3)
                candidate.kernel_us = round(max(measured - launchers, 0), 3)
        except Exception as error:
            candidate.message = explain(error, CASE_FAILS).message
            if lowered.is_loaded:
                # After a fault on the device, nothing more that this process launches can succeed.
                self._emit(fault=candidate.message)
                os._exit(1)
        self._emit(trying=None)
        return candidate, lowered
