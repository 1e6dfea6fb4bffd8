"""Run both tasks for each operator."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from tileops.catalog.ported import Meta, State, edited, is_host, state_of
from tileops.catalog.shares import FENCE
from tileops.catalog.stored import STATE
from tileops.port.verify.isolation import (
    Finished,
    Pool,
    Task,
    available_cores,
    device_environment,
)
from tileops.port.verify.operators import family_packages

PRELOAD = [
    "torch._dynamo",
    "torch._inductor.config",
    f"{__package__}.original",
    f"{__package__}.subject",
]
# Trials wait on the disk between the two tasks, so only this many operators' are made at a time.
_BATCH = 16


def compare(
    root: Path,
    metas: Sequence[Meta],
    pool: Pool,
    is_simulator: bool,
    jobs: int,
    timeout: float,
    prepared: Callable[[Meta, Task], Task] = lambda _, task: task,
) -> Iterator[tuple[int, Finished, Finished]]:
    """Yield each operator's index, and how its tasks ended on the original and in `pool`.

    The second is `prepared` first.
    """
    if not metas:
        return
    state = state_of(root)
    with ExitStack() as stack:
        originals = pool
        if not is_simulator or is_host(root) or edited(state):
            copy = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="tileops-original-"))
            )
            _write_as_ported(state, metas, copy)
            environment = device_environment("sim") | {"TILEOPS_KERNELS": "original"}
            originals = stack.enter_context(Pool(copy, environment, PRELOAD))
        for start in range(0, len(metas), _BATCH):
            batch = metas[start : start + _BATCH]
            with tempfile.TemporaryDirectory(prefix="tileops-trials-") as folder:
                tasks = [
                    Task(
                        f"{__package__}.original:prepare",
                        {"meta": asdict(meta), "folder": tempfile.mkdtemp(dir=folder)},
                        family_packages(meta),
                    )
                    for meta in batch
                ]
                cores = jobs if is_simulator else available_cores()
                made = dict(originals.run(tasks, cores, timeout))
                tasks = [
                    Task(
                        f"{__package__}.subject:check",
                        {"meta": asdict(meta), "trials": made[index].of_kind("trial")},
                        family_packages(meta) if is_simulator else [],
                    )
                    for index, meta in enumerate(batch)
                ]
                for index, finished in pool.run([*map(prepared, batch, tasks)], jobs, timeout):
                    yield start + index, made[index], finished


def _write_as_ported(state: State, metas: Sequence[Meta], copy: Path) -> None:
    """All the library, since a family imports each of its operators, but only these ones' tests."""
    if is_host(state.root):
        _copy_host(state.root, copy)
    compared = {meta.op_name for meta in metas}
    paths = {
        path
        for name, op in state.operators.items()
        for path in (*op.files, *op.shared)
        if name in compared or path.startswith("tileops/")
    }
    for path in paths:
        if (text := state.as_ported(path)) is not None and not text.startswith(FENCE):
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_text(text, "utf-8")


def _copy_host(root: Path, copy: Path) -> None:
    """Its ports stand on its own code."""
    ignored = shutil.ignore_patterns("__pycache__")
    for folder in filter(Path.is_dir, (root / "tileops", root / "tests", root / STATE)):
        shutil.copytree(folder, copy / folder.name, ignore=ignored, ignore_dangling_symlinks=True)
