"""Run both tasks for each operator."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from tileops.catalog.ported import Meta, edited, state_of
from tileops.port.verify.isolation import (
    Finished,
    Pool,
    Task,
    available_cores,
    device_environment,
)

PRELOAD = [
    "torch._dynamo",
    "torch._inductor.config",
    f"{__package__}.original",
    f"{__package__}.subject",
]
# Trials wait on the disk between the two tasks, so only this many operators' are made at a time.
_BATCH = 16


def compare(
    root: Path, metas: Sequence[Meta], pool: Pool, is_simulator: bool, jobs: int, timeout: float
) -> Iterator[tuple[int, Finished, Finished]]:
    """Yield each operator's index, and how its tasks ended on the original and in `pool`."""
    with ExitStack() as stack:
        originals = pool
        if metas and (not is_simulator or edited(root)):
            copy = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="tileops-original-"))
            )
            _write_as_ported(root, copy)
            environment = device_environment("sim") | {"TILEOPS_KERNELS": "original"}
            originals = stack.enter_context(Pool(copy, environment, PRELOAD))
        for start in range(0, len(metas), _BATCH):
            batch = [asdict(meta) for meta in metas[start : start + _BATCH]]
            with tempfile.TemporaryDirectory(prefix="tileops-trials-") as folder:
                tasks = [
                    Task(
                        f"{__package__}.original:prepare",
                        {"meta": meta, "folder": tempfile.mkdtemp(dir=folder)},
                    )
                    for meta in batch
                ]
                cores = jobs if is_simulator else available_cores()
                made = dict(originals.run(tasks, cores, timeout))
                tasks = [
                    Task(
                        f"{__package__}.subject:check",
                        {"meta": meta, "trials": made[index].of_kind("trial")},
                    )
                    for index, meta in enumerate(batch)
                ]
                for index, finished in pool.run(tasks, jobs, timeout):
                    yield start + index, made[index], finished


def _write_as_ported(root: Path, copy: Path) -> None:
    state = state_of(root)
    for path in {path for op in state.operators.values() for path in (*op.files, *op.shared)}:
        if (text := state.as_ported(path)) is not None:
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_text(text, "utf-8")
