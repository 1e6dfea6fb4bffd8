import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


@pytest.mark.parametrize("launcher", ["jit/jit_npu.py", "ascend910/jit.py"])
def test_the_fork_is_told_from_mainline(site, launcher):
    install(site, "tilelang/__init__.py", "raise SystemExit('doctor must not import this')")
    install(site, f"tilelang/{launcher}")
    installed = json.loads(doctor(site, "--json").stdout)["installed"]
    assert installed["tilelang (npuir)"] and not installed["tilelang (mainline)"]


@pytest.mark.parametrize(
    "chip, file, lacks",
    [
        ("Ascend950DT_9582", "ascend/pipeline.py", []),
        ("Ascend950DT_9582", "jit/jit_npu.py", ["tilelang (Ascend 950)"]),
        ("Ascend910B3", "ascend/pipeline.py", ["tilelang (npuir)"]),
    ],
)
def test_it_says_which_tilelang_the_chip_needs(site, chip, file, lacks):
    npu = f"class npu:\n    device_count, get_device_name = lambda: 1, lambda card: {chip!r}"
    install(site, "torch/__init__.py", f"class cuda:\n    device_count = int\n{npu}")
    for name in ("__init__.py", file):
        install(site, f"tilelang/{name}")
    missing = json.loads(doctor(site, "--json").stdout)["stages"]["Tier 2 on an NPU"]
    assert [name for name in missing if "tilelang" in name] == lacks


def having(site, **versions):
    for name, version in versions.items():
        install(site, f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}")


@pytest.mark.parametrize(
    "torch, adapter, cann, codes",
    [
        ("2.6.0+cpu", "2.6.0", "8.5.0", []),
        ("2.7.1", "2.7.1.post2", "8.5.1", []),
        ("2.7.1", "2.6.0", "8.5.0", ["V27"]),
        ("2.7.1", "2.7.1", "9.0.0", ["V28"]),
        ("2.7.1", "2.7.1", "8.1.RC1", ["V28", "V28"]),
        ("2.15.0", "2.15.0.post1", "8.5.0", ["V28", "V28"]),
    ],
)
def test_versions_that_go_together(site, monkeypatch, torch, adapter, cann, codes):
    having(site, torch=torch, torch_npu=adapter)
    for file in ("tilelang/__init__.py", "tilelang/jit/jit_npu.py"):
        install(site, file)
    install(site, "cann/x86_64-linux/ascend_toolkit_install.info", f"name=a\nversion={cann}\n")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(site / "cann"))
    done = doctor(site, "--json")
    report = json.loads(done.stdout)
    assert report["installed"]["CANN"] == cann
    assert [each["code"] for each in report["diagnostics"]] == codes
    assert done.returncode == ("V27" in codes) == ("V27" in report["stages"]["Tier 2 on an NPU"])


def test_the_torch_npu_that_is_named_keeps_the_installed_torch(site):
    having(site, torch="2.6.0+cpu")
    assert '"torch-npu==2.6.0.*"' in json.loads(doctor(site, "--json").stdout)["fixes"]["torch-npu"]


def test_no_requirement_replaces_the_torch_of_an_npu():
    """The fork's guide has torch 2.6.0, and each torch-npu brings a torch of its own."""
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((SCRIPTS.parent / "pyproject.toml").read_text())["project"]
    listed = sum(project["optional-dependencies"].values(), project["dependencies"])
    wanted = {each.name: each.specifier for each in map(Requirement, listed)}
    assert "torch-npu" not in wanted
    assert all(version in wanted["torch"] for version in ("2.6.0+cpu", "2.7.1", "2.15.0"))


def test_the_first_command_takes_torch_for_a_cpu():
    first = (SCRIPTS.parent / "README.md").read_text().partition("```sh\n")[2].splitlines()[0]
    assert first.startswith("pip install torch --index-url ") and first.endswith("/whl/cpu")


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
