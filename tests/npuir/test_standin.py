"""The fork's names around a kernel, and what its launcher takes."""

import math

import pytest
import torch

from tests.npuir.kernels import build, source
from tileops.diagnostics import Refused
from tileops.npuir.findings import KernelWarning
from tileops.npuir.lint import lint
from tileops.npuir.standin import Fork
from tileops.npuir.targets import TargetSoc

FILL = source(
    "T.clear(a); T.copy(a, y[0:4])", "x:float32[4] y:float32[4]", "a:float32[4]", "1", [1]
)
SIZED = FILL.replace("def build():", "def build(n=T.symbolic('n')):").replace("r((4,)", "r((n,)")


def test_the_chip_is_the_target_by_every_route():
    module = Fork(target=TargetSoc.parse("910B3")).module
    assert module("tilelang.utils.npu_arch").AscendArch().aivector_core_num == 40
    assert module("tilelang.utils").get_arch_obj().mem_cap["UB"] == 196608
    assert module("tilelang.utils.npu_arch").get_ascend_device_name() == "Ascend910B3"


def test_the_fork_s_comparison_compares_and_its_timer_gives_no_time():
    tilelang, calls = Fork().module("tilelang"), []
    tilelang.testing.torch_assert_close(torch.ones(4), torch.ones(4))
    with pytest.raises(AssertionError, match="1 of 4"):
        tilelang.utils.torch_assert_close(torch.ones(4), torch.tensor([1, 1, 1, 2.0]))
    assert math.isnan(tilelang.profiler.do_bench(lambda: calls.append(1))) and calls == [1]


def test_tvm_s_own_names_trace(tmp_path):
    body = """
        T.fill(a, tir.const(2, "float32"))
        for i in T.parallel(4):
            one = tir.exp(T.FloatImm("float32", 0))
            a[i] = tir.Select(T.LT(i, 2), a[i] * one, T.get_block_binding())
        T.copy(a, x)
    """
    values = torch.ones(4)
    build(tmp_path, "from tvm import tir\n" + source(body, "x:float32[4]", "a:float32[4]"))(values)
    assert values.tolist() == [2, 2, 0, 0]


def test_one_file_cannot_change_another_s_names(tmp_path):
    build(tmp_path, FILL + "T.vabs = None\n")
    assert callable(Fork().module("tilelang.language").vabs)


def test_a_workspace_may_be_larger_but_an_input_s_rows_may_not(tmp_path):
    text = source("T.copy(x, a); T.copy(a, y)", "x:float32[2,2] y:float32[2,2]", "a:float32[2,2]")
    kernel, spare = build(tmp_path, text), torch.zeros(3, 3)
    with pytest.warns(KernelWarning, match="y has 9 elements"):
        kernel(torch.ones(2, 2), spare)
    assert spare.flatten().tolist() == [1] * 4 + [0] * 5
    with pytest.raises(ValueError, match="must have shape"):
        kernel(spare, torch.ones(2, 2))


def test_an_argument_is_a_pointer(tmp_path):
    kernel = build(tmp_path, FILL)
    assert kernel(None).tolist() == [0] * 4
    with pytest.warns(KernelWarning, match="x has 6 elements"):
        kernel(torch.ones(6))
    with pytest.raises(ValueError, match="must be float32"):
        kernel(torch.ones(4).int())
    with pytest.raises(ValueError, match="must be a tensor"):
        build(tmp_path, FILL.replace("T.clear(a)", "T.copy(x, a)"))(None)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"Kernel(1": "Kernel(T.ceildiv(n, 4)"}, []),
        ({"Kernel(1": "Kernel(T.min(n, 48)"}, ["error"]),
        ({"Kernel(1": "Kernel(count", "main(": "main(count: T.int32, ", "[1]": "[2]"}, ["error"]),
        ({"main(": "main(count: T.int16, ", "[1]": "[2]"}, ["error"]),
        ({"main(": "main(scale: T.float16, ", "[1]": "[2]"}, ["warning"]),
        ({"[1]": "[0]"}, ["error"]),
    ],
)
def test_what_the_launcher_cannot_pass_or_evaluate(tmp_path, edits, expected):
    text = SIZED
    for old, new in edits.items():
        text = text.replace(old, new)
    kernel = build(tmp_path, text)
    found = lint(kernel.kernel, outputs=kernel.outputs)
    assert [(each.code, each.severity) for each in found] == [("N55", level) for level in expected]


def test_a_grid_can_outgrow_the_runtime_with_its_input(tmp_path):
    kernel = build(tmp_path, SIZED.replace("Kernel(1", "Kernel(n"))
    with pytest.raises(Refused, match="65536 blocks"):
        kernel(torch.ones(65536))


@pytest.mark.parametrize(("setting", "expected"), [(True, ["N25"]), (False, [])])
def test_double_buffering_can_be_turned_off(tmp_path, setting, expected):
    body = "for k in T.serial(2):\n    T.copy(x[k, :], a)\n    T.copy(a, x[k, :])"
    option = f"pass_configs={{tilelang.PassConfigKey.NPUIR_ENABLE_AUTO_MULTI_BUFFER: {setting}}}"
    text = source(body, "x:float32[2,32768]", "a:float32[32768]").replace("out_idx=None", option)
    assert [found.code for found in lint(build(tmp_path, text).kernel)] == expected
