"""`tileops-port lint` and `tileops-port sim`."""

import json
import re
import subprocess
import sys
import textwrap

import pytest

SCRIPT = """\
import os
import sys

import torch
import torch_npu
import tilelang
import tilelang.language as T
from tilelang.utils.npu_utils import NPUUtils

os.environ.setdefault("TILELANG_ASCEND_MODE", "Developer")


@tilelang.jit(target="npuir")
def double(n, tile=16):
    @T.prim_func
    def main(x: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, tile), is_npu=True) as (cid, _):
            values = T.alloc_shared((tile,), "float32")
            T.copy(x[cid * tile], values)
            T.vmul(values, 2.0, values)
            T.copy(values, x[cid * tile])

    return main


def check(n):
    on_host = torch.randn(n)
    on_npu = on_host.npu()
    double(n)(on_npu.npu())
    torch.testing.assert_close(on_npu.cpu(), 2 * on_host)
    return on_npu


if __name__ == "__main__":
    print(check(int(sys.argv[1])).device, NPUUtils.get().get_aicore_num(), sys.argv[2:])
"""
SUITE = """\
import pytest
import torch
from script import check


@pytest.mark.parametrize("n", [32, 40])
def test_double(n):
    check(n)


def test_tensors_keep_their_device():
    x = torch.ones(2, device="npu:0", requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    assert (x + 1).half().is_npu and torch.zeros(1, device=x.device).is_npu
    assert not x.to("cpu", torch.half).is_npu and not torch.ones(2).copy_(x).is_npu
    assert torch.nn.Linear(2, 2).npu()(x).is_npu


def test_reference():
    gelu, x = torch.nn.functional.gelu, torch.ones(2)
    assert torch.equal(gelu(x.npu()).cpu(), gelu(x, approximate="tanh"))
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "a folder" / "script.py"
    path.parent.mkdir()
    path.write_text(SCRIPT)
    return path


def sim(script, *arguments):
    """In a process of its own, since `sim` takes over torch's device names for good."""
    command = [sys.executable, "-m", "tileops.port", "sim", *map(str, arguments)]
    return subprocess.run(command, cwd=script.parent, capture_output=True, text=True)


def test_sim_runs_a_script_as_it_is(script):
    done = sim(script, "--target", "910B3", script, 32, "-m", "--help")
    assert (done.returncode, done.stdout, done.stderr) == (0, "npu:0 20 ['-m', '--help']\n", "")


def test_sim_fails_on_a_finding_even_if_the_numbers_are_right(script):
    done = sim(script, "--keep-going", script, 40)
    assert done.returncode == 1
    assert done.stdout.startswith("npu:0 24")
    assert f"{script}:19: error R10: 32:48 is outside axis 0 of x" in done.stderr
    assert "Traceback" not in done.stderr


