"""Porting into a host, as text: nothing here imports a project."""

import inspect
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.fixtures import append, edit, snapshot
from tests.port.support import definitions, port
from tileops.device import baselines
from tileops.port.host.support import device as support

MANIFEST = "tileops/manifest/reduction.yaml"
OPS = "tileops/ops/reduction/__init__.py"
OURS = re.compile(
    rb"(from|import) tileops\.(lang|spec|port|catalog|diagnostics|cost|npuir|sim|ir\b|device\.)"
)


def code(root):
    return {path: data for path, data in snapshot(root).items() if ".tileops-port" not in path}


def update(run, library, root, *options):
    result = run("update", "--gpu-repo-root", library, "--project", root, "--no-verify", *options)
    assert result.exit_code == 0, result.output


def test_the_hosts_files_only_gain_lines(host, added):
    before, after = snapshot(host), snapshot(added)
    assert all(after[path].startswith(data) for path, data in before.items())
    assert {path for path in before if before[path] != after[path]} == {
        MANIFEST,
        OPS,
        "tileops/kernels/reduction/__init__.py",
        "tileops/workloads/reduction.py",
    }
    assert not [path for path in after.keys() - before.keys() if path.endswith("conftest.py")]
    assert b'__all__ += ("SoftmaxKernel",)' in after["tileops/kernels/reduction/__init__.py"]


def test_a_name_that_the_host_uses_gives_way_to_a_longer_one(added):
    assert "SoftmaxFwdOp" in definitions(added / "tileops/ops/reduction/softmax_fwd.py")
    assert (added / "tests/ops/test_softmax_fwd.py").exists()
    assert (added / "tests/ops/test_rms_norm.py").exists()


