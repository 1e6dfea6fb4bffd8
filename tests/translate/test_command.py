"""`translate`: verdicts, files and exit statuses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CHECKED = """
x = torch.randn(100, device="cuda")
assert x.is_cuda and (y := double(x)).device.type == "cuda"
torch.testing.assert_close(y, 2 * x)
print("checked")
"""


def codes(result):
    return [each["code"] for each in result.errors]


def test_a_kernel_is_lowered_compared_judged_and_written(translate):
    result = translate(CHECKED)
    assert result.status == 0 and "checked" in result.out and "1 of 1 kernels" in result.out
    (kernel,) = result.kernels
    assert (kernel["status"], kernel["compiler"], kernel["compared"]) == ("ok", "accepted", True)
    assert kernel["estimated_us"] > 0 and kernel["inputs"] == ["float32[100]"]
    lines = Path(kernel["file"]).read_text().splitlines()
    assert lines[kernel["steps"][0]["line"] - 1].lstrip().startswith("def main")

    # As an editor on Windows saves it. The user's edit to the file survives too.
    Path(kernel["file"]).write_text("mine")
    again = translate(CHECKED, "--json", "script.py", newline="\r\n", encoding="utf-8-sig")
    assert again.status == 0 and json.loads(again.out) == again.summary
    assert again.kernels[0]["file"] == kernel["file"] and Path(kernel["file"]).read_text() == "mine"
    assert [each["code"] for each in again.kernels[0]["diagnostics"]] == ["X7"]


def test_it_translates_for_the_ascend_950(translate):
    result = translate(CHECKED, "--target", "Ascend950", "script.py")
    (kernel,) = result.kernels
    assert (result.status, kernel["status"], kernel["compared"]) == (0, "ok", True)
    file = Path(kernel["file"])
    (user := file.with_name("user.py")).write_text(
        f"import torch\nfrom {file.stem} import run\nassert run(torch.ones(100).npu()).sum() == 200"
    )
    command = [sys.executable, "-m", "tileops.port", "sim", "--target", "Ascend950", user]
    assert subprocess.run(command).returncode == 0


def test_a_written_file_runs_alone_and_checks_its_arguments(translate):
    result = translate("""
        @tilelang.jit(out_idx=[2])
        def product():
            @T.prim_func
            def main(
                a: T.Tensor((40, 32), "float16"),
                torch: T.Tensor((32, 48), "float16"),
                c: T.Tensor((40, 48), "float16"),
                positive: T.Tensor((40, 48), "bool"),
            ):
                with T.Kernel(1):
                    total = T.alloc_fragment((40, 48), "float32")
                    T.gemm(a, torch, total, clear_accum=True)
                    for i, j in T.Parallel(40, 48):
                        c[i, j] = total[i, j] + 1
                        positive[i, j] = total[i, j] > 0
            return main

        a, b = (torch.ones(*shape).cuda().half() for shape in ((40, 32), (32, 48)))
        product()(a, b, torch.zeros(40, 48, dtype=torch.bool, device="cuda"))
    """)
    assert result.status == 0 and len(result.kernels[0]["steps"]) > 1
    file = Path(result.kernels[0]["file"])
    assert "import tileops" not in file.read_text() and "from tileops" not in file.read_text()
    user = file.with_name("user.py")
    user.write_text(
        f"import pytest, torch\nfrom {file.stem} import run\n"
        "a, b = torch.randint(-2, 3, (32, 40)).half().npu().T, torch.ones(32, 48).half().npu()\n"
        "positive = torch.zeros(48, 40, dtype=torch.bool).npu().T\n"
        "assert run(a, b, positive).equal(a @ b + 1) and positive.equal(a @ b > 0)\n"
        "with pytest.raises(ValueError, match='this kernel is for a = '):\n"
        "    run(a[1:], b, positive)\n"
    )
    command = [sys.executable, "-m", "tileops.port", "sim", user]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_refusals_fail_the_run_although_the_script_passes(translate):
    result = translate("""
        @tilelang.jit
        def angle(x: T.Tensor((8,), T.float32)):
            with T.Kernel(1):
                for i in T.Parallel(8):
                    x[i] = T.atan(x[i])

        @tilelang.jit
        def blackwell(x: T.Tensor((8,), T.float32)):
            with T.Kernel(1):
                T.alloc_tmem((8,), T.float32)

        x = torch.ones(8, device="cuda")
        angle(x)
        torch.testing.assert_close(x, torch.ones(8).atan().cuda())
        try:
            blackwell(x)
        except Exception:
            double(x)
    """)
    assert result.status == 1 and result.summary["exit_status"] == 0
    assert [each["status"] for each in result.kernels] == ["refused", "refused", "ok"]
    places = [(each["code"], each["line"]) for each in result.errors]
    assert places == [("L1", result.line_of("T.atan")), ("F1", result.line_of("T.alloc_tmem"))]
    assert "on the GPU originals" in result.out and result.kernels[0]["file"] is None


def test_a_lowered_kernel_that_differs_from_its_original_fails(translate):
    """A GPU's maximum passes over a NaN, and the chip's keeps it. The first launch has none."""
    result = translate("""
        @tilelang.jit
        def floor(x: T.Tensor((8,), T.float32), y: T.Tensor((8,), T.float32)):
            with T.Kernel(1):
                for i in T.Parallel(8):
                    y[i] = T.max(x[i], 1.0)

        for value in (2.0, torch.nan):
            floor(torch.full((8,), value, device="cuda"), torch.zeros(8, device="cuda"))
    """)
    assert result.status == 1 and codes(result) == ["X4"]
    assert "y[0] is nan, where the GPU original gives 1" in result.errors[0]["message"]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("double(x := torch.ones(8).cuda())\nassert double(x).equal(x), 'oh'", "X1", "Error: oh"),
        ("import no_such_attention", "X2", "no_such_attention"),
        ("double.compile(n=8)", "X3", "launched no kernel"),
        ("tilelang.testing.assert_all_is_well(1, 2)", "F1", "assert_all_is_well"),
        ("double(torch.ones(8).half())", "R1", "must be float32"),
        ("import os\ndouble(torch.ones(8))\nos.kill(os.getpid(), 9)", "X1", "SIGKILL"),
    ],
    ids=["assertion", "package", "idle", "unknown check", "dtype", "killed"],
)
def test_every_other_ending_has_a_named_cause(translate, body, code, words):
    result = translate(body)
    assert result.status == 1 and codes(result) == [code]
    assert words in result.errors[0]["message"] and words in result.out
    assert "/tileops/" not in result.err
    assert all(each["status"] == "ok" and Path(each["file"]).exists() for each in result.kernels)


def test_a_suite_runs_in_workers_beside_a_library_that_has_our_name(translate):
    library = translate.folder / "tileops"
    library.mkdir()
    (library / "__init__.py").write_text("SIZE = 24")
    (library / "shapes.py").write_text("SIZE = 40")
    arguments = ["-m", "pytest", "-n", "1", "test_it.py"]
    body = """
        import pytest, tileops, tileops.shapes, tilelang.testing

        @tilelang.testing.requires_cuda_compute_version_ge(9, 0)
        @pytest.mark.parametrize("size", [tileops.SIZE, tileops.shapes.SIZE])
        def test_double(size):
            assert torch.cuda.get_device_capability() == (9, 0)
            tilelang.testing.torch_assert_close(double(x := torch.randn(size).cuda()), 2 * x)

        @tilelang.testing.requires_rocm
        def test_on_another_platform():
            raise AssertionError

        def test_what_we_lack():
            tilelang.lower(double.get_tir(n=8))
    """
    result = translate(body, "--gpu", "9.0", *arguments, name="test_it.py")
    assert "1 failed, 2 passed, 1 skipped" in result.out and "/frontend/" not in result.out
    assert [each["inputs"] for each in result.kernels] == [["float32[24]"], ["float32[40]"]]
    assert result.status == 1 and codes(result) == ["F1"]


def test_bad_input_is_refused_before_anything_runs(translate):
    assert "there is no file other.py" in translate("", "other.py").err
    assert "there is no module other" in translate("", "-m", "other").err
    (summary := translate.folder / "summary.json").write_text("{}")
    result = translate("print('ran')", "--out", ".", "script.py")
    assert result.status == 2 and "X7" in result.err and "ran" not in result.out
    assert summary.read_text() == "{}"