def test_sim_runs_a_pytest_suite(script):
    script.with_name("test_suite.py").write_text(SUITE)
    done = sim(script, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider")
    assert done.returncode == 1
    assert "FAILED test_suite.py::test_double[40]" in done.stdout
    assert "1 failed, 3 passed" in done.stdout, done.stdout
    assert "test_suite.py:22: warning N42" in done.stderr


CATCHER = """\
import contextlib
import multiprocessing
import os
import threading
import time

import tilelang
import tilelang.language as T
import torch
from script import double


def caught(call, *arguments):
    with contextlib.suppress(Exception):
        call(*arguments)


def trace():
    @T.prim_func
    def main(x: T.Tensor((8,), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, _):
            T.vabsent(x)


def overrun():
    time.sleep(0.2)
    caught(double(40), torch.ones(40).npu())

"""


def test_sim_fails_on_every_error_that_a_script_catches(script):
    script.with_name("catcher.py").write_text(
        CATCHER
        + "caught(trace)\n"
        + "caught(double(32), torch.ones(8).npu())\n"
        + "caught(double, 1, 2, 3)\n"
        + "caught(lambda: tilelang.compile(double.get_tir(32), target='cuda'))\n"
        + "child = multiprocessing.get_context('fork').Process(target=overrun)\n"
        + "child.start()\nchild.join()\nos._exit(0)\n"
    )
    done = sim(script, "catcher.py")
    assert done.returncode == 1
    assert re.findall(r"error (\w+):", done.stderr) == ["F1", "R1", "F4", "N47", "R10"]


def test_sim_waits_for_threads_and_leaves_a_script_s_own_errors_to_it(script):
    script.write_text(SCRIPT.replace("    @T.prim_func", "    assert n > 0\n    @T.prim_func"))
    script.with_name("catcher.py").write_text(
        CATCHER + "caught(double, -1)\nthreading.Thread(target=overrun).start()\nexit(0)\n"
    )
    done = sim(script, "catcher.py")
    assert (done.returncode, re.findall(r"error (\w+):", done.stderr)) == (1, ["R10"])


def test_sim_tells_host_tensors_from_the_npu_s(script):
    script.write_text(SCRIPT.replace('"float32")):', '"float32"), y: T.Tensor((1,), "int8")):'))
    script.with_name("catcher.py").write_text(
        CATCHER
        + "os.environ['TILELANG_ENABLE_TASKQUEUE'] = 'false'\n"
        + "kernel, flag = double(32), torch.ones(1, dtype=torch.bool)\n"
        + "with torch.device('npu'):\n    kernel(torch.ones(32), flag.npu())\n"
        + "print('launched')\nkernel(torch.ones(32).npu(), flag)\n"
    )
    done = sim(script, "catcher.py")
    assert (done.returncode, done.stdout) == (1, "launched\n"), done.stderr
    assert "error N49: y is in the host's memory" in done.stderr
    assert "warning N61" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.py"], "there is no file absent.py"),
        (["-m", "absent_module"], "there is no module absent_module"),
        (["-m", "json.absent"], "there is no module json.absent"),
        (["-m", "os.absent"], "there is no module os.absent"),
        (["-m", "email"], "there is no module email that can be run"),
        (["--target", "H100", "absent.py"], "no target 'H100'"),
    ],
)
def test_sim_names_bad_input(run, arguments, complaint):
    result = run("sim", *arguments)
    assert result.exit_code == 2
    assert complaint in result.output


def test_sim_runs_a_module_of_nested_namespace_packages(script):
    module = script.parent / "examples/double/kernel.py"
    module.parent.mkdir(parents=True)
    module.write_text(SCRIPT)
    done = sim(script, "-m", "examples.double.kernel", 32)
    assert (done.returncode, done.stdout) == (0, "npu:0 24 []\n"), done.stderr


def findings(run, *arguments):
    result = run("lint", "--json", *arguments)
    found = json.loads(result.stdout)["diagnostics"]
    return result.exit_code, [(each["code"], each["severity"], each["line"]) for each in found]


def test_lint_takes_arguments_from_the_command_line(run, script):
    assert findings(run, script, "--set", "n=32") == (0, [])
    overruns = [("R10", "error", 19), ("R10", "error", 21)]
    assert findings(run, script, "--set", "n=40") == (1, overruns)
    assert "Compute the live length" in run("lint", script, "--set", "n=40").stdout


def test_lint_takes_arguments_from_calls_and_launches_nothing(run, script):
    script.write_text(f"{SCRIPT}SIZE = 40\nresult = double(SIZE)(torch.ones(SIZE))\nsys.exit(3)\n")
    assert findings(run, script)[1][1:] == [("R10", "error", 19), ("R10", "error", 21)]


def test_lint_refuses_a_value_that_nothing_takes(run, script):
    result = run("lint", script, "--set", "N=40")
    assert result.exit_code == 2 and "no function takes `N`" in result.stderr


def test_lint_takes_definitions_from_branches(run, script):
    script.write_text(
        SCRIPT.replace("2.0", "FACTOR")
        + "try:\n    import absent\nexcept ImportError:\n    sys.exit(3)\n    FACTOR = 1.0\n"
        + "if torch.npu.is_available():\n    FACTOR += 1.0\n"
    )
    assert findings(run, script, "--set", "n=32") == (0, [])


@pytest.mark.parametrize("old", ["2.0", '"float32"'], ids=["in the body", "in an annotation"])
def test_lint_points_at_the_import_that_a_kernel_misses(run, script, old):
    script.write_text(SCRIPT.replace("import sys", "from absent import K").replace(old, "K", 1))
    assert findings(run, script, "--set", "n=32") == (1, [("N51", "error", 2)])


