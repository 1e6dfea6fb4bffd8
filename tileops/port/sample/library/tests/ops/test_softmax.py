"""Softmax, on rows that fit in shared memory and on rows that must be tiled."""

import pytest
import torch

from tests.test_base import FixtureBase, TestBase, tolerances
from tileops.ops.reduction import SoftmaxFwdOp
from workloads.reduction import SoftmaxWorkload


class SoftmaxFixture(FixtureBase):
    PARAMS = [
        (
            "shape, dim, dtype, tune",
            [
                pytest.param(
                    (8, 256),
                    -1,
                    torch.float32,
                    False,
                    marks=[pytest.mark.smoke, pytest.mark.packaging],
                ),
                pytest.param((8, 256), -1, torch.float16, False, marks=pytest.mark.smoke),
                pytest.param((8, 256), -1, torch.bfloat16, False, marks=pytest.mark.smoke),
                pytest.param((8, 256), -1, torch.float16, True, marks=pytest.mark.full),
                # Neither extent is a multiple of its tile.
                pytest.param((7, 300), -1, torch.float16, False, marks=pytest.mark.full),
                pytest.param((2, 40, 3), 1, torch.float32, False, marks=pytest.mark.full),
                # Too long for one tile.
                pytest.param((3, 5000), -1, torch.float32, False, marks=pytest.mark.full),
            ],
        ),
    ]


class SoftmaxTest(SoftmaxWorkload, TestBase):
    def __init__(self, shape: tuple, dtype: torch.dtype, dim: int):
        super().__init__(shape, dtype)
        self.dim = dim

    def ref_program(self, x: torch.Tensor) -> torch.Tensor:
        return torch.softmax(x.float(), self.dim).to(x.dtype)


@SoftmaxFixture
def test_softmax(shape: tuple, dim: int, dtype: torch.dtype, tune: bool) -> None:
    test = SoftmaxTest(shape, dtype, dim)
    op = SoftmaxFwdOp(dim=dim, tune=tune)
    test.check(op, *test.gen_inputs(), **tolerances(dtype))


@pytest.mark.full
def test_softmax_roofline() -> None:
    op = SoftmaxFwdOp()
    op(torch.zeros(8, 256, dtype=torch.float16, device="cuda"))
    assert op.eval_roofline() == (5 * 2048, 2 * 2048 * 2)


@pytest.mark.full
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_softmax_rejects_a_host_tensor() -> None:
    with pytest.raises(ValueError, match="must be a CUDA tensor"):
        SoftmaxFwdOp()(torch.zeros(8, 256))
