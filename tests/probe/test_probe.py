import json
import random
from dataclasses import fields, replace

import pytest

from tests.device.chip import Chip
from tests.probe import planted
from tileops.cost.speeds import Speeds
from tileops.device import reset_device_backend
from tileops.port.probe import asking
from tileops.port.probe.catalogue import PROBES
from tileops.port.probe.questions import Turn


def test_every_probe_checks_out_in_the_simulator(run, tmp_path):
    result = run("probe", "--device", "sim", "--json", "--jobs", 1, "--project", tmp_path)
    report = json.loads(result.stdout)
    assert planted.differing(report) == {} and result.exit_code == 0
    assert len(report["probes"]) >= 60
    constants = {each["figures"].get("constant") for each in report["probes"]}
    assert constants >= {field.name for field in fields(Speeds)}


@pytest.mark.parametrize(
    "name, old, new, flaw",
    [
        ("in-place", "T.vmul(b, a, b)", "", "does not have this form"),
        ("in-place", "T.copy(b, y)", "", "changes no tensor"),
        ("in-place", "T.copy(x, a)", "T.vbrc(b, a)", "the simulator reports"),
        ("trap-rsqrt", "vrsqrt", "vsqrt", "does not have this form"),
        ("speed-wait", "T.copy(x[cid, step, 0:32], a)", "pass", "hardly depends"),
    ],
)
def test_the_self_check_can_fail(monkeypatch, name, old, new, flaw):
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    monkeypatch.setenv("TILEOPS_JOB_SLOT", "0")
    reset_device_backend()
    cases = tuple(replace(case, body=case.body.replace(old, new)) for case in PROBES[name].cases)
    monkeypatch.setitem(PROBES, name, replace(PROBES[name], cases=cases))
    events = {}
    asking.ask(lambda **event: events.update(event), name)
    assert flaw in events["difference"]["message"]


def test_planted_differences_are_named_and_no_others(tmp_path):
    """benchmarks/afternoon.py does this with every probe."""
    others = random.Random(0).sample(sorted(PROBES), 4)
    chip = Chip(tmp_path, **planted.PLAN)
    done = chip.run("probe", *planted.FOUND, *others, "--json", "--timeout", 5, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert planted.differing(report) == planted.FOUND and done.returncode == 1
    figures = {each["name"]: each["figures"] for each in report["probes"]}
    assert figures["speed-block"]["implied"] == pytest.approx(3.4, rel=0.02)


def test_a_difference_names_the_operators_that_rely_on_its_form(run, sample, tmp_path):
    root = tmp_path / "project"
    run("ReluFwdOp", "SoftmaxFwdOp", "--gpu-repo-root", sample, "--project", root, "--no-verify")
    chip = Chip(
        tmp_path, misreadings=[{"op": "vexp", "dtypes": ["float32"] * 2, "becomes": "vabs"}]
    )
    done = chip.run("probe", "vexp", "--project", root)
    assert "vexp float32: 1024 of 1024 elements differ" in done.stdout
    assert "vexp bears on SoftmaxFwdOp.\n" in done.stdout


def test_risky_probes_run_last_and_a_dead_card_ends_the_run(tmp_path):
    assert [each.turn for each in PROBES.values()] == sorted(each.turn for each in PROBES.values())
    assert PROBES["trap-int32-product"].turn is max(Turn)
    chip = Chip(tmp_path, faults=[{"when": r"3 \+: 8", "do": "raise", "kills_card": True}])
    names = "trap-half-accumulator", "trap-unaligned-load", "vabs"
    report = json.loads(chip.run("probe", *names, "--json", cwd=tmp_path).stdout)
    assert [(each["name"], each["status"]) for each in report["probes"]] == [
        ("vabs", "agrees"),
        ("trap-unaligned-load", "agrees"),
        ("trap-half-accumulator", "not-run"),
    ]
    assert "507015" in report["probes"][1]["failures"][0]
    [stop] = report["diagnostics"]
    assert stop["code"] == "V29" and "after probe trap-unaligned-load" in stop["message"]


def test_with_no_fork_nothing_is_asked(tmp_path):
    (tmp_path / "tilelang.py").write_text("raise ImportError('not built')")
    chip = Chip(tmp_path)
    chip.environment["PYTHONPATH"] = f"{tmp_path}:{chip.environment['PYTHONPATH']}"
    done = chip.run("probe", "trap-empty-broadcast", cwd=tmp_path)
    assert done.returncode == 2 and "I2" in done.stderr


@pytest.mark.parametrize("arguments", [["vadd", "nothing-*"], ["--safe", "trap-int32-product"]])
def test_a_choice_of_no_probe_is_refused(run, arguments):
    assert run("probe", *arguments).exit_code == 2
