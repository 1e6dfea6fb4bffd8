"""The default command, from its arguments to its files and prompts."""

import json
import random
import subprocess
import sys

import pytest
import yaml

from tests.fixtures import append, edit, snapshot
from tests.port.support import SOFTMAX, port, timeless

OPERATORS = ["SoftmaxFwdOp", "ReluFwdOp", "SigmoidFwdOp", "AddFwdOp", "RMSNormFwdOp", "GemmFwdOp"]


@pytest.fixture(scope="module")
def verified(run, sample, tmp_path_factory):
    """Softmax, ported and verified in a subfolder of a git repository."""
    repository = tmp_path_factory.mktemp("repository")
    (repository / ".git").mkdir()
    root = repository / "examples" / "算子 npu"
    result = run("SoftmaxFwdOp", "--gpu-repo-root", sample, "--project", root, "--json")
    assert result.exit_code == 0, result.output
    return root, json.loads(result.stdout)["ops"][0]


def test_a_port_has_the_seven_files_and_a_project_around_them(verified):
    assert set(snapshot(verified[0])) >= {
        "tileops/manifest/reduction.yaml",
        "tileops/workloads/reduction.py",
        f"{SOFTMAX}/softmax.py",
        f"{SOFTMAX}/_softmax_fwd_kernels.py",
        f"{SOFTMAX}/__init__.py",
        "tileops/ops/reduction/softmax.py",
        "tests/ops/test_softmax.py",
        "benchmarks/ops/bench_softmax.py",
        "tileops/kernels/reduction/__init__.py",
        "tileops/ops/reduction/__init__.py",
        "tileops/kernels/reduction/_primitives.py",
        "tests/conftest.py",
        "pyproject.toml",
        "LICENSE.TileOPs",
    }
    assert not (verified[0] / "tileops/__init__.py").exists()


def test_there_is_a_prompt_for_each_factory_and_dispatcher(verified):
    report = verified[1]
    functions = ["_softmax_kernel_single", "_softmax_kernel_tiled", "_softmax_kernel"]
    assert report["extracted_functions"] == functions
    assert len(report["prompts"]) == 3
    assert report["prompts"][1].split("\n") == [
        "迁移 softmax 算子 SoftmaxFwdOp。",
        f"其 TileLang 实现函数 _softmax_kernel_tiled 在 {SOFTMAX}/_softmax_fwd_kernels.py。",
        "_softmax_kernel_tiled 是对外接口，不要改变接口的参数(除非该参数跟后端实现相关，"
        "在迁移时需要适配)。",
        "SoftmaxFwdOp 的规格见 examples/算子 npu/tileops/manifest/reduction.yaml中 "
        "SoftmaxFwdOp 的 workloads 部分。",
        "精度用例见 examples/算子 npu/tests/ops/test_softmax.py，",
        "性能用例见 examples/算子 npu/benchmarks/ops/bench_softmax.py",
        "用 developer 模式实现。",
    ]


def test_the_meta_file_agrees_with_the_report(verified, sample):
    root, report = verified
    meta = json.loads((root / SOFTMAX / ".migration_meta.json").read_text())
    assert meta == {key: report[key] for key in meta}
    assert meta["gpu_repo_root"] == str(sample.resolve())
    assert meta["kernel_class_name"] == "SoftmaxKernel"


