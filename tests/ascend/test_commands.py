"""`--target Ascend950`, through the commands."""

import json
import shutil

import pytest

from tests.device.chip import SMALL_ROOFS, Chip
from tests.fixtures import append, snapshot
from tileops.ascend import session

OP, TARGET = "ReluFwdOp", ("--target", "Ascend950")
FOLDER = "build/lowered-ascend950/relu"
MODEL = "Ascend950DT_9582"


def report(run, root, *arguments):
    reports = json.loads(run(*arguments, "--project", root, "--json").stdout)["ops"]
    return next(each for each in reports if each["op"] == OP)


@pytest.fixture(scope="module")
def _lowered(run, sample, tmp_path_factory):
    root = tmp_path_factory.mktemp("950") / "a project"
    assert run(OP, "--gpu-repo-root", sample, "--project", root).exit_code == 0
    return root, report(run, root, "lower", OP, *TARGET, "-j", 1)


@pytest.fixture
def lowered(_lowered, tmp_path):
    return shutil.copytree(_lowered[0], tmp_path / "a project")


def test_lower_has_mainline_judge_its_text(_lowered):
    root, found = _lowered
    verdict = "accepted" if session.installation() else "not-run"
    assert found["status"] == "ok" and {k["compiler"] for k in found["kernels"]} == {verdict}
    assert all(each["counted_bytes"] == each["roofline_bytes"] for each in found["workloads"])
    assert "tilelang.ascend.language" in (root / found["kernels"][0]["file"]).read_text()


def test_one_chips_results_never_stand_for_the_others(run, lowered, monkeypatch):
    def stages(*target):
        found = report(run, lowered, "list", *target)["stages"]
        return found["lowered"], found["compiler-checked"] is not None

    verify = "verify", OP, "--tier", 2, "--device", "sim", "--smoke"
    assert report(run, lowered, *verify, *TARGET)["status"] == "ok"
    assert stages(*TARGET) == ("passed", True) and stages() == (None, False)
    assert report(run, lowered, *verify)["status"] == "ok"
    assert stages(*TARGET) == ("passed", True) and stages() == ("passed", False)
    monkeypatch.setenv("TILEOPS_TARGET", "Ascend950")
    assert report(run, lowered, "summary")["providers"] == {"lowered": "Ascend950"}
    assert run("report", "--project", lowered).exit_code == 0
    assert "T.SimtVF" in (lowered / "report-ascend950/report.md").read_text()


def test_prompts_name_the_dialect(run, lowered):
    ours, forks = (report(run, lowered, "prompts", OP, *t)["prompts"][0] for t in (TARGET, ()))
    assert ours.splitlines()[:-1] == forks.splitlines()[:-1]
    assert "tilelang.ascend.language" in ours and forks.endswith("用 developer 模式实现。")


def test_an_integrated_kernel_is_for_its_own_chip(run, lowered):
    file = min((lowered / FOLDER).iterdir(), key=lambda file: file.stat().st_size)
    before = snapshot(lowered)
    refused = run("integrate", OP, file, "--project", lowered)
    assert "Pass --target Ascend950" in refused.output and snapshot(lowered) == before

    found = report(run, lowered, "integrate", OP, file, *TARGET)
    assert {each["kernels"] for each in found["launched"]} == {"integrated"}
    assert "integrated" in report(run, lowered, "list", *TARGET)["providers"]
    assert "integrated" not in report(run, lowered, "list")["providers"]
    for target, providers in ((TARGET, {"integrated"}), ((), set())):
        kernels = report(run, lowered, "lower", OP, *target, "-j", 1)["kernels"]
        assert {each["provider"] for each in kernels} - {"lowered"} == providers


def test_a_device_is_recognised_and_given_to_mainline(run, lowered, tmp_path):
    chip = Chip(tmp_path, chip=MODEL)
    done = chip.run("verify", OP, "--tier", 2, "--smoke", cwd=lowered)
    assert done.returncode == 0 and chip.logged("launch"), done.stdout
    assert report(run, lowered, "list", *TARGET)["stages"]["on-device"] == "passed"
    assert report(run, lowered, "list")["stages"]["on-device"] is None

    chip.plant(chip=MODEL, faults=[{"when": "dma", "do": "add"}])
    assert chip.run("verify", OP, "--tier", 2, "--smoke", cwd=lowered).returncode == 1
    [bundle] = (lowered / "build/verify/bundles").iterdir()
    assert json.loads(chip.run("replay", bundle, "--json").stdout)["at_fault"] == "device"


def test_a_schedule_is_tuned_for_it(lowered, tmp_path):
    append(lowered / "benchmarks/conftest.py", SMALL_ROOFS)
    done = Chip(tmp_path, chip=MODEL).run("tune", OP, "--candidates", 2, "--json", cwd=lowered)
    [found] = json.loads(done.stdout)["ops"]
    files = [kernel["file"] for each in found["workloads"] for kernel in each["kernels"]]
    assert found["status"] == "ok" and all("/tuned/Ascend950/" in file for file in files)


def test_a_device_is_asked_this_chips_probes(tmp_path):
    chip = Chip(tmp_path, chip=MODEL, faults=[{"when": "exp", "do": "add"}])
    done = chip.run("probe", "*exp", "*-gemm-turned", "*speed-cube", "--json", cwd=tmp_path)
    answers = {each["name"]: each["status"] for each in json.loads(done.stdout)["probes"]}
    assert answers == {
        "950-float-exp": "differs",
        "950-gemm-turned": "agrees",
        "950-speed-cube": "agrees",
    }
