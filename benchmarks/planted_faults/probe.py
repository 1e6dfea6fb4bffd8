"""Does a fault change a result? Asked of random calls, whose sizes and seeds Tier 2 never uses."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from tileops.catalog.ported import Meta
from tileops.port.generate.settings import other_settings
from tileops.port.verify.compare import samples, values
from tileops.port.verify.compare.calls import Call, outline
from tileops.port.verify.operators import operator_class
from tileops.spec.testing import agrees

CALLS = 24
SECONDS = 20


def record(emit: Callable[..., None], meta: dict[str, Any], file: str, seed: int) -> None:
    """Save calls of the sound operator with their results, and emit the lines that they ran."""
    operator = Meta(**meta)
    op_class = _prepared(operator)
    entry = samples.manifest_entry(operator)
    lines: dict[str, set[int]] = defaultdict(set)
    own = os.path.abspath(operator.op_path), os.path.abspath(operator.package) + os.sep

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if not (path := frame.f_code.co_filename).startswith(own):
            return None
        if event == "line":
            lines[path].add(frame.f_lineno)
        return trace

    saved: list[object] = []
    deadline = time.process_time() + SECONDS
    for call in _calls(operator, op_class, random.Random(seed)):
        sys.settrace(trace)
        with contextlib.suppress(Exception):
            saved.append((call, call.run(op_class)))
        sys.settrace(None)
        if len(saved) == CALLS or time.process_time() > deadline:
            break
    torch.save(saved, file)
    declared = entry.signature.params.items()
    emit(
        lines={path: sorted(numbers) for path, numbers in lines.items()},
        defaults={name: each["default"] for name, each in declared if "default" in each},
    )


def replay(emit: Callable[..., None], meta: dict[str, Any], file: str) -> None:
    """Emit `changed` at the first result out of tolerance. A fault that raises is too easy."""
    op_class = _prepared(Meta(**meta))
    for call, expected in torch.load(file, weights_only=False):
        for got, wanted in zip(call.run(op_class), expected, strict=True):
            assert outline(got) == outline(wanted)
            if got is not None and not agrees(got, wanted).all():
                emit(changed=call.outline)
                return


def _prepared(meta: Meta) -> type:
    warnings.simplefilter("ignore")
    torch.use_deterministic_algorithms(True, warn_only=True)
    return operator_class(meta)


def _calls(meta: Meta, op_class: type, rng: random.Random) -> Iterator[Call]:
    entry = samples.manifest_entry(meta)
    kinds = [*samples.from_manifest(entry, op_class), *samples.from_tests(meta, op_class)]
    changes = [*values.HARD.values(), *values.EXTREME.values()]
    for _ in range(8 * CALLS if kinds else 0):
        sample = rng.choice(kinds)
        sizes = [round(2 ** rng.uniform(0, bits)) for bits in (17, 6, 4, 3, 2)]
        row = dict(sample.sizes.at(sizes))
        for setting in list(other_settings(entry, row)):
            row |= setting if rng.random() < 0.25 else {}
        torch.manual_seed(rng.getrandbits(32))
        with contextlib.suppress(Exception):
            call, _ = sample.at(row)
            if rng.random() < 0.3:
                call = values.applied(rng.choice(changes), call)
            if sum(map(torch.numel, call.inputs)) <= 1 << 19:
                yield call
