"""`tileops-port integrate`, on the sample library."""

import json
import shutil

import pytest

from tests.fixtures import append, edit, snapshot
from tileops.catalog.results import Results
from tileops.port.integrate.candidates import candidate

OP = "LerpTensorFwdOp"
FUNCTION = "_make_lerp_tensor_kernel"
INSTALLED = f"tileops/kernels/elementwise/lerp_tensor/lerp_tensor_kernel/{FUNCTION}.py"

KERNEL = f'''"""Linear interpolation, in the form that a conductor delivers."""

import os

os.environ.setdefault("TILELANG_ASCEND_MODE", "Developer")

import tilelang
import tilelang.language as T
import torch_npu
from tilelang.utils.npu_utils import NPUUtils


def {FUNCTION}(N, dtype):
    cores = NPUUtils.get().get_aicore_num() * 2

    @tilelang.jit(out_idx=[3], target="npuir")
    def kernel(block_size=512):
        tiles = -(-N // block_size)
        grid = min(tiles, cores)
        vector = T.Tensor((N,), dtype)

        @T.prim_func
        def main(start: vector, end: vector, weight: vector, y: vector):
            with T.Kernel(grid, is_npu=True) as (cid, _):
                a = T.alloc_shared((block_size,), "float32")
                b = T.alloc_shared((block_size,), "float32")
                w = T.alloc_shared((block_size,), "float32")
                for step in T.serial(-(-tiles // grid)):
                    first = (step * grid + cid) * block_size
                    if first < N:
                        live = T.min(block_size, N - first)
                        T.copy(start[first : first + live], a[0:live])
                        T.copy(end[first : first + live], b[0:live])
                        T.copy(weight[first : first + live], w[0:live])
                        T.vsub(b, a, b)
                        T.vmul(b, w, b)
                        T.vadd(b, a, b)
                        T.copy(b[0:live], y[first : first + live])

        return main

    return kernel


if __name__ == "__main__":
    raise SystemExit("the file's own tests must not run")
'''


# The same in two launches for each half of the elements, with the differences in scratch.
SEQUENCE = f"""import tilelang
import tilelang.language as T
import torch

ASCEND_MODE = "Developer"


@tilelang.jit(target="npuir")
def step(N, slab, dtype, finish):
    vector, scratch = T.Tensor((N,), dtype), T.Tensor((slab,), "float32")

    @T.prim_func
    def main(start: vector, other: vector, s: scratch, y: vector, base: T.int32):
        with T.Kernel(slab // 512, is_npu=True) as (cid, _):
            a = T.alloc_shared((512,), "float32")
            b = T.alloc_shared((512,), "float32")
            d = T.alloc_shared((512,), "float32")
            first = base + cid * 512
            if first < N:
                live = T.min(512, N - first)
                T.copy(start[first : first + live], a[0:live])
                T.copy(other[first : first + live], b[0:live])
                if finish:
                    T.copy(s[cid * 512 : cid * 512 + live], d[0:live])
                    T.vmul(d, b, d)
                    T.vadd(d, a, d)
                    T.copy(d[0:live], y[first : first + live])
                else:
                    T.vsub(b, a, d)
                    T.copy(d[0:live], s[cid * 512 : cid * 512 + live])

    return main


def {FUNCTION}(N, dtype):
    def kernel():
        slab = -(-N // 1024) * 512
        subtract, blend = step(N, slab, dtype, False), step(N, slab, dtype, True)

        def main(start, end, weight):
            s, y = torch.empty(slab, device=start.device), torch.empty_like(start)
            for base in range(0, N, slab):
                subtract(start, end, s, y, base)
                blend(start, weight, s, y, base)
            return y

        return main

    return kernel


if __name__ == "__main__":
    x = torch.rand(3, 2000).npu()
    torch.testing.assert_close({FUNCTION}(2000, "float32")()(*x), torch.lerp(*x))
"""


def integrate(run, project, text, *options):
    file = project.parent / "my kernel.py"
    file.write_bytes(text.encode())
    return run("integrate", OP, file, "--project", project, *options)


def outcome(result):
    [only] = json.loads(result.stdout)["ops"]
    return only["status"], [each["code"] for each in only["diagnostics"]]


@pytest.fixture(scope="module")
def with_kernel(run, ported, tmp_path_factory):
    root = shutil.copytree(ported, tmp_path_factory.mktemp("integrated") / "project")
    result = integrate(run, root, "\ufeff" + KERNEL.replace("\n", "\r\n"))
    assert result.exit_code == 0, result.output
    return root


@pytest.fixture
def integrated(with_kernel, tmp_path):
    return shutil.copytree(with_kernel, tmp_path / "project")


