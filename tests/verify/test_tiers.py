"""Each run plants a different fault in each operator, which also shows that they are isolated."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from tests.fixtures import append, edit, snapshot
from tileops.catalog.ported import ported as operators_of
from tileops.catalog.results import Results

SMOKE_TEST = "import os, time, pytest, torch\n\n@pytest.mark.smoke\ndef test_planted():\n    {}\n"
LACKING_DTYPE = """
@pytest.mark.smoke
def test_planted():
    from tileops.lang import T, tilelang

    @T.prim_func
    def main(x: T.Tensor((8,), "{dtype}"), y: T.Tensor((8,), "{dtype}")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                y[i] = T.cast(T.sqrt(T.cast(x[i], "float64")), "{dtype}")

    tilelang.compile(main, out_idx=[1])(torch.ones(8, dtype=torch.{dtype}))
"""


def verify(run, root, *arguments):
    result = run("verify", *arguments, "--project", root, "--json")
    return result.exit_code, {op["op"]: op for op in json.loads(result.stdout)["ops"]}


def errors(op):
    return {found["code"]: found for found in op["diagnostics"] if found["severity"] == "error"}


@pytest.fixture(scope="module")
def broken(ported, tmp_path_factory):
    """Makes a copy of the project, in a path with a space, and gives its operators' metas."""

    def copy():
        root = shutil.copytree(ported, tmp_path_factory.mktemp("verify") / "my project")
        return root, {name[:-5]: op.meta for name, op in operators_of(root).items()}

    return copy


@pytest.fixture(scope="module")
def tier1(run, broken):
    root, metas = broken()
    append(root / metas["Relu"].extracted_file, "\n\ndef _tail(n):\n    return align_down(n)\n")
    append(root / metas["Sigmoid"].op_path, "\n\ndef _empty():\n    return torch.empty(1).cuda()\n")
    append(root / metas["RMSNorm"].op_path, "\nraise RuntimeError('planted')\n")
    append(root / metas["Mul"].op_path, "\ndel MulFwdOp\n\n\nclass MulFwdOp: ...\n")
    append(root / metas["LerpTensor"].test_path, "\n__import__('os').abort()\n")
    (root / metas["Add"].bench_path).write_text("")
    manifest = root / f"tileops/manifest/{metas['Gemm'].family}.yaml"
    entries = yaml.safe_load(manifest.read_text())
    del entries["GemmFwdOp"]["workloads"][3:]
    manifest.write_text(yaml.safe_dump(entries))
    before = snapshot(root)
    status, ops = verify(run, root, "--all", "--tier", "1")
    assert status == 1
    changed = {path for path, text in snapshot(root).items() if before.get(path) != text}
    assert all(path.startswith(".tileops-port/results/") for path in changed)
    return ops


def test_tier1_passes_the_untouched_operator(tier1):
    assert (tier1["SoftmaxFwdOp"]["status"], tier1["SoftmaxFwdOp"]["diagnostics"]) == ("ok", [])


@pytest.mark.parametrize(
    "op, code, words",
    [
        ("Relu", "V6", "`align_down`"),
        ("Relu", "V3", "F821"),
        ("RMSNorm", "V2", "RuntimeError: planted"),
        ("Mul", "V7", "eval_roofline"),
        ("LerpTensor", "V8", "collecting tests/ops/test_lerp_tensor.py"),
        ("Add", "V5", "no case"),
        ("Gemm", "V4", "3 workloads"),
    ],
)
def test_tier1_finds(tier1, op, code, words):
    assert tier1[f"{op}FwdOp"]["status"] == "failed"
    assert words in errors(tier1[f"{op}FwdOp"])[code]["message"]


def test_tier1_finds_a_cuda_ism(tier1):
    places = [found["file"] for code, found in errors(tier1["SigmoidFwdOp"]).items() if "C" in code]
    assert places == ["tileops/ops/elementwise/sigmoid.py"]


@pytest.fixture(scope="module")
def tier2(run, broken):
    root, metas = broken()
    planted = {
        "Relu": "os.abort()",
        "Sigmoid": "pytest.skip('not today')",
        "Add": "torch.testing.assert_close(torch.ones(2), torch.zeros(2))",
        "Mul": "assert torch.ones(1)",
    }
    for op, body in planted.items():
        (root / metas[op].test_path).write_text(SMOKE_TEST.format(body))
    edit(root / metas["LerpTensor"].bench_path, "import torch\n", "import torch\nimport absent\n")
    append(root / metas["Softmax"].test_path, LACKING_DTYPE.format(dtype="float64"))
    append(root / metas["RMSNorm"].test_path, LACKING_DTYPE.format(dtype="float32"))
    names = [f"{op}FwdOp" for op in (*planted, "LerpTensor", "Softmax", "RMSNorm")]
    status, ops = verify(run, root, *names, "--tier", "2", "--device", "sim")
    assert status == 1
    return ops, Results(root)


def test_tier2_runs_three_stages_and_names_what_ran(tier2):
    ops, results = tier2
    softmax = ops["SoftmaxFwdOp"]
    assert (softmax["status"], softmax["device"], softmax["kernels"]) == ("ok", "sim", "lowered")
    assert list(softmax["stages"]) == ["smoke", "full", "benchmarks"]
    assert softmax["stages"]["smoke"] == {"passed": 3, "failed": 0, "refused": 1, "skipped": 0}
    assert "float64" in str(softmax["diagnostics"]) and not errors(softmax)
    assert softmax["launched"] and results.of("SoftmaxFwdOp")["lowered"].state == "passed"


def test_a_case_refused_in_a_dtype_that_the_chip_has_is_not_excused(tier2):
    ops, results = tier2
    assert ops["RMSNormFwdOp"]["status"] == "refused" and "L2" in errors(ops["RMSNormFwdOp"])
    assert results.of("RMSNormFwdOp")["lowered"].state == "failed"


def test_simulated_benchmark_has_counts_and_no_latency(tier2):
    ours, baseline = tier2[0]["SoftmaxFwdOp"]["benchmarks"]
    assert (ours["tag"], baseline["tag"]) == ("tileops", "torch")
    assert ours["counted_bytes"] >= ours["bytes"] > 0 and ours["counted_operations"] > 0
    assert not {"latency_ms", "tflops", "bandwidth_tbs"} & {*ours, *baseline}


@pytest.mark.parametrize(
    "op, code, words, last_stage",
    [
        ("Relu", "V8", "test_planted ended its process (signal 6", "smoke"),
        ("Sigmoid", "V11", "not today", "benchmarks"),
        ("Add", "V12", "test_planted", "smoke"),
        ("Mul", "V11", "no passing test launched a kernel", "benchmarks"),
        ("LerpTensor", "V5", "No module named 'absent'", "benchmarks"),
    ],
)
def test_tier2_finds(tier2, op, code, words, last_stage):
    ops, results = tier2
    report = ops[f"{op}FwdOp"]
    assert report["status"] == results.of(f"{op}FwdOp")["lowered"].state == "failed"
    assert words in errors(report)[code]["message"]
    assert list(report["stages"])[-1] == last_stage


@pytest.mark.skipif(hasattr(torch, "npu"), reason="this machine has torch-npu")
def test_absent_npu_is_an_error(run, project):
    before = snapshot(project)
    result = run("verify", "--all", "--tier", "2", "--device", "npu", "--project", project)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "V1: device npu" in result.stderr and snapshot(project) == before


def test_tier2_options_are_not_ignored_by_tier1(run, ported):
    result = run("verify", "--all", "--device", "sim", "--project", ported)
    assert result.exit_code == 2 and "--tier 2" in result.stderr


def test_msprof_is_not_ignored_by_the_simulator(run, ported):
    result = run("verify", "--all", "--tier=2", "--device=sim", "--msprof", "--project", ported)
    assert result.exit_code == 2 and "V21" in result.stderr


# Puts our npuir front end in the fork's place, and keeps the stand-in NPU's tensors on the CPU.
ON_THE_STAND_IN = """
import os, sys, types, pytest, torch
from tileops import device
from tileops.device import timing
from tileops.npuir.standin import Fork

for name in ("tilelang", "tilelang.language"):
    sys.modules[name] = Fork().module(name)
device.NPUBackend.name = "cpu"
device.NPUBackend.current_stream = lambda self: types.SimpleNamespace(npu_stream=0)
timing.REPEATS = timing.WARM_UPS = 1
timing._COPY_BYTES = timing._PRODUCT_SIDE = 8

@pytest.fixture(autouse=True)
def on_its_own_device():
    assert torch.npu.current_device() == int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])

def pytest_collection_modifyitems(items):
    items[:] = items[: 1 if "bench_" in items[0].nodeid else 3]
"""


def test_npu_run_spreads_over_devices_and_reports_timings(run, project, monkeypatch):
    stand_in = Path(__file__).parents[1] / "device/stand_in"
    monkeypatch.setenv("PYTHONPATH", str(stand_in), prepend=os.pathsep)
    (project / "conftest.py").write_text(ON_THE_STAND_IN)
    options = ("--tier", "2", "--device", "npu", "--jobs", "2", "--project", project)
    result = run("verify", "ReluFwdOp", *options)
    assert result.exit_code == 0, result.output
    assert "lowered kernels on npu (Ascend910B3); smoke: 3 passed" in result.stdout
    for tag in ("tileops", "torch"):
        assert re.search(f"{tag} +0.001 ms, .* TFLOPS, .* TB/s, .*% of roofline", result.stdout)
    [timing] = Results(project).of("ReluFwdOp")["on-device"].details["timings"]
    assert (timing["label"], timing["dtype"]) == ("smoke-derived", "float16")
