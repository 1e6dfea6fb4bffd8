"""The second task: run the saved trials on the project as it is.

They run as the cases of a pytest session, so the project's conftest files apply, and a trial's
launches, refusal or crash are reported as a test's are.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import pytest
import torch

from tileops.catalog.ported import Meta
from tileops.device import get_device_backend
from tileops.diagnostics import Diagnostic, DiagnosticError
from tileops.npuir.codes import NEVER_WRITTEN
from tileops.port.verify.compare.trials import Trial, inherited_fault
from tileops.port.verify.operators import operator_class
from tileops.port.verify.session import run_cases


def check(emit: Callable[..., None], meta: dict[str, Any], trials: Sequence[Sequence[str]]) -> None:
    operator = Meta(**meta)
    if get_device_backend().is_simulator:
        torch.use_deterministic_algorithms(True, warn_only=True)

    class Case(pytest.Item):
        file: str

        def runtest(self) -> None:
            trial: Trial = torch.load(self.file, weights_only=False)
            for finding in _findings(trial, operator_class(operator)):
                finding = replace(finding, file=operator.wrapper_path)
                if finding.severity == "error":
                    raise DiagnosticError(finding)
                emit(inherited=[self.name, asdict(finding)])

    class Collector:
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self, session: pytest.Session) -> bool:
            for name, file in trials:
                nodeid = f"{operator.wrapper_path}::{name}"
                session.items.append(case := Case.from_parent(session, name=name, nodeid=nodeid))
                case.file = file
            return True

    run_cases(emit, operator.test_path, ["--tb=no"], plugins=[Collector()])


def _findings(trial: Trial, op_class: type) -> Iterable[Diagnostic]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return trial.findings(trial.call.run(op_class, get_device_backend().name))
    except DiagnosticError as error:
        if error.diagnostic.code != NEVER_WRITTEN.code or not trial.has_gaps:
            raise
        return [inherited_fault(error.diagnostic.message)]
