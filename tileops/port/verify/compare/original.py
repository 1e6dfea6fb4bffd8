"""The first task: choose an operator's trials, run them on the GPU original, and save them."""

from __future__ import annotations

import functools
import signal
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tileops.catalog.ported import Meta
from tileops.lang.choice import using
from tileops.port.generate.reference import torch_reference
from tileops.port.generate.settings import other_settings
from tileops.port.manifest import Entry
from tileops.port.verify.compare import samples, values
from tileops.port.verify.compare.calls import Call
from tileops.port.verify.compare.samples import Oracle, Sample
from tileops.port.verify.compare.sizes import Row
from tileops.port.verify.compare.trials import Expected, Trial
from tileops.port.verify.isolation import cap_memory
from tileops.port.verify.operators import operator_class
from tileops.spec.testing import input_tolerance

# Of CPU time. Nothing says beforehand what a kernel costs to simulate at a new size.
SECONDS_FOR_A_TRIAL = 10
SECONDS_FOR_AN_OPERATOR = 30


def prepare(emit: Callable[..., None], meta: dict[str, Any], folder: str) -> None:
    """Emit each saved `trial`, and why others were `left_out`."""
    operator = Meta(**meta)
    entry = samples.manifest_entry(operator)
    reference, signature = torch_reference(entry), entry.signature
    if "seed" in (*signature.params, *signature.inputs) or (reference and reference.is_random):
        emit(left_out="it draws random numbers")
        return
    cap_memory()
    warnings.simplefilter("ignore")
    # This fills `torch.empty`, so what a kernel leaves unwritten is the same in every run.
    torch.use_deterministic_algorithms(True, warn_only=True)
    with using("original", integrated=False):
        op_class = operator_class(operator)
        maker = _Maker(emit, op_class, reference.staged if reference else "", Path(folder))
        if not _choose(maker, entry, samples.from_manifest(entry, op_class)):
            _choose(maker, entry, samples.from_tests(operator, op_class))


def _choose(maker: _Maker, entry: Entry, kinds: Sequence[Sample]) -> bool:
    """Every kind of call at primes, and the first kind at all sizes, parameters and values."""
    taken = [(each, row) for each in kinds if (row := maker.first(each, each.sizes.primes()))]
    if not taken:
        return False
    main, small = taken[0]
    # These differ in dtype alone. They take turns, so that each size costs one kernel.
    twins = [each for each, _ in taken if each.sizes.row == main.sizes.row][:3]
    maker.first(main, main.sizes.ones())
    for turn, rows in enumerate(main.sizes.one_axis()):
        maker.first(twins[turn % len(twins)], rows)
    for setting in other_settings(entry, small):
        maker.first(main, [{**small, **setting}])
    for sample, row in taken:
        maker.hard(sample, row, None if sample in twins[:2] else values.INTEGERS)
    for long in [maker.first(main, rows) for rows in main.sizes.long()]:
        if long:
            maker.hard(main, long, values.FOR_LONG_ROWS)
    return True


class _Maker:
    def __init__(
        self, emit: Callable[..., None], op_class: type, staged: str, folder: Path
    ) -> None:
        self._emit, self._op_class, self._staged, self._folder = emit, op_class, staged, folder
        # Why each attempt was left out: None if it was saved, and empty if it was saved only to
        # show that the original goes wrong there.
        self._attempts: dict[object, str | None] = {}
        self._deadline = time.process_time() + SECONDS_FOR_AN_OPERATOR

    def first(self, sample: Sample, rows: Iterable[Row]) -> Row | None:
        """Save a trial at the first of these rows that the original takes."""
        reason = None
        for row in rows:
            if (reason := self._attempt(sample, row, "", None)) is None:
                return row
        if reason:
            self._emit(left_out=reason)
        return None

    def hard(self, sample: Sample, row: Row, only: Collection[str] | None) -> None:
        """Save a trial for each kind of hard values that suits the call."""
        call, oracle = sample.at(row)
        changes: Mapping[str, values.Change] = values.INTEGERS if oracle else {}
        if any(tensor.is_floating_point() for tensor in call.inputs):
            changes = values.HARD | (values.EXTREME if oracle else {})
        for name in changes if only is None else [name for name in changes if name in only]:
            if reason := self._attempt(sample, row, name, changes[name]):
                self._emit(left_out=reason)

    def _attempt(
        self, sample: Sample, row: Row, remark: str, change: values.Change | None
    ) -> str | None:
        key = sample.kind, repr(row), change
        if key not in self._attempts:
            self._attempts[key] = None
            self._emit(step=f"the original at {dict(row)}")
            try:
                with _time_limit(min(SECONDS_FOR_A_TRIAL, self._deadline - time.process_time())):
                    if self._save(sample, row, remark, change).has_gaps:
                        self._attempts[key] = ""
            except Exception as error:
                self._attempts[key] = f"{type(error).__name__}: {error}".partition("\n")[0]
        return self._attempts[key]

    def _save(self, sample: Sample, row: Row, remark: str, change: values.Change | None) -> Trial:
        torch.manual_seed(len(self._attempts))
        call, oracle = sample.at(row)
        if change:
            call = values.applied(change, call)
        expected = expected_of(call, self._op_class, oracle)
        trial = Trial(
            call, expected, change is not None, input_tolerance(call.inputs, self._staged)
        )
        file = self._folder / f"{len(self._attempts)}.pt"
        torch.save(trial, file)
        self._emit(trial=[", ".join(filter(None, [call.outline, remark])), str(file)])
        return trial


def expected_of(call: Call, op_class: type, oracle: Oracle | None) -> list[Expected]:
    """Raises where the original or torch does, since then the call is no valid one."""
    nudged = [call.with_inputs(functools.partial(values.nudged, direction=way)) for way in (1, -1)]
    results = call.run(op_class)
    references, *references_nearby = (oracle(each) if oracle else [] for each in (call, *nudged))
    originals_nearby = functools.cache(lambda: [each.run(op_class) for each in nudged])
    count = len(results) - len(call.inputs)

    def expected(at: int, result: torch.Tensor | None) -> Expected:
        name = "output" if count == 1 else f"output {at}"
        if at >= count:
            name, before = f"input {at - count}, after the call,", call.inputs[at - count]
            if result is not None and _bytes(result).equal(_bytes(before)):
                return Expected(name, before, None, [before])
        reference = references[at] if at < min(count, len(references)) else None
        if result is None or reference is None or reference.shape != result.shape:
            return Expected(name, result, None, [each[at] for each in originals_nearby()])
        return Expected(name, result, reference, [each[at] for each in references_nearby])

    return [expected(at, result) for at, result in enumerate(results)]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).contiguous().view(torch.uint8)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError("the original takes too long to simulate")

    if seconds <= 0:
        expire()
    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