def test_lint_says_what_it_assumed(run, script):
    script.write_text(SCRIPT.replace("vmul(values, 2.0,", "vrsqrt(values,").replace("=16", "=48"))
    assert findings(run, script) == (0, [("N51", "note", 14), ("N6", "warning", 20)])


def test_lint_keeps_what_no_assumed_value_could_change(run, script):
    script.write_text(SCRIPT.replace("vmul(values, 2.0,", "vcast(values,"))
    assert findings(run, script) == (1, [("N51", "note", 14), ("N12", "error", 20)])
    script.write_text(
        script.read_text().replace('"float32"', "dtype").replace("e(n,", "e(n, dtype,")
    )
    assert findings(run, script) == (0, [("N51", "note", 14)])


def test_lint_blames_its_own_guess_for_a_trace_that_another_guess_passes(run, script):
    script.write_text(SCRIPT.replace("vmul(values, 2.0, values", "cumsum(values, dim=n - 1"))
    assert findings(run, script) == (1, [("N51", "error", 14)])
    script.write_text(SCRIPT.replace("vmul(values, 2.0, values", "cumsum(values, dim=n + 1"))
    assert findings(run, script) == (1, [("N47", "error", 20)])


def test_lint_follows_wrappers_and_relative_imports(run, script):
    kernel = SCRIPT[SCRIPT.index("@tilelang.jit") : SCRIPT.index("def check")]
    script.with_name("sizes.py").write_text("import tilelang\nSIZE = tilelang.cdiv(80, 2)\n")
    script.write_text(
        "import functools, tilelang, tilelang.language as T\nfrom .sizes import SIZE\n"
        + f"@functools.cache\ndef outer():\n{textwrap.indent(kernel, '    ')}"
        + "    return lambda tile=16: (lambda x, run=double(SIZE, tile): run(x))\nouter()()\n"
    )
    assert [code for code, level, _ in findings(run, script)[1] if level != "note"] == ["R10"] * 2


def test_lint_judges_in_the_declared_mode(run, script):
    script.write_text(SCRIPT.replace("Developer", "Expert"))
    assert findings(run, script, "--set", "n=32") == (1, [("N38", "error", 20)])
    assert findings(run, script, "--set", "n=32", "--mode", "developer") == (0, [])


def test_lint_notes_a_missing_mode_and_takes_an_inherited_one(run, script, monkeypatch):
    script.write_text(SCRIPT.replace("TILELANG_ASCEND_MODE", "ANOTHER_VARIABLE"))
    monkeypatch.delenv("TILELANG_ASCEND_MODE", raising=False)
    assert findings(run, script, "--set", "n=32") == (0, [("N38", "note", None)])
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Expert")
    assert findings(run, script, "--set", "n=32") == (1, [("N38", "error", 20)])


def test_lint_reads_windows_files(run, script):
    script.write_bytes(f"\ufeff# 核\n{SCRIPT}".replace("\n", "\r\n").encode())
    assert findings(run, script, "--set", "n=40")[1][0] == ("R10", "error", 20)


@pytest.mark.parametrize(
    ("argument", "expected"), [("x", [("N42", "warning", 37)]), ("x.cpu()", [])]
)
def test_lint_finds_a_gelu_reference_on_the_device(run, script, argument, expected):
    script.write_text(f"{SCRIPT}x = torch.ones(2).npu()\ntorch.nn.functional.gelu({argument})\n")
    assert findings(run, script, "--set", "n=32")[1] == expected


def test_lint_fails_if_it_cannot_trace(run, script):
    assert findings(run, script, "--set", "n=32", "--set", "tile=wide")[0] == 1
    script.write_text(SCRIPT.replace("    @T.prim_func", "    assert n == 7\n    @T.prim_func"))
    assert findings(run, script) == (1, [("N51", "error", 14)])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"x = (\n", ":1: error N52"), (b"x = 1\n", "no T.prim_func"), (b"\xff\x00", "N52")],
)
def test_lint_refuses_what_is_no_kernel_file(run, script, content, complaint):
    script.write_bytes(content)
    result = run("lint", script)
    assert result.exit_code == 2
    assert complaint in result.output


@pytest.mark.parametrize("content", [b"x = (\n", b"\xff\x00"])
def test_sim_refuses_what_is_not_python(run, script, content):
    script.write_bytes(content)
    result = run("sim", script)
    assert result.exit_code == 2 and "script.py" in result.stderr
