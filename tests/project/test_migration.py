"""A project that release 0.1.0 wrote, with state of format 1.

`format1.tar.xz` holds the sample library's Relu, LerpTensor and Softmax. Relu's wrapper and the
manifest are edited, Softmax has a deleted benchmark and an open conflict, LerpTensor has an
integrated kernel, and there are results and a report.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.fixtures import edit, snapshot
from tests.lang.test_integrate_command import INSTALLED
from tests.project.ports import sources
from tests.project.test_interruptions import Killed, failing
from tileops.catalog.ported import State, edited
from tileops.catalog.results import Results
from tileops.catalog.stored import STATE
from tileops.port.project import Project
from tileops.port.project.staging import Staging

RELU = "tileops/kernels/elementwise/relu/relu.py"
SOFTMAX = "tileops/ops/reduction/softmax.py"
MANIFEST = "tileops/manifest/elementwise.yaml"
DELETED = "benchmarks/ops/bench_softmax.py"


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setattr("tileops.catalog.results.version", lambda name: "0.1.0")
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "cache"))
    shutil.unpack_archive(Path(__file__).with_name("format1.tar.xz"), tmp_path / "old")
    return tmp_path / "old"


@pytest.fixture
def library(library):
    """With the change that caused the conflict."""
    edit(library / "src" / SOFTMAX, "one axis.", "any axis.")
    return library


def test_it_is_read_as_it_is(run, old):
    before = snapshot(old)
    listed = json.loads(run("list", "--project", old, "--json").stdout)["ops"]
    assert [(each["op"], each["stage"], [*each["providers"]][0]) for each in listed] == [
        ("LerpTensorFwdOp", "lowered", "integrated"),
        ("ReluFwdOp", "lowered", "lowered"),
        ("SoftmaxFwdOp", "ported", "lowered"),
    ]
    assert run("summary", "--project", old).exit_code == 0
    assert sorted(edited(State(old))) == [DELETED, RELU, MANIFEST, SOFTMAX]
    assert snapshot(old) == before


def test_its_report_is_replaced_and_kept(run, old):
    before = (old / "report/report.md").read_bytes()
    for _ in range(2):
        assert run("report", "--project", old).exit_code == 0
        assert (old / "report/report.old.md").read_bytes() == before
    assert (old / "report/report.md").read_bytes().startswith(b"# old: port report")


def test_an_update_keeps_everything(run, tool, library, old):
    kernel, result = (old / INSTALLED).read_bytes(), Results(old).of("ReluFwdOp")["lowered"]
    edit(library / "src/tileops/kernels/elementwise/activations.py", "cast(0,", "cast(0.0,")
    assert f"{SOFTMAX}:" in tool(old, library, "update", status=1).stdout

    plain = [path for path in snapshot(old / STATE) if path.endswith((".json", ".base"))]
    assert plain == ["source.json"] and sorted(edited(State(old))) == [
        DELETED,
        RELU,
        MANIFEST,
        SOFTMAX,
    ]
    wrapper = (old / RELU).read_text()
    assert "OURS = 1" in wrapper and "cast(0.0," in wrapper
    assert "our-blend" in (old / MANIFEST).read_text() and not (old / DELETED).exists()
    assert "our axis" in (old / SOFTMAX).read_text() and (old / INSTALLED).read_bytes() == kernel
    assert Results(old).of("ReluFwdOp")["lowered"].details == result.details

    options = ("--tier", "2", "--device", "sim", "--smoke", "--no-benchmarks", "--project", old)
    assert "integrated kernels" in run("verify", "LerpTensorFwdOp", *options).stdout
    assert Results(old).of("LerpTensorFwdOp")["lowered"].state == "passed"
    # Format 1 does not say whether this is the only copy.
    assert run("integrate", "LerpTensorFwdOp", "--undo", "--project", old).exit_code == 0
    assert (old / INSTALLED).read_bytes() == kernel


@pytest.mark.parametrize("first", [[], ["AddFwdOp"]], ids=["at once", "after another port"])
def test_a_replace_that_also_hit_a_base_is_kept(tool, library, old, first):
    for file in old / RELU, old / STATE / f"base/{RELU}.base":
        edit(file, "_gpu_threads = 128", "_gpu_threads = 256")
    if first:
        tool(old, library, *first)
    for _ in range(2):
        tool(old, library, "update", status=1)
        assert "_gpu_threads = 256" in (old / RELU).read_text()


def test_results_stay_current_when_only_the_format_changes(old):
    def results():
        return {op: Results(old).of(op) for op in Results(old).operators}

    before, project = results(), Project(old)
    with project.locked():
        staging = Staging(State(project.root), "", "")
        staging.stage([])
        project.conclude(staging, dry_run=False)
    assert not (old / STATE / "base").exists()
    assert results() == before and before["ReluFwdOp"]["lowered"].state == "passed"


def test_the_migration_is_one_transaction(tool, library, old, tmp_path):
    tool(done := shutil.copytree(old, tmp_path / "done"), library, "update", status=1)
    for step in itertools.count(0, 83):
        root = shutil.copytree(old, tmp_path / str(step))
        try:
            with failing(step, Killed()):
                tool(root, library, "update", status=1)
            break
        except Killed:
            assert len([Results(root).of(op) for op in Results(root).operators]) == 3
        tool(root, library, "update", status=1)
        assert snapshot(root) == snapshot(done)
    assert step > 200


@pytest.mark.parametrize(
    "path",
    [
        "source.json",
        "operators/ReluFwdOp.json",
        "edits/ReluFwdOp.json",
        f"base/{MANIFEST}.base",
        f"base/{RELU}.base",
        f"shares/{MANIFEST}.json",
    ],
)
def test_a_missing_file_is_named_and_repaired(tool, library, old, path):
    (old / STATE / path).unlink()
    before = sources(old)
    assert f"{path}: error J2" in tool(old, library, "update", status=2).stderr
    assert sources(old) == before
    tool(old, library, "update", "--repair", status=1)
    assert "OURS = 1" in (old / RELU).read_text() and "our-blend" in (old / MANIFEST).read_text()
    assert len(Results(old).operators) == 3
