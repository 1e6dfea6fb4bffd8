"""Bad input gets one line that names the cause, and nothing is written."""

import pytest

from tests.fixtures import append, edit
from tests.port.support import REDUCTION, port

MANIFEST = "src/tileops/manifest/reduction.yaml"


def break_python(library):
    edit(library / REDUCTION / "_primitives.py", "def align_up(", "def align_up((")


def break_yaml(library):
    edit(library / MANIFEST, "status: implemented", "status: [implemented")


def remove_test_file(library):
    (library / "tests/ops/test_softmax.py").unlink()


def remove_helper_module(library):
    (library / REDUCTION / "_primitives.py").unlink()


def remove_class(library):
    edit(library / "src/tileops/ops/reduction/softmax.py", "class SoftmaxFwdOp", "class Other")


def make_cycle(library):
    edit(library / REDUCTION / "_primitives.py", "def align_up(", "def unused(")
    append(library / REDUCTION / "_primitives.py", "\nfrom .softmax import align_up\n")


def escape_by_family(library):
    edit(library / MANIFEST, "family: reduction", "family: ../../outside")


def use_other_encoding(library):
    with (library / REDUCTION / "softmax.py").open("ab") as file:
        file.write("# 归一化\n".encode("gbk"))


def nest_deeply(library):
    append(library / REDUCTION / "softmax.py", f"\nX = {'(' * 500}1{')' * 500}\n")


def make_huge(library):
    append(library / REDUCTION / "softmax.py", "#\n" * (3 << 20))


@pytest.mark.parametrize(
    "damage, expected",
    [
        (break_python, f"{REDUCTION}/_primitives.py:"),
        (break_yaml, f"{MANIFEST}:"),
        (remove_test_file, "tests/ops/test_softmax.py, which does not exist"),
        (remove_helper_module, "_primitives"),
        (remove_class, "defines class SoftmaxFwdOp"),
        (make_cycle, "import cycle"),
        (escape_by_family, "../../outside"),
        (use_other_encoding, "can't decode"),
        (nest_deeply, "too many nested"),
        (make_huge, "larger than 4 MiB"),
    ],
)
def test_a_damaged_library(run, library, tmp_path, damage, expected):
    damage(library)
    result = run("SoftmaxFwdOp", "--gpu-repo-root", library, "--project", tmp_path / "npu")
    assert result.exit_code == 2
    (line,) = result.stderr.splitlines()
    assert expected in line
    assert [path.name for path in tmp_path.iterdir()] == ["library"]


@pytest.mark.parametrize(
    "arguments, expected",
    [
        (["Sofmax"], "Did you mean SoftmaxFwdOp?"),
        (["rms_norm"], "Did you mean RMSNormFwdOp?"),
        (["ReluFwdOp", "--family", "../up"], "cannot name a family"),
        (["ReluFwdOp", "--family", "class"], "cannot name a family"),
        (["ReluFwdOp", "--family", ""], "cannot name a family"),
        (["ReluFwdOp", "--family", "op_base"], "would hide the module tileops.ops.op_base"),
        (["ReluFwdOp", "--all"], "or pass --all"),
    ],
)
def test_bad_arguments(run, sample, tmp_path, arguments, expected):
    result = run(*arguments, "--gpu-repo-root", sample, "--project", tmp_path / "npu")
    assert result.exit_code == 2
    assert expected in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_root_that_is_no_gpu_library(run, ported, tmp_path):
    for root, expected in (
        (tmp_path, "found no"),
        (tmp_path / "no", "no such"),
        (ported, "ported"),
        (ported / "pyproject.toml", "neither a wheel"),
    ):
        result = run("ReluFwdOp", "--gpu-repo-root", root, "--project", tmp_path / "npu")
        assert result.exit_code == 2
        assert expected in result.stderr


def test_a_spec_only_entry_is_refused_and_the_others_finish(run, library, tmp_path):
    edit(library / MANIFEST, "status: implemented", "status: spec-only")
    remove_class(library)
    report = port(run, library, tmp_path / "npu", "SoftmaxFwdOp", "ReluFwdOp")
    (reason,) = report["SoftmaxFwdOp"]["diagnostics"]
    assert (reason["code"], reason["file"], reason["line"]) == ("P7", MANIFEST, 3)
    assert [op["status"] for op in report.values()] == ["refused", "ok"]


def test_one_broken_file_does_not_stop_other_operators(run, library, tmp_path):
    break_python(library)
    report = port(run, library, tmp_path / "npu", "SoftmaxFwdOp", "ReluFwdOp")
    assert [op["status"] for op in report.values()] == ["refused", "ok"]


def test_the_library_is_never_run(run, library, tmp_path):
    append(library / "src/tileops/__init__.py", "\nraise SystemExit('the library ran')\n")
    assert port(run, library, tmp_path / "npu", "ReluFwdOp")["ReluFwdOp"]["status"] == "ok"


def test_a_spec_only_entry_with_an_unfinished_class_is_refused(run, library, tmp_path):
    edit(library / MANIFEST, "status: implemented", "status: spec-only")
    (reason,) = port(run, library, tmp_path / "npu", "SoftmaxFwdOp")["SoftmaxFwdOp"]["diagnostics"]
    assert reason["message"].endswith("its class does not implement the roofline.")
