"""`tileops-port lower` and `cache`, on the sample library."""

import json
import os
import resource

import pytest
import torch

from tests.fixtures import append, edit
from tileops import hivm
from tileops.catalog.results import Results
from tileops.lang import cache
from tileops.ownership import sealed, unsealed
from tileops.port.judge.hollow import HollowTensors

LERP = "LerpTensorFwdOp"


def by_operator(result):
    return {outcome["op"]: outcome for outcome in json.loads(result.stdout)["ops"]}


def test_lower_judges_full_size_workloads_and_keeps_edited_files(run, project):
    edit(
        project / "tileops/manifest/elementwise.yaml",
        "- input_shape: [128, 1024]\n    end",
        "- input_shape: [16384, 16384]\n    end",
    )
    [kernels] = (project / "tileops/kernels/reduction/softmax").glob("_*_kernels.py")
    kernels.write_text(kernels.read_text().replace("T.exp(", "T.atan("))
    operators = LERP, "GemmFwdOp", "SoftmaxFwdOp"
    result = run("lower", *operators, "--project", project, "--target", "910B3", "--json")
    lerp, gemm, softmax = map(by_operator(result).get, operators)
    assert (result.exit_code, lerp["status"], softmax["status"]) == (1, "ok", "refused")
    assert "`atan`" in softmax["diagnostics"][0]["message"] and softmax["kernels"] == []
    assert gemm["status"] == "ok" and {kernel["unit"] for kernel in gemm["kernels"]} == {"cube"}

    [large] = [w for w in lerp["workloads"] if (w["label"], w["dtype"]) == ("blend", "float16")]
    assert large["counted_bytes"] == large["roofline_bytes"] == 4 * 2 * 16384**2
    assert large["limited_by"] == "memory"
    assert large["bound_us"] <= large["estimated_us"] < 1.1 * large["bound_us"] < 2000
    assert all(0 < each["bound_us"] <= each["estimated_us"] for each in gemm["workloads"])
    [kernel] = [k for k in lerp["kernels"] if (k["label"], k["dtype"]) == ("blend", "float16")]
    assert "T.Kernel(40, is_npu=True)" in (project / kernel["file"]).read_text()
    recorded = Results(project).of(LERP)["compiler-checked"]
    if hivm.installation():
        assert (kernel["compiler"], kernel["double_buffered"], kernel["scalar_loops"]) == (
            "accepted",
            True,
            0,
        )
        assert 0 < kernel["ub_bytes"] <= 196608 and recorded.state == "passed"
    else:
        assert kernel["compiler"] == recorded.state == "not-run"

    file = project / kernel["file"]
    stale = file.with_name("stale.py")
    stale.write_text(sealed(unsealed(file.read_text()).replace(file.name, stale.name)))
    append(file, "# mine\n")
    result = run("lower", LERP, "--project", project, "--target", "910B3")
    assert (
        result.exit_code == 0 and "1.00x the roofline's" in result.stdout and "I10" in result.stdout
    )
    assert f"estimate {large['estimated_us']:,.1f} us, limited by memory" in result.stdout
    assert file.read_text().endswith("# mine\n") and not stale.exists()


def test_cache_warm_status_and_clear(run, project):
    def cached(*arguments):
        return by_operator(run("cache", *arguments, "--project", project, "--json"))

    warmed = cached("warm", "--family", "normalization")
    [(name, first)] = warmed.items()
    assert name == "RMSNormFwdOp" and first["built"] == first["current"] > 1

    damaged, *sound = sorted(cache.directory().rglob("*.py"))
    damaged.write_text("")
    for path in sound:
        os.utime(path, (0, 0))
    status = cached("status")
    assert (status[name]["corrupt"], status[LERP]["current"]) == (1, 0)
    again = cached("warm", name)[name]
    assert (again["built"], again["corrupt"]) == (1, 0)
    assert {path.stat().st_mtime for path in sound} == {0}

    assert cached("clear", LERP) and damaged.exists()
    assert cached("clear", "--all")[name]["bytes"] == 0 and not damaged.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lower", "LerpTensor"], f"Did you mean {LERP}"),
        (["lower", LERP, "--target", "H100"], "no target 'H100'"),
        (["cache", "clear"], "name one or more operators"),
        (["cache", "clear", "--family", "../.."], "no family '../..'"),
    ],
)
def test_bad_usage(run, ported, arguments, message):
    result = run(*arguments, "--project", ported)
    assert result.exit_code == 2 and message in result.output


def test_large_tensors_have_shapes_and_no_memory():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with HollowTensors():
        large = torch.randn(1 << 14, 1 << 14).t().contiguous().half()
        assert large.mul_(2) is large and large.sum(dim=0, keepdim=True).shape == (1, 1 << 14)
        assert torch.randn(1 << 18, 1 << 18).t().stride() == (1, 1 << 18)
        assert torch.arange(4).cumsum(0).tolist() == [0, 1, 3, 6]
    # Filling them would touch 655,360 pages; the margin is for what torch imports on the way.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100_000
