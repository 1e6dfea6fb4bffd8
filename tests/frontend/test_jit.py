import subprocess
import sys

import pytest
import torch

from tileops.device import reset_device_backend
from tileops.diagnostics import Refused
from tileops.frontend.facades import T, tvm, tvm_ffi
from tileops.lang.routes import tilelang


@pytest.fixture(autouse=True)
def original_kernels(monkeypatch):
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    monkeypatch.setenv("TILEOPS_KERNELS", "original")
    reset_device_backend()
    yield
    reset_device_backend()


@tilelang.autotuner.autotune(configs=[{"factor": 9}])
@tilelang.jit(out_idx=[-1, 1], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def scale(factor=2):
    n = T.dynamic("n")

    @T.prim_func
    def main(
        x: T.Tensor((n,), "float32"),
        doubled: T.Tensor((2 * n,), "float32"),
        shift: T.float32,
        y: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 4)) as bx:
            for i in T.Parallel(4):
                y[bx * 4 + i] = x[bx * 4 + i] * factor + shift

    return main


@pytest.mark.parametrize("size", [0, 1, 7])
def test_outputs_take_their_shapes_from_the_inputs(size):
    x = torch.arange(2.0 * size)[::2]
    y, unwritten = scale()(x, 0.5)
    assert torch.equal(y, x * 2 + 0.5)
    assert unwritten.shape == (2 * size,) and unwritten.isnan().all()


def test_a_size_is_solved_from_a_multiple_of_it():
    pages = T.dynamic("pages")

    @T.prim_func
    def main(x: T.Tensor((pages * 4 + 1,), "int32"), y: T.Tensor((pages,), "int32")):
        with T.Kernel(pages) as bx:
            y[bx] = x[bx * 4]

    kernel = tilelang.compile(main, out_idx=1)
    assert kernel(torch.arange(9, dtype=torch.int32)).tolist() == [0, 4]
    with pytest.raises(ValueError, match="must have shape"):
        kernel(torch.arange(10, dtype=torch.int32))


def test_a_kernel_is_traced_once_for_each_set_of_arguments():
    assert scale() is scale(2) is scale(factor=2)
    assert scale(0.0) is not scale(-0.0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((torch.zeros(3),), "takes 2 arguments"),
        ((torch.zeros(3).half(), 0), "must be float32"),
        ((torch.zeros(3, 1), 0), "must have shape"),
        (([1.0], 0), "must be a tensor"),
        ((torch.zeros(3), "1"), "must be a number"),
        ((torch.zeros(3, device="meta"), 0), "needs the CPU"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=f"R1.*{words}"):
        scale()(*arguments)


def test_a_strided_tensor_is_updated_in_place():
    @tilelang.jit
    def increment():
        @T.prim_func
        def main(x: T.Tensor((3,), "int64")):
            with T.Kernel(3) as bx:
                x[bx] += 1

        return main

    x = torch.zeros(3, 2, dtype=torch.int64)
    increment()(x[:, 1])
    assert x.tolist() == [[0, 1]] * 3


def test_a_refusal_waits_for_the_launch():
    @tilelang.jit()
    def hopper_only():
        @T.prim_func
        def main(x: T.Tensor((3,), "float32")):
            with T.Kernel(1):
                T.create_tma_descriptor(x)

        return main

    kernel = hopper_only()
    with pytest.raises(Refused, match="T.create_tma_descriptor"):
        kernel(torch.zeros(3))


def test_any_name_can_be_used_while_a_module_is_imported():
    tuner = tilelang.autotuner.tuner.AutoTuner

    class Patient(tuner):
        hint: tvm.tirx.Buffer | None = tilelang.jit.kernel.JITKernel

    tilelang.register_cuda_postproc(tvm_ffi.get_global_func("hook", allow_missing=True))
    assert not isinstance(Patient(), tilelang.jit.kernel.JITKernel)
    assert tvm.DataType("bfloat16").bits == 16
    assert (tilelang.cdiv(7, 2), tilelang.math.next_power_of_2(5)) == (4, 8)


def test_a_pass_that_strips_tvm_nodes_leaves_the_kernel_as_it_is():
    traced, tir = scale.get_tir(), tvm.tirx
    body = tir.stmt_functor.ir_transform(
        traced.body, None, lambda node: tir.Evaluate(0) if isinstance(node, tir.Evaluate) else node
    )
    rebuilt = tir.PrimFunc(params=traced.params, body=body, ret_type=None, attrs=traced.attrs)
    assert rebuilt.script() == traced.script()


def test_the_header_imports_neither_tilelang_nor_the_porter():
    program = (
        "import sys; from tileops.lang import T, tilelang, tvm, tvm_ffi;"
        "assert not {'tilelang', 'tvm', 'libcst', 'tileops.port'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
