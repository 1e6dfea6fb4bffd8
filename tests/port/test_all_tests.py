"""Every test of the library is ported, from whichever file it is in, or listed with a reason."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.fixtures import edit, snapshot
from tests.port.support import definitions, port, timeless

CENSUS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/ported_tests.py"))

FILES = {
    "tests/ops/test_conformance.py": """
        import pytest
        import torch

        import tileops.ops.elementwise as package
        from tileops.kernels.elementwise import ReluFwdKernel, SigmoidFwdKernel
        from tileops.ops.elementwise import ReluFwdOp, SigmoidFwdOp

        pytestmark = [pytest.mark.full, pytest.mark.skipif(not torch.cuda.is_available())]
        SEEN = []

        @pytest.fixture(autouse=True)
        def note_the_test(request):
            SEEN.append(request.node.name)

        @pytest.fixture
        def size():
            return 3

        def test_relu_of_negatives(size):
            assert size == 3 and SEEN[-1] == "test_relu_of_negatives"
            assert all(name != "test_relu_keeps_the_size" for name in SEEN)
            assert not ReluFwdOp()(-torch.ones(size, device="cuda")).any()

        def builders():
            def clipped():
                return ReluFwdOp(), 0.0

            def smooth():
                return SigmoidFwdOp(), 0.5

            return [pytest.param(f, id=name) for name, f in (("a", clipped), ("b", smooth))]

        @pytest.mark.parametrize("build", builders())
        def test_at_zero(build):
            op, expected = build()
            assert op(torch.zeros(1, device="cuda")).item() == expected

        def test_names():
            assert ReluFwdOp._op_name == "relu"
            assert SigmoidFwdOp._op_name == "sigmoid"

        @pytest.mark.parametrize("name", ["ReluFwdOp", "SigmoidFwdOp"])
        def test_by_name(name):
            half = 0.5
            expected = half if name == "SigmoidFwdOp" else 0
            assert getattr(package, name)()(torch.zeros(1, device="cuda")).item() == expected

        SLOPES = {"ReluFwdOp": 1.0, "SigmoidFwdOp": 0.25}

        @pytest.mark.parametrize("name", sorted(SLOPES))
        def test_slope(name):
            y = getattr(package, name)()(torch.tensor([0.0, 0.01], device="cuda"))
            assert (y[1] - y[0]).item() == pytest.approx(SLOPES[name] * 0.01, rel=1e-3)

        def test_kernels_have_a_forward():
            for kernel in (ReluFwdKernel, SigmoidFwdKernel):
                assert callable(kernel.forward)

        def test_stale():
            from tileops.ops.elementwise import Gone
            Gone(ReluFwdOp)
    """,
    "tests/ops/test_sweep.py": """
        import pytest

        import tileops.ops.elementwise as package

        NAMES = [name for name in dir(package) if name.endswith("FwdOp")]

        @pytest.mark.full
        @pytest.mark.parametrize("name", NAMES)
        def test_each_is_documented(name):
            assert getattr(package, name).__doc__

        def test_none_is_missed():
            assert len(NAMES) == 5
    """,
    "tests/kernels/test_alignment.py": """
        import pytest

        from tileops.kernels.reduction._primitives import align_up as round_up

        @pytest.mark.full
        def test_rounding():
            assert round_up(5, 4) == 8
    """,
    "tests/test_sizes.py": """
        import pytest
        import torch

        from tileops.ops.elementwise import ReluFwdOp

        @pytest.fixture
        def size():
            return 5

        @pytest.fixture
        def op():
            return ReluFwdOp()

        @pytest.mark.smoke
        def test_relu_keeps_the_size(op, size):
            assert len(op(torch.ones(size, device="cuda"))) == 5

        class Mixin:
            def test_inherited(self):
                ReluFwdOp()

        def test_changelog_mentions_it():
            assert "ReluFwdOp" in open("CHANGELOG.md").read()
    """,
}


@pytest.fixture(scope="module")
def suite(sample, tmp_path_factory):
    """The sample library with more test files, its project, and what became of each test."""
    root = tmp_path_factory.mktemp("suite")
    library = shutil.copytree(sample, root / "library")
    for path, text in FILES.items():
        (library / path).parent.mkdir(exist_ok=True)
        (library / path).write_text(textwrap.dedent(text))
    verdicts = CENSUS["census"](library, root / "npu")
    return library, root / "npu", {name: verdict for (_, name), verdict in verdicts.items()}


def test_each_test_is_ported_or_listed(suite):
    assert {name: verdict for name, verdict in suite[2].items() if verdict != "ported"} == {
        "test_stale": "T5",
        "Mixin::test_inherited": "T6",
        "test_changelog_mentions_it": "T6",
        "test_none_is_missed": "C9",
    }


def test_a_test_goes_to_the_operators_that_it_is_about(suite):
    def takers(test):
        files = (suite[1] / "tests/ops").glob("test_*.py")
        return {file.stem.removeprefix("test_") for file in files if test in definitions(file)}

    assert takers("test_relu_of_negatives") == takers("test_relu_keeps_the_size") == {"relu"}
    for test in ("test_at_zero", "test_names", "test_by_name", "test_slope"):
        assert takers(test) == takers("test_kernels_have_a_forward") == {"relu", "sigmoid"}
    assert takers("test_each_is_documented") == {"relu", "sigmoid", "add", "mul", "lerp_tensor"}
    assert "softmax" in takers("test_rounding") and "relu" not in takers("test_rounding")


def test_an_operator_ported_alone_has_the_same_tests_and_passes_them(suite, run, tmp_path):
    assert port(run, suite[0], tmp_path, "ReluFwdOp")["ReluFwdOp"]["requires"] == []
    alone, with_all = (timeless(snapshot(root / "tests/ops")) for root in (tmp_path, suite[1]))
    assert alone["test_relu.py"] == with_all["test_relu.py"]

    def python(*arguments):
        environment = {**os.environ, "TILEOPS_DEVICE": "sim"}
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert python("ruff", "check", "tests").returncode == 0
    assert " 13 passed in " in python("pytest").stdout.splitlines()[-1]


def test_the_report_of_all_gives_reasons_and_survives_a_broken_file(run, library, tmp_path):
    (library / "tests/test_tools.py").write_text("def test_lint():\n    assert True\n")
    (library / "tests/test_torn.py").write_text("def test_relu(:\n    ReluFwdOp()\n")
    result = run(
        "--all", "--gpu-repo-root", library, "--project", tmp_path / "p", "--no-verify", "--json"
    )
    assert result.exit_code == 0
    tools, torn = json.loads(result.stdout)["tests_left_out"]
    assert (tools["file"], tools["line"]) == ("tests/test_tools.py", 1)
    assert (
        tools["message"] == "test_lint is left out: it uses no operator, kernel or helper of one."
    )
    assert torn["file"] == "tests/test_torn.py" and "cannot parse" in torn["message"]


def test_the_census_notices_a_test_that_vanished(suite, tmp_path, monkeypatch):
    project = shutil.copytree(suite[1], tmp_path / "npu")
    edit(project / "tests/ops/test_relu.py", "def test_relu_of_negatives", "def _relu_of_negatives")
    monkeypatch.setitem(CENSUS["census"].__globals__, "port", lambda *_: [])
    verdicts = CENSUS["census"](suite[0], project)
    lost = {name for (_, name), verdict in verdicts.items() if verdict == "neither"}
    assert lost == {"test_relu_of_negatives", "Mixin::test_inherited", "test_changelog_mentions_it"}
