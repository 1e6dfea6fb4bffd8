import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tileops.port.verify.causes import explain
from tileops.port.verify.codes import CASE_FAILS

SCRIPTS = Path(__file__).parents[2] / "scripts"


def doctor(site, *arguments):
    """The installed command's entry point, with `site` ahead of the installed packages."""
    path = os.pathsep.join(map(str, [site, SCRIPTS, SCRIPTS.parent]))
    command = [sys.executable, "-c", "import _tileops_port; _tileops_port.main()", "doctor"]
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.run(
        [*command, *arguments], cwd=site, env=environment, capture_output=True, text=True
    )


def install(site, path, text=""):
    (site / path).parent.mkdir(parents=True, exist_ok=True)
    (site / path).write_text(text)


@pytest.fixture
def site(tmp_path):
    """A folder with a torch that imports at once, and sees no device."""
    install(tmp_path, "torch/__init__.py", "class cuda:\n    device_count = int")
    return tmp_path


def test_missing_parts_come_with_their_fixes(site):
    done = doctor(site, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert report["stages"]["Tier 2 in the simulator"] == []
    assert "NPU" in report["stages"]["Tier 2 on an NPU"]
    assert {name for names in report["stages"].values() for name in names} <= set(report["fixes"])


def test_the_fork_is_told_from_mainline(site):
    install(site, "tilelang/__init__.py", "raise SystemExit('doctor must not import this')")
    install(site, "tilelang/jit/jit_npu.py")
    installed = json.loads(doctor(site, "--json").stdout)["installed"]
    assert installed["tilelang (npuir)"] and not installed["tilelang (mainline)"]


def test_torch_npu_without_cann(site):
    install(site, "torch_npu/__init__.py", "raise ImportError('libhccl.so: cannot open')")
    install(
        site,
        "torch/__init__.py",
        "try:\n    import torch_npu\nexcept Exception as error:\n"
        "    raise RuntimeError('Failed to load the backend extension') from error",
    )
    done = doctor(site)
    assert done.returncode == 1 and "Traceback" not in done.stdout + done.stderr
    assert "libhccl.so" in done.stdout and "Install CANN" in done.stdout


def test_another_tileops_package(site):
    install(site, "tileops/__init__.py", "raise SystemExit('doctor must not import this')")
    done = doctor(site)
    assert done.returncode == 1
    assert f"{site / 'tileops/__init__.py'}: error V19" in done.stdout


@pytest.mark.parametrize(
    "error, code",
    [
        (AssertionError("Tensor-likes are not close!\n\nMismatched elements: 3 / 8"), "V12"),
        (RuntimeError("error: 'hivm.hir.vsel' op operands must have the same shape"), "V13"),
        (
            KeyError("workloads_to_params('AddFwdOp') needs exactly one manifest tensor input"),
            "V14",
        ),
        (ValueError("shape mismatch"), "V10"),
    ],
)
def test_common_failures_are_explained(error, code):
    assert explain(error, CASE_FAILS).code == code
