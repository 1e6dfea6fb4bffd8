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
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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


def kernel_time_ms(call: Callable[[], Any], symbols: Sequence[str]) -> float:
    """The device time of one call, which launches kernels of these names."""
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
        names = "|".join(dict.fromkeys(symbols))
        count = _CALLS * len(symbols)
        options = [f"--kernel-name={names}", f"--output={output}", f"--launch-count={count}"]
        done = subprocess.run(
            ["msprof", "op", *options, "--warm-up=5", sys.executable, str(script)],
            env={**os.environ, _INSIDE: "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        durations: dict[str, list[float]] = defaultdict(list)
        for name, microseconds in _durations(output):
            # The compiler may add to a name, and one name may begin with another.
            durations[max(filter(name.startswith, symbols), key=len, default="")] += [microseconds]
    if missing := [symbol for symbol in symbols if symbol not in durations]:
        last = done.stdout.strip().rpartition("\n")[2]
        raise DiagnosticError(PROFILER_FAILS.at(f"msprof timed no kernel `{missing[0]}`: {last}"))
    return sum(statistics.mean(durations[symbol]) for symbol in symbols) * 1e-3


def _durations(output: Path) -> Iterator[tuple[str, float]]:
    """A launch that msprof failed to time has a row too, with no number in it."""
    for table in output.rglob("OpBasicInfo*.csv"):
        for row in csv.DictReader(table.read_text(errors="replace").splitlines(), restval=""):
            with suppress(KeyError, ValueError):
                yield row["Op Name"].strip(), float(row["Task Duration(us)"])
