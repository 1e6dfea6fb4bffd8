"""Kernel time from CANN's profiler, which leaves out the launch cost that events include.

`msprof op` profiles a whole process, so the benchmark case runs again in one, as far as the call.
"""

from __future__ import annotations

import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tileops.device import get_device_backend
from tileops.diagnostics import Code, DiagnosticError

MODE = "TILEOPS_PROF_MODE"
_INSIDE = "TILEOPS_UNDER_MSPROF"
_CALLS = 10
_SCRIPT = """\
import sys
sys.path.insert(0, "")
import pytest
from tileops.device import get_device_backend
get_device_backend().set_device({device})
pytest.main([{case!a}, "-q"])
"""

PROFILER_FAILS = Code(
    "V17",
    "msprof-fails",
    "Timing with msprof needs an NPU, and CANN's `msprof` on the PATH.",
    "Source CANN's set_env.sh, or time with events alone.",
)


def kernel_time_ms(call: Callable[[], Any], launches: int) -> float:
    """The device time of the `launches` kernels that one call runs."""
    if _INSIDE in os.environ:
        for _ in range(_CALLS):
            call()
        get_device_backend().synchronize()
        pytest.skip("msprof has seen the kernels")
    if get_device_backend().kind != "npu" or not shutil.which("msprof"):
        raise DiagnosticError(PROFILER_FAILS.at("msprof cannot run here."))
    case = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
    # msprof writes nothing into a folder that others can write to. This one is private.
    with tempfile.TemporaryDirectory(prefix="tileops-msprof-") as folder:
        # A script, since msprof splits its application's arguments and refuses brackets in them.
        script, output = Path(folder, "case.py"), Path(folder, "profile")
        script.write_text(_SCRIPT.format(device=get_device_backend().current_device(), case=case))
        output.mkdir(0o700)
        options = [f"--output={output}", f"--launch-count={_CALLS * launches}", "--warm-up=5"]
        done = subprocess.run(
            # TileLang names every npuir kernel `main`.
            ["msprof", "op", "--kernel-name=main", *options, sys.executable, str(script)],
            env={**os.environ, _INSIDE: "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        durations = [
            float(row["Task Duration(us)"])
            for table in output.rglob("OpBasicInfo*.csv")
            for row in csv.DictReader(table.read_text().splitlines())
        ]
    if not durations:
        last = done.stdout.strip().rpartition("\n")[2]
        raise DiagnosticError(PROFILER_FAILS.at(f"msprof profiled no kernel: {last}"))
    return statistics.mean(durations) * launches * 1e-3
