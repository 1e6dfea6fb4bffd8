import json
import subprocess
import sys

import pytest

from tests.fixtures import append, edit
from tileops.catalog.results import Results
from tileops.diagnostics import Diagnostic
from tileops.lang.integrated import INDEX, Integration, index_text, kernel_folder


def failure(message, code="L1"):
    return [Diagnostic(code, "kernel.py", 3, message)]


@pytest.fixture
def listed(run, project):
    def listed(*options):
        result = run("list", "--json", "--project", project, *options)
        assert result.exit_code == 0, result.output
        return {entry["op"]: entry for entry in json.loads(result.stdout)["ops"]}

    return listed


def test_no_stage_implies_another_and_a_failure_holds_it_back(run, project, listed):
    results = Results(project)
    results.record("ReluFwdOp", "compiler-checked", True)
    results.record("ReluFwdOp", "lowered", False, failure("wrong numbers"))
    results.record("AddFwdOp", "simulated", True, scope="smoke")
    results.record("AddFwdOp", "compiler-checked", None)
    results.record("MulFwdOp", "cuda", True)
    operators = listed()
    assert [operators[f"{op}FwdOp"]["stage"] for op in ("Relu", "Add", "Mul")] == [
        "ported",
        "simulated",
        "ported",
    ]
    rows = [line.split() for line in run("list", "--project", project).stdout.splitlines()]
    assert ["AddFwdOp", "elementwise", "simulated", "-", "smoke", "-", "not-run", "-"] in rows
    assert operators["ReluFwdOp"]["stages"]["lowered"] == "failed"


@pytest.mark.parametrize(
    "runs, state",
    [
        ([{"smoke": True, "full": False}, {"smoke": True}], "failed"),
        ([{"smoke": True, "full": False}, {"smoke": False}, {"smoke": True}], "failed"),
        ([{"smoke": True, "full": False}, {"smoke": True, "full": True}], "passed"),
        ([{"smoke": False}, {"smoke": True}], "passed"),
        ([{"smoke": True, "full": True}, {"smoke": False}], "failed"),
        ([{"910B2": False}, {"910B4": True}], "failed"),
    ],
)
def test_a_failure_stands_until_its_part_passes(project, listed, runs, state):
    for parts in runs:
        Results(project).record("ReluFwdOp", "lowered", all(parts.values()), parts=parts)
    assert listed()["ReluFwdOp"]["stages"]["lowered"] == state


def test_a_check_that_could_not_run_erases_no_failure(project, listed):
    Results(project).record("ReluFwdOp", "compiler-checked", False, failure("overflow"))
    Results(project).record("ReluFwdOp", "compiler-checked", None)
    assert listed()["ReluFwdOp"]["stages"]["compiler-checked"] == "failed"


@pytest.mark.parametrize(
    "path, stale",
    [
        ("tileops/ops/elementwise/relu.py", {"ReluFwdOp"}),
        ("tests/ops/test_softmax.py", {"SoftmaxFwdOp"}),
        ("tileops/kernels/elementwise/relu/new.py", {"ReluFwdOp"}),
        ("tileops/manifest/reduction.yaml", {"SoftmaxFwdOp"}),
        ("tileops/ops/op_base.py", {"ReluFwdOp", "SoftmaxFwdOp"}),
        ("tileops/ops/elementwise/add.py", set()),
        ("pyproject.toml", set()),
    ],
)
def test_results_go_stale_with_the_operators_files(project, listed, path, stale):
    for op in ("ReluFwdOp", "SoftmaxFwdOp"):
        Results(project).record(op, "simulated", True)
    (project / path).touch()
    append(project / path, "# Changed.\n")
    operators = listed()
    assert {op for op in operators if operators[op]["stages"]["simulated"] == "stale"} == stale
    assert all(operators[op]["stage"] == "ported" for op in stale)


