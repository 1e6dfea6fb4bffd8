"""A pytest plugin that attaches to each case's report what ran in it, and why it failed.

It runs wherever the cases do, which under pytest-xdist is not where they are reported.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import shutil
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import CodeType
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tileops.catalog.ported import is_host
from tileops.device import get_device_backend, timing
from tileops.device.launches import Launch, note
from tileops.device.references import OPERATOR_PACKAGES
from tileops.lang.record import recording
from tileops.lang.routes import watching
from tileops.lower.codes import DTYPE
from tileops.lower.passes.dtypes import STORAGE
from tileops.npuir.findings import Findings, collecting
from tileops.port.bundle.recorder import Recorder
from tileops.port.verify.causes import explain, relative
from tileops.port.verify.codes import CASE_FAILS
from tileops.port.verify.hosting import replace_timer
from tileops.port.verify.imports import newly_imported
from tileops.port.verify.isolation import cap_memory
from tileops.port.verify.server import SLOT
from tileops.port.verify.visit import LAUNCHES

_SEEN = pytest.StashKey[tuple[list[Launch], Findings]]()
_FOLDER = pytest.StashKey[Path]()
_HAS_FAILED = pytest.StashKey[bool]()

_FACTORIES = {
    torch.empty,
    torch.full,
    torch.ones,
    torch.rand,
    torch.randint,
    torch.randn,
    torch.zeros,
}
_ON_CHIP = {getattr(torch, name) for name in STORAGE}
_LARGEST_SIMULATED = 1 << 26


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--small-cases",
        action="store_true",
        help="Run only the first case of each function, and skip one with a huge tensor.",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    backend = get_device_backend()
    if backend.is_simulator:
        cap_memory()
    else:
        worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")
        backend.set_device((int(os.environ[SLOT]) + int(worker)) % backend.device_count())
    if backend.kind == "cuda":
        patch = pytest.MonkeyPatch()
        session.config.add_cleanup(patch.undo)
        _record_cuda_launches(patch)


def _record_cuda_launches(patch: pytest.MonkeyPatch) -> None:
    """On CUDA, kernels go straight to the real TileLang, so its kernel class has to tell us."""
    compiled = importlib.import_module("tileops.lang").tilelang.JITKernel
    launch = compiled.__call__

    def recorded(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        # A kernel that came from TileLang's disk cache may have no function to name it.
        name = kernel.prim_func.attrs["global_symbol"] if kernel.prim_func is not None else "cached"
        note(Launch(str(name), "original", "cuda"))
        return launch(kernel, *args, **kwargs)

    patch.setattr(compiled, "__call__", recorded)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--small-cases"):
        first: dict[str, pytest.Item] = {}
        for item in items:
            first.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = first.values()
    if is_host(Path.cwd()):
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        replace_timer(patch.setattr)


class _SkipHugeTensors(TorchFunctionMode):
    """Stops a case before it allocates what is meant for a device's memory."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            size = func(*args, **{**kwargs, "device": "meta"}).numel()
            if size > _LARGEST_SIMULATED:
                pytest.skip(f"a tensor of {size} elements is too large to simulate")
        return func(*args, **kwargs)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    timing.published.clear()
    small = item.config.getoption("--small-cases")
    guard = _SkipHugeTensors() if small else contextlib.nullcontext()
    with recording() as launches, collecting() as findings, guard, _recorded(item):
        item.stash[_SEEN] = launches, findings
        return (yield)


def _recorded(item: pytest.Item) -> contextlib.AbstractContextManager[None]:
    """Until a case fails, whose launches then stay for its bundle."""
    if LAUNCHES not in os.environ or item.session.stash.get(_HAS_FAILED, False):
        return contextlib.nullcontext()
    folder = item.stash[_FOLDER] = Path(os.environ[LAUNCHES], f"{time.time_ns()}-{os.getpid()}")
    return watching(Recorder(folder, item.nodeid))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    evidence: dict[str, Any] = {}
    if call.when == "call":
        launches, findings = item.stash[_SEEN]
        evidence["warnings"] = [asdict(relative(f)) for f in findings if f.severity != "error"]
        evidence["launched"] = sorted({(launch.name, launch.kernels) for launch in launches})
        evidence["rows"] = [_plain(row) for row in timing.published]
        evidence["lowering_only"] = item.get_closest_marker("original_reference") is not None
        evidence["dtype"] = _dtype(item)
    if report.failed and call.excinfo:
        failure = explain(call.excinfo.value, CASE_FAILS)
        if failure.code == DTYPE.code and _asks_for_lacking_dtype(call.excinfo.value):
            # No kernel could serve this case, so it says nothing about the operator's others.
            failure = replace(failure, severity="warning")
            evidence |= {"outcome": "refused"}
        evidence["failure"] = asdict(failure)
    if call.when == "call" and _FOLDER in item.stash:
        if evidence.get("outcome", report.outcome) == "failed":
            item.session.stash[_HAS_FAILED] = True
        else:
            shutil.rmtree(item.stash[_FOLDER], ignore_errors=True)
    report.evidence = evidence  # type: ignore[attr-defined]
    report.imported = newly_imported() if call.when == "call" else []  # type: ignore[attr-defined]
    return report


def _asks_for_lacking_dtype(error: BaseException) -> bool:
    """Whether the case itself passed a dtype that the chip lacks.

    If it did not, the kernel chose that dtype, and a user with ordinary tensors would be refused.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith(OPERATOR_PACKAGES):
            values = [frame.f_locals.get(name) for name in _parameters(frame.f_code)]
            held = getattr(frame.f_locals.get("self"), "__dict__", {}).values()
            values += [each for each in held if isinstance(each, torch.dtype)]
            dtypes = (getattr(leaf, "dtype", leaf) for leaf in tree_leaves(values))
            return any(isinstance(d, torch.dtype) and d not in _ON_CHIP for d in dtypes)
    return True


def _parameters(code: CodeType) -> list[str]:
    named, *starred = inspect.getargs(code)
    return [*named, *filter(None, starred)]


def _plain(row: timing.Row) -> timing.Row:
    return {key: value for key, value in row.items() if isinstance(value, str | int | float)}


def _dtype(item: pytest.Item) -> str | None:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    dtypes = (value for value in parameters.values() if isinstance(value, torch.dtype))
    return next((str(dtype).removeprefix("torch.") for dtype in dtypes), None)
