import json
import re
import shutil

import pytest
import yaml

from tests.fixtures import append, edit, snapshot
from tileops.catalog.ported import ported
from tileops.catalog.results import Results

SOFTMAX = "tileops/ops/reduction/softmax.py"
MANIFEST = "tileops/manifest/elementwise.yaml"
RELU_TEST = "tests/ops/test_relu.py"


@pytest.fixture
def update(run, library, project):
    def update(*options, status=0):
        arguments = ("--gpu-repo-root", library, "--project", project, "--no-verify", "--json")
        result = run("update", *arguments, *options)
        assert result.exit_code == status, result.output
        if status == 2:
            return result.stderr
        return {entry["op"]: entry for entry in json.loads(result.stdout)["ops"]}

    return update


def codes(entry):
    return [diagnostic["code"] for diagnostic in entry["diagnostics"]]


def rename(library, old, new):
    for file in [*library.rglob("*.py"), *library.rglob("*.yaml")]:
        file.write_text(file.read_text().replace(old, new))


def timeless(root):
    return {
        path: re.sub(rb'"created_at": "[^"]*"', b"", text) for path, text in snapshot(root).items()
    }


def test_an_unedited_project_becomes_a_fresh_port(run, library, project, update, tmp_path):
    edit(library / "src" / SOFTMAX, "one axis.", "any axis.")
    edit(library / "src/tileops/ops/op_base.py", "does not take", "refuses")
    rename(library, "MulFwdOp", "ProductFwdOp")
    rename(library, "LerpTensorFwdOp", "LerpTensorOp")
    rename(library, "family: normalization", "family: scaling")
    rename(library, "AddFwdOp", "MinusFwdOp")
    rename(library, '"torch.add"', '"torch.sub"')
    (library / "src/tileops/manifest/gemm.yaml").unlink()
    Results(project).record("GemmFwdOp", "simulated", True)
    Results(project).record("ReluFwdOp", "ported", True)

    changes = {op: (entry["change"], entry["renamed_from"]) for op, entry in update().items()}
    assert changes == {
        **dict.fromkeys(("AddFwdOp", "GemmFwdOp"), ("removed", None)),
        **dict.fromkeys(("RMSNormFwdOp", "SoftmaxFwdOp"), ("updated", None)),
        **dict.fromkeys(("ReluFwdOp", "SigmoidFwdOp"), ("updated", None)),
        "LerpTensorOp": ("renamed", "LerpTensorFwdOp"),
        "MinusFwdOp": ("added", None),
        "ProductFwdOp": ("renamed", "MulFwdOp"),
    }
    fresh = tmp_path / "fresh"
    run("--all", "--gpu-repo-root", library, "--project", fresh, "--no-verify")
    assert timeless(project) == timeless(fresh)
    before = snapshot(project)
    assert {entry["change"] for entry in update().values()} == {"unchanged"}
    assert snapshot(project) == before


def test_edits_survive_and_overlaps_conflict(library, project, update):
    edit(project / SOFTMAX, "one axis.", "our axis.")
    edit(project / MANIFEST, '"blend"', '"our-blend"')
    append(project / RELU_TEST, "# Ours.\n")
    (project / "benchmarks/ops/bench_relu.py").unlink()
    edit(library / "src" / SOFTMAX, "one axis.", "any axis.")
    edit(library / "src" / MANIFEST, "3 * elements", "2 * elements")
    rename(library, "(3, 1031)", "(3, 1033)")
    rename(library, "torch.relu, Act", "torch.nn.functional.relu, Act")

    outcomes = update(status=1)
    assert [op for op, entry in outcomes.items() if entry["status"] != "ok"] == ["SoftmaxFwdOp"]
    assert (codes(outcomes["SoftmaxFwdOp"]), codes(outcomes["ReluFwdOp"])) == (["J8"], ["J10"])
    conflict = r"<<<<<<< yours\n.*our axis.*\n=======\n.*any axis.*\n>>>>>>> tileops-port\n"
    assert re.search(conflict, (project / SOFTMAX).read_text())
    manifest, test = (project / MANIFEST).read_text(), (project / RELU_TEST).read_text()
    assert '"our-blend"' in manifest and "3 * elements" not in manifest
    assert test.endswith("# Ours.\n") and "(3, 1033)" in test
    assert not (project / "benchmarks/ops/bench_relu.py").exists()
    update("--restore", status=1)
    assert "functional.relu" in (project / "benchmarks/ops/bench_relu.py").read_text()


def test_edits_follow_a_renamed_operator_and_outlive_a_removed_one(library, project, update):
    edit(project / "tests/ops/test_mul.py", "(6, 500)", "(7, 500)")
    edit(project / MANIFEST, '"torch.mul"\n  family', '"torch.mul"\n  owner: us\n  family')
    append(project / "tests/ops/test_gemm.py", "OURS = 2\n")
    rename(library, "MulFwdOp", "ProductFwdOp")
    (library / "src/tileops/manifest/gemm.yaml").unlink()
    assert codes(update()["GemmFwdOp"]) == ["J12", "J11"]
    assert "OURS = 2" in (project / "tests/ops/test_gemm.py").read_text()
    assert "(7, 500)" in (project / "tests/ops/test_product.py").read_text()
    entries = yaml.safe_load((project / MANIFEST).read_text())
    assert entries["ProductFwdOp"]["owner"] == "us" and "MulFwdOp" not in entries
    assert not (project / "tileops/kernels/gemm").exists()


def test_a_partial_project_keeps_its_operators_and_families(run, library, project, update):
    shutil.rmtree(project)
    port = ("--gpu-repo-root", library, "--project", project, "--no-verify")
    run("ReluFwdOp", "--family", "activation", *port)
    rename(library, "max(input, 0)", "The positive part")
    assert run("AddFwdOp", *port).exit_code == 2
    assert list(update()) == ["ReluFwdOp"]
    assert "positive part" in (project / "tileops/ops/activation/relu.py").read_text()
    assert len(update("--all")) == len(ported(project)) == 8


def test_an_operator_that_no_longer_ports_stops_the_update(library, project, update):
    (library / "tests/ops/test_gemm.py").unlink()
    before = snapshot(project)
    assert "J15: GemmFwdOp" in update(status=2)
    assert snapshot(project) == before
    assert update("--drop", "GemmFwdOp")["GemmFwdOp"]["change"] == "removed"


def test_dry_run(run, library, project):
    edit(library / "src" / SOFTMAX, "one axis.", "any axis.")
    before = snapshot(project)
    result = run("update", "--gpu-repo-root", library, "--project", project, "--dry-run")
    assert '+    """Softmax along any axis.' in result.stdout and snapshot(project) == before


def test_there_must_be_a_project(run, sample, tmp_path):
    result = run("update", "--gpu-repo-root", sample, "--project", tmp_path / "none")
    assert result.exit_code == 2 and "J1" in result.stderr and not (tmp_path / "none").exists()