def test_results_go_stale_with_another_version(project, listed, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("tileops.catalog.results.version", lambda name: "0.0.1")
        Results(project).record("ReluFwdOp", "simulated", True)
        assert listed()["ReluFwdOp"]["stages"]["simulated"] == "passed"
    assert listed()["ReluFwdOp"]["stages"]["simulated"] == "stale"


def test_a_neighbour_or_a_line_ending_leaves_results_current(run, sample, tmp_path):
    port = ("--gpu-repo-root", sample, "--project", tmp_path, "--no-verify")
    run("ReluFwdOp", *port)
    edit(tmp_path / "tileops/manifest/elementwise.yaml", "hidden", "ours")
    Results(tmp_path).record("ReluFwdOp", "simulated", True)
    assert run("AddFwdOp", "SigmoidFwdOp", *port).exit_code == 0
    op_file = tmp_path / "tileops/ops/elementwise/relu.py"
    op_file.write_text(op_file.read_text(), newline="\r\n")
    assert Results(tmp_path).of("ReluFwdOp")["simulated"].state == "passed"


def test_filters(run, project, listed):
    results = Results(project)
    results.record("GemmFwdOp", "lowered", False, failure("`T.gemm` has no lowering"))
    results.record("AddFwdOp", "simulated", True)
    assert list(listed("--family", "gemm", "--family", "reduction")) == [
        "GemmFwdOp",
        "SoftmaxFwdOp",
    ]
    assert list(listed("--stage", "simulated")) == ["AddFwdOp"]
    assert listed().keys() - listed("--target", "910B3").keys() == {"GemmFwdOp"}
    for option in ("--family", "--stage", "--target"):
        assert run("list", "--project", project, option, "nothing").exit_code == 2


def test_an_integrated_kernel_is_listed_with_its_chip(project, listed):
    folder = kernel_folder(project / "tileops/kernels/gemm/gemm")
    folder.mkdir()
    kernel = Integration("_gemm_kernel", "_gemm_fwd_kernels", "Expert", "Ascend910B3", "", "")
    (folder / INDEX).write_text(index_text({kernel.function: kernel}))
    assert listed()["GemmFwdOp"]["providers"]["integrated"] == "Ascend910B3"


def test_summary_ranks_causes_by_operators_held_back(run, project):
    results = Results(project)
    results.record("AddFwdOp", "lowered", False, failure("`T.atomic_add` has no lowering") * 3)
    for op in ("GemmFwdOp", "MulFwdOp"):
        results.record(op, "lowered", False, failure(f"`T.gemm` has no lowering (in {op})"))
    report = json.loads(run("summary", "--project", project, "--json").stdout)
    assert [(cause["construct"], cause["operators"]) for cause in report["blockers"]] == [
        ("T.gemm", ["GemmFwdOp", "MulFwdOp"]),
        ("T.atomic_add", ["AddFwdOp"]),
    ]
    assert report["stages"]["lowered"] == {"passed": 0, "failed": 3, "stale": 0, "furthest": 0}
    rows = [line.split() for line in run("summary", "--project", project).stdout.splitlines()]
    assert ["2", "lowered", "L1", "T.gemm", "GemmFwdOp,", "MulFwdOp"] in rows


def test_a_library_is_surveyed_without_a_project(run, library, tmp_path):
    edit(library / "src/tileops/kernels/elementwise/_base.py", "T.copy(values", "T.tma_up(values")
    edit(library / "src/tileops/kernels/reduction/softmax.py", "T.exp(", "T.atan(")
    append(library / "src/tileops/manifest/gemm.yaml", "\nDreamOp:\n  family: gemm\n")
    append(library / "src/tileops/manifest/gemm.yaml", "  status: spec-only\n  signature: {}\n")
    result = run("summary", "--project", tmp_path / "none", "--gpu-repo-root", library, "--json")
    report = json.loads(result.stdout)
    assert {entry["stage"] for entry in report["ops"]} == {"not-ported"}
    causes = [(c["stage"], c["construct"], c["operators"]) for c in report["blockers"]]
    assert causes[0] == ("simulated", "T.tma_up", ["ReluFwdOp", "SigmoidFwdOp"])
    assert ("lowered", "T.atan", ["SoftmaxFwdOp"]) in causes
    assert ("ported", "", ["DreamOp"]) in causes
    assert not any(stage == "lowered" and "GemmFwdOp" in ops for stage, _, ops in causes)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("command", ["list", "summary", "report"])
def test_a_folder_that_is_no_project(run, tmp_path, command):
    result = run(command, "--project", tmp_path)
    assert result.exit_code == 2 and "J1" in result.stderr


def test_listing_imports_neither_torch_nor_the_porter(ported):
    script = (
        "import sys\nfrom tileops.port.cli import main\n"
        "for command in ('list', 'summary', '--help'): main([command], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'libcst'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ported, check=True, capture_output=True)