def test_the_kernel_is_installed_verbatim_and_its_tests_are_recorded(with_kernel):
    assert (with_kernel / INSTALLED).read_bytes() == (
        with_kernel.parent / "my kernel.py"
    ).read_bytes()
    result = Results(with_kernel).of(OP)["lowered"]
    assert (result.state, result.details["kernels"]) == ("passed", "integrated")


def test_lower_judges_the_integrated_kernel(run, integrated):
    [lerp] = json.loads(run("lower", OP, "--project", integrated, "--json").stdout)["ops"]
    assert lerp["status"] == "ok"
    assert {(k["provider"], k["file"]) for k in lerp["kernels"]} == {("integrated", INSTALLED)}


def test_a_sequence_of_launches_is_integrated_judged_and_reported(run, project):
    assert integrate(run, project, SEQUENCE, "--no-compare").exit_code == 0
    [lerp] = json.loads(run("lower", OP, "--project", project, "--json").stdout)["ops"]
    [workload] = [w for w in lerp["workloads"] if (w["label"], w["dtype"]) == ("blend", "float16")]
    elements = workload["roofline_bytes"] // 8
    assert lerp["status"] == "ok" and workload["scratch_bytes"] == elements // 2 * 4
    assert workload["counted_bytes"] == elements * (5 * 2 + 2 * 4)
    assert workload["counted_operations"] == elements * 3
    assert {(k["unit"], k["launches"]) for k in lerp["kernels"]} == {("vector", 2)}
    assert run("report", "--project", project).exit_code == 0
    assert "| vector | 2 |" in next(project.rglob("report.md")).read_text()


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("T.vadd(b, a, b)", "T.vsub(b, a, b)", "I6"),
        ("grid = min(tiles, cores)", "grid = tiles = min(tiles, cores)", "I6"),
        ("(N, dtype):", "(size, dtype):", "I5"),
        ("T.vmul(", "T.vmultiply(", "F"),
    ],
    ids=["wrong numbers", "one tile a core", "another signature", "no such operation"],
)
def test_a_wrong_kernel_is_refused_and_nothing_changes(run, project, old, new, code):
    before = snapshot(project)
    result = integrate(run, project, KERNEL.replace(old, new), "--json")
    status, codes = outcome(result)
    assert (result.exit_code, status) == (1, "refused") and codes[-1].startswith(code)
    assert snapshot(project) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:\n", "my kernel.py:1: error I4"),
        ("def other(): ...\n", FUNCTION),
        ("\0", "I4"),
        (f"def {FUNCTION}(N, dtype): ...\n", "Leave a dispatcher's file out"),
    ],
)
def test_a_file_that_is_no_kernel_is_bad_input(run, project, text, message):
    result = integrate(run, project, text)
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize(("alloc", "mode"), [("alloc_shared", "Developer"), ("alloc_ub", "Expert")])
def test_a_file_with_no_mode_gets_the_one_whose_names_it_uses(ported, tmp_path, alloc, mode):
    file = tmp_path / "kernel.py"
    file.write_text(KERNEL.replace("TILELANG_ASCEND_MODE", "OTHER").replace("alloc_shared", alloc))
    assert candidate(file, Results(ported).operators[OP].meta, None, None).mode.value == mode


def test_undo_restores_the_project(run, integrated, ported):
    def files(root):
        return {path: data for path, data in snapshot(root).items() if "/results/" not in path}

    assert run("integrate", OP, "--undo", "--project", integrated).exit_code == 0
    assert files(integrated) == files(ported)
    result = run("integrate", OP, "--undo", "--project", integrated)
    assert result.exit_code == 2 and "I11" in result.output


def test_an_edited_kernel_is_neither_overwritten_nor_deleted(run, integrated):
    append(integrated / INSTALLED, "# tuned\n")
    assert outcome(integrate(run, integrated, KERNEL, "--json")) == ("refused", ["I10"])
    assert run("integrate", OP, "--undo", "--project", integrated).exit_code == 0
    assert (integrated / INSTALLED).read_bytes().endswith(b"# tuned\n")


@pytest.mark.parametrize(
    ("old", "new", "codes"),
    [("origin + step", "step + origin", ["I7"]), ("for three tensors", "for 3 tensors", [])],
    ids=["its original changed", "something else changed"],
)
def test_an_update_keeps_the_kernel(run, integrated, library, old, new, codes):
    before = snapshot((integrated / INSTALLED).parent)
    edit(library / "src/tileops/kernels/elementwise/arithmetic.py", old, new)
    result = run("update", "--gpu-repo-root", library, "--project", integrated, "--json")
    [lerp] = [each for each in json.loads(result.stdout)["ops"] if each["op"] == OP]
    assert [d["code"] for d in lerp["diagnostics"] if d["code"].startswith("I")] == codes
    assert snapshot((integrated / INSTALLED).parent) == before