def test_the_port_imports_by_its_documented_names_and_makes_inputs(verified):
    script = """
import torch
from tileops.kernels.reduction import SoftmaxKernel
from tileops.kernels.reduction.softmax import SoftmaxKernel as Same
from tileops.ops.reduction.softmax import SoftmaxFwdOp
from tileops.workloads.reduction import SoftmaxFwdOpWorkload
from tileops.manifest import load_workloads
import sys
assert Same is SoftmaxKernel and len(load_workloads("SoftmaxFwdOp")) >= 4
(x,) = SoftmaxFwdOpWorkload((3, 70), torch.float32).gen_inputs()
torch.testing.assert_close(SoftmaxFwdOp()(x), x.softmax(-1))
assert not {"libcst", "tilelang", "tileops.port"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=verified[0], check=True)


def test_prompts_come_on_every_run_that_passes_and_on_none_that_fails(run, sample, project):
    append(project / "tileops/ops/elementwise/relu.py", "\nUNDEFINED\n")
    names = ("SoftmaxFwdOp", "ReluFwdOp")
    result = run(*names, "--gpu-repo-root", sample, "--project", project, "--path-prefix", "a/b/")
    assert result.exit_code == 1
    assert result.stdout.count("迁移 softmax 算子") == 3
    assert "见 a/b/tests/ops/test_softmax.py" in result.stdout
    assert "迁移 relu" not in result.stdout


def test_prompts_can_be_printed_again(run, verified):
    result = run("prompts", "SoftmaxFwdOp", "--project", verified[0], "--json")
    assert json.loads(result.stdout)["ops"][0]["prompts"] == verified[1]["prompts"]


def test_a_second_run_changes_no_byte(run, sample, project):
    before = snapshot(project)
    port(run, sample, project, "--all")
    assert snapshot(project) == before


def test_order_and_grouping_do_not_matter(run, sample, tmp_path):
    port(run, sample, tmp_path / "together", *OPERATORS)
    for name in random.Random(7).sample(OPERATORS, len(OPERATORS)):
        port(run, sample, tmp_path / "apart", name)
    assert timeless(snapshot(tmp_path / "apart")) == timeless(snapshot(tmp_path / "together"))


def test_a_dry_run_prints_the_diff_and_writes_nothing(run, sample, tmp_path):
    result = run("ReluFwdOp", "--gpu-repo-root", sample, "--project", tmp_path / "new", "--dry-run")
    assert result.exit_code == 0
    assert "+class ReluFwdOp(" in result.stdout
    assert not (tmp_path / "new").exists()


def test_a_chosen_family_is_kept_by_later_runs(run, sample, tmp_path):
    port(run, sample, tmp_path, "ReluFwdOp", "--family", "activation")
    report = port(run, sample, tmp_path, "ReluFwdOp")["ReluFwdOp"]
    assert report["wrapper_path"] == "tileops/kernels/activation/relu/relu.py"
    entries = yaml.safe_load((tmp_path / "tileops/manifest/activation.yaml").read_text())
    assert entries["ReluFwdOp"]["family"] == "activation"


def test_the_flat_layout_gives_the_same_port(run, library, ported, tmp_path):
    (library / "src/tileops").rename(library / "tileops")
    port(run, library, tmp_path / "flat", "SoftmaxFwdOp")
    for path in (f"{SOFTMAX}/softmax.py", f"{SOFTMAX}/_softmax_fwd_kernels.py"):
        expected = (ported / path).read_text().replace("src/tileops", "tileops")
        assert (tmp_path / "flat" / path).read_text() == expected


def test_windows_line_ends_and_byte_order_marks_change_nothing(run, library, ported, tmp_path):
    for file in [*library.rglob("*.py"), *library.rglob("*.yaml"), library / "LICENSE"]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    port(run, library, tmp_path / "npu", "--all")
    assert timeless(snapshot(tmp_path / "npu")) == timeless(snapshot(ported))


def test_a_library_without_tests_gets_generated_ones(run, library, tmp_path):
    edit(
        library / "src/tileops/manifest/reduction.yaml", "    test: tests/ops/test_softmax.py\n", ""
    )
    (library / "tests/ops/test_softmax.py").unlink()
    port(run, library, tmp_path / "npu", "SoftmaxFwdOp")
    assert (
        "generated from its manifest entry"
        in (tmp_path / "npu/tests/ops/test_softmax.py").read_text()
    )


def test_tests_are_found_where_the_manifest_does_not_point_to_them(run, library, ported, tmp_path):
    manifest = library / "src/tileops/manifest/reduction.yaml"
    manifest.write_text(manifest.read_text().partition("  source:")[0])
    port(run, library, tmp_path / "npu", "SoftmaxFwdOp")
    for path in ("tests/ops/test_softmax.py", "benchmarks/ops/bench_softmax.py"):
        assert (tmp_path / "npu" / path).read_text() == (ported / path).read_text()