def test_the_result_needs_only_tilelang_and_passes_the_hosts_lint(added):
    assert not [path for path, data in code(added).items() if OURS.search(data)]
    extracted = added / "tileops/kernels/reduction/softmax_fwd/_softmax_fwd_kernels.py"
    assert "\nimport tilelang\n" in extracted.read_text()
    lint = [sys.executable, "-m", "ruff", "check", "--no-cache", "."]
    done = subprocess.run(lint, cwd=added, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_bases_are_the_hosts_with_what_they_lack(added):
    kernel = definitions(added / "tileops/kernels/kernel_base_ext.py")["Kernel"]
    assert kernel.startswith("class Kernel(HostKernel):")
    assert "def init_config" in kernel and "def __call__" not in kernel
    # The library's call validates its inputs, which the host's would not.
    assert "def __call__" in definitions(added / "tileops/ops/op_base_ext.py")["Op"]
    assert (
        "from tileops.manifest import load_manifest"
        in (added / "tileops/ops/op_base_ext.py").read_text()
    )
    # A helper is no base: the host's namesake may do anything.
    assert "align_up" in definitions(added / "tileops/kernels/reduction/_primitives_ext.py")


def test_order_does_not_show_and_a_second_run_changes_nothing(run, sample, host, added):
    for name in ("RMSNormFwdOp", "SoftmaxFwdOp"):
        port(run, sample, host, name)
    before = code(host)
    assert {p: d for p, d in before.items() if p.endswith((".py", ".yaml"))} == {
        p: d for p, d in code(added).items() if p.endswith((".py", ".yaml"))
    }
    update(run, sample, host)
    assert code(host) == before


@pytest.mark.parametrize(
    "text",
    [
        "",
        "X = 1\r\nY = 2\n",
        "\ufeff\n\nX = 1\n\n\n\n",
        "from os import sep  # Ported from TileOPs:\n",
    ],
    ids=["empty", "mixed endings", "blank lines", "near miss"],
)
def test_dropping_the_operator_gives_the_hosts_bytes_back(run, sample, host, text):
    (host / OPS).write_bytes(text.encode())
    before = code(host)
    port(run, sample, host, "SoftmaxFwdOp")
    assert (host / OPS).read_bytes().startswith(text.encode())
    assert "import SoftmaxFwdOp as SoftmaxFwdOp" in (host / OPS).read_text()
    update(run, sample, host, "--drop", "SoftmaxFwdOp")
    assert code(host) == before


def test_update_keeps_edits_above_within_and_below_our_entries(run, library, added):
    edit(added / MANIFEST, "Zebras", "Yaks")
    edit(added / MANIFEST, "SoftmaxFwdOp:\n", "SoftmaxFwdOp:\n  owner: me\n")
    append(added / MANIFEST, "\nLaterFwdOp:\n  source: {op: tileops/ops/reduction/later.py}\n")
    edit(library / "src/tileops/manifest/reduction.yaml", "tiny", "wee")
    update(run, library, added)
    text = (added / MANIFEST).read_text()
    assert all(word in text for word in ("Yaks", "owner: me", "LaterFwdOp", "wee"))
    assert re.search(r"LaterFwdOp .* host's own", run("list", "--project", added).stdout)


@pytest.mark.parametrize(
    "files, found",
    [
        ({MANIFEST: "SoftmaxFwdOp:\n  source: {}\n"}, "P15: the host has SoftmaxFwdOp already"),
        ({OPS: "from .softmax import SoftmaxFwdOp\n"}, "P15: the host has SoftmaxFwdOp already"),
        (
            {f"tests/ops/test_softmax_{end}.py": "" for end in ("fwd", "fwd_op")},
            "softmax.py: error P16",
        ),
        ({"tileops/support/lowered.py": ""}, "lowered.py: error P16"),
        ({MANIFEST: "a: ["}, "reduction.yaml: error J20"),
        ({"tileops/ops/op_base.py": "class ("}, "op_base.py:1: error J20"),
        ({"tileops/device.py": "NAME = 'npu'\n"}, "device.py: error J20"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(run, sample, host, files, found):
    for path, text in files.items():
        (host / path).parent.mkdir(exist_ok=True)
        (host / path).write_text(text)
    before = snapshot(host)
    result = run("SoftmaxFwdOp", "--gpu-repo-root", sample, "--project", host)
    assert result.exit_code and found in result.output
    assert snapshot(host) == before and not (host / ".tileops-port").exists()


def test_other_folders_are_still_refused(run, sample, host):
    inside = run("ReluFwdOp", "--gpu-repo-root", sample, "--project", host / "new")
    (host / "tileops/device.py").unlink()
    without = run("ReluFwdOp", "--gpu-repo-root", sample, "--project", host)
    assert all(result.exit_code == 2 and "J3" in result.output for result in (inside, without))


def test_an_operator_that_only_our_simulator_could_check_is_refused(run, library, host):
    (library / "tests/ops/test_softmax.py").unlink()
    manifest = library / "src/tileops/manifest/reduction.yaml"
    manifest.write_text(re.sub(r"(?m)^ +(ref_api|test):.*\n", "", manifest.read_text()))
    before = code(host)
    [found] = port(run, library, host, "SoftmaxFwdOp").values()
    assert (found["status"], found["diagnostics"][0]["code"]) == ("refused", "P17")
    assert code(host) == before


def test_the_manifests_types_are_kept_from_the_hosts_loader(run, library, host):
    (library / "src/tileops/manifest/types.yaml").write_text("adts: {}\n")
    append(library / "src/tileops/manifest/__init__.py", '\nTYPES = "types.yaml"\n')
    port(run, library, host, "SoftmaxFwdOp")
    folder = snapshot(host / "tileops/manifest")
    assert [name for name in folder if name.startswith("types")] == ["types.yml"]
    assert b'TYPES = "types.yml"' in folder["_ext.py"]


def test_the_baselines_that_a_host_is_given_need_only_its_device_layer(monkeypatch):
    assert re.findall(r"(?m)^from (tileops\S*)", inspect.getsource(baselines)) == ["tileops.device"]
    monkeypatch.setattr(support, "get_project_backend", lambda: SimpleNamespace(name="npu"))
    monkeypatch.setattr(baselines, "get_device_backend", support.get_device_backend)
    assert "triton-ascend" in baselines.why_no_inductor()
