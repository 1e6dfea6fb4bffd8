"""The commands that run a host's code."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.fixtures import append, edit, snapshot
from tests.lang import test_deliveries as delivery
from tileops.ownership import sealed
from tileops.port.judge.install import SEAL

DOUBLE = "tileops/kernels/reduction/double/double.py"
PACKAGE = "tileops/kernels/normalization/rms_norm"

# As much of an NPU's TileLang as shows which kernel a launch reaches.
TILELANG = """
def jit(*, target):
    return lambda factory: lambda: lambda *tensors: print(target, [
        list(t.shape) if hasattr(t, "shape") else t for t in tensors
    ])
"""
WITHOUT_US = """
import sys, torch, tileops.device
tileops.device.Backend.name = "cpu"
from tileops.kernels.kernel_base import Kernel
from tileops.ops.normalization import RMSNormFwdOp
x, weight = torch.ones(8, 256), torch.ones(256)
print(list(RMSNormFwdOp()(x, weight).shape), Kernel.calls, "tileops.lang" in sys.modules)
RMSNormFwdOp()(torch.ones(77, 512).half(), torch.ones(512).half())
RMSNormFwdOp(eps=0.5)(x, weight)
"""


def reports(run, *arguments):
    result = run(*arguments, "--json")
    assert result.exit_code != 2, result.output
    return {each["op"]: each for each in json.loads(result.stdout)["ops"]}


def test_tier_1_passes(run, added):
    found = reports(run, "verify", "--all", "--project", added)
    assert {op: each["status"] for op, each in found.items()} == {
        "RMSNormFwdOp": "ok",
        "SoftmaxFwdOp": "ok",
    }


def test_a_wrong_kernel_of_the_hosts_fails_with_nothing_ported(run, host):
    edit(host / DOUBLE, "T.vadd", "T.vmul")
    [own] = reports(run, "verify", "--all", "--tier", 2, "--project", host).values()
    assert own["status"] == "failed"
    assert own["diagnostics"][0]["file"] == "tests/ops/test_softmax.py"


def test_a_host_with_only_a_device_layer(run, sample, tmp_path):
    for package in ("", "kernels", "ops", "manifest"):
        (tmp_path / "tileops" / package).mkdir()
        (tmp_path / "tileops" / package / "__init__.py").touch()
    device = "class Npu:\n    name = 'npu'\n\n\ndef get_device_backend():\n    return Npu()\n"
    (tmp_path / "tileops/device.py").write_text(device)
    result = run("SigmoidFwdOp", "--project", tmp_path, "--gpu-repo-root", sample)
    assert result.exit_code == 0, result.output


def test_lint_follows_the_hosts_imports(run, host):
    arguments = ["lint", host / DOUBLE, "--set", "rows=4", "--mode", "developer", "--set"]
    assert "0 errors, 0 warnings" in run(*arguments, "columns=64").output
    assert run(*arguments, "columns=1000000").exit_code == 1
    assert "tileops.kernels" not in sys.modules


def test_a_namesake_of_our_packages_is_named(run, host):
    (host / "tileops/spec.py").touch()
    result = run("verify", "--all", "--tier", 2, "--project", host)
    assert result.exit_code == 2 and "spec.py: error V19" in result.output


def test_the_ascend_950_is_not_offered(run, added):
    done = run("lower", "--all", "--target", "Ascend950", "--project", added)
    assert done.exit_code and "a host's kernels cannot run on Ascend950" in done.output


def test_a_device_is_not_offered(run, added):
    result = run("verify", "--all", "--tier", 2, "--device", "npu", "--project", added)
    assert result.exit_code == 2 and "V26" in result.output


@pytest.fixture(scope="module")
def installed(run, _added, tmp_path_factory):
    """A host with the kernels of RMSNormFwdOp installed, and their paths."""
    root = shutil.copytree(_added, tmp_path_factory.mktemp("installed") / "host")
    (folder := root / PACKAGE / "lowered").mkdir()
    (folder / "outdated.py").write_text(sealed(SEAL))
    (folder / "edited.py").write_text("# Mine.\n" + sealed(SEAL))
    [found] = reports(run, "lower", "RMSNormFwdOp", "--install", "--project", root).values()
    return root, found["installed"]


def test_tier_2_runs_ports_and_the_hosts_own(run, installed, tmp_path):
    root = shutil.copytree(installed[0], tmp_path / "host")
    names = ["DoubleFwdOp", "RMSNormFwdOp"]
    own, ported = reports(run, "verify", *names, "--tier", 2, "--project", root).values()
    assert (own["status"], own["kernels"], own["comparison"]) == ("ok", "integrated", None)
    assert own["stages"]["benchmarks"]["passed"] == 1
    # The comparison's shapes have no file, and are lowered as they come.
    assert (ported["status"], ported["kernels"]) == ("ok", "integrated+lowered")
    assert ported["comparison"]["passed"]
    assert {row["kernels"] for row in ported["benchmarks"] if "kernels" in row} == {"integrated"}

    assert reports(run, "list", "--project", root)["DoubleFwdOp"]["stages"]["lowered"] == "passed"
    append(root / DOUBLE, "# An edit.\n")
    assert reports(run, "list", "--project", root)["DoubleFwdOp"]["stages"]["lowered"] == "stale"


def test_installed_kernels_run_without_us(installed, tmp_path):
    (tmp_path / "tilelang").mkdir()
    (tmp_path / "tilelang/__init__.py").write_text(TILELANG)
    language = "def __getattr__(name):\n    return print\n"
    (tmp_path / "tilelang/language.py").write_text(language)
    (tmp_path / "torch_npu.py").touch()
    copy = shutil.copytree(
        installed[0], tmp_path / "copy", ignore=shutil.ignore_patterns(".tileops-port")
    )
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_US],
        cwd=copy,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == [
        "npuir [[8, 256], [256], [8, 256]]",
        "[8, 256] 1 False",
        # No test or workload has this count of rows.
        "npuir [[77, 512], [512], [77, 512], 77]",
    ]
    assert "this call has no lowered kernel" in done.stderr


def test_outdated_files_go_unless_they_were_edited(installed):
    root, paths = installed
    found = {path for path in snapshot(root) if path.startswith(f"{PACKAGE}/lowered/")}
    assert found == {*paths, f"{PACKAGE}/lowered/edited.py"}


def test_a_delivery_lands_in_a_host_by_either_way(run, sample, host, tmp_path):
    run(delivery.OP, "--gpu-repo-root", sample, "--project", host, "--no-verify")
    repointed = shutil.copytree(host, tmp_path / "repointed")
    file = delivery.deliver(host)
    [found] = reports(
        run, "integrate", delivery.OP, file, "--no-compare", "--project", host
    ).values()
    assert (found["status"], found["kernels"]) == ("ok", "integrated")

    delivery.repoint(repointed, delivery.WRONG)
    [found] = reports(run, "verify", delivery.OP, "--tier", 2, "--project", repointed).values()
    assert (found["status"], found["kernels"]) == ("failed", "integrated")
