"""`tune` on the stand-in chip, whose times and faults are planted."""

import json
import shutil

import pytest

from tests.device.chip import SMALL_ROOFS, Chip
from tests.fixtures import append, edit
from tileops.lang.tuned import Tuned

CALL = """
import torch
from tileops.device import get_device_backend
from tileops.ops.reduction import SoftmaxFwdOp

get_device_backend()
SoftmaxFwdOp(dim=-1)(torch.randn(96, 1000).to("npu"))
"""
TUNED = "tileops/kernels/reduction/softmax/tuned/Ascend910B3"


def tune(chip, root, *options):
    arguments = "SoftmaxFwdOp", "--device", "npu", "--workloads", "classes", "--timeout", 5
    done = chip.run("tune", *arguments, "--project", root, "--json", *options)
    [report] = json.loads(done.stdout)["ops"]
    return done, report, report["workloads"][0]["kernels"][0]


@pytest.fixture(scope="module")
def tuned(ported, tmp_path_factory):
    """Tuned as the model ranks, and then with a schedule that is fast but wrong, and a hang."""
    folder = tmp_path_factory.mktemp("tuned")
    root, chip = shutil.copytree(ported, folder / "a project"), Chip(folder)
    append(root / "benchmarks/conftest.py", SMALL_ROOFS)
    assert tune(chip, root)[2]["winner"] == 0
    schedules = list(dict.fromkeys(kernel for _, kernel in chip.logged("launch")))
    planted = [
        {"do": "", "us": 30},
        {"do": "add", "us": 1},
        {"do": "hang", "us": 2},
        {"do": "", "us": 20},
    ]
    faults = [{"when": when, **fault} for when, fault in zip(schedules, planted, strict=True)]
    chip.plant(faults=faults, launcher_us=50)
    return root, chip, schedules, *tune(chip, root)


def test_the_fastest_right_schedule_wins(tuned):
    root, _, _, done, report, kernel = tuned
    found = [(each["status"], each["kernel_us"]) for each in kernel["candidates"]]
    near = [pytest.approx(time, abs=0.1) for time in (30, 20)]
    assert found == [("right", near[0]), ("wrong", None), ("failed", None), ("right", near[1])]
    assert kernel["winner"] == kernel["candidates"][3]["rank"] and done.returncode == 0
    assert list((root / TUNED).iterdir()) == [root / kernel["file"]]
    assert set(report["workloads"][0]["times_us"]) == {"tileops", "torch"}
    assert "estimated" in done.stderr and "measured 20" in done.stderr and "torch 1" in done.stderr


def test_a_later_launch_uses_it(tuned):
    root, chip, schedules, *_ = tuned
    assert "I20" not in chip.python(CALL, cwd=root).stderr
    assert chip.logged("launch")[-1][1] == schedules[3]


def test_stale_and_damaged_entries_are_named_and_never_used(tuned, tmp_path):
    root, chip, schedules, *_, kernel = tuned
    root = shutil.copytree(root, tmp_path / "project")
    file = root / kernel["file"]
    fields = json.loads(file.read_text())
    del fields["format"]
    changes = {
        # A current entry for the same kernel would excuse one of another toolchain.
        "it was timed with CANN 1.0": {"kernel": "0", "toolchain": {"CANN": "1.0"}},
        "it was timed on Ascend910B1": {"chip": "Ascend910B1"},
        "_softmax_fwd_kernels.py has changed since": {"extracted": "0"},
        "the lowering has changed since": {"lowered": "0"},
    }
    named = {"it is damaged": file, "its format is 2, not 1": file.with_name("next.json")}
    named["its format is 2, not 1"].write_text('{"format": 2}')
    for reason, change in changes.items():
        entry = Tuned(**fields | change)
        named[reason] = file.with_name(entry.name)
        named[reason].write_bytes(entry.text.replace("\n", "\r\n").encode("utf-8-sig"))
    edit(file, '"measured_us": ', '"measured_us": 1')
    warnings = chip.python(CALL, cwd=root).stderr.splitlines()
    for reason, path in named.items():
        assert any(path.name in line and reason in line for line in warnings), reason
    assert chip.logged("launch")[-1][1] == schedules[0]


def test_nothing_is_stored_if_no_schedule_is_right(project, tmp_path):
    chip = Chip(tmp_path, faults=[{"when": "vexp", "do": "add"}])
    done, report, kernel = tune(chip, project, "--candidates", 2)
    assert kernel["winner"] is None and report["diagnostics"][0]["code"] == "V32"
    assert done.returncode == 1 and not (project / TUNED).exists()
