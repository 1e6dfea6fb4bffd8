"""The real thing: a spread of operators from the wheel of TileOPs 0.1.0."""

import json
import os

import pytest

WHEEL = os.environ.get("TILEOPS_RELEASE_WHEEL")
VECTOR = ["SoftmaxFwdOp", "ReLUFwdOp", "AddFwdOp", "RMSNormFwdOp", "AvgPool2dFwdOp"]
OTHERS = ["GEMMFwdOp", "MoEExpertMLPFwdOp"]

pytestmark = pytest.mark.skipif(
    not WHEEL, reason="set TILEOPS_RELEASE_WHEEL to the wheel of tileops 0.1.0"
)


def report(result):
    assert result.exit_code == 0, result.output
    return {op["op"]: op for op in json.loads(result.stdout)["ops"]}


def test_operators_port_and_compute_the_right_numbers(run, tmp_path):
    here = ("--project", tmp_path, "--json")
    ports = report(run(*VECTOR, *OTHERS, "--gpu-repo-root", WHEEL, *here))
    assert set(ports) == {*VECTOR, *OTHERS, "MoEGroupedGEMMFwdOp"}
    assert all(ports[name]["prompts"] for name in VECTOR)

    for kernels in ("original", "lowered"):
        options = ("--tier", 2, "--device", "sim", "--kernels", kernels, "--smoke")
        assert [*report(run("verify", *VECTOR, *options, *here))] == VECTOR


def test_generated_tests_fail_a_norm_that_ignores_eps(run, tmp_path):
    name, here = "FusedAddRMSNormFwdOp", ("--project", tmp_path, "--json")
    report(run(name, "--gpu-repo-root", WHEEL, "--no-verify", *here))
    verify = ("verify", name, "--tier", 2, "--device", "sim", "--kernels", "original", "--smoke")
    report(run(*verify, *here))
    (kernels,) = tmp_path.glob("tileops/kernels/*/*/_*kernels.py")
    kernels.write_text(kernels.read_text().replace(" + eps", ""))
    assert run(*verify, *here).exit_code == 1
