"""One pytest session in a child of the fork server, reported as events."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict
from pathlib import Path

import pytest

from tileops.catalog.ported import is_host
from tileops.device import get_device_backend
from tileops.device.baselines import BaselineWarning
from tileops.port.verify.card import answers
from tileops.port.verify.causes import chain, explain
from tileops.port.verify.codes import COLLECTION_FAILS, NO_BASELINE


def run_pytest(
    emit: Callable[..., None], path: str, options: Sequence[str], plugins: Sequence[object] = ()
) -> int | None:
    """Run pytest on `path`. Returns how many cases it selected, or None if it could not say."""
    reporter = _Reporter(emit)
    emit(step=f"collecting {path}")
    # faulthandler would bury a crash's last words under a dump of every thread.
    quiet = ["-q", "--tb=line", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    status = pytest.main([path, *quiet, *options], plugins=[reporter, *plugins])
    if reporter.broken:
        return None
    if status in (
        pytest.ExitCode.USAGE_ERROR,
        pytest.ExitCode.INTERNAL_ERROR,
        pytest.ExitCode.INTERRUPTED,
    ):
        message = f"pytest stopped early ({pytest.ExitCode(status).name})."
        emit(diagnostic=asdict(COLLECTION_FAILS.at(message, path)))
        return None
    return reporter.selected


def run_cases(
    emit: Callable[..., None], path: str, options: Sequence[str], plugins: Sequence[object] = ()
) -> None:
    """As `run_pytest`, with evidence of what ran in each case."""
    # A host has a device layer of its own, and runs in the simulator only.
    if not is_host(Path.cwd()):
        options, plugins = ["-p", "tileops.device.plugin", *options], [*plugins, _CardCheck(emit)]
    run_pytest(emit, path, ["-p", "tileops.port.verify.evidence", *options], plugins)


class _CardCheck:
    """It waits for the conftest files, which may set the device up."""

    def __init__(self, emit: Callable[..., None]) -> None:
        self._emit = emit

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if get_device_backend().kind == "npu" and not answers(self._emit):
            pytest.exit("the card does not answer")


class _Reporter:
    def __init__(self, emit: Callable[..., None]) -> None:
        self._emit = emit
        self.broken = False
        self.selected = 0

    def _fail(self, error: BaseException) -> None:
        # pytest wraps an import error in its own, whose text is the whole traceback.
        causes = [cause for cause in chain(error) if "_pytest" not in type(cause).__module__]
        self._emit(diagnostic=asdict(explain((causes or [error])[0], COLLECTION_FAILS)))
        self.broken = True

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except Exception as error:
            self._fail(error)
            raise

    pytest_load_initial_conftests = pytest_collection

    def pytest_exception_interact(self, call: pytest.CallInfo[object]) -> None:
        if call.when == "collect" and call.excinfo:
            self._fail(call.excinfo.value)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._emit(case={"id": report.nodeid, "outcome": "skipped", "reason": _reason(report)})

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = len(session.items)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if warning_message.category is BaselineWarning:
            self._emit(diagnostic=asdict(NO_BASELINE.at(f"{warning_message.message}.")))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._emit(step=nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed and report.when != "call":
            return
        case = {"id": report.nodeid, "outcome": report.outcome, "reason": _reason(report)}
        case |= getattr(report, "evidence", {})
        self._emit(case=case, imported=getattr(report, "imported", ()))


def _reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].split("Skipped: ", 1)[-1]
    return getattr(report, "wasxfail", None) or report.longreprtext.strip().rpartition("\n")[2]
