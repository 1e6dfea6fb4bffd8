import math
import os
import sys

import pytest
import torch

from tileops.device import timing
from tileops.device.baselines import compiled_baseline, optional_baseline, unless_missing
from tileops.device.launches import Launch, note
from tileops.diagnostics import DiagnosticError


def kernel(*inputs):
    note(Launch("scale", "lowered", "sim", 96, 12))


def taking(*milliseconds, function=kernel):
    """A call whose successive runs take these times on the stand-in's clock; the last repeats."""
    times = list(milliseconds)

    def call(*inputs):
        function(*inputs)
        torch.npu._state.clock_ms += times.pop(0) if len(times) > 1 else times[0]

    return call


def test_device_rows_come_from_events_after_warm_up(npu, monkeypatch):
    monkeypatch.setattr(timing, "_roofs", lambda: (100e12, 2e12))
    slow_start = [500] * (1 + timing.WARM_UPS)
    rows = timing.compare(
        {"tileops": taking(*slow_start, 90, 2), "torch": taking(4, function=tuple)},
        roofline=lambda: (4e9, 1e9),
    )
    figures = {"latency_ms": 2, "tflops": 2, "bandwidth_tbs": 0.5, "roofline_share": 0.25}
    assert {key: rows["tileops"][key] for key in figures} == pytest.approx(figures, rel=1e-3)
    assert rows["torch"]["roofline_share"] == pytest.approx(0.125, rel=1e-3)
    assert rows["tileops"]["kernels"] == "lowered" and "kernels" not in rows["torch"]


def test_share_is_of_the_nearer_roof(npu, monkeypatch):
    monkeypatch.setattr(timing, "_COPY_BYTES", 4000)
    monkeypatch.setattr(timing, "_PRODUCT_SIDE", 10)
    # Each call takes the stand-in 1 microsecond, in which the roofs are 2000 flops and 8000 bytes.
    microsecond = timing.Measurement(0.001)
    assert microsecond.row(1000, 80)["roofline_share"] == pytest.approx(0.5)
    assert microsecond.row(10, 2000)["roofline_share"] == pytest.approx(0.25)
    assert not {"tflops", "bandwidth_tbs", "roofline_share"} & set(microsecond.row(None, None))


def test_simulator_counts_and_publishes_no_latency(choose):
    choose("sim")
    calls = []
    rows = timing.compare(
        {"tileops": lambda x: (kernel(), kernel()), "torch": (calls.append, ("own input",))},
        "input",
        roofline=lambda: (24, 192),
    )
    assert calls == ["own input"]
    assert math.isnan(rows["tileops"]["latency_ms"])
    assert timing.published[-2] == {
        "tag": "tileops",
        "timing": "none (simulator)",
        "kernels": "lowered",
        "counted_bytes": 192,
        "counted_operations": 24,
        "flops": 24,
        "bytes": 192,
    }


def test_missing_baseline_skips_its_row_only(choose):
    choose("sim")
    missing = optional_baseline("absent_library.ops").softmax
    functions = {"tileops": kernel, "other": missing, "compiled": compiled_baseline(kernel)}
    rows = timing.compare(functions, 1, roofline=lambda: (1, 1))
    assert rows["tileops"]["counted_bytes"] == 96
    assert rows["other"]["skipped"] == "baseline absent_library is not installed"
    assert "triton" in rows["compiled"]["skipped"]


def test_missing_baseline_skips_a_test_and_survives_import(choose):
    choose("sim")
    library = optional_baseline("absent_library")
    launcher = library.jit(kernel)
    assert unless_missing(launcher[1, 2])(3) is None
    with pytest.raises(pytest.skip.Exception, match="absent_library is not installed"):
        launcher[1, 2](3)


def test_installed_baseline_is_the_real_thing(npu):
    assert optional_baseline("math.hypot") is math.hypot


def test_other_errors_are_not_taken_for_a_missing_baseline(choose):
    choose("sim")
    with pytest.raises(ZeroDivisionError):
        timing.measure(unless_missing(lambda: 1 / 0))


@pytest.fixture
def msprof(tmp_path, monkeypatch):
    """Put a script on the PATH in msprof's place."""
    monkeypatch.setenv("TILEOPS_PROF_MODE", "msprof")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(body):
        (tmp_path / "msprof").write_text(f"#!{sys.executable}\nimport sys, pathlib\n{body}")
        (tmp_path / "msprof").chmod(0o755)

    return install


def test_msprof_time_covers_every_kernel_of_a_call(npu, msprof):
    msprof(
        """
output = pathlib.Path(sys.argv[3].removeprefix("--output="))
assert sys.argv[1:3] == ["op", "--kernel-name=main"] and not output.stat().st_mode & 0o022
assert "test_msprof_time_covers_every_kernel_of_a_call" in open(sys.argv[-1]).read()
for launch, microseconds in enumerate([10, 30, 10, 30]):
    folder = output / "OPPROF_1" / "main" / str(launch)
    folder.mkdir(parents=True)
    (folder / "OpBasicInfo_1.csv").write_text(f"Op Name,Task Duration(us)\\nmain,{microseconds}")
"""
    )
    assert timing.measure(lambda: (kernel(), kernel())).facts["msprof_ms"] == pytest.approx(0.04)


def test_msprof_takes_each_kernels_own_name_(npu, msprof):
    msprof(
        """
assert sys.argv[2] == "--kernel-name=scores|scores_sum"
rows = ["scores_mix_aic,10", "scores_mix_aic,", "scores_sum,N/A", "scores_sum,3", "scores_sum,5"]
table = pathlib.Path(sys.argv[3].removeprefix("--output="), "OpBasicInfo.csv")
table.write_text("\\n".join(["Op Name,Task Duration(us)", *rows]))
"""
    )
    launches = [Launch("f", "integrated", "sim", symbol=name) for name in ("scores", "scores_sum")]
    assert timing.measure(lambda: [*map(note, launches)]).facts["msprof_ms"] == pytest.approx(0.014)


def test_msprof_passes_over_a_blank_row(npu, msprof):
    msprof(
        """
table = pathlib.Path(sys.argv[3].removeprefix("--output="), "OpBasicInfo.csv")
table.write_text("Op Name,Task Duration(us)\\nmain,\\nmain,7")
"""
    )
    assert timing.measure(kernel).facts["msprof_ms"] == pytest.approx(0.007)


def test_msprof_that_writes_nothing_is_an_error(npu, msprof):
    msprof("print('no permission')")
    with pytest.raises(DiagnosticError, match="V17.*no permission"):
        timing.measure(kernel)
