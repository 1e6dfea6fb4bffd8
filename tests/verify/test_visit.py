"""`verify` on the stand-in chip: kills, hangs, a dead card, and the bundles of failures."""

import json
import os
import platform
import shutil
import subprocess
import zipfile
from collections import Counter

import pytest

from tests.device.chip import COMMAND, Chip
from tests.fixtures import append
from tests.verify.kills import verify_with_kills
from tileops.catalog.results import Results
from tileops.port.verify.order import most_informative_first

SMOKE = "--tier", "2", "--smoke", "--jobs", "1"
SECRET = "a-token-of-the-users"


def states(root):
    results = Results(root)
    found = {op: results.of(op).get("on-device") for op in results.operators}
    return {op: result.state for op, result in found.items() if result}


def test_order_starts_with_what_is_new_and_ends_with_known_failures(project):
    results = Results(project)
    results.record("SoftmaxFwdOp", "lowered", False)
    ordered = most_informative_first(results, [each.meta for each in results.operators.values()])
    assert len({meta.family for meta in ordered[:3]}) == 3
    assert ordered[-1].op_name == "SoftmaxFwdOp" and len(ordered) == len(results.operators)


def test_a_killed_run_goes_on_where_it_stopped(project, tmp_path):
    """benchmarks/afternoon.py kills every stage, at random."""
    chip, names = Chip(tmp_path), ["GemmFwdOp", "ReluFwdOp"]
    history = verify_with_kills(chip, project, [*names, *SMOKE], [(1, 0)])
    assert history.kills == 1 and not history.lost and not history.repeated
    assert [op["status"] for op in history.report["ops"]] == ["ok", "ok"]
    first = Counter(case for case, _ in chip.logged("launch") if "test_gemm" in case)
    assert history.made[0][1] == "GemmFwdOp" and set(first.values()) == {1}
    assert states(project) == dict.fromkeys(names, "passed") and not (project / "build").exists()


@pytest.fixture(scope="module")
def troubled(ported, tmp_path_factory):
    """A run in which one kernel hangs, one is wrong and one kills the card, and the next run."""
    folder = tmp_path_factory.mktemp("troubled")
    root = shutil.copytree(ported, folder / "a project")
    faults = [
        {"when": "gemm", "do": "hang"},
        {"when": "vsqrt", "do": "add"},
        {"when": "vexp", "do": "die", "kills_card": True},
    ]
    chip = Chip(folder, faults=faults)
    chip.environment["TOKEN"] = SECRET
    names = "GemmFwdOp", "RMSNormFwdOp", "SoftmaxFwdOp", "ReluFwdOp"
    arguments = "verify", *names, *SMOKE, "--timeout", 6, "--json", "--project", root
    stopped = chip.run(*arguments)
    before = states(root)
    chip.plant(faults=faults[1:2])
    # An edit makes its operator's result count for nothing.
    append(root / "tests/ops/test_rms_norm.py", "\nEDITED = True\n")
    return root, stopped, before, chip.run(*arguments)


def test_a_dead_card_stops_the_run_and_costs_no_result(troubled):
    _, stopped, before, resumed = troubled
    [stop] = json.loads(stopped.stdout)["diagnostics"]
    assert stop["code"] == "V29" and "card 0 does not answer after SoftmaxFwdOp" in stop["message"]
    failed = dict.fromkeys(["GemmFwdOp", "RMSNormFwdOp", "SoftmaxFwdOp"], "failed")
    assert before == failed and stopped.returncode == 1
    codes = {
        op["op"]: [each["code"] for each in op["diagnostics"] if each["severity"] == "error"]
        for op in json.loads(resumed.stdout)["ops"]
    }
    assert codes == {
        "GemmFwdOp": ["V9"],
        "RMSNormFwdOp": ["V12"],
        "SoftmaxFwdOp": ["V8"],
        "ReluFwdOp": [],
    }
    recalled = {line.split()[3] for line in resumed.stderr.splitlines() if "from before" in line}
    assert recalled == {"GemmFwdOp", "SoftmaxFwdOp"}


