import os

import pytest
import torch

from tests.lang.gpu_kernels import scale
from tileops.diagnostics import Refused
from tileops.lang.choice import using
from tileops.lang.record import recording
from tileops.lang.replacement import replacing

X = torch.linspace(-3, 3, 256)

# It adds the block size, so that a result shows which kernel ran and what it was given.
KERNEL = """
import os

os.environ.setdefault("TILELANG_ASCEND_MODE", "Developer")

import tilelang
import tilelang.language as T
import torch_npu


def scale(n, factor):
    @tilelang.jit(out_idx=[1], target="npuir")
    def kernel(block_size):
        @T.prim_func
        def main(x: T.Tensor((1, n), "float32"), y: T.Tensor((1, n), "float32")):
            with T.Kernel(1, is_npu=True) as (cid, _):
                tile = T.alloc_shared((1, n), "float32")
                T.copy(x, tile)
                T.vmul(tile, 2.0, tile)
                T.vadd(tile, block_size, tile)
                T.copy(tile, y)

        return main

    return kernel
"""


@pytest.fixture
def replaced(tmp_path):
    def replaced(old="", new=""):
        assert old in KERNEL
        path = tmp_path / "scale.py"
        path.write_text(KERNEL.replace(old, new))
        return replacing(scale, "scale", path, "Developer")

    return replaced


def test_the_integrated_kernel_comes_first_unless_another_is_asked_for(replaced):
    kernel = replaced()(256, 2.0, threads=32)(32, 4)
    with recording() as launches:
        assert torch.equal(kernel(X), X * 2 + 32 * 4)
        with using(integrated=False):
            assert torch.equal(kernel(X), X * 2)
        with using("original"):
            assert torch.equal(kernel(X), X * 2)
    assert [launch.kernels for launch in launches] == ["integrated", "lowered", "original"]
    assert {launch.name for launch in launches} == {"scale"}
    assert "TILELANG_ASCEND_MODE" not in os.environ


def test_a_block_size_with_a_default_is_the_kernels_own(replaced):
    assert torch.equal(replaced("(block_size)", "(block_size=9)")(256)(32, 4)(X), X * 2 + 9)


def test_the_file_alone_sees_an_npu_in_torch(replaced):
    asks = (
        "import torch\ntorch.npu.set_device(0)\nassert torch.npu.is_available() and torch.ones(1)"
    )
    had_one = hasattr(torch, "npu")
    assert torch.equal(replaced("import torch_npu", asks)(256)(1, 1)(X), X * 2 + 1)
    assert hasattr(torch, "npu") == had_one


def test_a_dropped_parameter_may_not_matter(replaced):
    factory = replaced("(n, factor)", "(n)")
    assert torch.equal(factory(256, 2.0)(1, 1)(X), X * 2 + 1)
    with pytest.raises(Refused, match="I5.*lacks `factor`"):
        factory(256, 3.0)(1, 1)(X)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("(n, factor)", "(n, factor, eps)", "needs `eps`"),
        ("(block_size)", "(block_size, rows)", "needs `rows`"),
        ("out_idx=[1]", "out_idx=[0]", r"\(y\) -> \(x\), and the GPU's is \(x\) -> \(y\)"),
        ('"float32"', '"float16"', "float16"),
        ("(1, n)", "(2, n)", r"\[2, 256\]"),
        ("T.copy(tile, y)", "T.copy(tile, y); T.copy(tile, x)", "writes to `x`"),
        ("return kernel", "return None", "returns no function"),
    ],
)
def test_another_signature_is_refused(replaced, old, new, problem):
    with pytest.raises(Refused, match=f"I5.*{problem}"):
        replaced(old, new)(256)(32, 4)(X)


def test_a_fault_in_the_file_is_shown_as_it_is(replaced):
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        replaced("import torch_npu", "os.nothing")(256)(32, 4)(X)


def test_on_an_npu_the_fork_gets_the_file_and_contiguous_inputs(npu, replaced):
    strided = torch.stack([X, -X], dim=1)[:, 0]
    with recording() as launches:
        assert torch.equal(replaced()(256)(2, 4)(strided), X * 2 + 8)
    assert npu == [("compile", "Developer", "npuir", 1), ("launch", 7)]
    assert [(launch.kernels, launch.device) for launch in launches] == [("integrated", "npu")]


def test_on_an_npu_a_kernel_that_the_fork_built_by_itself_is_recorded(npu, replaced):
    factory = replaced("@tilelang.jit(", '@os.sys.modules["tilelang"].jit(')
    with recording() as launches:
        assert torch.equal(factory(256)(1, 1)(X), X * 2 + 1)
    assert npu[-1] == ("launch", 7) and [each.unit for each in launches] == ["vector"]


def test_a_call_that_the_file_declines_goes_to_the_lowered_kernel(tmp_path):
    declining = "def scale(n, factor):\n    if n > 128:\n        return NotImplemented\n"
    (file := tmp_path / "scale.py").write_text(KERNEL.replace("def scale(n, factor):\n", declining))
    function = replacing(scale, "scale", file, "Developer")
    with recording() as launches:
        for n in (128, 256):
            function(n, 2.0)(32, 4)(X[:n])
    assert [each.kernels for each in launches] == ["integrated", "lowered"]
