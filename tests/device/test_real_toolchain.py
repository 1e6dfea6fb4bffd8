"""Ways in which torch-npu and the fork differ from the simulator. The stand-ins share them."""

import json
import textwrap

import pytest

from tests.device.chip import SMALL_ROOFS, Chip
from tests.fixtures import append

HEAD = """
import torch
import torch.nn.functional as F
from tileops.device import get_device_backend
from tileops.ops.elementwise import ReluFwdOp

get_device_backend()
"""
CASES = """
@pytest.mark.smoke
def test_references_are_the_cpus():
    x = torch.linspace(-3, 3, 101)
    expected = F.gelu(x.to("npu"))
    assert expected.device.type == "npu" and expected.cpu().equal(F.gelu(x))


@pytest.mark.smoke
def test_views_and_updates_stay_on_the_device():
    x, mean, variance = (torch.ones(shape, device="npu") for shape in [(4, 3), 3, 3])
    x.reshape(-1)[:3].mul_(5)
    F.relu(x[1].neg_(), inplace=True)
    F.batch_norm(x, mean, variance, training=True, momentum=1.0)
    assert x[:, 0].tolist() == [5, 0, 1, 1] and mean.tolist() == [1.75] * 3


@pytest.mark.smoke
def test_inductor():
    torch.compile(lambda x: x + 1)(torch.ones(3))


@pytest.mark.smoke
def test_another_back_end():
    assert torch.compile(lambda x: x + 1, backend="eager", fullgraph=True)(torch.ones(3)).sum() == 6


@pytest.mark.smoke
def test_with_no_reference(monkeypatch):
    from tileops.manifest import load_workloads
    from tileops.sim import Counts
    from tileops.spec import cases
    from tileops.spec.testing import check_against_original
    from tileops.spec.workload import ManifestWorkload

    workload = ManifestWorkload(next(cases(*load_workloads("ReluFwdOp"))), "ReluFwdOp")
    check_against_original(ReluFwdOp, workload)
    monkeypatch.setattr("tileops.sim.run", lambda *_: Counts(0, 0, 0))
    with pytest.raises(AssertionError, match="not close"):
        check_against_original(ReluFwdOp, workload)
"""


@pytest.fixture(scope="module")
def verified(run, sample, tmp_path_factory):
    """The report on ReLU's tests and these, and its benchmarks."""
    folder = tmp_path_factory.mktemp("toolchain")
    root = folder / "project"
    run("ReluFwdOp", "--gpu-repo-root", sample, "--project", root, "--no-verify")
    append(root / "tests/ops/test_relu.py", HEAD + CASES)
    append(root / "benchmarks/conftest.py", SMALL_ROOFS)
    options = "--tier", "2", "--no-compare", "--json", "--project", root
    done = Chip(folder, launcher_us=60).run("verify", "ReluFwdOp", *options)
    return json.loads(done.stdout)["ops"][0]


def test_references_come_from_the_cpu_or_the_simulated_original(verified):
    assert [each for each in verified["diagnostics"] if each["severity"] == "error"] == []
    assert verified["stages"]["smoke"] == {"passed": 7, "failed": 0, "refused": 0, "skipped": 1}


def test_missing_triton_skips_its_cases_and_the_later_stages_run(verified):
    [skipped] = verified["skipped"]
    assert skipped["case"].endswith("test_inductor") and "triton-ascend" in skipped["reason"]
    assert verified["stages"]["benchmarks"]["passed"]


def test_timings_separate_the_kernel_from_the_launcher(verified):
    rows = {row["tag"]: row for row in verified["benchmarks"]}
    ours = rows["tileops"]
    assert 0.06 < ours["launcher_ms"] < 0.065 and 0 < ours["kernel_ms"] < 0.01
    assert ours["kernel_ms"] + ours["launcher_ms"] == pytest.approx(ours["latency_ms"])
    assert "launcher_ms" not in rows["torch"]


@pytest.mark.parametrize("fork", ["june", "august", "rebased"])
def test_a_kernel_runs_on_the_card_of_its_tensors(fork, ported, tmp_path):
    script = """
        op, x = ReluFwdOp(), torch.randn(4, 64)
        for card in ("npu:1", "npu:0", "npu:1"):
            result = op(x.to(card))
            assert result.device == torch.device(card) and result.cpu().equal(x.relu())
    """
    chip = Chip(tmp_path, fork=fork)
    chip.python(HEAD + textwrap.dedent(script), cwd=ported)
    assert chip.logged("load")[0] == [1]


def test_scans_use_names_that_every_version_of_the_fork_has(tmp_path):
    (tmp_path / "scan.py").write_text(SCAN)
    Chip(tmp_path, fork="rebased").python("import scan", cwd=tmp_path)


SCAN = """
import torch
from tileops.lang import T, tilelang

@tilelang.jit(out_idx=[1])
def scan():
    @T.prim_func
    def main(x: T.Tensor((512, 64), "float32"), y: T.Tensor((512, 64), "float32")):
        with T.Kernel(512) as row:
            held = T.alloc_shared((64,), "float32")
            T.copy(x[row, :], held)
            T.cumsum(held, dim=0)
            T.copy(held, y[row, :])

    return main

x = torch.randint(9, (512, 64)).float()
assert scan()(x.to("npu")).cpu().equal(x.cumsum(1))
"""