@pytest.fixture
def bundles(troubled):
    root, *_, resumed = troubled
    found = {op["op"]: op["bundle"] for op in json.loads(resumed.stdout)["ops"] if op["bundle"]}
    return {name: root / path for name, path in found.items()}


def test_a_bundle_replays_in_an_empty_folder(bundles, tmp_path):
    shutil.copy(bundles["RMSNormFwdOp"], tmp_path / "a bundle.zip")
    command = [*COMMAND, "replay", "a bundle.zip", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (report["at_fault"], report["simulator"], done.returncode) == ("device", "agrees", 1)
    assert "1 of" in report["device"] and report["versions"]["torch"]
    assert os.listdir(tmp_path) == ["a bundle.zip"]


def test_a_bundle_has_both_results_and_nothing_of_the_machine(bundles, troubled):
    with zipfile.ZipFile(bundles["RMSNormFwdOp"]) as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {
            *("bundle.json", "kernel.py", "original.json", "compiler.log"),
            *("inputs", "device", "simulator"),
        }
        texts = [archive.read(name).decode() for name in archive.namelist() if "/" not in name]
    assert any("compile success" in text for text in texts)
    for private in (str(troubled[0].parent), "a project", f"for {platform.node()}", SECRET):
        assert not any(private in text for text in texts)


@pytest.fixture
def replay(run, bundles, tmp_path, monkeypatch):
    """Replays a copy of a bundle in this process, with one member changed."""
    monkeypatch.setattr("tileops.port.cli.replay.cap_memory", lambda: None)
    for name in ("TILEOPS_DEVICE", "TILEOPS_TARGET", "TORCH_DEVICE_BACKEND_AUTOLOAD"):
        monkeypatch.setenv(name, "sim" if name == "TILEOPS_DEVICE" else "")
    monkeypatch.chdir(tmp_path)

    def replay(op, member="", old="", new=""):
        with zipfile.ZipFile(bundles[op]) as source, zipfile.ZipFile("copy.zip", "w") as copy:
            for name in source.namelist():
                data = source.read(name)
                assert name != member or old.encode() in data
                copy.writestr(name, data.replace(old.encode(), new.encode(), name == member))
        return run("replay", "copy.zip")

    return replay


def test_a_hang_and_a_crash_have_bundles_too(replay):
    for op in ("GemmFwdOp", "SoftmaxFwdOp"):
        output = replay(op).output
        assert "did not finish" in output and "The device disagrees" in output


def test_a_wrong_kernel_is_laid_at_the_lowerings_door(replay):
    result = replay("RMSNormFwdOp", "kernel.py", "T.vsqrt(", "T.vabs(")
    assert "The lowered kernel disagrees" in result.output and result.exit_code == 1


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "open('ran', 'w')",
        "f = open\nf('ran', 'w')",
        "torch.save(1, 'ran')",
        "t = torch\nt.save(1, 'ran')",
        "T.Kernel.__globals__",
        'def f(x: \'open("ran", "w")\'): pass',
        "__builtins__['open']('ran', 'w')",
    ],
)
def test_a_bundle_runs_nothing_but_its_kernel(replay, tmp_path, line):
    result = replay("RMSNormFwdOp", "kernel.py", "ASCEND_MODE", f"{line}\nASCEND_MODE")
    assert result.exit_code == 2 and "V31" in result.output and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "member, old, new, reason",
    [
        ("bundle.json", '"format": 1', '"format": 2', "its format is 2"),
        ("bundle.json", '"chip"', '"chop"', "it lacks 'chip'"),
        ("original.json", '"Kernel"', '"Popen"', "it lacks 'Popen'"),
    ],
)
def test_a_damaged_bundle_is_named(replay, member, old, new, reason):
    result = replay("RMSNormFwdOp", member, old, new)
    assert result.exit_code == 2 and reason in result.output
